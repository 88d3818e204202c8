/* Tokenizing what a template wrote, to see whether its markers do their jobs. */
#include "infer/chat/markers.h"

#include <ctype.h>

#include "gguf/keys.h"
#include "infer/chat/prompt.h"

#define TYPES_KEY "tokenizer.ggml.token_type"

/* Bounds on the work, far above what real templates write for three short messages. */
enum {
    MAX_TEXT_BYTES = 1 << 17,
    MAX_MARKERS = 64,
    MAX_MARKER_BYTES = 64
};

enum {
    CONTROL = 3,
    USER_DEFINED = 4
};

/* What is never meant as text. Others, such as <think> and [INST], are text to some models. */
static const char sure_markers[] = "<|*> <*|> <｜*｜> <*_of_turn>";
/* Zephyr and its kin learnt even these as text. */
static const char role_markers[] = "<|user|> <|assistant|> <|system|>";

struct study {
    const struct gguf_snapshot *snapshot;
    const char *key;
    const struct infer_vocab *vocab;
    struct gguf_findings *findings;
    struct infer_tokens tokens; /* of the text last tokenized */
    struct gguf_str seen[MAX_MARKERS];
    size_t n_seen;
    int32_t mistyped[MAX_MARKERS];
    size_t n_mistyped;
    struct gguf_buf missing; /* quoted, with commas between */
};

static void tokenize(struct study *study, struct gguf_str text)
{
    study->tokens.n_ids = 0;
    study->findings->failed |=
        infer_tokenize(study->vocab, text, NULL, 0, &study->tokens, NULL) == -ENOMEM;
}

static bool contains(struct gguf_str text, struct gguf_str part)
{
    return memmem(text.bytes, text.n_bytes, part.bytes, part.n_bytes);
}

/* The word in <> or [] that starts the text, or nothing. */
static struct gguf_str marker_at(struct gguf_str text)
{
    int closer = text.bytes[0] == '<' ? '>' : text.bytes[0] == '[' ? ']' : '\0';
    bool has_letter = false;
    for (size_t i = 1; closer && i < GGUF_MIN(text.n_bytes, MAX_MARKER_BYTES); i++) {
        unsigned char byte = text.bytes[i];
        if (byte == closer && has_letter)
            return (struct gguf_str){text.bytes, i + 1};
        if (byte <= ' ' || strchr("<>[]", byte))
            break;
        has_letter |= isalpha(byte) != 0;
    }
    return (struct gguf_str){text.bytes, 0};
}

static void judge_marker(struct study *study, struct gguf_str marker)
{
    for (size_t i = 0; i < study->n_seen; i++)
        if (gguf_str_equal(study->seen[i], marker))
            return;
    study->seen[study->n_seen++] = marker;
    for (size_t i = 0; i < study->tokens.n_ids; i++)
        if (contains(infer_vocab_spelling(study->vocab, study->tokens.ids[i]), marker))
            return;
    int32_t id = infer_vocab_id_of(study->vocab, marker);
    if (id != INFER_NO_TOKEN && !infer_vocab_is_special(study->vocab, id))
        study->mistyped[study->n_mistyped++] = id;
    else if (id == INFER_NO_TOKEN && gguf_patterns_match(sure_markers, marker) &&
             !gguf_patterns_match(role_markers, marker))
        gguf_buf_printf(&study->missing, "%s%s", study->missing.n_bytes ? ", " : "",
                        gguf_quote(marker).text);
}

static void judge_markers(struct study *study, struct gguf_str text)
{
    tokenize(study, text);
    for (; text.n_bytes > 0 && study->n_seen < MAX_MARKERS; text.bytes++, text.n_bytes--)
        if (marker_at(text).n_bytes > 0)
            judge_marker(study, marker_at(text));
}

