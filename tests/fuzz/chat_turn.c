/* Any chat request gives a message or a prompt. Any answer to it has the same parts however it is
 * cut, in whole characters, and each call is of an offered tool with a JSON object.
 * The input is a template, a request and an answer, with a NUL between them. */
#include <assert.h>

#include "gguf/text/json_text.h"
#include "gguf/text/lines.h"
#include "infer/chat/messages.h"
#include "infer/chat/prompt.h"
#include "infer/chat/reply.h"
#include "infer/chat/transcript.h"
#include "tests/fuzz/memory.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

struct parts {
    const json_t *tools;
    struct gguf_buf text; /* with a byte that is no UTF-8 where the kind changes */
    int last;
};

static void keep(void *context, enum infer_reply_part part, struct gguf_str text)
{
    struct parts *parts = context;
    assert(text.n_bytes > 0 && gguf_is_utf8(text));
    assert((part == INFER_CALL_ARGUMENTS) == (parts->last == INFER_CALL_NAME));
    assert(part != INFER_CALL_NAME || parts->tools);
    if (part == INFER_CALL_ARGUMENTS) {
        json_t *arguments =
            json_loadb(text.bytes, text.n_bytes, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
        /* jansson takes no NUL in a key. */
        assert(json_is_object(arguments) || memmem(text.bytes, text.n_bytes, "\\u0000", 6));
        json_decref(arguments);
    }
    if (parts->last != (int)part)
        gguf_buf_putc(&parts->text, (char)(0xf8 + part));
    gguf_buf_put(&parts->text, text);
    parts->last = (int)part;
}

static struct gguf_buf read_in_pieces(const struct infer_turn *turn,
                                      const struct infer_tool_use *use, struct gguf_str rest,
                                      size_t n_most)
{
    struct parts parts = {use->tools, .last = -1};
    struct infer_reply *reply = infer_reply_new(turn, use, keep, &parts);
    do {
        struct gguf_str piece = {rest.bytes, GGUF_MIN(n_most, rest.n_bytes)};
        while (piece.n_bytes < rest.n_bytes && (rest.bytes[piece.n_bytes] & 0xc0) == 0x80)
            piece.n_bytes++;
        rest = (struct gguf_str){rest.bytes + piece.n_bytes, rest.n_bytes - piece.n_bytes};
        int rc = infer_reply_feed(reply, piece, rest.n_bytes == 0, NULL);
        assert(rc == 0);
    } while (rest.n_bytes > 0);
    infer_reply_free(reply);
    return parts.text;
}

static void read_answer(struct gguf_str source, const json_t *transcript,
                        const struct infer_tool_use *use, struct gguf_str answer)
{
    const json_t *messages = json_object_get(transcript, "messages");
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    struct infer_rendering prompt = {0};
    struct infer_turn turn;
    int rc = infer_turn_open(source, infer_message_has_role(last, "assistant") ? last : NULL,
                             &prompt, &turn, NULL);
    assert(rc == 0);
    infer_rendering_free(&prompt);
    answer.n_bytes = gguf_valid_utf8_bytes(answer);
    struct gguf_buf whole = read_in_pieces(&turn, use, answer, SIZE_MAX);
    for (size_t n_most = 1; n_most < 12; n_most += 5) {
        struct gguf_buf cut = read_in_pieces(&turn, use, answer, n_most);
        assert(gguf_str_equal(gguf_buf_str(&whole), gguf_buf_str(&cut)));
        gguf_buf_free(&cut);
    }
    gguf_buf_free(&whole);
}

/* A model that is only this template. */
static struct gguf_snapshot *snapshot_with(struct gguf_str source)
{
    struct gguf_buf bytes = {0};
    gguf_buf_puts(&bytes, "GGUF");
    gguf_buf_put_uint(&bytes, 3, 4, GGUF_LITTLE);
    gguf_buf_put_uint(&bytes, 0, 8, GGUF_LITTLE);
    gguf_buf_put_uint(&bytes, 1, 8, GGUF_LITTLE);
    gguf_buf_put_uint(&bytes, strlen(INFER_KEY_TEMPLATE), 8, GGUF_LITTLE);
    gguf_buf_puts(&bytes, INFER_KEY_TEMPLATE);
    gguf_buf_put_uint(&bytes, GGUF_VALUE_STRING, 4, GGUF_LITTLE);
    gguf_buf_put_uint(&bytes, source.n_bytes, 8, GGUF_LITTLE);
    gguf_buf_put(&bytes, source);
    struct gguf_shard shard = {.source = &memory_file_new(gguf_buf_str(&bytes))->source};
    gguf_source_set_data_offset(shard.source, 0);
    struct gguf_snapshot *snapshot = NULL;
    if (gguf_header_parse(gguf_buf_str(&bytes), &shard.header, NULL) == 0)
        gguf_snapshot_new(&shard, 1, true, NULL, &snapshot, NULL);
    assert(snapshot);
    gguf_header_unref(shard.header);
    gguf_source_unref(shard.source);
    gguf_buf_free(&bytes);
    return snapshot;
}

static struct gguf_str next_field(struct gguf_str *rest)
{
    struct gguf_str field = {rest->bytes, strnlen(rest->bytes, rest->n_bytes)};
    size_t n_taken = GGUF_MIN(field.n_bytes + 1, rest->n_bytes);
    *rest = (struct gguf_str){rest->bytes + n_taken, rest->n_bytes - n_taken};
    return field;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
    struct gguf_str rest = {(const char *)bytes, n_bytes};
    struct gguf_str source = next_field(&rest), body = next_field(&rest);
    json_t *request = json_loadb(body.bytes, body.n_bytes, JSON_ALLOW_NUL, NULL), *transcript;
    if (!request)
        return 0;
    json_t *before = json_deep_copy(request);
    struct gguf_snapshot *snapshot = snapshot_with(source);
    struct infer_tool_use use;
    struct gguf_error err = {0};
    if (infer_messages_read(request, snapshot, &transcript, &use, &err) == 0) {
        read_answer(source, transcript, &use, rest);
        json_decref(transcript);
        json_decref(use.tools);
    } else {
        assert(err.message[0]);
    }
    assert(json_equal(request, before));
    gguf_snapshot_unref(snapshot);
    json_decref(before);
    json_decref(request);
    return 0;
}
