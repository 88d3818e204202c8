/* Building prompts. Only the template and a raw message can spell control tokens.
 *
 * A rendering knows which of its ranges were quoted from the messages, and those are tokenized as
 * plain text. So a user who types <|im_end|> cannot end the turn. */
#include "infer/chat/prompt.h"

#include "infer/chat/transcript.h"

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

/* The one name that llama.cpp takes for a template when it runs Jinja. */
#define CHATML_NAME "chatml"
static const char chatml[] =
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/* Read from the keys, so that the template of a tokenizer that we lack can still be rendered. */
static int add_named_tokens(const struct gguf_snapshot *snapshot, const struct infer_vocab *vocab,
                            json_t *variables, struct gguf_error *err)
{
    uint64_t ids[GGUF_COUNT(named_tokens)];
    memset(ids, 0xff, sizeof ids);
    if (vocab) {
        ids[0] = infer_vocab_info(vocab)->bos;
        ids[1] = infer_vocab_info(vocab)->eos;
    }
    uint64_t last_id = 0;
    for (size_t i = 0; i < GGUF_COUNT(ids); i++) {
        gguf_value_uint(gguf_snapshot_value(snapshot, named_tokens[i].key), &ids[i]);
        last_id = ids[i] == UINT64_MAX ? last_id : GGUF_MAX(last_id, ids[i]);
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

struct gguf_str infer_prompt_source(const struct gguf_snapshot *snapshot, const char *key)
{
    struct gguf_str source = {"", 0};
    if (key)
        gguf_value_string(gguf_snapshot_value(snapshot, key), &source);
    return source;
}

const char *infer_prompt_template_key(const struct gguf_snapshot *snapshot,
                                      const json_t *transcript)
{
    static const char *const keys[] = {INFER_KEY_TEMPLATE ".tool_use", INFER_KEY_TEMPLATE,
                                       INFER_KEY_TEMPLATE ".default"};
    bool has_tools = json_is_array(json_object_get(transcript, "tools"));
    for (size_t i = has_tools ? 0 : 1; i < GGUF_COUNT(keys); i++)
        if (infer_prompt_source(snapshot, keys[i]).n_bytes > 0)
            return keys[i];
    return NULL;
}

static bool is_chatml_name(struct gguf_str source)
{
    return gguf_str_is(gguf_str_trim(source), CHATML_NAME);
}

int infer_prompt_render(const struct gguf_snapshot *snapshot, const char *key,
                        const struct infer_vocab *vocab, const json_t *transcript,
                        bool wants_answer, struct infer_rendering *out, struct gguf_error *err)
{
    struct gguf_str source = infer_prompt_source(snapshot, key);
    struct infer_template *template = NULL;
    json_t *trusted = json_pack("{sb}", "add_generation_prompt", wants_answer);
    int rc = trusted ? add_named_tokens(snapshot, vocab, trusted, err) : gguf_fail_memory(err);
    if (rc == 0)
        rc = infer_template_parse(is_chatml_name(source) ? gguf_str_of(chatml) : source, &template,
                                  err);
    if (rc == 0)
        rc = infer_template_render(template, trusted, transcript, out, err);
    infer_template_free(template);
    json_decref(trusted);
    return rc;
}

/* Fails with -ENOKEY if the model has no template. */
static int render(const struct gguf_snapshot *snapshot, const json_t *transcript, bool wants_answer,
                  struct infer_rendering *out, struct gguf_error *err)
{
    const char *key = infer_prompt_template_key(snapshot, transcript);
    if (!key)
        return gguf_fail(err, -ENOKEY,
                         "the model has no chat template; put one in metadata/" INFER_KEY_TEMPLATE);
    int rc = infer_prompt_render(snapshot, key, NULL, transcript, wants_answer, out, err);
    if (rc < 0 && rc != -ENOMEM)
        gguf_error_set(err, "%s, %s; mend the %s", key, err->message,
                       rc == -EBADMSG ? "template" : "messages or the template");
    return rc;
}

/* Whether a message with this content, which is taken over, renders to no trace of it. */
static bool drops(const struct gguf_snapshot *snapshot, json_t *content)
{
    json_t *transcript = json_pack("{s[{ssso}]}", "messages", "role", "user", "content", content);
    struct infer_rendering rendering = {0};
    struct gguf_error err;
    bool is_dropped = transcript && render(snapshot, transcript, true, &rendering, &err) == 0 &&
                      rendering.n_quoted == 0;
    infer_rendering_free(&rendering);
    json_decref(transcript);
    return is_dropped;
}

static int check_shows_text(const struct gguf_snapshot *snapshot, struct gguf_error *err)
{
    const char *key = infer_prompt_template_key(snapshot, NULL);
    if (!key || !drops(snapshot, json_string("Hello")))
        return 0;
    struct gguf_str source = infer_prompt_source(snapshot, key);
    if (!memchr(source.bytes, '{', source.n_bytes))
        return gguf_fail(err, -EBADMSG,
                         "the template '%s' is only the text %s, so the user's message is "
                         "dropped; " INFER_PUT_TEMPLATE "%s",
                         key, gguf_quote(source).text, key);
    /* llama.cpp gives such a template what it wants. */
    if (!drops(snapshot, json_pack("[{ssss}]", "type", "text", "text", "Hello")))
        return gguf_fail(err, -ENOTSUP,
                         "the template '%s' drops a message that is plain text and not a list of "
                         "parts; make it show both, or set the option raw",
                         key);
    return gguf_fail(
        err, -EBADMSG,
        "the user's message is not in the output of the template '%s'; " INFER_PUT_TEMPLATE "%s",
        key, key);
}

bool infer_prompt_check(const struct gguf_snapshot *snapshot, struct gguf_findings *findings)
{
    struct gguf_error err;
    int rc = check_shows_text(snapshot, &err);
    if (rc < 0)
        gguf_findings_add(findings, rc == -EBADMSG ? GGUF_ERROR : GGUF_WARNING, "%s", err.message);
    const char *key = infer_prompt_template_key(snapshot, NULL);
    if (key && is_chatml_name(infer_prompt_source(snapshot, key)))
        gguf_findings_add(findings, GGUF_WARNING,
                          "the template '%s' is only the name " CHATML_NAME ", which ggufs and "
                          "llama.cpp know, but with which other programs drop the user's "
                          "message; " INFER_PUT_TEMPLATE "%s",
                          key, key);
    return rc == 0;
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
                          const json_t *transcript, struct infer_tokens *tokens,
                          struct gguf_error *err)
{
    struct gguf_buf text = {0};
    if (!settings->raw && settings->system.n_bytes > 0) {
        gguf_buf_put(&text, settings->system);
        gguf_buf_putc(&text, '\n');
    }
    int rc = join(transcript, &text, err);
    struct infer_text_range all = {0, text.n_bytes};
    if (rc == 0)
        rc = infer_tokenize(vocab, gguf_buf_str(&text), &all, settings->raw ? 0 : 1, tokens, err);
    gguf_buf_free(&text);
    return rc;
}

static int tokenize_chat(const struct gguf_snapshot *snapshot, const struct infer_vocab *vocab,
                         const struct infer_settings *settings, const json_t *transcript,
                         struct infer_tokens *tokens, struct infer_turn *turn,
                         struct gguf_error *err)
{
    json_t *whole = infer_transcript_with_system(transcript, settings->system);
    json_t *messages = json_object_get(whole, "messages");
    size_t last = json_array_size(messages) - 1;
    const json_t *begun = json_array_get(messages, last); /* `transcript` holds it too */
    if (infer_message_has_role(begun, "assistant"))
        json_array_remove(messages, last);
    else
        begun = NULL;
    struct infer_rendering rendering = {0};
    int rc = whole ? render(snapshot, whole, true, &rendering, err) : gguf_fail_memory(err);
    /* A sound template may leave nothing of one message, such as a blank one. */
    if (rc == 0 && rendering.n_quoted == 0)
        rc = check_shows_text(snapshot, err);
    if (rc == 0)
        rc = infer_turn_open(
            infer_prompt_source(snapshot, infer_prompt_template_key(snapshot, whole)), begun,
            &rendering, turn, err);
    if (rc == 0)
        rc = infer_tokenize(vocab, gguf_buf_str(&rendering.text), rendering.quoted,
                            rendering.n_quoted, tokens, err);
    infer_rendering_free(&rendering);
    json_decref(whole);
    return rc;
}

int infer_prompt_build(const struct gguf_snapshot *snapshot, const struct infer_vocab *vocab,
                       const struct infer_settings *settings, const json_t *transcript,
                       struct infer_tokens *tokens, struct infer_turn *turn, struct gguf_error *err)
{
    *turn = (struct infer_turn){0};
    const struct infer_vocab_info *info = infer_vocab_info(vocab);
    int rc = info->add_bos ? infer_tokens_add(tokens, info->bos, err) : 0;
    if (rc < 0)
        return rc;
    if (!settings->raw && infer_prompt_template_key(snapshot, transcript))
        rc = tokenize_chat(snapshot, vocab, settings, transcript, tokens, turn, err);
    else
        rc = tokenize_plain(vocab, settings, transcript, tokens, err);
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
