/* Where the assistant's turn starts, and the control tokens and the grammar of its dialect. */
#include "infer/chat/turn.h"

#include <ctype.h>
#include <stdlib.h>

#include "gguf/keys.h"
#include "gguf/text/json_text.h"
#include "infer/chat/dialect.h"

static int put_quoted(struct infer_rendering *prompt, struct gguf_str text, struct gguf_error *err)
{
    struct infer_text_range *quoted =
        reallocarray(prompt->quoted, prompt->n_quoted + 1, sizeof *quoted);
    if (!quoted)
        return gguf_fail_memory(err);
    size_t start = prompt->text.n_bytes;
    prompt->quoted = quoted;
    quoted[prompt->n_quoted++] = (struct infer_text_range){start, start + text.n_bytes};
    gguf_buf_put(&prompt->text, text);
    return 0;
}

static struct gguf_str after_blanks(const char *start, const char *end)
{
    while (start < end && isspace((uint8_t)*start))
        start++;
    return (struct gguf_str){start, (size_t)(end - start)};
}

struct beginning {
    struct gguf_str thought, content;
    bool has_thought, is_thinking;
};

/* A thought is given as reasoning_content, or spelt out at the start of the content. */
static struct beginning read_beginning(const struct infer_thought_style *style,
                                       const json_t *message)
{
    struct gguf_str thought = gguf_json_str(json_object_get(message, "reasoning_content"));
    struct gguf_str content = gguf_json_str(json_object_get(message, "content"));
    if (thought.n_bytes > 0 || !gguf_str_starts(content, style->opening))
        return (struct beginning){thought, content, thought.n_bytes > 0, content.n_bytes == 0};
    const char *end = content.bytes + content.n_bytes;
    thought = after_blanks(content.bytes + strlen(style->opening), end);
    const char *closing =
        memmem(thought.bytes, thought.n_bytes, style->closing, strlen(style->closing));
    if (!closing)
        return (struct beginning){thought, {end, 0}, true, true};
    thought.n_bytes = (size_t)(closing - thought.bytes);
    return (struct beginning){gguf_str_trim(thought),
                              after_blanks(closing + strlen(style->closing), end), true, false};
}

static int put_beginning(const json_t *message, struct infer_rendering *prompt,
                         struct infer_turn *turn, struct gguf_error *err)
{
    const struct infer_dialect *dialect = turn->dialect;
    const struct infer_thought_style *style = dialect->thought;
    struct beginning given = read_beginning(style, message);
    if (given.has_thought && turn->start == INFER_TURN_IN_CONTENT)
        given.has_thought = false; /* thinking is switched off */
    if (given.has_thought && turn->start == INFER_TURN_AT_START) {
        gguf_buf_printf(&prompt->text, "%s%s", style->opening, style->padding);
        turn->start = INFER_TURN_IN_THOUGHT;
    }
    int rc = given.has_thought ? put_quoted(prompt, given.thought, err) : 0;
    if (rc < 0 || given.is_thinking) {
        turn->given = given.has_thought ? given.thought : given.content;
        return rc;
    }
    if (turn->start == INFER_TURN_IN_THOUGHT)
        gguf_buf_printf(&prompt->text, "%s%s%s", style->padding, style->closing, style->gap);
    if (dialect->content_opening && given.content.n_bytes > 0)
        gguf_buf_puts(&prompt->text, dialect->content_opening);
    turn->start = INFER_TURN_IN_CONTENT;
    turn->given = given.content;
    return put_quoted(prompt, given.content, err);
}

int infer_turn_open(struct gguf_str source, const json_t *message, struct infer_rendering *prompt,
                    struct infer_turn *turn, struct gguf_error *err)
{
    const struct infer_dialect *dialect = infer_dialect_of(source);
    *turn = (struct infer_turn){dialect, .thinks = infer_dialect_thinks(dialect, source)};
    /* Only the template's own text counts. */
    size_t start = prompt->n_quoted > 0 ? prompt->quoted[prompt->n_quoted - 1].end : 0;
    struct gguf_str text = gguf_buf_str(&prompt->text);
    struct gguf_str end =
        gguf_str_trim((struct gguf_str){text.bytes + start, text.n_bytes - start});
    if (gguf_str_ends(end, dialect->thought->opening))
        turn->start = INFER_TURN_IN_THOUGHT;
    else if (gguf_str_ends(end, dialect->thought->closing) && !dialect->content_opening)
        turn->start = INFER_TURN_IN_CONTENT;
    int rc = message ? put_beginning(message, prompt, turn, err) : 0;
    return rc < 0 ? rc : gguf_buf_check(&prompt->text, err);
}