/* Control tokens print as nothing, and programs must see tags such as <think> in an answer. */
static int32_t right_type(const struct study *study, int32_t id)
{
    const struct infer_vocab_info *info = infer_vocab_info(study->vocab);
    struct gguf_str text = infer_vocab_spelling(study->vocab, id);
    char closing[MAX_MARKER_BYTES + 2] = "</";
    memcpy(closing + 2, text.bytes + 1, text.n_bytes - 1);
    bool is_tag = gguf_str_starts(text, "</") ||
                  infer_vocab_id_of(study->vocab, gguf_str_of(closing)) != INFER_NO_TOKEN;
    return is_tag && id != info->bos && id != info->eos ? USER_DEFINED : CONTROL;
}

static void report_mistyped(const struct study *study, const struct gguf_value *types)
{
    struct gguf_array array;
    if (study->n_mistyped == 0 || !gguf_value_array(types, &array) ||
        array.element_type != GGUF_VALUE_I32)
        return; /* the fault lies with that key as a whole */
    struct gguf_buf payload = {0}, names = {0}, steps = {0};
    gguf_buf_put(&payload, types->payload);
    for (size_t i = 0; i < study->n_mistyped && !payload.failed; i++) {
        int32_t id = study->mistyped[i], type = right_type(study, id);
        size_t offset = (size_t)(array.rest.bytes - types->payload.bytes) + id * sizeof type;
        gguf_store_uint(payload.bytes + offset, type, sizeof type, GGUF_LITTLE);
        gguf_buf_printf(&names, "%s%s", i ? ", " : "",
                        gguf_quote(infer_vocab_spelling(study->vocab, id)).text);
        gguf_buf_printf(&steps, "%s%d on line %d", i ? ", " : "", type, id + 1);
    }
    gguf_findings_add(
        study->findings, GGUF_ERROR,
        "the template '%s' writes %.400s, which the vocabulary has but types as plain "
        "text, so llama.cpp splits it into pieces; in " TYPES_KEY " write type %s",
        study->key, gguf_buf_str(&names).bytes, gguf_buf_str(&steps).bytes);
    gguf_findings_cure(study->findings, "set the type of %s in " TYPES_KEY " to %s",
                       gguf_buf_str(&names).bytes, gguf_buf_str(&steps).bytes);
    gguf_findings_change(study->findings,
                         (struct gguf_change){GGUF_SET_KEY, gguf_str_of(TYPES_KEY),
                                              .value = {types->type, gguf_buf_str(&payload)}});
    study->findings->failed |= payload.failed || names.failed || steps.failed;
    gguf_buf_free(&payload);
    gguf_buf_free(&names);
    gguf_buf_free(&steps);
}

/* The special token that the text starts with, blanks apart. */
static int32_t first_marker(struct study *study, struct gguf_str text)
{
    tokenize(study, gguf_str_trim(text));
    return study->tokens.n_ids > 0 && infer_vocab_is_special(study->vocab, study->tokens.ids[0])
               ? study->tokens.ids[0]
               : INFER_NO_TOKEN;
}

static bool stops(struct study *study, struct gguf_str text)
{
    tokenize(study, text);
    for (size_t i = 0; i < study->tokens.n_ids; i++)
        if (infer_vocab_is_end(study->vocab, study->tokens.ids[i]))
            return true;
    return false;
}

