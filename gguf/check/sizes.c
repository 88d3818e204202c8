/* Diagnoses keys that must agree with each other. Where llama.cpp and the engine fill in a missing
 * one differently, the engine's loader cannot tell. */
#include "gguf/check/exam.h"

#include "gguf/keys.h"

static bool reads(const struct gguf_exam *exam, const char *field)
{
    return gguf_demands_read(exam->demands, gguf_str_of(field));
}

static uint64_t count_or(const struct gguf_exam *exam, const char *field, uint64_t fallback)
{
    const struct gguf_value *value = gguf_exam_field(exam, field);
    struct gguf_array layers;
    struct gguf_value first;
    if (gguf_value_array(value, &layers) && gguf_array_next(&layers, &first))
        value = &first;
    gguf_value_uint(value, &fallback);
    return fallback;
}

/* Returns whether llama.cpp has `right` for the key, where it takes `fallback` for a missing one.
 * A value that is there may be the true one, and the others wrong. */
static bool check_size(const struct gguf_exam *exam, const char *field, uint64_t fallback,
                       uint64_t right, const char *source)
{
    uint64_t size = count_or(exam, field, fallback);
    if (size == right)
        return true;
    struct gguf_quoted name = gguf_exam_quote(exam, field);
    if (gguf_exam_field(exam, field) || right > UINT32_MAX) {
        gguf_exam_error(exam,
                        "key %s is %" PRIu64 " but %s %" PRIu64
                        ", which llama.cpp refuses; take these sizes from the model's config.json",
                        name.text, size, source, right);
        return false;
    }
    gguf_exam_error(exam,
                    "key %s is missing, so llama.cpp takes %" PRIu64 " for it and fails, since "
                    "%s %" PRIu64 "; write that to it",
                    name.text, size, source, right);
    gguf_findings_cure(exam->findings, "set %s to %" PRIu64, name.text, right);
    gguf_findings_set_number(exam->findings, gguf_exam_name(exam, field).text, GGUF_VALUE_U32,
                             right);
    return false;
}

/* Only some architectures have other heads in their windowed layers, but all read the keys. */
static void check_windowed_heads(const struct gguf_exam *exam, uint64_t size)
{
    const char *source = "the architecture has only heads of";
    if (check_size(exam, "attention.key_length_swa", size, size, source))
        check_size(exam, "attention.value_length_swa", size, size, source);
}

/* llama.cpp sizes its cache by keys that the engine has no need of. */
static void check_latent(const struct gguf_exam *exam)
{
    uint64_t n_heads = count_or(exam, "attention.head_count", 1);
    uint64_t usual = gguf_exam_count(exam, "embedding_length") / n_heads;
    uint64_t latent = gguf_exam_count(exam, "attention.kv_lora_rank");
    uint64_t n_rotated = gguf_exam_count(exam, "rope.dimension_count");
    bool is_cached = gguf_exam_count(exam, "attention.key_length_mla") > 0;
    check_size(exam, "attention.head_count_kv", n_heads, is_cached ? 1 : n_heads,
               "the cache has a head count of");
    if (is_cached && latent > 0 && n_rotated > 0)
        check_size(exam, "attention.key_length", usual, latent + n_rotated,
                   "the latent and its rotated part make");
}

static void check_heads(const struct gguf_exam *exam)
{
    const char *heads = "the other keys give heads of";
    uint64_t n_heads = count_or(exam, "attention.head_count", 0);
    if (n_heads == 0)
        return;
    if (reads(exam, "attention.kv_lora_rank")) {
        check_latent(exam);
        return;
    }
    uint64_t usual = gguf_exam_count(exam, "embedding_length") / n_heads;
    uint64_t size = count_or(exam, "attention.key_length", usual);
    unsigned rules = exam->demands ? exam->demands->rules
                     : gguf_patterns_match("falcon deci llama-embed", exam->architecture)
                         ? GGUF_ROTATES_WHOLE_HEADS
                         : 0;
    if (rules & GGUF_HEADS_FILL_WIDTH &&
        !check_size(exam, "attention.key_length", usual, usual, heads))
        return;
    if (exam->demands && gguf_exam_field(exam, "attention.key_length") &&
        !check_size(exam, "attention.value_length", usual, size, heads))
        return;
    uint64_t n_rotated = count_or(exam, "rope.dimension_count", size);
    if (rules & GGUF_ROTATES_WHOLE_HEADS)
        check_size(exam, "rope.dimension_count", size, size, heads);
    else if (exam->demands && n_rotated == 0 && !(rules & GGUF_NO_ROPE))
        gguf_exam_warn(exam,
                       "key %s is 0, so " GGUF_OLDER
                       " ignores the order of words, and the current one aborts; " GGUF_FROM_CONFIG,
                       gguf_exam_quote(exam, "rope.dimension_count").text);
    uint64_t local_size = count_or(exam, "attention.key_length_swa", size);
    if (reads(exam, "attention.key_length_swa") &&
        count_or(exam, "rope.dimension_count_swa", n_rotated) > local_size)
        check_size(exam, "rope.dimension_count_swa", n_rotated, local_size, heads);
    if (reads(exam, "attention.sliding_window_pattern") && !reads(exam, "attention.key_length_swa"))
        check_windowed_heads(exam, size);
}

