/* Threads that last for one loop, so that nothing is left running between reads. */
#include "gguf/base/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "gguf/base/waiting.h"

#define MAX_THREADS 64
#define WAITING_THREADS 16

struct loop {
    gguf_task_fn *task;
    void *context;
    struct gguf_caller caller;
    atomic_size_t next;
    atomic_size_t end; /* the count of tasks, or the index of the first that failed */
    pthread_mutex_t lock;
    int rc;
    struct gguf_error error;
};

static void *work(void *argument)
{
    struct loop *loop = argument;
    gguf_caller = loop->caller;
    for (size_t index; (index = loop->next++) < loop->end;) {
        struct gguf_error error;
        int rc = loop->task(loop->context, index, &error);
        if (rc >= 0)
            continue;
        pthread_mutex_lock(&loop->lock);
        if (index < loop->end) {
            loop->end = index;
            loop->rc = rc;
            loop->error = error;
        }
        pthread_mutex_unlock(&loop->lock);
    }
    return NULL;
}

static int run_loop(size_t n_threads, size_t n_tasks, gguf_task_fn *task, void *context,
                    struct gguf_error *err)
{
    struct loop loop = {task, context, gguf_caller, .end = n_tasks,
                        .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_t helpers[MAX_THREADS - 1];
    size_t n_helpers = 0;
    while (n_helpers + 1 < GGUF_MIN(n_threads, n_tasks) && n_helpers < GGUF_COUNT(helpers) &&
           pthread_create(&helpers[n_helpers], NULL, work, &loop) == 0)
        n_helpers++;
    work(&loop);
    while (n_helpers > 0)
        pthread_join(helpers[--n_helpers], NULL);
    return loop.rc < 0 ? gguf_fail(err, loop.rc, "%s", loop.error.message) : 0;
}

int gguf_parallel(size_t n_tasks, gguf_task_fn *task, void *context, struct gguf_error *err)
{
    cpu_set_t cpus;
    size_t n_threads = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
    return run_loop(n_threads, n_tasks, task, context, err);
}

int gguf_parallel_waits(size_t n_tasks, gguf_task_fn *task, void *context, struct gguf_error *err)
{
    return run_loop(WAITING_THREADS, n_tasks, task, context, err);
}
