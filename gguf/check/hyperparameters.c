/* Diagnoses the keys that llama.cpp reads for every architecture. */
#include "gguf/check/exam.h"

#include <math.h>

#include "gguf/keys.h"
#include "gguf/text/likeness.h"

static const char required_fields[] = "embedding_length block_count";
static const char rope_scalings[] = "none linear yarn longrope";

enum {
    MAX_EXPERTS = 1024,
    MAX_OLDER_SCORING = 3,
    N_ROPE_SECTIONS = 4
};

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
    if (likely.n_bytes > 0 && (exam->role == GGUF_LANGUAGE_MODEL || !value)) {
        gguf_exam_error(exam,
                        "general.architecture is %s but the other keys are those of %s, so "
                        "llama.cpp refuses the model; write that name to it, or rename those keys",
                        value ? gguf_quote(exam->architecture).text : "missing",
                        gguf_quote(likely).text);
        if (!value || gguf_is_near(gguf_str_trim(exam->architecture), likely, 0))
            gguf_exam_set_text(exam, GGUF_KEY_ARCHITECTURE, likely);
        return false;
    }
    if (exam->architecture.n_bytes == 0 && exam->role == GGUF_LANGUAGE_MODEL)
        gguf_exam_error(exam, "general.architecture is missing or empty, so llama.cpp refuses the "
                              "model; write the architecture's name to it, such as llama");
    return exam->architecture.n_bytes > 0;
}

static void check_required(const struct gguf_exam *exam, const char *fields, bool may_be_zero)
{
    for (struct gguf_str field; gguf_patterns_next(&fields, &field);) {
        struct gguf_field_name name = gguf_exam_name_of(exam, field);
        const struct gguf_value *value = gguf_snapshot_value(exam->snapshot, name.text);
        uint64_t number;
        if (!value || (!may_be_zero && gguf_value_uint(value, &number) && number == 0))
            gguf_exam_error(exam,
                            "key %s is %s, and llama.cpp cannot run the model without "
                            "it; " GGUF_FROM_CONFIG,
                            gguf_quote(gguf_str_of(name.text)).text, value ? "0" : "missing");
    }
}

static void check_context(const struct gguf_exam *exam)
{
    uint64_t length;
    /* Learned positions are a table of that length. */
    bool may_be_zero = !exam->demands || !gguf_patterns_match(exam->demands->tensors,
                                                              gguf_str_of("position_embd.weight"));
    check_required(exam, "context_length", may_be_zero);
    if (!may_be_zero || !gguf_value_uint(gguf_exam_field(exam, "context_length"), &length) ||
        length > 0)
        return;
    gguf_exam_warn(
        exam,
        "key %s is 0, so llama.cpp runs the model only if it is told a context; " GGUF_FROM_CONFIG,
        gguf_exam_quote(exam, "context_length").text);
}

static void check_limit(const struct gguf_exam *exam, const char *field, uint64_t limit)
{
    if (gguf_exam_count(exam, field) > limit)
        gguf_exam_error(exam,
                        "key %s is %" PRIu64 ", and llama.cpp aborts above %" PRIu64
                        "; " GGUF_FROM_CONFIG,
                        gguf_exam_quote(exam, field).text, gguf_exam_count(exam, field), limit);
}

static void check_per_layer(const struct gguf_exam *exam, struct gguf_str field)
{
    struct gguf_field_name name = gguf_exam_name_of(exam, field);
    struct gguf_array array;
    uint64_t n_layers = gguf_exam_count(exam, "block_count");
    if (!gguf_value_array(gguf_snapshot_value(exam->snapshot, name.text), &array) ||
        n_layers == 0 ||
        (exam->demands && gguf_str_is(field, "expert_feed_forward_length") &&
         !gguf_demands_read(exam->demands, field)))
        return;
    if (array.n_elements != n_layers)
        gguf_exam_error(exam,
                        "key %s has %" PRIu64 " elements for %" PRIu64
                        " layers, which llama.cpp refuses; give it a line for each layer",
                        gguf_quote(gguf_str_of(name.text)).text, array.n_elements, n_layers);
    else if (gguf_str_starts(field, "expert_"))
        gguf_exam_warn(exam,
                       "key %s has a value for each layer, which " GGUF_OLDER
                       " refuses and the current one takes; update llama.cpp",
                       gguf_quote(gguf_str_of(name.text)).text);
}

