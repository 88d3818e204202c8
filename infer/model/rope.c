/* Rotary position embeddings (RoPE).
 *
 * A head's values are taken in pairs, and pair i is turned by the angle position * frequency_i, so
 * that the product of a query and a key depends only on their distance. Frequencies fall from 1
 * towards 1 / base. To run beyond the context that it was trained for, a model lowers them: all by
 * one factor (linear), only the slow ones (YaRN), or each by a factor from a tensor (Llama 3,
 * LongRoPE). */
#include "infer/model/rope.h"

#include <math.h>

float infer_yarn_mscale(float factor, float weight)
{
    return factor > 1 ? 1 + 0.1F * weight * logf(factor) : 1;
}

static void read_scaling(struct infer_fields *fields, const struct infer_arch *arch,
                         struct infer_rope_keys *keys)
{
    struct gguf_str type = gguf_str_of("linear");
    gguf_value_string(infer_field(fields, "rope.scaling.type"), &type);
    if (gguf_str_is(type, "none"))
        return;
    keys->factor = infer_field_factor(fields, "rope.scaling.factor",
                                      infer_field_factor(fields, "rope.scale_linear", 1));
    if (gguf_str_is(type, "linear") || gguf_str_is(type, "longrope"))
        return;
    if (!gguf_str_is(type, "yarn"))
        infer_field_refuse(fields, "rope.scaling.type", "is not none, linear, yarn or longrope");
    keys->is_yarn = true;
    keys->beta_fast = 32;
    keys->beta_slow = 1;
    keys->attn_factor *= infer_yarn_mscale(keys->factor, 1);
    if (arch->has_yarn_keys) {
        keys->beta_fast =
            infer_field_factor(fields, "rope.scaling.yarn_beta_fast", keys->beta_fast);
        keys->beta_slow =
            infer_field_factor(fields, "rope.scaling.yarn_beta_slow", keys->beta_slow);
        keys->attn_factor /= infer_yarn_mscale(
            keys->factor, infer_field_float(fields, "rope.scaling.yarn_log_multiplier", 0));
    }
}

/* Whether it has sections for time, height and width, which for text all are its position. Pairs
 * in the fourth would not turn. */
static bool read_sections(struct infer_fields *fields)
{
    const char *field = "rope.dimension_sections";
    uint64_t sections[4] = {0};
    struct gguf_array array = {0};
    struct gguf_value element;
    gguf_value_array(infer_field(fields, field), &array);
    for (size_t i = 0; i < GGUF_COUNT(sections) && gguf_array_next(&array, &element); i++)
        gguf_value_uint(&element, &sections[i]);
    if (sections[3] > 0)
        infer_field_decline(fields, field, "pairs that are not rotated");
    return sections[0] > 0 && sections[1] > 0;
}

void infer_rope_read(struct infer_fields *fields, const struct infer_arch *arch, bool is_local,
                     size_t d_head, struct infer_rope_keys *keys)
{
    const char *local_count = "rope.dimension_count_swa";
    const char *count =
        is_local && arch->has_local_head_size ? local_count : "rope.dimension_count";
    struct infer_range allowed = {arch->forbids_partial_rope ? d_head : 0, d_head};
    size_t n_rotated = infer_field_count(fields, count, d_head, allowed);
    if (n_rotated % 2 != 0)
        infer_field_refuse(fields, count, "must be even");
    keys->n_pairs = n_rotated / 2;
    if (is_local && infer_field_count(fields, local_count, n_rotated, allowed) != n_rotated)
        infer_field_decline(fields, local_count, "windowed layers that rotate differently");
    bool has_sections = arch->has_rope_sections && read_sections(fields);
    keys->is_adjacent = arch->positions == INFER_ROPE_ADJACENT && !has_sections;

    struct infer_range length = {0, UINT32_MAX};
    keys->original_context =
        infer_field_count(fields, "rope.scaling.original_context_length", 0, length);
    if (keys->original_context == 0)
        keys->original_context = infer_field_count(fields, "context_length", 0, length);
    bool is_plain = is_local && arch->local_rope == INFER_LOCAL_PLAIN;
    bool is_unscaled = is_local && arch->local_rope == INFER_LOCAL_UNSCALED;
    keys->base = is_plain ? 10000 : infer_field_factor(fields, "rope.freq_base", 10000);
    if (is_local && !is_unscaled)
        keys->base = infer_field_factor(fields, "rope.freq_base_swa", keys->base);
    keys->attn_factor = is_unscaled ? 1 : infer_field_float(fields, "rope.scaling.attn_factor", 1);
    keys->factor = 1;
    if (!is_plain && !is_unscaled)
        read_scaling(fields, arch, keys);
}

/* The pair that turns `n_turns` times over the original context. */
static double pair_turning(const struct infer_rope_keys *keys, double n_turns)
{
    return (double)keys->n_pairs * log((double)keys->original_context / (2 * M_PI * n_turns)) /
           log((double)keys->base);
}

/* How much of the scaling a pair gets: YaRN spares those that turn often. */
static double interpolated_share(const struct infer_rope_keys *keys, size_t pair)
{
    if (!keys->is_yarn)
        return 1;
    double low = fmax(0, floor(pair_turning(keys, keys->beta_fast)));
    double high = fmin(2 * (double)keys->n_pairs - 1, ceil(pair_turning(keys, keys->beta_slow)));
    return fmin(1, fmax(0, ((double)pair - low) / fmax(0.001, high - low)));
}

/* frequency_i = base^(-i / n_pairs) * (1 - share_i + share_i / factor) / freq_factors[i] */
void infer_rope_init(struct infer_rope *rope, const struct infer_rope_keys *keys,
                     const float *freq_factors)
{
    rope->n_pairs = keys->n_pairs;
    rope->attn_factor = keys->attn_factor;
    for (size_t i = 0; i < keys->n_pairs; i++) {
        double share = interpolated_share(keys, i);
        rope->frequencies[i] = pow(keys->base, -(double)i / (double)keys->n_pairs) *
                               (1 - share + share / keys->factor) /
                               (freq_factors ? freq_factors[i] : 1);
    }
}

/* With these, a pair (a, b) becomes attn_factor * (a cos - b sin, a sin + b cos). */
void infer_rope_angles(const struct infer_rope *rope, size_t position, float *out)
{
    for (size_t i = 0; i < rope->n_pairs; i++) {
        double sine, cosine;
        sincos((double)position * rope->frequencies[i], &sine, &cosine);
        out[i] = (float)cosine * rope->attn_factor;
        out[rope->n_pairs + i] = (float)sine * rope->attn_factor;
    }
}
