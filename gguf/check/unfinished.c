/* Recognises a preallocated download from a few samples. Since this stops a model from running, it
 * asks for more than `check` does: dense weights that break off within a row, and then zeros up to
 * the end of the file, over a tensor that cannot do with them. Models that were zeroed or written
 * by hand have no such edge. */
#include "gguf/check/data.h"

#include <inttypes.h>

#include "gguf/check/healthy.h"

#define SAMPLE_BYTES 512

/* How many bytes before `end` are zero, up to SAMPLE_BYTES. */
static size_t count_final_zeros(const struct gguf_tensor *tensor, uint64_t end)
{
    char bytes[SAMPLE_BYTES];
    size_t n_bytes = GGUF_MIN(sizeof bytes, end), n_zeros = 0;
    if (gguf_tensor_read(tensor, end - n_bytes, bytes, n_bytes, NULL) < 0)
        return 0;
    while (n_zeros < n_bytes && bytes[n_bytes - 1 - n_zeros] == 0)
        n_zeros++;
    return n_zeros;
}

/* Where the zeros start that seem to reach its end. */
static uint64_t find_edge(const struct gguf_tensor *tensor)
{
    uint64_t low = 0, edge = tensor->n_bytes;
    for (uint64_t at = edge; at > low; at = low + (edge - low + 1) / 2) {
        size_t n_zeros = count_final_zeros(tensor, at);
        if (n_zeros == GGUF_MIN(SAMPLE_BYTES, at))
            edge = GGUF_MAX(at - n_zeros, low);
        else
            low = at;
        if (low == edge)
            return low - count_final_zeros(tensor, low);
    }
    return edge;
}

static bool is_dense_before(const struct gguf_tensor *tensor, uint64_t end)
{
    static const char zeros[16];
    char bytes[SAMPLE_BYTES];
    size_t n_bytes = GGUF_MIN(sizeof bytes, end);
    return gguf_tensor_read(tensor, end - n_bytes, bytes, n_bytes, NULL) == 0 &&
           !memmem(bytes, n_bytes, zeros, sizeof zeros);
}

int gguf_refuse_unfinished(const struct gguf_snapshot *snapshot, struct gguf_error *err)
{
    size_t done_shard = SIZE_MAX;
    bool has_lost_much = false;
    for (size_t i = snapshot->n_tensors; i-- > 0;) {
        const struct gguf_tensor *tensor = &snapshot->tensors[i];
        /* Sources that expect reads are remote, computed or revised. */
        if (tensor->shard == done_shard || tensor->source->kind->expect)
            continue;
        uint64_t edge = find_edge(tensor);
        bool is_damage = gguf_judge_zeros(snapshot, tensor, edge, tensor->n_bytes) == GGUF_DAMAGED;
        if (edge == 0) {
            has_lost_much |= is_damage;
            continue;
        }
        if (has_lost_much && is_damage && is_dense_before(tensor, edge))
            return gguf_fail(err, -EDOM,
                             "%s is zeros from byte %" PRIu64 " of tensor %s on, as an unfinished "
                             "download or copy leaves it; download it again",
                             tensor->source->address, edge, gguf_quote(tensor->info.name).text);
        done_shard = tensor->shard;
        has_lost_much = false;
    }
    return 0;
}