static void check_rope_sections(const struct gguf_exam *exam)
{
    const char *field = "rope.dimension_sections";
    struct gguf_array array;
    if (!gguf_value_array(gguf_exam_field(exam, field), &array) ||
        array.n_elements == N_ROPE_SECTIONS ||
        (exam->demands && !gguf_demands_read(exam->demands, gguf_str_of(field))))
        return;
    /* Time, height and width are all that a config.json has. */
    bool lacks_last =
        array.n_elements == N_ROPE_SECTIONS - 1 && array.element_type < GGUF_VALUE_F32;
    gguf_exam_error(exam,
                    "key %s has %" PRIu64 " elements, and llama.cpp refuses any number but 4; %s",
                    gguf_exam_quote(exam, field).text, array.n_elements,
                    lacks_last ? "append 0" : GGUF_FROM_CONFIG ", with a 0 behind its three");
    if (!lacks_last)
        return;
    gguf_findings_cure(exam->findings, "appended 0 to %s", gguf_exam_quote(exam, field).text);
    gguf_exam_resize(exam, gguf_exam_name(exam, field).text, array, N_ROPE_SECTIONS);
}

static void check_experts(const struct gguf_exam *exam)
{
    uint64_t n_experts = gguf_exam_count(exam, "expert_count"), n_used = 0;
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
            gguf_exam_quote(exam, "expert_used_count").text, n_used, n_experts);
    const char *scoring = "expert_gating_func";
    if (gguf_demands_read(exam->demands, gguf_str_of(scoring)) &&
        gguf_exam_count(exam, scoring) > MAX_OLDER_SCORING)
        gguf_exam_warn(exam,
                       "key %s is %" PRIu64 ", on which " GGUF_OLDER " aborts; write 1 for a "
                       "softmax or 2 for a sigmoid, as the model's config.json says",
                       gguf_exam_quote(exam, scoring).text, gguf_exam_count(exam, scoring));
    uint64_t n_groups = gguf_exam_count(exam, "expert_group_count");
    uint64_t n_groups_used = gguf_exam_count(exam, "expert_group_used_count");
    if (n_groups > 0 && (n_groups >= n_experts ||
                         (n_groups > 1 && (n_experts % n_groups != 0 || n_groups_used == 0 ||
                                           n_groups_used >= n_groups))))
        gguf_exam_error(exam,
                        "key %s makes %" PRIu64 " groups of %" PRIu64 " experts, to use %" PRIu64
                        " of them, on which llama.cpp aborts; " GGUF_FROM_CONFIG,
                        gguf_exam_quote(exam, "expert_group_count").text, n_groups, n_experts,
                        n_groups_used);
}

static void check_rope_scaling(const struct gguf_exam *exam)
{
    struct gguf_str scaling;
    if (!gguf_value_string(gguf_exam_field(exam, "rope.scaling.type"), &scaling) ||
        gguf_patterns_match(rope_scalings, scaling) ||
        !gguf_exam_spelling(exam, gguf_exam_name(exam, "rope.scaling.type").text, rope_scalings))
        return;
    gguf_exam_error(exam,
                    "key %s is %s, on which llama.cpp aborts; write none, linear, yarn or longrope",
                    gguf_exam_quote(exam, "rope.scaling.type").text, gguf_quote(scaling).text);
}

static void check_float(const struct gguf_exam *exam, const char *field, bool may_be_zero)
{
    double number;
    if (gguf_value_float(gguf_exam_field(exam, field), &number) &&
        (!isfinite(number) || number < 0 || (number == 0 && !may_be_zero)))
        gguf_exam_error(exam,
                        "key %s is %g, so llama.cpp aborts or computes nonsense; take the value "
                        "from the model's config.json",
                        gguf_exam_quote(exam, field).text, number);
}

static void check_floats(const struct gguf_exam *exam)
{
    static const char *const epsilons[] = {"attention.layer_norm_rms_epsilon",
                                           "attention.layer_norm_epsilon"};
    for (size_t i = 0; i < GGUF_COUNT(epsilons); i++)
        if (!exam->demands || gguf_demands_read(exam->demands, gguf_str_of(epsilons[i])))
            check_float(exam, epsilons[i], true);
    if (exam->demands && exam->demands->rules & GGUF_NO_ROPE)
        return;
    check_float(exam, "rope.freq_base", false);
    check_float(exam, "rope.scaling.factor", true);
}

bool gguf_check_hyperparameters(const struct gguf_exam *exam)
{
    if (!check_architecture(exam) || exam->role != GGUF_LANGUAGE_MODEL)
        return false;
    gguf_exam_spelling(exam, GGUF_KEY_ARCHITECTURE, "");
    /* llama.cpp reads no more of a vocabulary that comes without tensors. */
    if (exam->snapshot->n_tensors == 0)
        return true;
    check_context(exam);
    check_required(exam, required_fields, false);
    check_required(exam, exam->demands ? exam->demands->required_fields : "", true);
    check_limit(exam, "block_count", GGUF_MAX_LAYERS);
    check_limit(exam, "expert_count", MAX_EXPERTS);
    const char *fields = GGUF_PER_LAYER_FIELDS;
    for (struct gguf_str field; gguf_patterns_next(&fields, &field);)
        check_per_layer(exam, field);
    check_rope_sections(exam);
    check_experts(exam);
    check_rope_scaling(exam);
    check_floats(exam);
    return true;
}
