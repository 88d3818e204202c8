/* Diagnoses the layers that have tensors against block_count, whatever the architecture. */
#include "gguf/check/exam.h"

#include "gguf/keys.h"

static void remove_field(const struct gguf_exam *exam, const char *field)
{
    struct gguf_field_name name = gguf_exam_name(exam, field);
    gguf_findings_change(exam->findings,
                         (struct gguf_change){GGUF_REMOVE_KEY, .name = gguf_str_of(name.text)});
}

static void report_lost_draft(const struct gguf_exam *exam, size_t n_blocks, size_t n_layers)
{
    const char *field = "nextn_predict_layers";
    gguf_exam_warn(exam,
                   "key %s is %zu, which counts %zu for prediction that the file has no tensors "
                   "for, so " GGUF_OLDER " refuses the model, though the current one may run it; "
                   "lower it to %zu and remove %s",
                   gguf_exam_quote(exam, "block_count").text, n_blocks, n_blocks - n_layers,
                   n_layers, gguf_exam_quote(exam, field).text);
    gguf_findings_cure(exam->findings, "lowered %s to %zu and removed %s",
                       gguf_exam_quote(exam, "block_count").text, n_layers,
                       gguf_exam_quote(exam, field).text);
    gguf_findings_set_number(exam->findings, gguf_exam_name(exam, "block_count").text,
                             GGUF_VALUE_U32, n_layers);
    remove_field(exam, field);
    const char *fields = GGUF_PER_LAYER_FIELDS;
    for (struct gguf_str each; gguf_patterns_next(&fields, &each);) {
        struct gguf_field_name name = gguf_exam_name_of(exam, each);
        struct gguf_array array;
        if (gguf_value_array(gguf_snapshot_value(exam->snapshot, name.text), &array) &&
            array.n_elements == n_blocks)
            gguf_exam_resize(exam, name.text, array, n_layers);
    }
}

/* A layer that a search has pruned to nothing has a feed-forward length of 0, and no tensors. */
static void mark_pruned(const struct gguf_exam *exam, bool *is_present, size_t n_blocks)
{
    struct gguf_array lengths = {0};
    struct gguf_value element;
    uint64_t length;
    gguf_value_array(gguf_exam_field(exam, "feed_forward_length"), &lengths);
    for (size_t layer = 0; layer < n_blocks && gguf_array_next(&lengths, &element); layer++)
        is_present[layer] |= gguf_value_uint(&element, &length) && length == 0;
}

/* b9222 reads the key only for architectures that have such layers, and the current one for all. */
static void check_draft(const struct gguf_exam *exam, bool has_draft)
{
    const char *field = "nextn_predict_layers";
    const struct gguf_value *value = gguf_exam_field(exam, field);
    bool is_read = gguf_demands_read(exam->demands, gguf_str_of(field));
    uint64_t n_blocks = gguf_exam_count(exam, "block_count"),
             n_draft = gguf_exam_count(exam, field);
    if (is_read && has_draft && n_draft > 0 && n_draft < n_blocks)
        gguf_check_draft_layer(exam, n_blocks - n_draft);
    if (!exam->demands || !value || has_draft ||
        (value->type == GGUF_VALUE_U32 ? gguf_value_bits(value) == 0 : is_read))
        return;
    gguf_findings_add(
        exam->findings, is_read ? GGUF_ERROR : GGUF_WARNING,
        "key %s counts layers for prediction but no tensor is named blk.*.nextn.*, so "
        "llama.cpp refuses the model or leaves layers out%s; remove the key",
        gguf_exam_quote(exam, field).text, is_read ? "" : ", though b9222 does not");
    gguf_findings_cure(exam->findings, "removed %s", gguf_exam_quote(exam, field).text);
    remove_field(exam, field);
    exam->findings->explains_loader = true;
}

bool gguf_check_layers(const struct gguf_exam *exam)
{
    size_t n_blocks = gguf_exam_count(exam, "block_count");
    if (n_blocks == 0 || n_blocks > GGUF_MAX_LAYERS)
        return false;
    bool is_present[GGUF_MAX_LAYERS] = {0};
    size_t n_layers = 0;
    bool has_draft = false;
    for (size_t i = 0; i < exam->snapshot->n_tensors; i++) {
        struct gguf_str kind;
        size_t layer = gguf_layer_of(exam->snapshot->tensors[i].info.name, &kind);
        has_draft |= gguf_str_starts(kind, ".nextn.");
        if (layer < n_blocks)
            is_present[layer] = true;
        if (layer != GGUF_NO_LAYER)
            n_layers = GGUF_MAX(n_layers, layer + 1);
    }
    /* Some name their layers otherwise, and one counts each pass through the same layers. */
    if (!exam->demands && (n_layers == 0 || gguf_exam_field(exam, "hrm.layers_per_stack")))
        return true;
    mark_pruned(exam, is_present, n_blocks);
    struct gguf_tally missing = {0};
    for (size_t layer = 0; layer < n_blocks; layer++)
        if (!is_present[layer])
            gguf_tally_add(&missing, layer);
    struct gguf_quoted key = gguf_exam_quote(exam, "block_count");
    if (n_layers > n_blocks)
        gguf_exam_error(exam,
                        "key %s is %zu but there are tensors up to blk.%zu, so llama.cpp refuses "
                        "the model; write %zu to it, or rm the surplus layers from tensors/ under "
                        "-o overlay=FILE",
                        key.text, n_blocks, n_layers - 1, n_layers);
    else if (missing.n_found > 0 && missing.first < n_layers)
        gguf_exam_error(exam,
                        "layer %zu%s has no tensors though later ones do, so llama.cpp refuses the "
                        "model; copy blk.%zu.* from a sound file of this model, or close the gap "
                        "with mv and lower %s",
                        missing.first, gguf_tally_more(missing).text, missing.first, key.text);
    else if (missing.n_found > 0 && n_layers > 0 &&
             missing.n_found == gguf_exam_count(exam, "nextn_predict_layers"))
        report_lost_draft(exam, n_blocks, n_layers);
    else if (missing.n_found > 0)
        gguf_exam_error(exam,
                        "key %s is %zu but only %zu layers have tensors, so llama.cpp refuses the "
                        "model; if the others were left out on purpose write %zu to it, else "
                        "convert the model again",
                        key.text, n_blocks, n_layers, n_layers);
    else
        check_draft(exam, has_draft);
    return missing.n_found == 0 && n_layers <= n_blocks;
}
