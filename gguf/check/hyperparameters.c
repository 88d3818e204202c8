/* Diagnoses the keys that llama.cpp reads for every architecture. */
#include "gguf/check/exam.h"

#include <math.h>

#include "gguf/keys.h"

static const char *const required_fields[] = {"context_length", "embedding_length", "block_count"};
static const char *const rope_scalings[] = {"none", "linear", "yarn", "longrope"};
/* The architectures that llama.cpp runs only if RoPE covers whole heads. */
static const char *const fully_rotated[] = {"llama", "falcon"};

static bool is_among(struct gguf_str name, const char *const *names, size_t n_names)
{
    for (size_t i = 0; i < n_names; i++)
        if (gguf_str_is(name, names[i]))
            return true;
    return false;
}

/* "'llama.block_count'" */
static struct gguf_quoted field_name(const struct gguf_exam *exam, const char *field)
{
    struct gguf_buf name = {0};
    gguf_buf_put(&name, exam->architecture);
    gguf_buf_printf(&name, ".%s", field);
    struct gguf_quoted quoted = gguf_quote(gguf_buf_str(&name));
    gguf_buf_free(&name);
    return quoted;
}

/* The architecture that the keys were written for, or nothing. */
static struct gguf_str architecture_of_keys(const struct gguf_snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->n_keys; i++) {
        struct gguf_str name = snapshot->keys[i].name;
        struct gguf_str architecture = gguf_key_architecture(name);
        struct gguf_str field = {name.bytes + architecture.n_bytes,
                                 name.n_bytes - architecture.n_bytes};
        if (gguf_str_is(field, ".block_count"))
            return architecture;
    }
    return gguf_str_of("");
}

/* Returns whether the architecture's keys can be judged. */
static bool check_architecture(const struct gguf_exam *exam)
{
    const struct gguf_value *value = gguf_snapshot_value(exam->snapshot, GGUF_KEY_ARCHITECTURE);
    if (value && (value->type != GGUF_VALUE_STRING || gguf_exam_field(exam, "block_count")))
        return value->type == GGUF_VALUE_STRING;
    struct gguf_str likely = architecture_of_keys(exam->snapshot);
    if (likely.n_bytes > 0 && (exam->is_language_model || !value)) {
        gguf_exam_error(exam,
                        "general.architecture is %s but the other keys are those of %s, so "
                        "llama.cpp refuses the model; write that name to it, or rename those keys",
                        value ? gguf_quote(exam->architecture).text : "missing",
                        gguf_quote(likely).text);
        return false;
    }
    if (exam->architecture.n_bytes == 0 && exam->is_language_model)
        gguf_exam_error(exam, "general.architecture is missing or empty, so llama.cpp refuses the "
                              "model; write the architecture's name to it, such as llama");
    return exam->architecture.n_bytes > 0;
}

static void check_required(const struct gguf_exam *exam)
{
    for (size_t i = 0; i < GGUF_COUNT(required_fields); i++) {
        const struct gguf_value *value = gguf_exam_field(exam, required_fields[i]);
        uint64_t number = 1;
        if (!value || (gguf_value_uint(value, &number) && number == 0))
            gguf_exam_error(exam,
                            "key %s is %s, and llama.cpp cannot run the model without it; take the "
                            "value from the model's config.json",
                            field_name(exam, required_fields[i]).text, value ? "0" : "missing");
    }
}

static void check_per_layer(const struct gguf_exam *exam, const char *field)
{
    struct gguf_array array;
    uint64_t n_layers;
    if (gguf_value_array(gguf_exam_field(exam, field), &array) &&
        gguf_value_uint(gguf_exam_field(exam, "block_count"), &n_layers) &&
        array.n_elements != n_layers)
        gguf_exam_error(exam,
                        "key %s has %" PRIu64 " elements for %" PRIu64
                        " layers, which llama.cpp refuses; give it a line for each layer",
                        field_name(exam, field).text, array.n_elements, n_layers);
}

