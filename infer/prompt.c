/* Building prompts. Only the template and a raw message can spell control tokens. */
#include "infer/prompt.h"

#include "infer/jinja/template.h"
#include "infer/transcript.h"

/* The variables that transformers gives every template, and the keys that hold their ids. */
static const struct {
    const char *variable;
    const char *key;
} named_tokens[] = {
    {"bos_token", "tokenizer.ggml.bos_token_id"},
    {"eos_token", "tokenizer.ggml.eos_token_id"},
    {"unk_token", "tokenizer.ggml.unknown_token_id"},
    {"pad_token", "tokenizer.ggml.padding_token_id"},
};

/* Read from the keys, so that the template of a tokenizer that we lack can still be rendered. */
static int add_named_tokens(const struct gguf_snapshot *snapshot, json_t *variables,
                            struct gguf_error *err)
{
    uint64_t ids[GGUF_COUNT(named_tokens)];
    uint64_t last_id = 0;
    for (size_t i = 0; i < GGUF_COUNT(ids); i++) {
        ids[i] = UINT64_MAX;
        if (gguf_value_uint(gguf_snapshot_value(snapshot, named_tokens[i].key), &ids[i]))
            last_id = GGUF_MAX(last_id, ids[i]);
    }
    struct gguf_array tokens;
    if (!gguf_value_array(gguf_snapshot_value(snapshot, "tokenizer.ggml.tokens"), &tokens))
        return 0;
    struct gguf_value token;
    struct gguf_str text;
    for (uint64_t id = 0; id <= last_id && gguf_array_next(&tokens, &token); id++)
        for (size_t i = 0; i < GGUF_COUNT(ids); i++)
            if (ids[i] == id && gguf_value_string(&token, &text) &&
                json_object_set_new(variables, named_tokens[i].variable,
                                    json_stringn_nocheck(text.bytes, text.n_bytes)) != 0)
                return gguf_fail_memory(err);
    return 0;
}

/* The key of the template for this conversation, chosen as transformers does, or NULL. */
static const char *find_template(const struct gguf_snapshot *snapshot, const json_t *transcript,
                                 struct gguf_str *source)
{
    static const char *const keys[] = {INFER_KEY_TEMPLATE ".tool_use", INFER_KEY_TEMPLATE,
                                       INFER_KEY_TEMPLATE ".default"};
    bool has_tools = json_is_array(json_object_get(transcript, "tools"));
    for (size_t i = has_tools ? 0 : 1; i < GGUF_COUNT(keys); i++)
        if (gguf_value_string(gguf_snapshot_value(snapshot, keys[i]), source) &&
            source->n_bytes > 0)
            return keys[i];
    return NULL;
}

/* Fails with -ENOKEY if the model has no template. */
static int render(const struct gguf_snapshot *snapshot, const json_t *transcript, bool wants_answer,
                  struct infer_rendering *out, struct gguf_error *err)
{
    struct gguf_str source;
    const char *key = find_template(snapshot, transcript, &source);
    if (!key)
        return gguf_fail(err, -ENOKEY,
                         "the model has no chat template; put one in metadata/" INFER_KEY_TEMPLATE);
    struct infer_template *template = NULL;
    json_t *trusted = json_pack("{sb}", "add_generation_prompt", wants_answer);
    int rc = trusted ? add_named_tokens(snapshot, trusted, err) : gguf_fail_memory(err);
    if (rc < 0)
        goto out;
    rc = infer_template_parse(source, &template, err);
    if (rc == 0)
        rc = infer_template_render(template, trusted, transcript, out, err);
    if (rc < 0)
        gguf_error_set(err, "%s, %s; mend the %s", key, err->message,
                       template ? "messages or the template" : "template");
out:
    infer_template_free(template);
    json_decref(trusted);
    return rc;
}

/* With no template there is no format, and we guess none: the text simply goes on. */
static int join(const json_t *transcript, struct gguf_buf *text, struct gguf_error *err)
{
    const json_t *messages = json_object_get(transcript, "messages");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *content = json_object_get(json_array_get(messages, i), "content");
        if (!json_is_string(content))
            return gguf_fail(err, -EBADMSG,
                             "message %zu is not plain text, which only a chat template can "
                             "show; mend conversation.json",
                             i + 1);
        gguf_buf_append(text, json_string_value(content), json_string_length(content));
    }
    return gguf_buf_check(text, err);
}

