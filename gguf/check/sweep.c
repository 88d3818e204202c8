/* A sweep goes in batches of portions, whose results wait in one buffer until they are merged. */
#include "gguf/check/sweep.h"

#include <stdlib.h>

#include "gguf/base/parallel.h"
#include "gguf/base/waiting.h"

#define BATCH_PORTIONS 1024
#define BATCH_RESULT_BYTES ((size_t)16 << 20)

struct batch {
    const struct gguf_sweep *sweep;
    const struct gguf_tensor *tensor, *end; /* the next portion starts in the first, at `offset` */
    uint64_t offset;
    struct gguf_portion portions[BATCH_PORTIONS];
    char *results;
    pthread_t owner;
    int64_t tick_ns;
    atomic_uint_fast64_t n_bytes_done;
    uint64_t n_bytes_total;
};

static uint64_t readable_bytes(const struct gguf_tensor *tensor)
{
    return tensor->is_cut ? 0 : tensor->n_bytes;
}

/* Returns how many portions it has. */
static size_t fill(struct batch *batch, size_t max_portions)
{
    size_t n_portions = 0;
    while (n_portions < max_portions && batch->tensor < batch->end) {
        const struct gguf_tensor *tensor = batch->tensor;
        size_t block_bytes = tensor->type ? tensor->type->block_bytes : 1;
        size_t n_bytes = GGUF_MIN(readable_bytes(tensor) - batch->offset,
                                  GGUF_PORTION_BYTES / block_bytes * block_bytes);
        if (n_bytes == 0) {
            batch->tensor++;
            batch->offset = 0;
            continue;
        }
        if (batch->offset == 0)
            gguf_source_expect(tensor->source, tensor->offset, tensor->n_bytes);
        batch->portions[n_portions++] = (struct gguf_portion){tensor, batch->offset, n_bytes};
        batch->offset += n_bytes;
    }
    return n_portions;
}

static bool goes_on(struct batch *batch)
{
    const struct gguf_watcher *watcher = &batch->sweep->watcher;
    if (!pthread_equal(pthread_self(), batch->owner) || gguf_now_ns() < batch->tick_ns)
        return true;
    batch->tick_ns = gguf_now_ns() + GGUF_TICK_NS;
    return !gguf_caller_has_given_up() &&
           (!watcher->on_progress ||
            watcher->on_progress(watcher->context, batch->n_bytes_done, batch->n_bytes_total));
}

static int look(void *context, size_t index, struct gguf_error *err)
{
    struct batch *batch = context;
    const struct gguf_sweep *sweep = batch->sweep;
    if (!goes_on(batch))
        return gguf_fail(err, -EINTR, "reading the weights was interrupted");
    int rc = sweep->look(sweep->context, batch->portions[index],
                         batch->results + index * sweep->result_bytes, err);
    batch->n_bytes_done += batch->portions[index].n_bytes;
    return rc;
}

int gguf_sweep_run(const struct gguf_sweep *sweep, const struct gguf_tensor *tensors,
                   size_t n_tensors, struct gguf_error *err)
{
    size_t max_portions = GGUF_MIN(BATCH_PORTIONS, BATCH_RESULT_BYTES / sweep->result_bytes);
    struct batch batch = {sweep, tensors, tensors + n_tensors, .owner = pthread_self(),
                          .results = malloc(max_portions * sweep->result_bytes)};
    if (!batch.results)
        return gguf_fail_memory(err);
    for (size_t i = 0; i < n_tensors; i++)
        batch.n_bytes_total += readable_bytes(&tensors[i]);
    int rc = 0;
    bool wants_more = true;
    for (size_t n_portions; rc == 0 && wants_more && (n_portions = fill(&batch, max_portions));) {
        rc = gguf_parallel(n_portions, look, &batch, err);
        for (size_t i = 0; rc == 0 && wants_more && i < n_portions; i++)
            wants_more = sweep->merge(sweep->context, batch.portions[i],
                                      batch.results + i * sweep->result_bytes);
    }
    free(batch.results);
    return rc;
}

void gguf_visit_values(const struct gguf_type *type, const void *blocks, size_t n_blocks,
                       void (*visit)(void *context, const float *values, size_t n_values),
                       void *context)
{
    float values[8 * GGUF_MAX_BLOCK_ELEMS];
    size_t step = GGUF_COUNT(values) / type->block_elems;
    for (size_t at = 0; at < n_blocks; at += step) {
        size_t n_decoded = GGUF_MIN(step, n_blocks - at);
        type->dequantize((const char *)blocks + at * type->block_bytes, values, n_decoded);
        visit(context, values, n_decoded * type->block_elems);
    }
}
