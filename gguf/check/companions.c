/* Diagnoses the files that serve a model: adapters, projectors and importance matrices. */
#include "gguf/check/exam.h"

#include <stdio.h>

#include "gguf/keys.h"

#define CONVERT_AGAIN "convert it again"

static bool lacks_twin(const struct gguf_exam *exam, const struct gguf_tensor *tensor,
                       const char *suffix, const char *other)
{
    return gguf_str_ends(tensor->info.name, suffix) && !gguf_exam_twin(exam, tensor, suffix, other);
}

typedef bool fault_fn(const struct gguf_exam *exam, const struct gguf_tensor *tensor);

/* One error for all the tensors that have the fault. Returns whether there are any. */
static bool report_all(const struct gguf_exam *exam, fault_fn *has_fault, const char *text)
{
    struct gguf_tally tally = {0};
    for (size_t i = 0; i < exam->snapshot->n_tensors; i++)
        if (has_fault(exam, &exam->snapshot->tensors[i]))
            gguf_tally_add(&tally, i);
    if (tally.n_found > 0)
        gguf_exam_error(exam, "tensor %s%s %s",
                        gguf_quote(exam->snapshot->tensors[tally.first].info.name).text,
                        gguf_tally_more(tally).text, text);
    return tally.n_found > 0;
}

/* ---- Adapters ---- */

static bool is_stray(const struct gguf_exam *exam, const struct gguf_tensor *tensor)
{
    (void)exam;
    return !gguf_patterns_match("*.lora_a *.lora_b *_norm.weight", tensor->info.name);
}

static bool is_unpaired(const struct gguf_exam *exam, const struct gguf_tensor *tensor)
{
    return lacks_twin(exam, tensor, ".lora_a", ".lora_b") ||
           lacks_twin(exam, tensor, ".lora_b", ".lora_a");
}

static bool has_other_rank(const struct gguf_exam *exam, const struct gguf_tensor *a)
{
    const struct gguf_tensor *b = gguf_str_ends(a->info.name, ".lora_a")
                                      ? gguf_exam_twin(exam, a, ".lora_a", ".lora_b")
                                      : NULL;
    bool is_turned = gguf_str_is(a->info.name, GGUF_TOKEN_EMBEDDING ".lora_a");
    return b && gguf_layout_dim(&a->info, !is_turned) != gguf_layout_dim(&b->info, 0);
}

/* The converter once passed on the model's own RoPE tables, which no training has touched. */
static void remove_rope_tables(const struct gguf_exam *exam)
{
    const char *names = "rope_freqs.weight rope_factors_long.weight rope_factors_short.weight";
    for (struct gguf_str name; gguf_patterns_next(&names, &name);)
        if (gguf_snapshot_tensor(exam->snapshot, name))
            gguf_findings_change(exam->findings,
                                 (struct gguf_change){GGUF_REMOVE_TENSOR, .name = name});
    gguf_findings_cure(exam->findings, "removed the model's RoPE tables from the adapter");
}

static void require_word(const struct gguf_exam *exam, const char *key, const char *word)
{
    const struct gguf_value *value = gguf_snapshot_value(exam->snapshot, key);
    struct gguf_str text = {"", 0};
    if (gguf_value_string(value, &text) && gguf_str_is(text, word))
        return;
    gguf_exam_error(exam, "%s is %s, so llama.cpp refuses the adapter; write %s to it", key,
                    value ? gguf_quote(text).text : "missing", word);
    if (!value || gguf_str_is_word(gguf_str_trim(text), word))
        gguf_exam_set_text(exam, key, gguf_str_of(word));
}

static void check_adapter(const struct gguf_exam *exam)
{
    require_word(exam, "general.type", "adapter");
    require_word(exam, "adapter.type", "lora");
    if (exam->architecture.n_bytes == 0)
        gguf_exam_error(exam, "general.architecture is missing or empty, so llama.cpp refuses the "
                              "adapter; write that of its model to it, such as llama");
    if (report_all(exam, is_stray,
                   "is neither lora_a nor lora_b, so llama.cpp refuses the adapter; rm it from "
                   "tensors/"))
        remove_rope_tables(exam);
    report_all(exam, is_unpaired,
               "is only half of a pair lora_a and lora_b, so llama.cpp refuses the adapter; rm it "
               "from tensors/ under -o overlay=FILE, or " CONVERT_AGAIN);
    report_all(
        exam, has_other_rank,
        "has another rank than its lora_b, so llama.cpp refuses the adapter; " CONVERT_AGAIN);
}

/* ---- Importance matrices ---- */