/* A template that puts no marker behind an answer leaves it to the model to end it with EOS. */
static void check_turn_end(struct study *study, const struct infer_specimen *specimen)
{
    if (stops(study, specimen->after_answers[0]) || stops(study, specimen->after_answers[1]))
        return;
    int32_t last = first_marker(study, specimen->after_answers[0]);
    int32_t earlier = first_marker(study, specimen->after_answers[1]);
    int32_t id = last != INFER_NO_TOKEN ? last : earlier;
    if (id == INFER_NO_TOKEN)
        return;
    /* Otherwise it may only open the next turn. */
    bool is_sure = last != INFER_NO_TOKEN &&
                   (last == earlier || !specimen->after_answers[1].bytes) &&
                   last != first_marker(study, specimen->texts[0]);
    struct gguf_str source = infer_prompt_source(study->snapshot, study->key);
    const char *key = !is_sure || contains(source, gguf_str_of("eos_token"))
                          ? "tokenizer.ggml.eot_token_id"
                          : "tokenizer.ggml.eos_token_id";
    struct gguf_quoted name = gguf_quote(infer_vocab_spelling(study->vocab, id));
    gguf_findings_add(study->findings, is_sure ? GGUF_ERROR : GGUF_WARNING,
                      "in the template '%s' an answer ends with %s, which stops nothing, so the "
                      "model %s; make it the end token by writing %d to %s",
                      study->key, name.text, is_sure ? "never stops talking" : "may talk on", id,
                      key);
    if (!is_sure)
        return;
    gguf_findings_cure(study->findings, "set %s to %d, %s", key, id, name.text);
    gguf_findings_set_number(study->findings, key, GGUF_VALUE_U32, id);
}

static bool skip_prefix(struct gguf_str *text, struct gguf_str prefix)
{
    if (prefix.n_bytes == 0 || prefix.n_bytes > text->n_bytes ||
        memcmp(text->bytes, prefix.bytes, prefix.n_bytes) != 0)
        return false;
    *text = (struct gguf_str){text->bytes + prefix.n_bytes, text->n_bytes - prefix.n_bytes};
    return true;
}

/* llama.cpp drops a template's BOS for the one that it adds, but only at the very start. */
static void check_beginning(const struct study *study, struct gguf_str text)
{
    const struct infer_vocab_info *info = infer_vocab_info(study->vocab);
    struct gguf_str bos = infer_vocab_spelling(study->vocab, info->bos);
    bool has_one = skip_prefix(&text, bos) || info->add_bos;
    text = gguf_str_trim(text);
    if (has_one && skip_prefix(&text, bos))
        gguf_findings_add(study->findings, GGUF_WARNING,
                          "with the template '%s' a prompt has the BOS token %s twice, which makes "
                          "answers worse; let the template write it once, with nothing before it",
                          study->key, gguf_quote(bos).text);
}

/* Embedders pool at the EOS, and some carry a template that they never use. */
static void check_ending(const struct study *study)
{
    for (size_t i = 0; i < study->snapshot->n_keys; i++)
        if (gguf_str_ends(study->snapshot->keys[i].name, ".pooling_type"))
            return;
    if (infer_vocab_info(study->vocab)->add_eos)
        gguf_findings_add(
            study->findings, GGUF_WARNING,
            "tokenizer.ggml.add_eos_token is true, so llama.cpp ends the text where "
            "the answer should begin; write false to it, unless the model only embeds");
}

void infer_check_markers(const struct gguf_snapshot *snapshot, const char *key,
                         const struct infer_vocab *vocab, const struct infer_specimen *specimen,
                         struct gguf_findings *findings)
{
    for (size_t i = 0; i < GGUF_COUNT(specimen->texts); i++)
        if (specimen->texts[i].n_bytes > MAX_TEXT_BYTES)
            return;
    struct study study = {snapshot, key, vocab, .findings = findings};
    for (size_t i = 0; i < GGUF_COUNT(specimen->texts); i++)
        judge_markers(&study, specimen->texts[i]);
    report_mistyped(&study, gguf_snapshot_value(snapshot, TYPES_KEY));
    if (study.missing.n_bytes > 0)
        gguf_findings_add(findings, GGUF_WARNING,
                          "the template '%s' writes %.400s, which the vocabulary lacks, so it is "
                          "likely another model's; " INFER_PUT_TEMPLATE "%s",
                          key, study.missing.bytes, key);
    check_turn_end(&study, specimen);
    check_beginning(&study, specimen->texts[0]);
    check_ending(&study);
    findings->failed |= study.missing.failed;
    gguf_buf_free(&study.missing);
    infer_tokens_free(&study.tokens);
}
