/* The lines of info/problems that only inference can supply. */
#include "infer/chat/prompt.h"
#include "infer/jinja/template.h"
#include "infer/model/model.h"

static void check_templates(const struct gguf_snapshot *snapshot, struct gguf_findings *findings)
{
    for (size_t i = 0; i < snapshot->n_keys; i++) {
        const struct gguf_key *key = &snapshot->keys[i];
        struct gguf_str source;
        if (!(gguf_str_is(key->name, INFER_KEY_TEMPLATE) ||
              gguf_str_starts(key->name, INFER_KEY_TEMPLATE ".")) ||
            !gguf_value_string(&key->value, &source))
            continue;
        if (source.n_bytes == 0)
            gguf_findings_add(findings, GGUF_WARNING,
                              "the template %s is empty, so programs guess a format or use none; "
                              "undo the edit, or remove the key if the model has no template",
                              gguf_quote(key->name).text);
        struct infer_template *template = NULL;
        struct gguf_error err;
        int rc = infer_template_parse(source, &template, &err);
        infer_template_free(template);
        /* Our limits are not other programs'. */
        if (rc < 0)
            gguf_findings_add(findings, rc == -EBADMSG ? GGUF_ERROR : GGUF_WARNING,
                              "the template %s does not parse, %s; mend it or undo the edit",
                              gguf_quote(key->name).text, err.message);
    }
}

/* A kind of tokenizer that we lack is no fault of the model. An unknown pre-tokenizer may be a
 * slip of the pen, which llama.cpp refuses too; only byte-level BPE has one. */
static void check_pretokenizer(const struct gguf_snapshot *snapshot, struct gguf_findings *findings)
{
    struct gguf_str kind;
    struct gguf_str name;
    if (gguf_value_string(gguf_snapshot_value(snapshot, "tokenizer.ggml.model"), &kind) &&
        gguf_value_string(gguf_snapshot_value(snapshot, "tokenizer.ggml.pre"), &name) &&
        gguf_str_is(kind, "gpt2") && infer_vocab_supported(snapshot, NULL) == -ENOTSUP)
        gguf_findings_add(findings, GGUF_WARNING,
                          "tokenizer.ggml.pre is %s, which is misspelt or newer than ggufs; if "
                          "llama.cpp refuses it too, correct it or update llama.cpp",
                          gguf_quote(name).text);
}

void infer_check(const struct gguf_snapshot *snapshot, struct gguf_findings *findings)
{
    bool was_sound = findings->n_found[GGUF_ERROR] == 0;
    check_templates(snapshot, findings);
    infer_prompt_check(snapshot, findings);
    /* These would only tell of the same fault again. */
    if (!was_sound)
        return;
    check_pretokenizer(snapshot, findings);
    infer_model_check(snapshot, findings);
}