static bool lacks_half(const struct gguf_exam *exam, const struct gguf_tensor *tensor)
{
    return lacks_twin(exam, tensor, ".in_sum2", ".counts") ||
           lacks_twin(exam, tensor, ".counts", ".in_sum2");
}

static bool is_narrow(const struct gguf_exam *exam, const struct gguf_tensor *tensor)
{
    (void)exam;
    return tensor->info.type_id != GGUF_F32 &&
           gguf_patterns_match("*.in_sum2 *.counts", tensor->info.name);
}

static void require_key(const struct gguf_exam *exam, const char *key, const char *remedy)
{
    if (!gguf_snapshot_value(exam->snapshot, key))
        gguf_exam_error(exam, "key '%s' is missing, so llama.cpp refuses the file; %s", key,
                        remedy);
}

static void check_importance_matrix(const struct gguf_exam *exam)
{
    require_key(exam, "imatrix.datasets", "write the name of the text that it was made from");
    require_key(exam, "imatrix.chunk_count", "write the number of chunks that it was made from");
    require_key(exam, "imatrix.chunk_size", "write the number of tokens in a chunk, such as 512");
    if (exam->snapshot->n_tensors == 0)
        gguf_exam_error(exam, "the importance matrix has no tensors, so llama-quantize refuses it; "
                              "make it again with llama-imatrix");
    report_all(exam, lacks_half,
               "is only half of a pair in_sum2 and counts, so llama-quantize refuses the file; rm "
               "it from tensors/ under -o overlay=FILE, or make it again with llama-imatrix");
    report_all(exam, is_narrow,
               "is not F32, so llama-quantize refuses or misreads it; make it again with "
               "llama-imatrix");
}

/* ---- Projectors ---- */

static const struct encoder {
    const char *name, *tensors, *fields;
} encoders[] = {
    {"vision", "v.*", "image_size patch_size image_mean image_std"},
    {"audio", "a.*", "num_mel_bins"},
};

static void require_fields(const struct gguf_exam *exam, const struct encoder *encoder,
                           const char *fields)
{
    for (struct gguf_str field; gguf_patterns_next(&fields, &field);) {
        char key[96];
        snprintf(key, sizeof key, "clip.%s.%.*s", encoder->name, (int)field.n_bytes, field.bytes);
        require_key(exam, key, GGUF_FROM_CONFIG);
    }
}

/* Returns whether the file says that it has this encoder. */
static bool check_encoder(const struct gguf_exam *exam, const struct encoder *encoder)
{
    char key[64];
    snprintf(key, sizeof key, "clip.has_%s_encoder", encoder->name);
    bool is_declared = false;
    gguf_value_bool(gguf_snapshot_value(exam->snapshot, key), &is_declared);
    if (!is_declared)
        return false;
    require_fields(exam, encoder,
                   "embedding_length feed_forward_length block_count projection_dim "
                   "attention.head_count attention.layer_norm_epsilon");
    require_fields(exam, encoder, encoder->fields);
    snprintf(key, sizeof key, "clip.%s.projector_type", encoder->name);
    if (!gguf_snapshot_value(exam->snapshot, key))
        require_key(exam, "clip.projector_type", "copy it from a sound projector of this family");
    for (size_t i = 0; i < exam->snapshot->n_tensors; i++)
        if (gguf_patterns_match(encoder->tensors, exam->snapshot->tensors[i].info.name))
            return true;
    gguf_exam_warn(exam,
                   "the projector declares an encoder for %s but has no tensors %s, so llama.cpp "
                   "is likely to refuse it; " CONVERT_AGAIN,
                   encoder->name, encoder->tensors);
    return true;
}

static void check_projector(const struct gguf_exam *exam)
{
    bool has_encoder = gguf_snapshot_value(exam->snapshot, "clip.has_gen_audio_encoder");
    for (size_t i = 0; i < GGUF_COUNT(encoders); i++)
        has_encoder |= check_encoder(exam, &encoders[i]);
    if (!has_encoder)
        gguf_exam_error(exam, "neither clip.has_vision_encoder nor clip.has_audio_encoder is true, "
                              "so llama.cpp loads nothing of the projector; write true to the one "
                              "that it has");
}

void gguf_check_companion(const struct gguf_exam *exam)
{
    if (exam->role == GGUF_ADAPTER)
        check_adapter(exam);
    else if (exam->role == GGUF_IMPORTANCE_MATRIX)
        check_importance_matrix(exam);
    else if (exam->role == GGUF_PROJECTOR)
        check_projector(exam);
}
