/* Reading, extending and writing conversations as JSON. */
#include "infer/chat/transcript.h"

#include "gguf/text/json_text.h"
#include "gguf/text/lines.h"
#include "infer/infer.h"

/* A value takes up to 256 bytes in memory however short its text is, and when it is shown again,
 * two lines that are indented by its depth. */
uint64_t infer_json_tree_bytes(struct gguf_str json)
{
    enum {
        VALUE_BYTES = 256,
        LEVEL_BYTES = 4
    };
    uint64_t n_bytes = 0, depth = 0;
    for (struct gguf_str token; (token = gguf_json_token(&json)).n_bytes > 0;) {
        depth += gguf_json_opens(token);
        depth -= depth > 0 && gguf_json_closes(token);
        /* One of these comes before each value. */
        if (gguf_json_opens(token) || gguf_json_starts(token, ','))
            n_bytes += VALUE_BYTES + LEVEL_BYTES * GGUF_MIN(depth, JSON_PARSER_MAX_DEPTH);
    }
    return n_bytes;
}

static bool has_too_many_values(struct gguf_str json)
{
    return infer_json_tree_bytes(json) > INFER_MAX_TREE_BYTES;
}

static json_t *load(struct gguf_str json, json_error_t *fault)
{
    json = gguf_skip_mark(json);
    return json_loadb(json.bytes, json.n_bytes, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, fault);
}

int infer_load_json(const char *what, struct gguf_str json, json_t **out, struct gguf_error *err)
{
    if (json.n_bytes > INFER_MAX_MESSAGE_BYTES)
        return gguf_fail(err, -EFBIG, "the %s is longer than %zu MiB; drop some messages", what,
                         INFER_MAX_MESSAGE_BYTES >> 20);
    if (gguf_str_starts(json, "\xff\xfe") || gguf_str_starts(json, "\xfe\xff"))
        return gguf_fail(err, -EBADMSG, "the %s is in UTF-16; save it as UTF-8", what);
    if (has_too_many_values(json))
        return gguf_fail(err, -EFBIG,
                         "the %s has too many JSON values or too great a depth for %zu "
                         "MiB of memory; drop some messages, tools or variables",
                         what, INFER_MAX_TREE_BYTES >> 20);
    json_error_t fault;
    if (!(*out = load(json, &fault)))
        return gguf_fail(err, -EBADMSG,
                         "the %s is not JSON (line %d: %s); write it like " INFER_EXAMPLE_JSON,
                         what, fault.line, fault.text);
    return 0;
}

int infer_transcript_parse(struct gguf_str json, json_t **out, struct gguf_error *err)
{
    json_t *root;
    int rc = infer_load_json("conversation", json, &root, err);
    if (rc < 0)
        return rc;
    if (json_is_array(root) && !(root = json_pack("{so}", "messages", root)))
        return gguf_fail_memory(err);
    if (!json_is_array(json_object_get(root, "messages"))) {
        json_decref(root);
        return gguf_fail(
            err, -EBADMSG,
            "the conversation has no list called \"messages\"; write it like " INFER_EXAMPLE_JSON);
    }
    *out = root;
    return 0;
}

bool infer_message_has_role(const json_t *message, const char *role)
{
    return gguf_str_is(gguf_json_str(json_object_get(message, "role")), role);
}

const char *infer_usual_role(struct gguf_str name)
{
    static const char *const roles[] = {"system", "user", "assistant", "tool"};
    for (size_t i = 0; i < GGUF_COUNT(roles); i++)
        if (gguf_str_is_word(gguf_str_trim(name), roles[i]))
            return roles[i];
    return NULL;
}