static void check_experts(const struct gguf_exam *exam)
{
    uint64_t n_experts = 0, n_used = 0;
    gguf_value_uint(gguf_exam_field(exam, "expert_count"), &n_experts);
    const struct gguf_value *used = gguf_exam_field(exam, "expert_used_count");
    struct gguf_array layers = {0};
    struct gguf_value element;
    if (!gguf_value_array(used, &layers))
        gguf_value_uint(used, &n_used);
    for (uint64_t count; gguf_array_next(&layers, &element);)
        if (gguf_value_uint(&element, &count))
            n_used = GGUF_MAX(n_used, count);
    if (n_used > n_experts || (n_experts > 0 && n_used == 0))
        gguf_exam_error(
            exam,
            "key %s asks for %" PRIu64 " of %" PRIu64
            " experts, on which llama.cpp aborts; take both counts from the model's config.json",
            field_name(exam, "expert_used_count").text, n_used, n_experts);
}

static void check_rope_scaling(const struct gguf_exam *exam)
{
    struct gguf_str scaling;
    if (!gguf_value_string(gguf_exam_field(exam, "rope.scaling.type"), &scaling) ||
        is_among(scaling, rope_scalings, GGUF_COUNT(rope_scalings)))
        return;
    gguf_exam_error(exam,
                    "key %s is %s, on which llama.cpp aborts; write none, linear, yarn or longrope",
                    field_name(exam, "rope.scaling.type").text, gguf_quote(scaling).text);
}

static void check_rotation(const struct gguf_exam *exam)
{
    uint64_t n_rotated, n_heads, width;
    if (!is_among(exam->architecture, fully_rotated, GGUF_COUNT(fully_rotated)) ||
        !gguf_value_uint(gguf_exam_field(exam, "rope.dimension_count"), &n_rotated) ||
        !gguf_value_uint(gguf_exam_field(exam, "embedding_length"), &width) ||
        !gguf_value_uint(gguf_exam_field(exam, "attention.head_count"), &n_heads) || n_heads == 0)
        return;
    uint64_t head_size = width / n_heads;
    gguf_value_uint(gguf_exam_field(exam, "attention.key_length"), &head_size);
    if (n_rotated != head_size)
        gguf_exam_error(exam,
                        "key %s is %" PRIu64 " but the other keys give heads of %" PRIu64
                        ", which llama.cpp refuses; take the head's size and count from the "
                        "model's config.json",
                        field_name(exam, "rope.dimension_count").text, n_rotated, head_size);
}

static void check_float(const struct gguf_exam *exam, const char *field, bool may_be_zero)
{
    double number;
    if (gguf_value_float(gguf_exam_field(exam, field), &number) &&
        (!isfinite(number) || number < 0 || (number == 0 && !may_be_zero)))
        gguf_exam_error(exam,
                        "key %s is %g, so llama.cpp aborts or computes nonsense; take the value "
                        "from the model's config.json",
                        field_name(exam, field).text, number);
}

void gguf_check_hyperparameters(const struct gguf_exam *exam)
{
    if (!check_architecture(exam) || !exam->is_language_model)
        return;
    gguf_exam_spelling(exam, GGUF_KEY_ARCHITECTURE);
    /* llama.cpp reads no more of a vocabulary that comes without tensors. */
    if (exam->snapshot->n_tensors == 0)
        return;
    check_required(exam);
    check_per_layer(exam, "feed_forward_length");
    check_per_layer(exam, "attention.head_count");
    check_per_layer(exam, "attention.head_count_kv");
    check_per_layer(exam, "expert_used_count");
    check_experts(exam);
    check_rope_scaling(exam);
    check_rotation(exam);
    check_float(exam, "attention.layer_norm_rms_epsilon", true);
    check_float(exam, "attention.layer_norm_epsilon", true);
    check_float(exam, "rope.freq_base", false);
    check_float(exam, "rope.scaling.factor", true);
}
