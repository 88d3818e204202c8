/* The keys that differ: a line each, then long text as a unified diff and arrays by element. */
#include "gguf/compare/report.h"

#include <stdlib.h>

#include "gguf/compare/lines.h"
#include "gguf/text/brief.h"
#include "gguf/text/text.h"

enum {
    MAX_INLINE_BYTES = 60,
    MAX_READABLE_BYTES = 200, /* in a longer line nobody would find the difference */
    MAX_HUNKS_BYTES = 64 << 10,
    N_CONTEXT_LINES = 3,
    MAX_ELEMENTS = 4, /* of each side */
    MAX_ELEMENT_BYTES = 100,
};

/* Tabs and backslashes stay, so that patch can apply the text of a template. */
static void put_line(struct gguf_buf *text, struct gguf_str line, size_t max_bytes)
{
    for (size_t at = 0, n_bytes; at < line.n_bytes; at += n_bytes) {
        if (at >= max_bytes) {
            gguf_buf_puts(text, "...");
            break;
        }
        int32_t code_point = 0;
        n_bytes = gguf_first_character((struct gguf_str){line.bytes + at, line.n_bytes - at},
                                       &code_point);
        bool is_plain = n_bytes > 0 && (code_point == '\t' || !gguf_is_control(code_point));
        n_bytes = GGUF_MAX(n_bytes, 1);
        (is_plain ? gguf_buf_put
                  : gguf_buf_put_escaped)(text, (struct gguf_str){line.bytes + at, n_bytes});
    }
    gguf_buf_putc(text, '\n');
}

static size_t next_change(const struct gguf_script *script, size_t at)
{
    while (at < script->n_lines && script->lines[at].mark == ' ')
        at++;
    return at;
}

/* Changes whose context would touch are one hunk. */
static size_t hunk_end(const struct gguf_script *script, size_t change)
{
    for (size_t next; (next = next_change(script, change + 1)) < script->n_lines; change = next)
        if (next - change - 1 > (size_t)2 * N_CONTEXT_LINES)
            break;
    return GGUF_MIN(change + 1 + N_CONTEXT_LINES, script->n_lines);
}

/* Neither side is empty, since even an empty string is a line. */
static void put_hunk_head(struct gguf_buf *text, const struct gguf_edit_line *first,
                          const struct gguf_edit_line *last)
{
    gguf_buf_puts(text, "@@");
    for (int side = 0; side < 2; side++) {
        size_t n_lines = last->n_before[side] + (last->mark != "+-"[side]) - first->n_before[side];
        gguf_buf_printf(text, " %c%zu", "-+"[side], first -> n_before[side] + 1);
        if (n_lines != 1)
            gguf_buf_printf(text, ",%zu", n_lines);
    }
    gguf_buf_puts(text, " @@\n");
}

/* Returns whether the changes are easy to see in them. */
static bool put_hunks(struct gguf_buf *text, const struct gguf_script *script)
{
    size_t limit = text->n_bytes + MAX_HUNKS_BYTES;
    bool is_readable = true;
    for (size_t change, end = 0; (change = next_change(script, end)) < script->n_lines;) {
        size_t start = change - GGUF_MIN(change, N_CONTEXT_LINES);
        end = hunk_end(script, change);
        put_hunk_head(text, &script->lines[start], &script->lines[end - 1]);
        for (const struct gguf_edit_line *line = script->lines + start; line < script->lines + end;
             line++) {
            if (text->n_bytes + line->text.n_bytes > limit) {
                gguf_buf_puts(text, "... the rest is left out; --json has both values\n");
                return false;
            }
            is_readable &= line->mark == ' ' || line->text.n_bytes <= MAX_READABLE_BYTES;
            gguf_buf_putc(text, line->mark);
            put_line(text, line->text, SIZE_MAX);
        }
    }
    return is_readable;
}

static void put_unified(struct gguf_buf *text, const struct gguf_difference *key,
                        const struct gguf_script *script)
{
    for (int side = 0; side < 2; side++) {
        gguf_buf_puts(text, side == 0 ? "--- a/metadata/" : "+++ b/metadata/");
        gguf_buf_put_escaped(text, key->name);
        gguf_buf_putc(text, '\n');
    }
    if (put_hunks(text, script))
        return;
    gguf_buf_puts(text, "the first difference:\n  A: ");
    gguf_put_brief(text, key->old, key->new);
    gguf_buf_puts(text, "\n  B: ");
    gguf_put_brief(text, key->new, key->old);
    gguf_buf_putc(text, '\n');
}

/* By index, which for a token is its id. */
static void put_elements(struct gguf_buf *text, const struct gguf_script *script)
{
    size_t counts[2] = {0};
    for (size_t i = 0; (i = next_change(script, i)) < script->n_lines; i++) {
        const struct gguf_edit_line *line = &script->lines[i];
        int side = line->mark == '+';
        if (counts[side]++ >= MAX_ELEMENTS)
            continue;
        gguf_buf_printf(text, "  %c[%zu] ", line->mark, line->n_before[side]);
        put_line(text, line->text, MAX_ELEMENT_BYTES);
    }
    if (GGUF_MAX(counts[0], counts[1]) > MAX_ELEMENTS)
        gguf_buf_printf(text, "  ... in all %zu removed and %zu added\n", counts[0], counts[1]);
}

static int put_details(struct gguf_buf *text, const struct gguf_difference *key,
                       struct gguf_error *err)
{
    struct gguf_buf a = {0}, b = {0};
    struct gguf_script script = {0};
    bool is_array = key->old->type == GGUF_VALUE_ARRAY;
    gguf_text_render(key->old, &a);
    gguf_text_render(key->new, &b);
    int rc = a.failed || b.failed
                 ? gguf_fail_memory(err)
                 : gguf_script_make(gguf_buf_str(&a), gguf_buf_str(&b), is_array, &script, err);
    if (rc == 0 && is_array)
        put_elements(text, &script);
    else if (rc == 0)
        put_unified(text, key, &script);
    free(script.lines);
    gguf_buf_free(&a);
    gguf_buf_free(&b);
    return rc;
}

static bool is_long_text(const struct gguf_value *value)
{
    struct gguf_str string;
    return gguf_value_string(value, &string) &&
           (string.n_bytes > MAX_INLINE_BYTES || memchr(string.bytes, '\n', string.n_bytes));
}

static void put_value(struct gguf_buf *text, const struct gguf_value *value)
{
    struct gguf_str string;
    if (is_long_text(value) && gguf_value_string(value, &string))
        gguf_buf_printf(text, "string of %zu bytes", string.n_bytes);
    else if (value)
        gguf_put_brief(text, value, NULL);
}

int gguf_report_keys(const struct gguf_comparison *comparison, struct gguf_buf *text,
                     struct gguf_error *err)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < comparison->n_keys; i++) {
        const struct gguf_difference *key = &comparison->keys[i];
        const struct gguf_value *a = key->old, *b = key->new;
        gguf_buf_printf(text, "%-7s ", key->what);
        gguf_buf_put_escaped(text, key->name);
        gguf_buf_puts(text, ": ");
        put_value(text, a);
        gguf_buf_puts(text, a && b ? " -> " : "");
        put_value(text, b);
        gguf_buf_putc(text, '\n');
        if (a && b && a->type == b->type &&
            (a->type == GGUF_VALUE_ARRAY || is_long_text(a) || is_long_text(b)))
            rc = put_details(text, key, err);
    }
    return rc;
}
