/* The answer is written as text and not built as a tree, which for vectors and logprobs would take
 * ten times the memory. A delta of a stream and a whole message are the same code: the first is of
 * the newest records, and the second of all. */
#include "infer/request/compose.h"

#include <inttypes.h>
#include <nettle/base64.h>

#include "gguf/text/json_lookup.h"
#include "gguf/text/json_value.h"
#include "infer/engine/records.h"
#include "infer/sample/logprobs.h"

static bool is_chat(const struct infer_composer *composer)
{
    return composer->format.kind == INFER_CHAT_BODY;
}

/* Put a comma, unless a list or an object has just begun. */
static void separate(struct gguf_buf *out)
{
    struct gguf_str text = gguf_buf_str(out);
    if (!gguf_str_ends(text, "[") && !gguf_str_ends(text, "{"))
        gguf_buf_putc(out, ',');
}

/* ---- Messages ---- */

/* The records of one kind as one member, which is left out if there are none and `may_lack`. */
static void put_joined(struct gguf_buf *out, const char *name, struct gguf_str records, int wanted,
                       bool may_lack)
{
    struct gguf_buf text = {0};
    struct gguf_str bytes;
    for (int kind; infer_record_next(&records, &kind, &bytes);)
        if (kind == wanted)
            gguf_buf_put(&text, bytes);
    if (text.n_bytes > 0 || !may_lack) {
        separate(out);
        gguf_buf_printf(out, "\"%s\":", name);
        gguf_json_put_name(out, gguf_buf_str(&text));
    }
    out->failed |= text.failed;
    gguf_buf_free(&text);
}

static bool has_record(struct gguf_str records, int wanted)
{
    struct gguf_str bytes;
    for (int kind; infer_record_next(&records, &kind, &bytes);)
        if (kind == wanted)
            return true;
    return false;
}

/* Mistral's templates take only ids of nine characters. */
static uint64_t call_id(const struct infer_composer *composer, size_t index, size_t call)
{
    return (composer->id + call * composer->n_jobs + index) & 0xfffffffff;
}

/* The record of a call's name is followed by one with all its arguments. */
static void put_calls(struct infer_composer *composer, size_t index, struct gguf_str records)
{
    struct gguf_buf *out = &composer->out;
    size_t *n_calls = &composer->choices[index].n_calls;
    separate(out);
    gguf_buf_puts(out, "\"tool_calls\":[");
    struct gguf_str name, arguments;
    for (int kind; infer_record_next(&records, &kind, &name);) {
        if (kind != INFER_CALL_NAME || !infer_record_next(&records, &kind, &arguments))
            continue;
        separate(out);
        gguf_buf_putc(out, '{');
        if (composer->format.is_stream)
            gguf_buf_printf(out, "\"index\":%zu,", *n_calls);
        gguf_buf_printf(out,
                        "\"id\":\"%09" PRIx64 "\",\"type\":\"function\",\"function\":{\"name\":",
                        call_id(composer, index, (*n_calls)++));
        gguf_json_put_name(out, name);
        gguf_buf_puts(out, ",\"arguments\":");
        gguf_json_put_name(out, arguments);
        gguf_buf_puts(out, "}}");
    }
    gguf_buf_putc(out, ']');
}

static void put_message(struct infer_composer *composer, size_t index, struct gguf_str records)
{
    struct gguf_buf *out = &composer->out;
    bool is_delta = composer->format.is_stream;
    bool calls = has_record(records, INFER_CALL_NAME);
    gguf_buf_puts(out, is_delta ? ",\"delta\":{" : ",\"message\":{\"role\":\"assistant\"");
    if (!is_delta && calls && !has_record(records, INFER_CONTENT))
        gguf_buf_puts(out, ",\"content\":null");
    else
        put_joined(out, "content", records, INFER_CONTENT, is_delta);
    put_joined(out, "reasoning_content", records, INFER_REASONING, true);
    if (calls)
        put_calls(composer, index, records);
    gguf_buf_putc(out, '}');
}

/* ---- Logprobs ---- */

/* Each of these makes an element of one of the lists from a token's record. */
static void put_token(struct gguf_buf *out, struct gguf_str record)
{
    gguf_buf_put(out, gguf_json_member(record, "token"));
}

static void put_logprob(struct gguf_buf *out, struct gguf_str record)
{
    gguf_buf_put(out, gguf_json_member(record, "logprob"));
}