static int tokenize_plain(const struct infer_vocab *vocab, const struct infer_settings *settings,
                          const json_t *earlier, struct gguf_str message,
                          struct infer_tokens *tokens, struct gguf_error *err)
{
    struct gguf_buf text = {0};
    if (!settings->raw && settings->system.n_bytes > 0) {
        gguf_buf_put(&text, settings->system);
        gguf_buf_putc(&text, '\n');
    }
    int rc = join(earlier, &text, err);
    gguf_buf_put(&text, message);
    if (rc == 0)
        rc = gguf_buf_check(&text, err);
    struct infer_span all = {0, text.n_bytes};
    if (rc == 0)
        rc = infer_tokenize(vocab, gguf_buf_str(&text), &all, settings->raw ? 0 : 1, tokens, err);
    gguf_buf_free(&text);
    return rc;
}

static int tokenize_chat(const struct gguf_snapshot *snapshot, const struct infer_vocab *vocab,
                         const struct infer_settings *settings, const json_t *earlier,
                         struct gguf_str message, struct infer_tokens *tokens,
                         struct gguf_error *err)
{
    json_t *asked = infer_transcript_append(earlier, "user", message);
    json_t *whole = asked ? infer_transcript_with_system(asked, settings->system) : NULL;
    struct infer_rendering rendering = {0};
    int rc = whole ? render(snapshot, whole, true, &rendering, err) : gguf_fail_memory(err);
    if (rc == 0)
        rc = infer_tokenize(vocab, gguf_buf_str(&rendering.text), rendering.quoted,
                            rendering.n_quoted, tokens, err);
    infer_rendering_free(&rendering);
    json_decref(whole);
    json_decref(asked);
    return rc;
}

int infer_prompt_build(const struct gguf_snapshot *snapshot, const struct infer_vocab *vocab,
                       const struct infer_settings *settings, const json_t *earlier,
                       struct gguf_str message, struct infer_tokens *tokens, struct gguf_error *err)
{
    const struct infer_vocab_info *info = infer_vocab_info(vocab);
    int rc = info->add_bos ? infer_tokens_add(tokens, info->bos, err) : 0;
    if (rc < 0)
        return rc;
    struct gguf_str source;
    if (!settings->raw && find_template(snapshot, earlier, &source))
        rc = tokenize_chat(snapshot, vocab, settings, earlier, message, tokens, err);
    else
        rc = tokenize_plain(vocab, settings, earlier, message, tokens, err);
    if (rc < 0)
        return rc;
    if (info->add_bos && tokens->n_ids > 1 && tokens->ids[1] == info->bos)
        memmove(tokens->ids, tokens->ids + 1, --tokens->n_ids * sizeof *tokens->ids);
    if (tokens->n_ids > 0)
        return 0;
    if (info->bos == INFER_NO_TOKEN)
        return gguf_fail(err, -EBADMSG,
                         "the prompt is empty and the model has no token to begin with; "
                         "send some text");
    return infer_tokens_add(tokens, info->bos, err);
}

int infer_put_rendering(const struct gguf_snapshot *snapshot, const struct infer_options *options,
                        struct gguf_str json, struct gguf_buf *out, struct gguf_error *err)
{
    struct infer_settings settings;
    infer_options_resolve(options, snapshot, &settings);
    json_t *given;
    int rc = infer_transcript_parse(json, &given, err);
    if (rc < 0)
        return rc;
    json_t *whole = infer_transcript_with_system(given, settings.system);
    struct infer_rendering rendering = {0};
    rc = whole ? render(snapshot, whole, false, &rendering, err) : gguf_fail_memory(err);
    gguf_buf_put(out, gguf_buf_str(&rendering.text));
    infer_rendering_free(&rendering);
    json_decref(whole);
    json_decref(given);
    return rc < 0 ? rc : gguf_buf_check(out, err);
}

int infer_put_token_ids(const struct gguf_snapshot *snapshot, struct gguf_str text,
                        struct gguf_buf *out, struct gguf_error *err)
{
    struct infer_vocab *vocab;
    int rc = infer_vocab_new(snapshot, &vocab, err);
    if (rc < 0)
        return rc;
    struct infer_tokens tokens = {0};
    rc = infer_tokenize(vocab, text, NULL, 0, &tokens, err);
    for (size_t i = 0; rc == 0 && i < tokens.n_ids; i++)
        gguf_buf_printf(out, i > 0 ? " %d" : "%d", tokens.ids[i]);
    gguf_buf_putc(out, '\n');
    infer_tokens_free(&tokens);
    infer_vocab_free(vocab);
    return rc < 0 ? rc : gguf_buf_check(out, err);
}
