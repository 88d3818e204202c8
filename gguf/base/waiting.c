/* The monotonic clock. */
#include "gguf/base/waiting.h"

#include <time.h>

_Thread_local struct gguf_caller gguf_caller;

int64_t gguf_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * GGUF_NANOSECONDS + now.tv_nsec;
}

void gguf_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t deadline_ns)
{
    struct timespec until = {deadline_ns / GGUF_NANOSECONDS, deadline_ns % GGUF_NANOSECONDS};
    pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &until);
}