/* Tokens may read alike, as parts of characters do. A name stands once, for the likeliest. */
static void put_rivals(struct gguf_buf *out, struct gguf_str record)
{
    struct gguf_str rivals = gguf_json_member(record, "top_logprobs");
    struct gguf_str names[INFER_MAX_TOP_LOGPROBS], rival;
    gguf_buf_putc(out, '{');
    for (size_t n = 0; n < GGUF_COUNT(names) && gguf_json_next(&rivals, &rival); n++) {
        names[n] = gguf_json_member(rival, "token");
        size_t first = 0;
        while (!gguf_str_equal(names[first], names[n]))
            first++;
        if (first < n)
            continue;
        separate(out);
        gguf_buf_put(out, names[n]);
        gguf_buf_putc(out, ':');
        put_logprob(out, rival);
    }
    gguf_buf_putc(out, '}');
}

static void put_logprobs(struct infer_composer *composer, struct gguf_str records)
{
    /* A chat has the first. For a completion llama.cpp's clients read that, and OpenAI's the rest.
     */
    static const struct {
        const char *name;
        void (*put)(struct gguf_buf *out, struct gguf_str record);
    } lists[] = {
        {"content", gguf_buf_put},
        {"tokens", put_token},
        {"token_logprobs", put_logprob},
        {"top_logprobs", put_rivals},
    };
    struct gguf_buf *out = &composer->out;
    gguf_buf_putc(out, '{');
    for (size_t i = 0; i < (is_chat(composer) ? 1 : GGUF_COUNT(lists)); i++) {
        separate(out);
        gguf_buf_printf(out, "\"%s\":[", lists[i].name);
        struct gguf_str rest = records, bytes;
        for (int kind; infer_record_next(&rest, &kind, &bytes);) {
            if (kind == INFER_LOGPROB) {
                separate(out);
                lists[i].put(out, bytes);
            }
        }
        gguf_buf_putc(out, ']');
    }
    gguf_buf_putc(out, '}');
}

/* ---- Choices and vectors ---- */

static const char *finish_reason(const struct infer_choice *choice)
{
    if (choice->job->outcome != INFER_AT_END_TOKEN && choice->job->outcome != INFER_AT_STOP_STRING)
        return "\"length\"";
    return choice->n_calls > 0 ? "\"tool_calls\"" : "\"stop\"";
}

static void put_choice(struct infer_composer *composer, size_t index, struct gguf_str records,
                       bool has_ended)
{
    struct gguf_buf *out = &composer->out;
    gguf_buf_printf(out, "{\"index\":%zu", index);
    if (is_chat(composer))
        put_message(composer, index, records);
    else
        put_joined(out, "text", records, INFER_CONTENT, false);
    gguf_buf_puts(out, ",\"logprobs\":");
    if (composer->format.has_logprobs && (records.n_bytes > 0 || !composer->format.is_stream))
        put_logprobs(composer, records);
    else
        gguf_buf_puts(out, "null");
    gguf_buf_printf(out, ",\"finish_reason\":%s}",
                    has_ended ? finish_reason(&composer->choices[index]) : "null");
}

static void put_base64(struct gguf_buf *out, struct gguf_str floats)
{
    struct gguf_buf little = {0};
    for (size_t at = 0; at < floats.n_bytes; at += sizeof(float))
        gguf_buf_put_uint(&little,
                          gguf_load_uint(floats.bytes + at, sizeof(float), GGUF_HOST_ORDER),
                          sizeof(float), GGUF_LITTLE);
    char *text = gguf_buf_grow(out, BASE64_ENCODE_RAW_LENGTH(little.n_bytes));
    if (text)
        base64_encode_raw(text, little.n_bytes, (const uint8_t *)little.bytes);
    out->failed |= little.failed;
    gguf_buf_free(&little);
}

static void put_embedding(struct infer_composer *composer, size_t index, struct gguf_str records)
{
    struct gguf_buf *out = &composer->out;
    bool is_base64 = composer->format.is_base64;
    struct gguf_str floats = {0};
    int kind;
    infer_record_next(&records, &kind, &floats);
    gguf_buf_printf(out, "{\"object\":\"embedding\",\"index\":%zu,\"embedding\":%c", index,
                    is_base64 ? '"' : '[');
    if (is_base64)
        put_base64(out, floats);
    for (size_t at = 0; !is_base64 && at < floats.n_bytes; at += sizeof(float)) {
        float value;
        memcpy(&value, floats.bytes + at, sizeof value);
        gguf_buf_printf(out, at > 0 ? "," INFER_FLOAT_FORMAT : INFER_FLOAT_FORMAT, value);
    }
    gguf_buf_puts(out, is_base64 ? "\"}" : "]}");
}

