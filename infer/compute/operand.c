/* Laying out the tokens of a product. */
#include "infer/compute/operand.h"

bool infer_operand_is_like(const struct infer_operand *a, const struct infer_operand *b)
{
    return a->first_column == b->first_column && a->kind == b->kind &&
           memcmp(&a->format, &b->format, sizeof a->format) == 0 && a->n_terms == b->n_terms &&
           memcmp(&a->folding, &b->folding, sizeof a->folding) == 0;
}

/* An odd number of cache lines, so that rows do not compete for the same cache sets. */
size_t infer_operand_stride(const struct infer_operand *operand)
{
    return gguf_round_up(operand->width, 16) | 16;
}

size_t infer_operand_offset(const struct infer_operand *operand, size_t token)
{
    if (operand->kind == INFER_ROWS)
        return token * infer_operand_stride(operand) * sizeof(float);
    if (operand->kind == INFER_STRIPS)
        return token * gguf_round_up(operand->width, INFER_STRIP) * sizeof(float);
    size_t n_spans = gguf_round_up(operand->width, INFER_SPAN) / INFER_SPAN;
    return token * operand->n_terms * n_spans * sizeof(struct infer_span);
}

static void store_spans(const struct infer_operand *operand, const struct infer_kernels *kernels,
                        const float *values, struct infer_span *span, size_t n_tokens)
{
    size_t width = operand->width, stride = operand->n_terms * n_tokens;
    kernels->quantize(values, width, operand->format, span, stride);
    for (size_t at = 0; operand->n_terms == 2 && at < width; at += INFER_SPAN, span += stride) {
        float rest[INFER_SPAN_GROUPS][INFER_GROUP];
        size_t n_groups = GGUF_MIN(width - at, INFER_SPAN) / INFER_GROUP;
        for (size_t g = 0; g < n_groups; g++)
            for (size_t i = 0; i < INFER_GROUP; i++)
                rest[g][i] =
                    values[at + g * INFER_GROUP + i] - span->scales[g] * (float)span->codes[g][i];
        kernels->quantize((const float *)rest, n_groups * INFER_GROUP, operand->format,
                          span + n_tokens, 0);
    }
}

void infer_operand_store(const struct infer_operand *operand, const struct infer_kernels *kernels,
                         size_t token, const float *values)
{
    size_t place = operand->kind == INFER_ROWS ? 0 : token % operand->chunk_tokens;
    size_t n_tokens = GGUF_MIN(operand->chunk_tokens, operand->n_tokens - (token - place));
    void *chunk = operand->bytes + infer_operand_offset(operand, token - place);
    if (operand->kind == INFER_SPANS) {
        store_spans(operand, kernels, values, (struct infer_span *)chunk + place, n_tokens);
        return;
    }
    size_t step = operand->kind == INFER_STRIPS ? INFER_STRIP : operand->width;
    for (size_t at = 0; at < operand->width; at += step)
        memcpy((float *)chunk + at * n_tokens + place * step, values + at,
               GGUF_MIN(step, operand->width - at) * sizeof *values);
}
