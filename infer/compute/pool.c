/* The thread pool.
 *
 * A loop's tasks are dealt out as one range a thread, and a thread that has emptied its own helps
 * with the others. The caller waits for tasks, never for threads: one that is asleep or has lost
 * its core is simply not missed, which is why a crowded machine slows us only in proportion. */
#include "infer/compute/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "gguf/base/waiting.h"
#include "infer/simd/kernels.h"

#define CACHE_LINE_PAIR 128 /* adjacent lines are fetched together */

/* The gaps between loops are microseconds, and between tokens a few hundred. */
#define WORKER_SPIN_NS 30000
#define WORKER_AWAKE_NS 1000000
/* A task that takes longer than this has probably lost its core, and could use the caller's. */
#define CALLER_SPIN_NS 100000

struct worker {
    /* The end of the range in the high half, and its next task in the low. Taking a task from it
     * is what entitles a thread to read the pool's `task` and `context`. */
    _Alignas(CACHE_LINE_PAIR) _Atomic uint64_t range;
    struct infer_pool *pool;
    pthread_t thread;
};

/* A number that threads wait on, by spinning and then by sleeping. */
struct counter {
    _Alignas(CACHE_LINE_PAIR) atomic_size_t value;
    atomic_size_t n_sleepers;
    pthread_cond_t changed;
};

struct infer_pool {
    size_t n_threads;
    size_t n_started; /* with the caller */
    atomic_bool is_closing;
    pthread_mutex_t lock; /* only for sleeping */
    _Alignas(CACHE_LINE_PAIR) infer_task *task;
    void *context;
    struct counter n_loops;
    struct counter n_done;
    struct worker workers[];
};

static void counter_add(struct infer_pool *pool, struct counter *counter, size_t n)
{
    counter->value += n;
    if (counter->n_sleepers > 0) {
        /* A sleeper holds the lock from its last look at the value until it waits. */
        pthread_mutex_lock(&pool->lock);
        pthread_mutex_unlock(&pool->lock);
        pthread_cond_broadcast(&counter->changed);
    }
}

/* Return the counter's value once it is not `seen`. After spin_ns, offer the core to others
 * between looks; after awake_ns, sleep. */
static size_t counter_wait(struct infer_pool *pool, struct counter *counter, size_t seen,
                           int64_t spin_ns, int64_t awake_ns)
{
    size_t value;
    for (int64_t start = 0, waited = 0; waited < awake_ns;) {
        for (int i = 0; i < 16; i++) {
            if ((value = counter->value) != seen)
                return value;
            infer_relax();
        }
        int64_t now = gguf_now_ns();
        start = start ? start : now;
        waited = now - start;
        if (waited > spin_ns && waited < awake_ns)
            sched_yield();
    }
    pthread_mutex_lock(&pool->lock);
    counter->n_sleepers++;
    while ((value = counter->value) == seen)
        pthread_cond_wait(&counter->changed, &pool->lock);
    counter->n_sleepers--;
    pthread_mutex_unlock(&pool->lock);
    return value;
}

static bool take_task(struct worker *owner, size_t *index)
{
    uint64_t range = owner->range;
    while ((uint32_t)range < range >> 32) {
        if (atomic_compare_exchange_weak(&owner->range, &range, range + 1)) {
            *index = (uint32_t)range;
            return true;
        }
    }
    return false;
}

/* Run tasks until none is left to take, and return how many. */
static size_t run_tasks(struct infer_pool *pool, size_t thread)
{
    size_t n_run = 0, index;
    for (size_t i = 0; i < pool->n_threads; i++) {
        struct worker *owner = &pool->workers[(thread + i) % pool->n_threads];
        for (; take_task(owner, &index); n_run++)
            pool->task(pool->context, index, thread);
    }
    return n_run;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct infer_pool *pool = worker->pool;
    for (size_t seen = 0;;) {
        seen = counter_wait(pool, &pool->n_loops, seen, WORKER_SPIN_NS, WORKER_AWAKE_NS);
        if (pool->is_closing)
            return NULL;
        size_t n_run = run_tasks(pool, worker - pool->workers);
        if (n_run > 0)
            counter_add(pool, &pool->n_done, n_run);
    }
}

void infer_pool_run(struct infer_pool *pool, size_t n_tasks, infer_task *task, void *context)
{
    if (n_tasks <= 1 || pool->n_threads == 1) {
        for (size_t i = 0; i < n_tasks; i++)
            task(context, i, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    atomic_store_explicit(&pool->n_done.value, 0, memory_order_relaxed);
    for (uint64_t i = 0, first = 0; i < pool->n_threads; i++) {
        uint64_t end = (n_tasks * (i + 1) + pool->n_threads - 1) / pool->n_threads;
        atomic_store_explicit(&pool->workers[i].range, end << 32 | first, memory_order_release);
        first = end;
    }
    counter_add(pool, &pool->n_loops, 1);
    size_t n_elsewhere = n_tasks - run_tasks(pool, 0);
    for (size_t n_done = 0; n_done < n_elsewhere;)
        n_done = counter_wait(pool, &pool->n_done, n_done, CALLER_SPIN_NS, CALLER_SPIN_NS);
}

/* Workers block every signal: those are for the program's own threads. */
static int start_workers(struct infer_pool *pool)
{
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    int code = 0;
    while (pool->n_started < pool->n_threads && code == 0) {
        struct worker *worker = &pool->workers[pool->n_started];
        worker->pool = pool;
        code = pthread_create(&worker->thread, NULL, work, worker);
        pool->n_started += code == 0;
    }
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    return code;
}

int infer_pool_new(size_t n_threads, struct infer_pool **out, struct gguf_error *err)
{
    size_t n_bytes = sizeof(struct infer_pool) + n_threads * sizeof(struct worker);
    struct infer_pool *pool = aligned_alloc(CACHE_LINE_PAIR, n_bytes);
    if (!pool)
        return gguf_fail_memory(err);
    memset(pool, 0, n_bytes);
    pool->n_threads = n_threads;
    pool->n_started = 1;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->n_loops.changed, NULL);
    pthread_cond_init(&pool->n_done.changed, NULL);
    int code = start_workers(pool);
    if (code != 0) {
        infer_pool_free(pool);
        return gguf_fail(err, -EAGAIN, "cannot start %zu threads: %s; ask for fewer", n_threads,
                         strerror(code));
    }
    *out = pool;
    return 0;
}

void infer_pool_free(struct infer_pool *pool)
{
    if (!pool)
        return;
    pool->is_closing = true;
    counter_add(pool, &pool->n_loops, 1);
    for (size_t i = 1; i < pool->n_started; i++)
        pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->n_loops.changed);
    pthread_cond_destroy(&pool->n_done.changed);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
