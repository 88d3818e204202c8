/* A machine that passes over an answer once, and sorts it into thoughts, content and calls.
 *
 * It decides by the bytes at one position alone, and waits while they may yet become a marker, so
 * it cannot matter how the text is cut. A call is held until it is whole. If it then proves unsound
 * it is content after all, and the pass goes on behind it. */
#include "infer/chat/reply.h"

#include <ctype.h>
#include <stdlib.h>

#include "infer/chat/call.h"

/* What is longer than this is prose that mentions a marker. */
enum {
    MAX_HEAD_BYTES = 2 * INFER_MAX_TOOL_NAME_BYTES
};

enum state {
    AT_START,
    IN_HEADER, /* of a channel's message */
    IN_THOUGHT,
    IN_CONTENT,
    IN_CALL,
    AFTER_CALL,
};

/* Enough of a body's syntax to find its end. */
struct syntax {
    const char *opening, *closing;
    const char *quote, *unquote;
};
static const struct syntax json_syntax = {"{", "}", "\"", "\""},
                           gemma_syntax = {"{", "}", INFER_GEMMA_QUOTE, INFER_GEMMA_QUOTE},
                           xml_syntax = {INFER_XML_FUNCTION, INFER_XML_FUNCTION_END,
                                         INFER_XML_PARAMETER, INFER_XML_PARAMETER_END};

struct infer_reply {
    const struct infer_dialect *dialect;
    struct infer_tool_use use;
    infer_reply_fn *found;
    void *context;
    enum state state;
    bool may_think; /* a thought may still open at the start */
    bool is_last;
    bool drops_blanks; /* until the next text */
    bool has_content, has_call;

    /* What has not been given out starts at `start`. Up to `n_text` bytes from there it is text of
     * the current kind, and then blanks or an unfinished call follow, up to `n_passed`. */
    struct gguf_buf held;
    size_t start, n_text, n_passed;

    struct {
        size_t head, body;           /* from `start` */
        const struct syntax *syntax; /* NULL within the head */
        size_t depth;
        bool is_marked, is_quoted, is_escaped;
    } call;
    struct gguf_buf arguments;
};

static struct gguf_str part_of(const struct infer_reply *reply, size_t from, size_t to)
{
    return (struct gguf_str){gguf_buf_str(&reply->held).bytes + reply->start + from, to - from};
}

static struct gguf_str rest_of(const struct infer_reply *reply)
{
    return part_of(reply, reply->n_passed, reply->held.n_bytes - reply->start);
}

enum {
    NO_MARKER = -1,
    UNDECIDED = -2
};

/* The index of the marker that comes next. Some may be NULL. */
static int next_marker(const struct infer_reply *reply, const char *const *markers, int n_markers)
{
    struct gguf_str rest = rest_of(reply);
    for (int i = 0; i < n_markers; i++) {
        if (!markers[i] || markers[i][0] != rest.bytes[0])
            continue;
        size_t n_bytes = strlen(markers[i]);
        if (memcmp(markers[i], rest.bytes, GGUF_MIN(n_bytes, rest.n_bytes)) != 0)
            continue;
        if (n_bytes <= rest.n_bytes)
            return i;
        if (!reply->is_last)
            return UNDECIDED;
    }
    return NO_MARKER;
}

static void give_text(struct infer_reply *reply)
{
    if (reply->n_text == 0)
        return;
    bool is_thought = reply->state == IN_THOUGHT;
    reply->found(reply->context, is_thought ? INFER_REASONING : INFER_CONTENT,
                 part_of(reply, 0, reply->n_text));
    reply->has_content |= !is_thought;
    reply->start += reply->n_text;
    reply->n_passed -= reply->n_text;
    reply->n_text = 0;
}

/* Drop the blanks that were passed, and so many bytes more. */
static void drop(struct infer_reply *reply, size_t n_bytes, enum state next)
{
    give_text(reply);
    reply->start += reply->n_passed + n_bytes;
    reply->n_passed = 0;
    reply->state = next;
}

