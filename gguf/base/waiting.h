/* The clock, and giving up a wait for a server when whoever asked has gone. */
#ifndef GGUF_BASE_WAITING_H
#define GGUF_BASE_WAITING_H

#include <pthread.h>

#include "gguf/base/error.h"

/* Monotonic. */
int64_t gguf_now_ns(void);
/* pthread_cond_wait, until that clock shows the deadline at the latest. */
void gguf_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t deadline_ns);

/* For whom a thread works. Parallel loops pass it on to their threads. */
struct gguf_caller {
    bool (*has_given_up)(int id); /* NULL if it never does */
    int id;
};
extern _Thread_local struct gguf_caller gguf_caller;

/* How often a thread that waits asks that. */
#define GGUF_TICK_NS (GGUF_NANOSECONDS / 10)
#define gguf_fail_interrupted(err, name) gguf_fail(err, -EINTR, "fetching %s was interrupted", name)

static inline bool gguf_caller_has_given_up(void)
{
    return gguf_caller.has_given_up && gguf_caller.has_given_up(gguf_caller.id);
}

#endif
