/* Rendering short conversations, to see whether a template fails or loses a message. */
#include "infer/chat/trial.h"

#include "gguf/keys.h"
#include "infer/chat/markers.h"
#include "infer/chat/prompt.h"

/* Digits, since they pass through filters such as upper and tojson. */
#define RULES "70311"
#define QUESTION "70322"
#define ANSWER "70333"
#define FOLLOW_UP "70344"

/* Sound templates insist on one of these, so a template fails only if it fails with each. */
enum manner {
    PLAIN,
    WITH_SYSTEM,
    WITH_TOOLS,
    IN_PARTS,
    N_MANNERS
};

struct trial {
    const struct gguf_snapshot *snapshot;
    struct gguf_findings *findings;
    const char *key;
    struct infer_vocab *vocab; /* NULL for a tokenizer that we lack */
    enum manner manner;
};

static json_t *message(const char *role, const char *text, enum manner manner)
{
    json_t *content = manner != IN_PARTS
                          ? json_string(text)
                          : json_pack("[{ssssssss}]", "type", "text", "text", text,
                                      "source_lang_code", "en", "target_lang_code", "de");
    return json_pack("{ssso}", "role", role, "content", content);
}

/* Replace `text` with the first n_messages of question, answer and follow-up. */
static int render(const struct trial *trial, enum manner manner, size_t n_messages,
                  struct gguf_buf *text, struct gguf_error *err)
{
    static const char *const texts[] = {QUESTION, ANSWER, FOLLOW_UP};
    json_t *messages = json_array();
    int failed = manner == WITH_SYSTEM
                     ? json_array_append_new(messages, message("system", RULES, manner))
                     : 0;
    for (size_t i = 0; i < n_messages; i++)
        failed |= json_array_append_new(messages,
                                        message(i % 2 ? "assistant" : "user", texts[i], manner));
    json_t *tools = manner != WITH_TOOLS
                        ? NULL
                        : json_pack("[{sss{sssss{sss{}s[]}}}]", "type", "function", "function",
                                    "name", "now", "description", "The time", "parameters", "type",
                                    "object", "properties", "required");
    json_t *transcript = json_pack("{soso*}", "messages", messages, "tools", tools);
    struct infer_rendering rendering = {0};
    int rc = failed || !transcript
                 ? gguf_fail_memory(err)
                 : infer_prompt_render(trial->snapshot, trial->key, trial->vocab, transcript,
                                       n_messages % 2, &rendering, err);
    trial->findings->failed |= rc == -ENOMEM;
    GGUF_SWAP(*text, rendering.text);
    infer_rendering_free(&rendering);
    json_decref(transcript);
    return rc;
}

/* What follows `word` in the text, up to `end` if that is there. Its bytes are NULL without it. */
static struct gguf_str text_after(const struct gguf_buf *buf, const char *word, const char *end)
{
    struct gguf_str text = gguf_buf_str(buf);
    const char *start = memmem(text.bytes, text.n_bytes, word, strlen(word));
    if (!start)
        return (struct gguf_str){0};
    start += strlen(word);
    size_t n_left = text.bytes + text.n_bytes - start;
    const char *stop = memmem(start, n_left, end, strlen(end));
    return (struct gguf_str){start, stop ? (size_t)(stop - start) : n_left};
}

static bool shows(const struct gguf_buf *text, const char *word)
{
    return text_after(text, word, word).bytes;
}

static void report_failure(const struct trial *trial, enum gguf_severity severity, const char *when,
                           const struct gguf_error *err)
{
    gguf_findings_add(trial->findings, severity,
                      "the template '%s' fails on %s, %s; " INFER_PUT_TEMPLATE "%s", trial->key,
                      when, err->message, trial->key);
}

/* Returns whether there is one, and then leaves the rendering of a question in `text`. */
static bool find_manner(struct trial *trial, struct gguf_buf *text)
{
    struct gguf_error err, later;
    int rc = render(trial, trial->manner = PLAIN, 1, text, &err);
    bool renders = rc == 0;
    while (rc == -EINVAL && !renders && ++trial->manner < N_MANNERS)
        renders = render(trial, trial->manner, 1, text, &later) == 0;
    /* Our limits are not other programs'. */
    if (!renders)
        report_failure(trial, rc == -EINVAL ? GGUF_ERROR : GGUF_WARNING, "one short message", &err);
    return renders;
}