static int settle_role(json_t *message, size_t number, struct gguf_error *err)
{
    json_t *role = json_object_get(message, "role");
    if (!json_is_string(role))
        return gguf_fail(
            err, -EBADMSG,
            "message %zu of the conversation has no \"role\"; write it like " INFER_EXAMPLE_JSON,
            number);
    if (!json_object_get(message, "content") && !json_object_get(message, "tool_calls"))
        return gguf_fail(
            err, -EBADMSG,
            "message %zu of the conversation has no \"content\"; write it like " INFER_EXAMPLE_JSON,
            number);
    const char *usual = infer_usual_role(gguf_json_str(role));
    return !usual || json_string_set(role, usual) == 0 ? 0 : gguf_fail_memory(err);
}

int infer_transcript_parse_turns(struct gguf_str json, json_t **out, struct gguf_error *err)
{
    if (json.n_bytes <= INFER_MAX_MESSAGE_BYTES && gguf_str_trim(gguf_skip_mark(json)).n_bytes == 0)
        json = gguf_str_of("[]");
    json_t *root = NULL;
    int rc = infer_transcript_parse(json, &root, err);
    json_t *messages = json_object_get(root, "messages");
    for (size_t i = 0; rc == 0 && i < json_array_size(messages); i++)
        rc = settle_role(json_array_get(messages, i), i + 1, err);
    if (rc < 0)
        json_decref(root);
    else
        *out = root;
    return rc;
}

static bool is_unfinished(struct gguf_str draft)
{
    json_error_t fault;
    json_t *root = load(draft, &fault);
    bool result = !root && json_error_code(&fault) == json_error_premature_end_of_input;
    json_decref(root);
    return result;
}

int infer_transcript_check(struct gguf_str draft, size_t n_checked, struct gguf_error *err)
{
    enum {
        RECHECKED_BYTES = 16 << 10
    };
    if (draft.n_bytes <= INFER_MAX_MESSAGE_BYTES) {
        /* A draft that ends in any other way may have been cut within a number or a character. */
        bool is_between_tokens =
            gguf_str_ends(draft, "\n") || gguf_str_ends(draft, "}") || gguf_str_ends(draft, "]");
        if (!is_between_tokens || n_checked > RECHECKED_BYTES)
            return 0;
        if (!has_too_many_values(draft) && is_unfinished(draft))
            return 0;
    }
    json_t *transcript = NULL;
    int rc = infer_transcript_parse_turns(draft, &transcript, err);
    json_decref(transcript);
    return rc;
}

/* A transcript with a list of its own, which shares the messages. */
static json_t *branch(const json_t *transcript)
{
    if (!transcript)
        return json_pack("{s[]}", "messages");
    json_t *copy = json_copy((json_t *)transcript);
    json_t *messages = json_copy(json_object_get(transcript, "messages"));
    if (json_object_set_new(copy, "messages", messages) == 0)
        return copy;
    json_decref(copy);
    return NULL;
}

static json_t *insert(const json_t *transcript, size_t position, const char *role,
                      struct gguf_str content)
{
    json_t *copy = branch(transcript);
    json_t *message = json_pack("{ssss%}", "role", role, "content", content.bytes, content.n_bytes);
    if (json_array_insert_new(json_object_get(copy, "messages"), position, message) == 0)
        return copy;
    json_decref(copy);
    return NULL;
}

static json_t *append(const json_t *transcript, const char *role, struct gguf_str content)
{
    return insert(transcript, json_array_size(json_object_get(transcript, "messages")), role,
                  content);
}

int infer_transcript_of_message(struct gguf_str sent, json_t **out, struct gguf_error *err)
{
    /* What a command that failed leaves. A lone line end is how to ask for text from nothing. */
    if (sent.n_bytes == 0)
        return gguf_fail(err, -ENODATA,
                         "the message is empty; check the command that was to write it, and send "
                         "some text");
    if (sent.n_bytes > INFER_MAX_MESSAGE_BYTES)
        return gguf_fail(err, -EFBIG, "the message is longer than %zu MiB; send a shorter one",
                         INFER_MAX_MESSAGE_BYTES >> 20);
    sent = gguf_line_chomp(gguf_skip_mark(sent));
    size_t n_valid = gguf_valid_utf8_bytes(sent);
    if (n_valid < sent.n_bytes)
        return gguf_fail(err, -EILSEQ,
                         "the message is not UTF-8 at byte %zu; convert it with iconv -t UTF-8",
                         n_valid + 1);
    *out = append(NULL, "user", sent);
    return *out ? 0 : gguf_fail_memory(err);
}

