/* Finds out what kind of file a model is, and runs the parts of the diagnosis that apply. */
#include "gguf/check/exam.h"

#include <ctype.h>
#include <stdio.h>

#include "gguf/keys.h"

const struct gguf_value *gguf_exam_field(const struct gguf_exam *exam, const char *field)
{
    struct gguf_buf name = {0};
    gguf_buf_put(&name, exam->architecture);
    gguf_buf_printf(&name, ".%s", field);
    const struct gguf_key *key = gguf_snapshot_key(exam->snapshot, gguf_buf_str(&name));
    exam->findings->lines[GGUF_ERROR].failed |= name.failed;
    gguf_buf_free(&name);
    return key ? &key->value : NULL;
}

bool gguf_exam_spelling(const struct gguf_exam *exam, const char *key)
{
    struct gguf_str name;
    if (!gguf_value_string(gguf_snapshot_value(exam->snapshot, key), &name))
        return true;
    for (size_t i = 0; i < name.n_bytes; i++) {
        unsigned char byte = name.bytes[i];
        if (byte <= ' ' || byte > '~' || byte == '"' || byte == '\'' || isupper(byte)) {
            gguf_exam_error(exam,
                            "%s is %s, which llama.cpp cannot match; write the bare name in lower "
                            "case, with no blanks, quotes or unseen characters",
                            key, gguf_quote(name).text);
            return false;
        }
    }
    return true;
}

struct gguf_quoted gguf_tally_more(struct gguf_tally tally)
{
    struct gguf_quoted more = {""};
    if (tally.n_found > 1)
        snprintf(more.text, sizeof more.text, " (and %zu more)", tally.n_found - 1);
    return more;
}

bool gguf_is_language_model(const struct gguf_snapshot *snapshot)
{
    struct gguf_str type;
    if (gguf_value_string(gguf_snapshot_value(snapshot, "general.type"), &type) &&
        !gguf_str_is(type, "model"))
        return false;
    return gguf_snapshot_tensor(snapshot, gguf_str_of(GGUF_TOKEN_EMBEDDING)) ||
           gguf_snapshot_value(snapshot, "tokenizer.ggml.model");
}

int gguf_check(const struct gguf_snapshot *snapshot, struct gguf_findings *findings,
               struct gguf_error *err)
{
    struct gguf_exam exam = {snapshot, findings, {"", 0}, gguf_is_language_model(snapshot)};
    gguf_value_string(gguf_snapshot_value(snapshot, GGUF_KEY_ARCHITECTURE), &exam.architecture);
    gguf_check_files(&exam);
    gguf_check_tensors(&exam);
    gguf_check_keys(&exam);
    gguf_check_hyperparameters(&exam);
    return exam.is_language_model ? gguf_check_tokenizer(&exam, err) : 0;
}