int infer_turn_markers(const struct infer_turn *turn, const struct infer_vocab *vocab,
                       struct infer_tokens *markers, struct gguf_error *err)
{
    const char *spellings = turn->dialect ? turn->dialect->markers : "";
    int rc = 0;
    for (struct gguf_str spelling; rc == 0 && gguf_patterns_next(&spellings, &spelling);) {
        int32_t id = infer_vocab_id_of(vocab, spelling);
        if (infer_vocab_is_special(vocab, id) && !infer_vocab_is_end(vocab, id))
            rc = infer_tokens_add(markers, id, err);
    }
    return rc;
}

/* The branch borrows from `texts`, a list that keeps its opening. */
static int add_call(const struct infer_dialect *dialect, const struct infer_tool_use *use,
                    const json_t *function, json_t *texts, struct infer_form_branch *branch)
{
    json_t *opening =
        json_sprintf("%s%s%s", dialect->frame[0],
                     json_string_value(json_object_get(function, "name")), dialect->frame[1]);
    *branch = (struct infer_form_branch){
        .opening = json_string_value(opening),
        .schema = json_object_get(function, "parameters"),
        .closing = dialect->frame[2],
        .is_gemma = dialect->is_gemma,
        .separator = use->is_single ? NULL : dialect->separator,
    };
    return json_array_append_new(texts, opening);
}

/* The grammar's message has the place within a schema, but not whose schema it is. */
static void blame_tool(const struct infer_form *form, const json_t *tools, struct gguf_error *err)
{
    for (size_t i = 0; i < json_array_size(tools); i++) {
        struct infer_form alone = {.branches = &form->branches[i], .n_branches = 1};
        struct infer_grammar *grammar = NULL;
        struct gguf_error fault;
        int rc = infer_grammar_new(&alone, &grammar, &fault);
        infer_grammar_free(grammar);
        if (rc < 0) {
            const json_t *function = json_object_get(json_array_get(tools, i), "function");
            gguf_error_set(err, "in the parameters of the tool '%s', %s",
                           json_string_value(json_object_get(function, "name")), fault.message);
            return;
        }
    }
}

static struct infer_form form_of(const struct infer_turn *turn)
{
    bool is_open = turn->start == INFER_TURN_IN_THOUGHT;
    if (!is_open && !(turn->thinks && turn->start == INFER_TURN_AT_START))
        return (struct infer_form){.given = turn->given};
    return (struct infer_form){.thought_opening = turn->dialect->thought->opening,
                               .thought_closing = turn->dialect->thought->closing,
                               .starts_in_thought = is_open};
}

int infer_turn_grammar(const struct infer_turn *turn, const struct infer_tool_use *use,
                       const json_t *schema, struct infer_grammar **out, struct gguf_error *err)
{
    const struct infer_dialect *dialect = turn->dialect;
    *out = NULL;
    if (use->tools && (!dialect || !dialect->frame[0]))
        return gguf_fail(err, -ENOTSUP,
                         "tools need the model's chat template; leave them out, or unset the "
                         "option raw");
    if (!schema && !use->is_required)
        return 0;
    struct infer_form form = form_of(turn);
    if (use->is_required && form.given.n_bytes > 0)
        return gguf_fail(err, -EINVAL,
                         "a call cannot be required while the assistant's content is continued; "
                         "remove the last message, or set tool_choice to auto");
    const json_t *tools = form.given.n_bytes > 0 ? NULL : use->tools;
    struct infer_form_branch *branches = calloc(json_array_size(tools) + 1, sizeof *branches);
    json_t *texts = json_array();
    int failed = !branches;
    for (size_t i = 0; !failed && i < json_array_size(tools); i++)
        failed = add_call(dialect, use, json_object_get(json_array_get(tools, i), "function"),
                          texts, &branches[form.n_branches++]);
    const char *opening = dialect && form.given.n_bytes == 0 ? dialect->content_opening : NULL;
    if (!failed && !use->is_required)
        branches[form.n_branches++] = (struct infer_form_branch){
            .opening = opening ? opening : "", .schema = schema, .closing = ""};
    form.branches = branches;
    int rc = failed ? gguf_fail_memory(err) : infer_grammar_new(&form, out, err);
    if (rc == -ENOTSUP || rc == -EBADMSG)
        blame_tool(&form, tools, err);
    json_decref(texts);
    free(branches);
    return rc;
}