json_t *infer_transcript_join(const json_t *earlier, const json_t *later)
{
    json_t *copy = branch(earlier);
    if (json_array_extend(json_object_get(copy, "messages"), json_object_get(later, "messages")) ==
        0)
        return copy;
    json_decref(copy);
    return NULL;
}

enum {
    HELD_VALUE_BYTES = 64
};

static size_t held_bytes(const json_t *value)
{
    size_t n_bytes = HELD_VALUE_BYTES + json_string_length(value), n_key_bytes;
    for (size_t i = 0; i < json_array_size(value); i++)
        n_bytes += held_bytes(json_array_get(value, i));
    const char *key;
    json_t *member;
    json_object_keylen_foreach((json_t *)value, key, n_key_bytes, member) n_bytes +=
        n_key_bytes + held_bytes(member);
    return n_bytes;
}

size_t infer_transcript_text_bytes(const json_t *transcript)
{
    /* The limit on a message is for its text, so the five values around that are free. */
    size_t n_free = (size_t)5 * HELD_VALUE_BYTES + strlen("messages"
                                                          "role"
                                                          "user"
                                                          "content");
    size_t n_bytes = held_bytes(transcript);
    return n_bytes - GGUF_MIN(n_bytes, n_free);
}

/* The text of a channel's first message, which may have been cut short; or nothing. */
static struct gguf_str channel_text(struct gguf_str answer, const char *opening)
{
    const char *start = memmem(answer.bytes, answer.n_bytes, opening, strlen(opening));
    if (!start)
        return gguf_str_of("");
    start += strlen(opening);
    size_t n_left = answer.n_bytes - (size_t)(start - answer.bytes);
    const char *end = memmem(start, n_left, "<|end|>", strlen("<|end|>"));
    return (struct gguf_str){start, end ? (size_t)(end - start) : n_left};
}

json_t *infer_transcript_append_answer(const json_t *transcript, struct gguf_str answer)
{
    static const char analysis[] = "<|channel|>analysis<|message|>";
    static const char final[] = "<|channel|>final<|message|>";
    if (!gguf_str_starts(answer, analysis) && !gguf_str_starts(answer, final))
        return append(transcript, "assistant", answer);
    json_t *longer = append(transcript, "assistant", channel_text(answer, final));
    json_t *messages = json_object_get(longer, "messages");
    struct gguf_str thinking = channel_text(answer, analysis);
    if (json_object_set_new(json_array_get(messages, json_array_size(messages) - 1), "thinking",
                            json_stringn(thinking.bytes, thinking.n_bytes)) == 0)
        return longer;
    json_decref(longer);
    return NULL;
}

json_t *infer_transcript_with_system(const json_t *transcript, struct gguf_str content)
{
    const json_t *first = json_array_get(json_object_get(transcript, "messages"), 0);
    if (content.n_bytes == 0 || infer_message_has_role(first, "system"))
        return branch(transcript);
    return insert(transcript, 0, "system", content);
}

int infer_put_json(const json_t *value, size_t flags, struct gguf_buf *out, struct gguf_error *err)
{
    gguf_json_dump(out, value, flags | JSON_INDENT(2));
    gguf_buf_putc(out, '\n');
    return gguf_buf_check(out, err);
}

int infer_transcript_put(const json_t *transcript, struct gguf_buf *out, struct gguf_error *err)
{
    json_t *shown = branch(transcript);
    int rc = infer_put_json(shown, 0, out, err);
    json_decref(shown);
    return rc;
}