/* What was passed is content after all. */
static void keep_as_content(struct infer_reply *reply)
{
    reply->n_text = reply->n_passed;
    reply->drops_blanks = false;
    reply->state = IN_CONTENT;
}

static bool may_call(const struct infer_reply *reply)
{
    return reply->use.tools &&
           !(reply->has_call && (reply->use.is_single || reply->dialect->is_single));
}

static void begin_call(struct infer_reply *reply, size_t n_opening)
{
    give_text(reply);
    reply->n_passed += n_opening;
    memset(&reply->call, 0, sizeof reply->call);
    reply->call.head = reply->n_passed;
    reply->call.is_marked = n_opening > 0;
    reply->state = IN_CALL;
}

static void end_call(struct infer_reply *reply)
{
    gguf_buf_cut(&reply->arguments, 0);
    struct gguf_str name =
        infer_call_read(reply->dialect, reply->use.tools, reply->call.is_marked,
                        part_of(reply, reply->call.head, reply->call.body),
                        part_of(reply, reply->call.body, reply->n_passed), &reply->arguments);
    if (name.n_bytes == 0 || reply->arguments.failed) {
        keep_as_content(reply);
        return;
    }
    reply->found(reply->context, INFER_CALL_NAME, name);
    reply->found(reply->context, INFER_CALL_ARGUMENTS, gguf_buf_str(&reply->arguments));
    reply->has_call = true;
    reply->drops_blanks = !reply->has_content;
    drop(reply, 0, AFTER_CALL);
}

/* Each step has at least one byte before it, and returns false if it must wait for more. */

static bool step_at_start(struct infer_reply *reply)
{
    const struct infer_dialect *dialect = reply->dialect;
    enum {
        THOUGHT,
        BARE_CALL
    };
    const char *markers[] = {reply->may_think ? dialect->thought->opening : NULL,
                             dialect->is_bare && may_call(reply) ? "{" : NULL};
    int marker = next_marker(reply, markers, GGUF_COUNT(markers));
    if (marker == THOUGHT) {
        drop(reply, strlen(markers[marker]), IN_THOUGHT);
        reply->drops_blanks = true;
    } else if (!isspace((uint8_t)*rest_of(reply).bytes)) {
        if (marker == BARE_CALL)
            begin_call(reply, 0);
        else if (marker == NO_MARKER)
            reply->state = IN_CONTENT;
    } else if (reply->drops_blanks) {
        drop(reply, 1, AT_START);
    } else {
        reply->n_passed++;
    }
    return marker != UNDECIDED;
}

static bool has_part(struct gguf_str text, const char *part)
{
    return memmem(text.bytes, text.n_bytes, part, strlen(part));
}

static bool step_in_header(struct infer_reply *reply)
{
    struct gguf_str header = part_of(reply, 0, ++reply->n_passed);
    if (!gguf_str_ends(header, INFER_CHANNEL_TEXT)) {
        if (header.n_bytes > MAX_HEAD_BYTES)
            keep_as_content(reply);
    } else if (has_part(header, "to=") && may_call(reply)) {
        begin_call(reply, 0);
        reply->call.head = 0;
    } else if (has_part(header, "to=") || !gguf_str_starts(gguf_str_trim(header), "<|")) {
        keep_as_content(reply);
    } else {
        drop(reply, 0, has_part(header, "analysis") ? IN_THOUGHT : IN_CONTENT);
        reply->drops_blanks = reply->state == IN_THOUGHT || !reply->has_content;
    }
    return true;
}