static void check_expert_width(const struct gguf_exam *exam)
{
    const char *field = "expert_feed_forward_length", *source = "the experts have a width of";
    const struct gguf_tensor *down = NULL;
    for (size_t i = 0; !down && i < exam->snapshot->n_tensors; i++)
        if (gguf_str_ends(exam->snapshot->tensors[i].info.name, ".ffn_down_exps.weight"))
            down = &exam->snapshot->tensors[i];
    uint64_t n_used = count_or(exam, "expert_used_count", 0);
    if (!down || n_used == 0)
        return;
    uint64_t width = gguf_layout_dim(&down->info, 0);
    uint64_t share = count_or(exam, "feed_forward_length", 0) / n_used;
    if (exam->demands->rules & GGUF_EXPERTS_AS_FFN ||
        (!reads(exam, field) && gguf_exam_field(exam, field)))
        exam->findings->explains_loader |=
            check_size(exam, "feed_forward_length", 0, width, source) &&
            gguf_exam_count(exam, field) != width;
    else if (reads(exam, field) && count_or(exam, field, 0) == 0) {
        share = exam->demands->rules & GGUF_EXPERTS_SHARE_FFN ? share : 0;
        exam->findings->explains_loader |=
            share == width || check_size(exam, field, share, width, source);
    }
}

/* Whether it has an element for each layer. */
static bool read_windows(const struct gguf_exam *exam, bool *is_windowed, size_t n_layers)
{
    const char *field = "attention.sliding_window_pattern";
    struct gguf_array flags = {0};
    struct gguf_value element;
    bool is_array = gguf_value_array(gguf_exam_field(exam, field), &flags);
    if (is_array && flags.n_elements == n_layers) {
        for (size_t layer = 0; gguf_array_next(&flags, &element); layer++)
            is_windowed[layer] = gguf_value_bits(&element) != 0;
        return true;
    }
    gguf_findings_add(exam->findings, is_array && flags.n_elements > 0 ? GGUF_WARNING : GGUF_ERROR,
                      "key %s has %" PRIu64 " elements for %zu layers, which " GGUF_OLDER
                      " refuses, and the current one refuses or may misread; give it a line for "
                      "each layer",
                      gguf_exam_quote(exam, field).text, is_array ? flags.n_elements : 1, n_layers);
    return false;
}

/* The layers without a cache take that of the last windowed and the last global layer before them,
 * and llama.cpp expects those two to come last, in that order. */
static void check_shared_caches(const struct gguf_exam *exam)
{
    bool is_windowed[GGUF_MAX_LAYERS];
    size_t n_layers = gguf_exam_count(exam, "block_count");
    uint64_t n_shared = gguf_exam_count(exam, "attention.shared_kv_layers");
    if (!read_windows(exam, is_windowed, n_layers))
        return;
    size_t n_own = n_layers - GGUF_MIN(n_shared, n_layers);
    bool is_sound = n_own >= 2;
    for (size_t layer = n_own; is_sound && layer < n_layers; layer++)
        is_sound = is_windowed[n_own - 1 - is_windowed[layer]] == is_windowed[layer];
    if (!is_sound)
        gguf_exam_error(exam,
                        "key %s is %" PRIu64 ", which leaves a layer no cache of its own kind to "
                        "share, so llama.cpp aborts or computes nonsense; " GGUF_FROM_CONFIG,
                        gguf_exam_quote(exam, "attention.shared_kv_layers").text, n_shared);
}

static void check_window_period(const struct gguf_exam *exam)
{
    const char *field = "attention.sliding_window_pattern";
    uint64_t period;
    if (!gguf_value_uint(gguf_exam_field(exam, field), &period) ||
        count_or(exam, "attention.sliding_window", 1) == 0)
        return;
    if (period == 1)
        gguf_exam_error(exam,
                        "key %s is 1, which leaves no layer for the window, so llama.cpp "
                        "aborts; " GGUF_FROM_CONFIG,
                        gguf_exam_quote(exam, field).text);
    else if (period == 0 || period > gguf_exam_count(exam, "block_count"))
        gguf_exam_warn(exam,
                       "key %s is %" PRIu64
                       ", which leaves no layer without the window, so " GGUF_OLDER
                       " may abort; " GGUF_FROM_CONFIG,
                       gguf_exam_quote(exam, field).text, period);
}

