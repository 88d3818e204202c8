/* Finds out what kind of file a model is, and runs the parts of the diagnosis that apply. */
#include "gguf/check/exam.h"

#include "gguf/keys.h"
#include "gguf/source/imatrix.h"

static struct gguf_exam exam_of(const struct gguf_snapshot *snapshot)
{
    struct gguf_exam exam = {.snapshot = snapshot, .architecture = {"", 0}};
    gguf_value_string(gguf_snapshot_value(snapshot, GGUF_KEY_ARCHITECTURE), &exam.architecture);
    return exam;
}

static bool is_draft_head(const struct gguf_exam *exam)
{
    uint64_t n_blocks = gguf_exam_count(exam, "block_count");
    uint64_t n_draft = gguf_exam_count(exam, "nextn_predict_layers");
    size_t first = GGUF_NO_LAYER;
    for (size_t i = 0; n_draft > 0 && i < exam->snapshot->n_tensors; i++)
        first = GGUF_MIN(first, gguf_layer_of(exam->snapshot->tensors[i].info.name, NULL));
    return n_draft < n_blocks && first == n_blocks - n_draft && !exam->snapshot->n_missing_shards;
}

enum gguf_role gguf_role_of(const struct gguf_snapshot *snapshot)
{
    struct gguf_exam exam = exam_of(snapshot);
    struct gguf_str type = gguf_str_of("model");
    gguf_value_string(gguf_snapshot_value(snapshot, "general.type"), &type);
    /* llama.cpp runs a whole model whatever its general.type says. */
    if (gguf_snapshot_tensor(snapshot, gguf_str_of(GGUF_TOKEN_EMBEDDING)) &&
        gguf_snapshot_value(snapshot, "tokenizer.ggml.model"))
        return is_draft_head(&exam) ? GGUF_DRAFT_HEAD : GGUF_LANGUAGE_MODEL;
    if (gguf_str_is(type, "adapter") || gguf_snapshot_value(snapshot, "adapter.type") ||
        gguf_snapshot_value(snapshot, "adapter.lora.alpha"))
        return GGUF_ADAPTER;
    if (gguf_str_is(exam.architecture, "clip"))
        return GGUF_PROJECTOR;
    if (gguf_str_is(type, "imatrix") || gguf_imatrix_n_entries(snapshot) > 0)
        return GGUF_IMPORTANCE_MATRIX;
    if (is_draft_head(&exam))
        return GGUF_DRAFT_HEAD;
    bool has_words = gguf_snapshot_tensor(snapshot, gguf_str_of(GGUF_TOKEN_EMBEDDING)) ||
                     gguf_snapshot_value(snapshot, "tokenizer.ggml.model");
    return has_words && gguf_str_is(type, "model") ? GGUF_LANGUAGE_MODEL : GGUF_OTHER_ROLE;
}

int gguf_check_stands_alone(const struct gguf_snapshot *snapshot, struct gguf_error *err)
{
    static const char *const uses[GGUF_OTHER_ROLE + 1] = {
        [GGUF_DRAFT_HEAD] = "a draft head, which only guesses ahead for another model; run that",
        [GGUF_ADAPTER] = "a LoRA adapter, not a model; run the model that it was trained on, with "
                         "-o lora=THIS_FILE",
        [GGUF_PROJECTOR] = "a projector for images or sound, not a language model; run the model "
                           "that it came with, or give both to llama-server, this as --mmproj",
        [GGUF_IMPORTANCE_MATRIX] = "an importance matrix, not a model; quantise the model that it "
                                   "was made for, with -o imatrix=THIS_FILE",
    };
    const char *use = uses[gguf_role_of(snapshot)];
    return use ? gguf_fail(err, -ENOTSUP, "this file is %s", use) : 0;
}

int gguf_check(const struct gguf_snapshot *snapshot, struct gguf_findings *findings,
               struct gguf_error *err)
{
    struct gguf_exam exam = exam_of(snapshot);
    exam.findings = findings;
    exam.role = gguf_role_of(snapshot);
    bool is_language_model = exam.role == GGUF_LANGUAGE_MODEL;
    exam.demands = is_language_model ? gguf_demands_find(exam.architecture) : NULL;
    gguf_check_files(&exam);
    size_t n_errors = findings->n_found[GGUF_ERROR];
    gguf_check_tensors(&exam);
    /* A name that is there twice or too long would be found again, as one that has no use. */
    bool has_sound_tensors =
        findings->n_found[GGUF_ERROR] == n_errors && snapshot->n_missing_shards == 0;
    gguf_check_keys(&exam);
    bool has_architecture = gguf_check_hyperparameters(&exam);
    if (has_sound_tensors && has_architecture && snapshot->n_tensors > 0)
        gguf_check_inventory(&exam, gguf_check_layers(&exam));
    if (has_sound_tensors)
        gguf_check_companion(&exam);
    return is_language_model ? gguf_check_tokenizer(&exam, err) : 0;
}
