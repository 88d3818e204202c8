/* The distance between two tensors, a chunk to a task.
 *
 * Chunks with equal bytes are not decoded. If others differ, the length of A needs their values
 * after all, and they are read again while they are still cached. */
#include "gguf/compare/measure.h"

#include <math.h>
#include <stdlib.h>

#include "gguf/base/parallel.h"

enum {
    CHUNK_UNITS = 1 << 18,                   /* values, or bytes of a type that we do not know */
    SLICE_VALUES = 8 * GGUF_MAX_BLOCK_ELEMS, /* decoded at once, within the first-level cache */
    N_SUMS = 8,                              /* side by side, which compilers make a vector */
    PROGRESS_BYTES = 16 << 20,
};

struct chunk {
    bool differs;
    double a_squares, error_squares;
    uint64_t n_nonfinite[2];
};

struct measuring {
    const struct gguf_tensor *sides[2];
    struct gguf_meter *meter;
    bool is_again;
    struct chunk *chunks;
};

static void advance(struct gguf_meter *meter, uint64_t n_bytes)
{
    uint64_t n_done = atomic_fetch_add(&meter->n_bytes_done, n_bytes) + n_bytes;
    if (meter->on_progress && n_done / PROGRESS_BYTES != (n_done - n_bytes) / PROGRESS_BYTES)
        meter->on_progress(n_done, meter->n_bytes_total);
}

static void add_with_nonfinite(struct chunk *chunk, const float *a, const float *b)
{
    for (size_t i = 0; i < SLICE_VALUES; i++) {
        if (isfinite(a[i]) && isfinite(b[i])) {
            double error = (double)b[i] - a[i];
            chunk->a_squares += (double)a[i] * a[i];
            chunk->error_squares += error * error;
        } else if (a[i] != b[i] && !(isnan(a[i]) && isnan(b[i]))) {
            chunk->n_nonfinite[0] += !isfinite(a[i]);
            chunk->n_nonfinite[1] += !isfinite(b[i]);
        }
    }
}

/* Doubles, since the square of a float may overflow or vanish. */
static void add_slice(struct chunk *chunk, const float *a, const float *b)
{
    double a_squares[N_SUMS] = {0}, error_squares[N_SUMS] = {0};
    for (size_t i = 0; i < SLICE_VALUES; i += N_SUMS) {
#pragma GCC unroll 8
        for (size_t k = 0; k < N_SUMS; k++) {
            double value = a[i + k], error = b[i + k] - value;
            a_squares[k] += value * value;
            error_squares[k] += error * error;
        }
    }
    struct chunk sum = *chunk;
    for (size_t k = 0; k < N_SUMS; k++) {
        sum.a_squares += a_squares[k];
        sum.error_squares += error_squares[k];
    }
    if (isfinite(sum.error_squares))
        *chunk = sum;
    else
        add_with_nonfinite(chunk, a, b);
}

static size_t bytes_of(const struct gguf_tensor *tensor, size_t n_values)
{
    return n_values / tensor->type->block_elems * tensor->type->block_bytes;
}

static struct chunk decode(const struct gguf_tensor *const sides[2], char *const blocks[2],
                           size_t n_values)
{
    struct chunk chunk = {0};
    for (size_t at = 0; at < n_values; at += SLICE_VALUES) {
        float values[2][SLICE_VALUES];
        size_t n_here = GGUF_MIN(n_values - at, SLICE_VALUES);
        for (int side = 0; side < 2; side++) {
            const struct gguf_type *type = sides[side]->type;
            type->dequantize(blocks[side] + bytes_of(sides[side], at), values[side],
                             n_here / type->block_elems);
            memset(values[side] + n_here, 0, (SLICE_VALUES - n_here) * sizeof(float));
        }
        add_slice(&chunk, values[0], values[1]);
    }
    return chunk;
}

