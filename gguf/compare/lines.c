/* Myers's greedy search for a shortest edit script ("An O(ND) Difference Algorithm", 1986). */
#include "gguf/compare/lines.h"

#include <stdlib.h>

#define MAX_EDITS 1000 /* memory grows with its square */

struct line {
    struct gguf_str text;
    bool is_changed;
};

struct side {
    struct line *lines;
    ptrdiff_t count;
};

static struct side split(struct gguf_str text)
{
    size_t n_lines = 0;
    for (size_t i = 0; i < text.n_bytes; i++)
        n_lines += text.bytes[i] == '\n';
    struct side side = {calloc(n_lines + 1, sizeof *side.lines), 0};
    for (size_t i = 0, start = 0; side.lines && i < text.n_bytes; i++) {
        if (text.bytes[i] == '\n') {
            side.lines[side.count++].text = (struct gguf_str){text.bytes + start, i - start};
            start = i + 1;
        }
    }
    return side;
}

static bool match(struct side a, ptrdiff_t x, struct side b, ptrdiff_t y)
{
    return x < a.count && y < b.count && gguf_str_equal(a.lines[x].text, b.lines[y].text);
}

/* After d edits, k more of which remove than add, the furthest line of A is row_of(d)[k]. */
static ptrdiff_t *row_of(ptrdiff_t *reach, ptrdiff_t d)
{
    return reach + d * (d + 1);
}

/* Whether the best way there ends by adding a line. */
static bool ends_by_adding(ptrdiff_t *reach, ptrdiff_t d, ptrdiff_t k)
{
    const ptrdiff_t *before = row_of(reach, d - 1);
    return k == -d || (k != d && before[k - 1] < before[k + 1]);
}

/* The count of edits, or -1 if it is too high. */
static ptrdiff_t search(struct side a, struct side b, ptrdiff_t *reach)
{
    for (ptrdiff_t d = 0; d <= MAX_EDITS; d++) {
        for (ptrdiff_t k = -d; k <= d; k += 2) {
            ptrdiff_t x = 0;
            if (d > 0)
                x = ends_by_adding(reach, d, k) ? row_of(reach, d - 1)[k + 1]
                                                : row_of(reach, d - 1)[k - 1] + 1;
            while (match(a, x, b, x - k))
                x++;
            row_of(reach, d)[k] = x;
            if (x == a.count && x - k == b.count)
                return d;
        }
    }
    return -1;
}

/* Returns the count of edits. */
static ptrdiff_t mark_by_place(struct side a, struct side b)
{
    ptrdiff_t n_edits = 0;
    for (ptrdiff_t x = 0; x < a.count; x++)
        n_edits += a.lines[x].is_changed = !match(a, x, b, x);
    for (ptrdiff_t y = 0; y < b.count; y++)
        n_edits += b.lines[y].is_changed = !match(a, y, b, y);
    return n_edits;
}

static void mark_only(struct side whole, struct side part, bool is_changed)
{
    for (struct line *line = whole.lines; line < whole.lines + whole.count; line++)
        line->is_changed = is_changed && line >= part.lines && line < part.lines + part.count;
}

/* Replace the marks if fewer than n_marked will do. */
static int mark_fewer(struct side whole_a, struct side whole_b, ptrdiff_t n_marked,
                      struct gguf_error *err)
{
    struct side a = whole_a, b = whole_b;
    for (; match(a, 0, b, 0); a.count--, b.count--)
        a.lines++, b.lines++;
    while (a.count > 0 && b.count > 0 && match(a, a.count - 1, b, b.count - 1))
        a.count--, b.count--;
    ptrdiff_t *reach = calloc((size_t)(MAX_EDITS + 1) * (MAX_EDITS + 1), sizeof *reach);
    if (!reach)
        return gguf_fail_memory(err);
    ptrdiff_t n_edits = search(a, b, reach);
    if ((n_edits < 0 ? a.count + b.count : n_edits) < n_marked) {
        mark_only(whole_a, a, n_edits < 0);
        mark_only(whole_b, b, n_edits < 0);
        for (ptrdiff_t d = n_edits, k = a.count - b.count; d > 0; d--) {
            bool adds = ends_by_adding(reach, d, k);
            k += adds ? 1 : -1;
            ptrdiff_t x = row_of(reach, d - 1)[k];
            (adds ? &b.lines[x - k] : &a.lines[x])->is_changed = true;
        }
    }
    free(reach);
    return 0;
}

static void merge(struct side a, struct side b, struct gguf_script *script)
{
    for (ptrdiff_t x = 0, y = 0; x < a.count || y < b.count;) {
        /* Each side has an unchanged line past its end. */
        char mark = a.lines[x].is_changed ? '-' : b.lines[y].is_changed ? '+' : ' ';
        script->lines[script->n_lines++] =
            (struct gguf_edit_line){mark, {x, y}, mark == '+' ? b.lines[y].text : a.lines[x].text};
        x += mark != '+';
        y += mark != '-';
    }
}

int gguf_script_make(struct gguf_str a_text, struct gguf_str b_text, bool keeps_places,
                     struct gguf_script *out, struct gguf_error *err)
{
    struct side a = split(a_text), b = split(b_text);
    out->lines = calloc(a.count + b.count + 1, sizeof *out->lines);
    int rc = a.lines && b.lines && out->lines ? 0 : gguf_fail_memory(err);
    ptrdiff_t n_marked = rc == 0 ? mark_by_place(a, b) : 0;
    if (n_marked > 0 && !(keeps_places && a.count == b.count))
        rc = mark_fewer(a, b, n_marked, err);
    if (rc == 0)
        merge(a, b, out);
    free(a.lines);
    free(b.lines);
    return rc;
}