static void report_loss(const struct trial *trial, const char *what)
{
    gguf_findings_add(trial->findings, GGUF_WARNING,
                      "the template '%s' %s, so the model never sees it; " INFER_PUT_TEMPLATE "%s",
                      trial->key, what, trial->key);
}

/* Leaves the rendering of two turns in `text`. To refuse a system message is no fault. */
static void check_losses(const struct trial *trial, struct gguf_buf *text)
{
    struct gguf_error err;
    if (render(trial, WITH_SYSTEM, 1, text, &err) == 0 && !shows(text, RULES))
        report_loss(trial, "drops the system message");
    else if (text->n_bytes > 0 && !shows(text, QUESTION))
        report_loss(trial, "drops the user's message after a system message");
    if (render(trial, trial->manner, 3, text, &err) < 0)
        report_failure(trial, GGUF_WARNING, "a second turn", &err);
    else if (!shows(text, FOLLOW_UP))
        report_loss(trial, "drops the user's second message");
    else if (!shows(text, QUESTION) || !shows(text, ANSWER))
        report_loss(trial, "drops the turn before the last");
}

static void try_usual(struct trial *trial)
{
    struct gguf_buf opening = {0}, answered = {0}, continued = {0};
    struct gguf_error err;
    if (!find_manner(trial, &opening) || !infer_prompt_check(trial->snapshot, trial->findings))
        goto out;
    check_losses(trial, &continued);
    render(trial, trial->manner, 2, &answered, &err);
    struct infer_specimen specimen = {
        .texts = {gguf_buf_str(&opening), gguf_buf_str(&answered), gguf_buf_str(&continued)},
        .after_answers = {text_after(&answered, ANSWER, FOLLOW_UP),
                          text_after(&continued, ANSWER, FOLLOW_UP)},
    };
    if (trial->vocab)
        infer_check_markers(trial->snapshot, trial->key, trial->vocab, &specimen, trial->findings);
out:
    gguf_buf_free(&opening);
    gguf_buf_free(&answered);
    gguf_buf_free(&continued);
}

/* Returns whether it parses. */
static bool check_syntax(const struct gguf_key *key, struct gguf_str source,
                         struct gguf_findings *findings)
{
    if (source.n_bytes == 0)
        gguf_findings_add(findings, GGUF_WARNING,
                          "the template %s is empty, so programs guess a format or use none; "
                          "undo the edit, or remove the key if the model has no template",
                          gguf_quote(key->name).text);
    struct infer_template *template = NULL;
    struct gguf_error err;
    int rc = infer_template_parse(source, &template, &err);
    infer_template_free(template);
    if (rc < 0)
        gguf_findings_add(findings, rc == -EBADMSG ? GGUF_ERROR : GGUF_WARNING,
                          "the template %s does not parse, %s; mend it or undo the edit",
                          gguf_quote(key->name).text, err.message);
    return rc == 0;
}

void infer_try_templates(const struct gguf_snapshot *snapshot, struct gguf_findings *findings)
{
    struct trial trial = {snapshot, findings, .key = infer_prompt_template_key(snapshot, NULL)};
    bool is_usable = false;
    for (const struct gguf_key *key = snapshot->keys; key < snapshot->keys + snapshot->n_keys;
         key++) {
        struct gguf_str source;
        if (gguf_patterns_match(INFER_KEY_TEMPLATE " " INFER_KEY_TEMPLATE ".*", key->name) &&
            gguf_value_string(&key->value, &source) && check_syntax(key, source, findings))
            is_usable |= trial.key && gguf_str_is(key->name, trial.key);
    }
    if (!is_usable)
        return;
    findings->failed |= infer_vocab_new_unmerged(snapshot, &trial.vocab, NULL) == -ENOMEM;
    try_usual(&trial);
    infer_vocab_free(trial.vocab);
}