static int compare_values(void *context, size_t index, struct gguf_error *err)
{
    const struct measuring *measuring = context;
    const struct gguf_tensor *const *sides = measuring->sides;
    struct chunk *chunk = &measuring->chunks[index];
    if (chunk->differs)
        return 0;
    uint64_t first = (uint64_t)index * CHUNK_UNITS;
    size_t n_values = GGUF_MIN(sides[0]->n_elements - first, CHUNK_UNITS);
    size_t n_bytes[2] = {bytes_of(sides[0], n_values), bytes_of(sides[1], n_values)};
    char *both = malloc(n_bytes[0] + n_bytes[1]);
    if (!both)
        return gguf_fail_memory(err);
    char *blocks[2] = {both, measuring->is_again ? both : both + n_bytes[0]};
    int rc = 0;
    for (int side = 0; rc == 0 && side < (measuring->is_again ? 1 : 2); side++) {
        size_t block_elems = sides[side]->type->block_elems;
        rc = gguf_tensor_read_blocks(sides[side], first / block_elems, n_values / block_elems,
                                     blocks[side], err);
    }
    if (rc == 0 && (measuring->is_again || sides[0]->type != sides[1]->type ||
                    memcmp(blocks[0], blocks[1], n_bytes[0]) != 0)) {
        *chunk = decode(sides, blocks, n_values);
        chunk->differs = !measuring->is_again;
    }
    if (!measuring->is_again)
        advance(measuring->meter, n_bytes[0] + n_bytes[1]);
    free(both);
    return rc;
}

/* Without a type, a tensor's bytes take in its padding. So the shorter goes on with zeros. */
static int compare_bytes(void *context, size_t index, struct gguf_error *err)
{
    const struct measuring *measuring = context;
    char(*bytes)[CHUNK_UNITS] = calloc(2, sizeof *bytes);
    if (!bytes)
        return gguf_fail_memory(err);
    uint64_t offset = (uint64_t)index * CHUNK_UNITS;
    int rc = 0;
    for (int side = 0; rc == 0 && side < 2; side++) {
        const struct gguf_tensor *tensor = measuring->sides[side];
        if (offset >= tensor->n_bytes)
            continue;
        size_t n_bytes = GGUF_MIN(tensor->n_bytes - offset, CHUNK_UNITS);
        rc = gguf_tensor_read(tensor, offset, bytes[side], n_bytes, err);
        advance(measuring->meter, n_bytes);
    }
    measuring->chunks[index].differs = memcmp(bytes[0], bytes[1], sizeof *bytes) != 0;
    free(bytes);
    return rc;
}

static void conclude(struct gguf_tensor_pair *pair, const struct chunk *chunks, size_t n_chunks)
{
    double a_squares = 0, error_squares = 0;
    for (const struct chunk *chunk = chunks; chunk < chunks + n_chunks; chunk++) {
        a_squares += chunk->a_squares;
        error_squares += chunk->error_squares;
        pair->n_nonfinite[0] += chunk->n_nonfinite[0];
        pair->n_nonfinite[1] += chunk->n_nonfinite[1];
    }
    if (pair->n_nonfinite[0] > 0 || pair->n_nonfinite[1] > 0)
        pair->error = INFINITY;
    else if (error_squares > 0)
        pair->error = a_squares > 0 ? sqrt(error_squares / a_squares) : INFINITY;
}

int gguf_measure(struct gguf_tensor_pair *pair, struct gguf_meter *meter, struct gguf_error *err)
{
    const struct gguf_tensor *a = pair->a, *b = pair->b;
    uint64_t n_units = a->type ? a->n_elements : GGUF_MAX(a->n_bytes, b->n_bytes);
    size_t n_chunks = gguf_round_up(n_units, CHUNK_UNITS) / CHUNK_UNITS;
    struct measuring measuring = {{a, b}, meter, false, calloc(n_chunks + 1, sizeof(struct chunk))};
    if (!measuring.chunks)
        return gguf_fail_memory(err);
    int rc = gguf_parallel(n_chunks, a->type ? compare_values : compare_bytes, &measuring, err);
    size_t n_differing = 0;
    for (size_t i = 0; i < n_chunks; i++)
        n_differing += measuring.chunks[i].differs;
    if (n_differing == 0 && a->type == b->type)
        pair->outcome = GGUF_SAME_DATA;
    else if (!a->type)
        pair->outcome = GGUF_OTHER_BYTES;
    measuring.is_again = pair->outcome == GGUF_MEASURED && n_differing < n_chunks;
    if (rc == 0 && measuring.is_again)
        rc = gguf_parallel(n_chunks, compare_values, &measuring, err);
    conclude(pair, measuring.chunks, n_chunks);
    free(measuring.chunks);
    return rc;
}
