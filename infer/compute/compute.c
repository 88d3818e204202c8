/* Making a compute, and keeping its scratch memory and its first failure. */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <strings.h>

#include "infer/compute/cgroup.h"
#include "infer/compute/state.h"

const char *infer_isa_name(size_t index)
{
    const struct infer_kernels *kernels = infer_kernels_at(index);
    return kernels ? kernels->name : NULL;
}

static size_t most_threads;

/* Threads beyond a quota would only be stopped in turn, while the others wait for their tasks. */
static void read_quota(void)
{
    uint64_t n_cpus = infer_cgroup_limits().n_cpus;
    most_threads = GGUF_MIN(n_cpus, INFER_MAX_THREADS);
}

size_t infer_default_threads(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_quota);
    cpu_set_t cpus;
    /* The call fails only where there are more CPUs than a set can hold. */
    if (sched_getaffinity(0, sizeof cpus, &cpus) < 0)
        return most_threads;
    return GGUF_MIN((size_t)CPU_COUNT(&cpus), most_threads);
}

static const struct infer_kernels *find_kernels(struct gguf_str name)
{
    if (name.n_bytes == 0 || gguf_str_is_word(name, "auto"))
        return infer_kernels_at(0);
    const struct infer_kernels *kernels;
    for (size_t i = 0; (kernels = infer_kernels_at(i)); i++)
        if (gguf_str_is_word(name, kernels->name))
            break;
    return kernels;
}

const char *infer_isa_find(struct gguf_str name)
{
    const struct infer_kernels *kernels = find_kernels(name);
    return kernels ? kernels->name : NULL;
}

static int refuse_isa(struct gguf_str name, struct gguf_error *err)
{
    struct gguf_buf names = {0};
    for (size_t i = 0; infer_isa_name(i); i++)
        gguf_buf_printf(&names, ", %s", infer_isa_name(i));
    gguf_error_set(err, "this CPU runs no kernel set named %s; choose from auto%s",
                   gguf_quote(name).text, gguf_buf_str(&names).bytes);
    gguf_buf_free(&names);
    return -EINVAL;
}

int infer_compute_new(size_t n_threads, const char *isa, struct infer_compute **out,
                      struct gguf_error *err)
{
    struct gguf_str name = gguf_str_of(isa ? isa : "");
    const struct infer_kernels *kernels = find_kernels(name);
    if (!kernels)
        return refuse_isa(name, err);
    if (n_threads > INFER_MAX_THREADS)
        return gguf_fail(err, -EINVAL, "%zu threads are too many; ask for at most %d", n_threads,
                         INFER_MAX_THREADS);
    if (n_threads == 0)
        n_threads = infer_default_threads();
    struct infer_compute *compute =
        calloc(1, sizeof *compute + n_threads * sizeof compute->scratch[0]);
    if (!compute)
        return gguf_fail_memory(err);
    compute->kernels = kernels;
    compute->n_threads = n_threads;
    int rc = infer_pool_new(n_threads, &compute->pool, err);
    if (rc < 0)
        free(compute);
    else
        *out = compute;
    return rc;
}

void infer_compute_free(struct infer_compute *compute)
{
    if (!compute)
        return;
    infer_pool_free(compute->pool);
    for (size_t thread = 0; thread < compute->n_threads; thread++)
        for (size_t kind = 0; kind < INFER_N_SCRATCHES; kind++)
            free(compute->scratch[thread][kind].bytes);
    free(compute);
}

const char *infer_compute_isa(const struct infer_compute *compute)
{
    return compute->kernels->name;
}

size_t infer_compute_threads(const struct infer_compute *compute)
{
    return compute->n_threads;
}

void infer_parallel(struct infer_compute *compute, size_t n_tasks, infer_task *task, void *context)
{
    infer_pool_run(compute->pool, n_tasks, task, context);
}

void *infer_scratch(struct infer_compute *compute, size_t thread, enum infer_scratch kind,
                    size_t n_bytes)
{
    struct infer_buffer *buffer = &compute->scratch[thread][kind];
    if (buffer->bytes && n_bytes <= buffer->n_bytes)
        return buffer->bytes;
    free(buffer->bytes);
    buffer->n_bytes = gguf_round_up(n_bytes, 64);
    buffer->bytes = aligned_alloc(64, buffer->n_bytes + INFER_PREFETCH_BYTES);
    if (!buffer->bytes)
        infer_compute_fail_memory(compute);
    return buffer->bytes;
}

void infer_compute_fail(struct infer_compute *compute, int code, const struct gguf_error *error)
{
    int none = 0;
    if (atomic_compare_exchange_strong(&compute->failure, &none, code))
        compute->error = *error;
}

void infer_compute_fail_memory(struct infer_compute *compute)
{
    struct gguf_error error;
    infer_compute_fail(compute, gguf_fail_memory(&error), &error);
}

void infer_compute_watch(struct infer_compute *compute, const atomic_bool *stop)
{
    compute->stop = stop;
}

void infer_compute_make_precise(struct infer_compute *compute)
{
    compute->is_precise = true;
}

bool infer_compute_is_halted(struct infer_compute *compute)
{
    static const struct gguf_error cancelled = {"the work was cancelled"};
    if (compute->stop && *compute->stop)
        infer_compute_fail(compute, -ECANCELED, &cancelled);
    return compute->failure < 0;
}

int infer_compute_check(struct infer_compute *compute, struct gguf_error *err)
{
    int rc = atomic_exchange(&compute->failure, 0);
    if (rc < 0 && err)
        *err = compute->error;
    return rc;
}
