/* Portions are decoded and summed on all threads. Their bytes wait for the hash, which has to take
 * them in order. */
#include "gguf/check/statistics.h"

#include <math.h>
#include <xxhash.h>

#include "gguf/blocks/lanes.h"
#include "gguf/check/sweep.h"

struct sums {
    float min, max;
    double values, squares;
    uint64_t n_zeros, n_finite;
};
#define NO_SUMS ((struct sums){.min = INFINITY, .max = -INFINITY})

struct result {
    struct sums sums;
    char bytes[GGUF_PORTION_BYTES];
};

struct total {
    struct sums sums;
    XXH64_state_t *hash;
};

static void add_sums(struct sums *sums, struct sums more)
{
    sums->min = GGUF_MIN(sums->min, more.min);
    sums->max = GGUF_MAX(sums->max, more.max);
    sums->values += more.values;
    sums->squares += more.squares;
    sums->n_zeros += more.n_zeros;
    sums->n_finite += more.n_finite;
}

/* The usual case, in which no value needs a look. Returns false if some value is not finite. */
static bool add_finite(struct sums *sums, const float *values, size_t n_vectors)
{
    floats min = all(INFINITY), max = all(-INFINITY);
    double total[LANES] = {0}, squares[LANES] = {0};
    ints n_zeros = {0};
    for (const float *at = values; at < values + n_vectors * LANES; at += LANES) {
        min = smaller(load(at), min);
        max = larger(load(at), max);
        n_zeros -= load(at) == 0;
#pragma GCC unroll 8
        for (int i = 0; i < LANES; i++) {
            total[i] += at[i];
            squares[i] += (double)at[i] * at[i];
        }
    }
    struct sums more = NO_SUMS;
    for (int i = 0; i < LANES; i++)
        add_sums(&more, (struct sums){min[i], max[i], total[i], squares[i], n_zeros[i], n_vectors});
    if (isfinite(more.squares))
        add_sums(sums, more);
    return isfinite(more.squares);
}

static void add_values(void *sums, const float *values, size_t n_values)
{
    size_t n_done = add_finite(sums, values, n_values / LANES) ? n_values / LANES * LANES : 0;
    for (const float *at = values + n_done; at < values + n_values; at++)
        if (isfinite(*at))
            add_sums(sums, (struct sums){*at, *at, *at, (double)*at * *at, *at == 0, 1});
}

static int look(const void *context, struct gguf_portion portion, void *memory,
                struct gguf_error *err)
{
    (void)context;
    struct result *result = memory;
    const struct gguf_tensor *tensor = portion.tensor;
    result->sums = NO_SUMS;
    int rc = gguf_tensor_read(tensor, portion.offset, result->bytes, portion.n_bytes, err);
    if (rc < 0 || !tensor->type)
        return rc;
    size_t n_blocks = portion.n_bytes / tensor->type->block_bytes;
    size_t n_swapped = tensor->order == GGUF_HOST_ORDER ? 0 : n_blocks;
    gguf_type_swap(tensor->type, result->bytes, n_swapped);
    gguf_visit_values(tensor->type, result->bytes, n_blocks, add_values, &result->sums);
    gguf_type_swap(tensor->type, result->bytes, n_swapped);
    return 0;
}

static bool merge(void *context, struct gguf_portion portion, const void *memory)
{
    struct total *total = context;
    const struct result *result = memory;
    add_sums(&total->sums, result->sums);
    XXH64_update(total->hash, result->bytes, portion.n_bytes);
    return true;
}

int gguf_tensor_statistics(const struct gguf_tensor *tensor, struct gguf_statistics *out,
                           struct gguf_error *err)
{
    struct total total = {NO_SUMS, XXH64_createState()};
    if (!total.hash)
        return gguf_fail_memory(err);
    XXH64_reset(total.hash, 0);
    struct gguf_sweep sweep = {sizeof(struct result), look, merge, .context = &total};
    int rc = gguf_sweep_run(&sweep, tensor, 1, err);
    const struct sums *sums = &total.sums;
    *out = (struct gguf_statistics){NAN,
                                    NAN,
                                    NAN,
                                    NAN,
                                    sums->n_zeros,
                                    tensor->n_elements - sums->n_finite,
                                    XXH64_digest(total.hash)};
    if (sums->n_finite > 0) {
        out->min = sums->min;
        out->max = sums->max;
        out->mean = sums->values / (double)sums->n_finite;
        out->rms = sqrt(sums->squares / (double)sums->n_finite);
    }
    XXH64_freeState(total.hash);
    return rc;
}