/* ---- Whole objects ---- */

/* Up to the first of its choices or vectors. */
static void begin(struct infer_composer *composer)
{
    struct gguf_buf *out = &composer->out;
    bool is_stream = composer->format.is_stream,
         embeds = composer->format.kind == INFER_EMBEDDING_BODY;
    const char *object = embeds               ? "list"
                         : !is_chat(composer) ? "text_completion"
                         : is_stream          ? "chat.completion.chunk"
                                              : "chat.completion";
    gguf_buf_puts(out, is_stream ? "data: {" : "{");
    if (!embeds)
        gguf_buf_printf(out, "\"id\":\"%s-%016" PRIx64 "\",\"created\":%" PRId64 ",",
                        is_chat(composer) ? "chatcmpl" : "cmpl", composer->id, composer->created);
    gguf_buf_printf(out, "\"object\":\"%s\",\"model\":%s,\"%s\":[", object,
                    gguf_buf_str(&composer->model).bytes, embeds ? "data" : "choices");
}

/* A prompt counts once, however many answers it gets. */
static void put_usage(struct infer_composer *composer)
{
    size_t n_prompt = 0, n_cached = 0, n_generated = 0;
    for (size_t i = 0; i < composer->n_jobs; i++) {
        const struct infer_stats *stats = &composer->choices[i].job->stats;
        n_generated += stats->n_generated;
        if (i % composer->format.n_choices == 0) {
            n_prompt += stats->n_prompt;
            n_cached += stats->n_reused;
        }
    }
    gguf_buf_printf(&composer->out, ",\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu",
                    n_prompt, n_prompt + n_generated);
    if (composer->format.kind != INFER_EMBEDDING_BODY)
        gguf_buf_printf(
            &composer->out,
            ",\"completion_tokens\":%zu,\"prompt_tokens_details\":{\"cached_tokens\":%zu}",
            n_generated, n_cached);
    gguf_buf_putc(&composer->out, '}');
}

static void end(struct infer_composer *composer, bool has_usage)
{
    gguf_buf_putc(&composer->out, ']');
    if (has_usage)
        put_usage(composer);
    gguf_buf_puts(&composer->out, composer->format.is_stream ? "}\n\n" : "}\n");
}

void infer_compose_whole(struct infer_composer *composer)
{
    begin(composer);
    for (size_t i = 0; i < composer->n_jobs; i++) {
        struct gguf_str records = gguf_buf_str(&composer->choices[i].job->text);
        separate(&composer->out);
        if (composer->format.kind == INFER_EMBEDDING_BODY)
            put_embedding(composer, i, records);
        else
            put_choice(composer, i, records, true);
    }
    end(composer, true);
}

void infer_compose_opening(struct infer_composer *composer)
{
    for (size_t i = 0; is_chat(composer) && i < composer->n_jobs; i++) {
        begin(composer);
        gguf_buf_printf(&composer->out,
                        "{\"index\":%zu,\"delta\":{\"role\":\"assistant\",\"content\":null},"
                        "\"logprobs\":null,\"finish_reason\":null}",
                        i);
        end(composer, false);
    }
}

static void put_event(struct infer_composer *composer, size_t index, struct gguf_str records,
                      bool has_ended)
{
    begin(composer);
    put_choice(composer, index, records, has_ended);
    end(composer, false);
}

void infer_compose_news(struct infer_composer *composer, size_t index, struct gguf_str records,
                        bool has_ended)
{
    if (records.n_bytes >= INFER_RECORD_HEAD_BYTES)
        put_event(composer, index, records, false);
    if (has_ended)
        put_event(composer, index, gguf_str_of(""), true);
}

void infer_compose_closing(struct infer_composer *composer)
{
    if (composer->format.streams_usage) {
        begin(composer);
        end(composer, true);
    }
    gguf_buf_puts(&composer->out, "data: [DONE]\n\n");
}