static bool step_in_text(struct infer_reply *reply)
{
    const struct infer_dialect *dialect = reply->dialect;
    bool is_thought = reply->state == IN_THOUGHT, calls = !is_thought && may_call(reply);
    enum {
        CLOSING,
        CALL,
        XML_CALL
    };
    const char *markers[] = {
        is_thought || dialect->content_opening ? dialect->thought->closing : NULL,
        calls ? dialect->call_opening : NULL,
        calls && dialect->has_xml ? INFER_XML_FUNCTION : NULL,
    };
    struct gguf_str rest = rest_of(reply);
    int marker = next_marker(reply, markers, GGUF_COUNT(markers));
    if (marker == CLOSING) {
        drop(reply, strlen(markers[marker]), dialect->content_opening ? IN_HEADER : AT_START);
        reply->may_think = false;
        reply->drops_blanks = true;
    } else if (marker != NO_MARKER) {
        if (marker != UNDECIDED)
            begin_call(reply, marker == CALL ? strlen(markers[marker]) : 0);
    } else if (dialect->content_opening && gguf_str_starts(rest, INFER_CHANNEL_END) &&
               rest.n_bytes < strlen(markers[CLOSING]) &&
               memcmp(rest.bytes, markers[CLOSING], rest.n_bytes) == 0) {
        drop(reply, rest.n_bytes, IN_CONTENT); /* the answer ends between two messages */
    } else if (!isspace((uint8_t)*rest.bytes)) {
        reply->n_text = ++reply->n_passed;
        reply->drops_blanks = false;
    } else if (reply->drops_blanks) {
        drop(reply, 1, reply->state);
    } else if (is_thought || reply->use.tools) {
        reply->n_passed++; /* a marker may follow */
    } else {
        reply->n_text = ++reply->n_passed;
    }
    return marker != UNDECIDED;
}

static bool step_in_quotes(struct infer_reply *reply)
{
    const struct syntax *syntax = reply->call.syntax;
    char byte = *rest_of(reply).bytes;
    int marker = reply->call.is_escaped ? NO_MARKER : next_marker(reply, &syntax->unquote, 1);
    if (marker == UNDECIDED)
        return false;
    reply->call.is_quoted = marker == NO_MARKER;
    reply->call.is_escaped = syntax == &json_syntax && byte == '\\' && !reply->call.is_escaped;
    reply->n_passed += marker == NO_MARKER ? 1 : strlen(syntax->unquote);
    /* No string of JSON has one, and a quote that is missing should not swallow the next call. */
    if (syntax == &json_syntax && byte == '\n')
        keep_as_content(reply);
    return true;
}

static bool step_in_call(struct infer_reply *reply)
{
    if (reply->call.is_quoted)
        return step_in_quotes(reply);
    const struct infer_dialect *dialect = reply->dialect;
    const struct syntax *syntax = reply->call.syntax;
    enum {
        OPENING,
        XML_OPENING,
        CLOSING,
        QUOTE,
        FIRST_BREAK
    };
    const char *markers[] = {
        syntax ? syntax->opening : "{",
        !syntax && dialect->has_xml ? INFER_XML_FUNCTION : NULL,
        syntax ? syntax->closing : NULL,
        syntax ? syntax->quote : NULL,
        dialect->call_opening,
        dialect->content_opening ? INFER_CHANNEL_END : dialect->call_closing,
    };
    int marker = next_marker(reply, markers, GGUF_COUNT(markers));
    if (marker == UNDECIDED)
        return false;
    if (marker >= FIRST_BREAK || (!syntax && reply->n_passed - reply->call.head > MAX_HEAD_BYTES)) {
        keep_as_content(reply);
        return true;
    }
    if (!syntax && marker != NO_MARKER) {
        reply->call.body = reply->n_passed;
        reply->call.syntax = marker == XML_OPENING ? &xml_syntax
                             : dialect->is_gemma   ? &gemma_syntax
                                                   : &json_syntax;
    }
    reply->n_passed += marker == NO_MARKER ? 1 : strlen(markers[marker]);
    reply->call.depth += marker == OPENING || marker == XML_OPENING;
    reply->call.is_quoted = marker == QUOTE;
    if (marker == CLOSING && --reply->call.depth == 0)
        end_call(reply);
    return true;
}