static void check_temperature(const struct gguf_exam *exam)
{
    const char *field = "rope.scaling.original_context_length";
    double scale = 0;
    gguf_value_float(gguf_exam_field(exam, "attention.temperature_scale"), &scale);
    if (scale != 0 && count_or(exam, field, count_or(exam, "context_length", 1)) == 0)
        gguf_exam_error(exam,
                        "key %s is 0 or missing, so llama.cpp cannot scale attention by position "
                        "and refuses the model; " GGUF_FROM_CONFIG,
                        gguf_exam_quote(exam, field).text);
}

/* Each version of llama.cpp wants another of them. */
static void check_both_epsilons(const struct gguf_exam *exam)
{
    const char *rms = "attention.layer_norm_rms_epsilon", *plain = "attention.layer_norm_epsilon";
    bool has_rms = gguf_exam_field(exam, rms);
    if (has_rms != (gguf_exam_field(exam, plain) != NULL))
        gguf_exam_warn(exam, "key %s is missing, so %s refuses the model; copy %s to it",
                       gguf_exam_quote(exam, has_rms ? plain : rms).text,
                       has_rms ? "the current llama.cpp" : GGUF_OLDER,
                       gguf_exam_quote(exam, has_rms ? rms : plain).text);
}

static void check_token_types(const struct gguf_exam *exam)
{
    const char *key = "tokenizer.ggml.token_type_count";
    const struct gguf_tensor *types =
        gguf_snapshot_tensor(exam->snapshot, gguf_str_of("token_types.weight"));
    uint64_t count = 0;
    gguf_value_uint(gguf_snapshot_value(exam->snapshot, key), &count);
    uint64_t right = types ? gguf_layout_dim(&types->info, 1) : GGUF_MAX(count, 1);
    if (count != right && right <= UINT32_MAX) {
        gguf_exam_error(exam,
                        "key '%s' is missing or not %" PRIu64
                        ", so llama.cpp refuses the model; write that to it",
                        key, right);
        gguf_findings_cure(exam->findings, "set '%s' to %" PRIu64, key, right);
        gguf_findings_set_number(exam->findings, key, GGUF_VALUE_U32, right);
    }
}

/* The two maps after the pooling go from the embedding's width and back to it. */
static void check_dense_maps(const struct gguf_exam *exam)
{
    static const struct {
        const char *tensor, *inner, *outer;
        unsigned inner_dim;
    } maps[] = {{"dense_2.weight", "dense_2_feat_out", "dense_2_feat_in", 1},
                {"dense_3.weight", "dense_3_feat_in", "dense_3_feat_out", 0}};
    uint64_t width = gguf_exam_count(exam, "embedding_length");
    for (size_t i = 0; i < GGUF_COUNT(maps); i++) {
        const struct gguf_tensor *map =
            gguf_snapshot_tensor(exam->snapshot, gguf_str_of(maps[i].tensor));
        if (map)
            check_size(exam, maps[i].inner, 0, gguf_layout_dim(&map->info, maps[i].inner_dim),
                       "its tensor has");
        if (gguf_exam_count(exam, maps[i].outer) > 0)
            check_size(exam, maps[i].outer, 0, width, "the embedding has a width of");
    }
}

void gguf_check_sizes(const struct gguf_exam *exam)
{
    check_heads(exam);
    if (!exam->demands)
        return;
    check_expert_width(exam);
    if (exam->demands->rules & GGUF_COUNTS_TOKEN_TYPES)
        check_token_types(exam);
    if (exam->demands->rules & GGUF_TWO_EPSILONS)
        check_both_epsilons(exam);
    if (reads(exam, "dense_2_feat_in"))
        check_dense_maps(exam);
    if (reads(exam, "attention.temperature_scale"))
        check_temperature(exam);
    if (exam->demands->rules & GGUF_MAMBA_DOUBLES_WIDTH)
        check_size(exam, "ssm.inner_size", 0, 2 * gguf_exam_count(exam, "embedding_length"),
                   "twice the embedding's width is");
    if (reads(exam, "full_attention_interval"))
        check_size(exam, "ssm.inner_size", 0,
                   gguf_exam_count(exam, "ssm.state_size") *
                       gguf_exam_count(exam, "ssm.time_step_rank"),
                   "ssm.state_size times ssm.time_step_rank is");
    if (reads(exam, "attention.shared_kv_layers"))
        check_shared_caches(exam);
    else if (reads(exam, "attention.sliding_window_pattern"))
        check_window_period(exam);
}