static bool step_after_call(struct infer_reply *reply)
{
    const struct infer_dialect *dialect = reply->dialect;
    enum {
        CLOSING,
        NEXT_CALL
    };
    const char *markers[] = {dialect->is_listed ? "]" : dialect->call_closing,
                             dialect->is_listed && may_call(reply) ? "," : NULL};
    int marker = next_marker(reply, markers, GGUF_COUNT(markers));
    if (marker == CLOSING)
        drop(reply, strlen(markers[marker]), IN_CONTENT);
    else if (marker == NEXT_CALL)
        begin_call(reply, strlen(markers[marker]));
    else if (marker == NO_MARKER && !isspace((uint8_t)*rest_of(reply).bytes))
        reply->state = IN_CONTENT;
    else if (marker == NO_MARKER && reply->drops_blanks)
        drop(reply, 1, AFTER_CALL);
    else if (marker == NO_MARKER)
        reply->n_passed++;
    return marker != UNDECIDED;
}

static bool (*const steps[])(struct infer_reply *) = {
    [AT_START] = step_at_start,  [IN_HEADER] = step_in_header, [IN_THOUGHT] = step_in_text,
    [IN_CONTENT] = step_in_text, [IN_CALL] = step_in_call,     [AFTER_CALL] = step_after_call,
};

/* Only blanks beside a thought or a call are dropped, and a header that says nothing yet. */
static void finish(struct infer_reply *reply)
{
    struct gguf_str left = part_of(reply, 0, reply->n_passed);
    bool is_kept = reply->state == IN_HEADER ? !gguf_str_starts(left, "<|") || has_part(left, "to=")
                                             : reply->state == IN_CALL ||
                                                   (reply->state != IN_THOUGHT && !reply->has_call);
    if (is_kept)
        keep_as_content(reply);
    drop(reply, 0, IN_CONTENT);
}

struct infer_reply *infer_reply_new(const struct infer_turn *turn, const struct infer_tool_use *use,
                                    infer_reply_fn *found, void *context)
{
    struct infer_reply *reply = malloc(sizeof *reply);
    if (!reply)
        return NULL;
    *reply = (struct infer_reply){
        .dialect = turn->dialect,
        .use = *use,
        .found = found,
        .context = context,
        .may_think = turn->start == INFER_TURN_AT_START,
        .drops_blanks = turn->start == INFER_TURN_IN_THOUGHT && turn->given.n_bytes == 0,
    };
    json_incref(use->tools);
    if (turn->start == INFER_TURN_IN_THOUGHT)
        reply->state = IN_THOUGHT;
    else if (turn->given.n_bytes > 0)
        reply->state = IN_CONTENT;
    else if (turn->dialect && turn->dialect->content_opening)
        reply->state = IN_HEADER;
    reply->has_content = reply->state == IN_CONTENT;
    return reply;
}

void infer_reply_free(struct infer_reply *reply)
{
    if (!reply)
        return;
    json_decref(reply->use.tools);
    gguf_buf_free(&reply->held);
    gguf_buf_free(&reply->arguments);
    free(reply);
}

int infer_reply_feed(struct infer_reply *reply, struct gguf_str text, bool is_last,
                     struct gguf_error *err)
{
    if (!reply->dialect) {
        if (text.n_bytes > 0)
            reply->found(reply->context, INFER_CONTENT, text);
        return 0;
    }
    gguf_buf_put(&reply->held, text);
    reply->is_last = is_last;
    while (rest_of(reply).n_bytes > 0 && steps[reply->state](reply))
        continue;
    give_text(reply);
    if (is_last)
        finish(reply);
    if (reply->start > 0) {
        size_t n_left = reply->held.n_bytes - reply->start;
        memmove(reply->held.bytes, reply->held.bytes + reply->start, n_left);
        gguf_buf_cut(&reply->held, n_left);
        reply->start = 0;
    }
    return reply->held.failed || reply->arguments.failed ? gguf_fail_memory(err) : 0;
}
