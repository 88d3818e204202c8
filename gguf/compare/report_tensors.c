/* The tensors that differ, as a table. Those that differ alike, and whose names differ only in
 * their numbers, share a row. */
#include "gguf/compare/report.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "gguf/base/index.h"
#include "gguf/layout.h"

enum {
    MAX_ROWS = 60,
    MAX_PADDED_BYTES = 48,
};

enum column {
    NAME,
    COUNT,
    CHANGE,
    LAYOUT,
    MEAN,
    WORST,
    NOTE,
    N_COLUMNS
};

struct row {
    struct gguf_buf likeness; /* the text of what its tensors share */
    size_t count;
    double error_sum;
    const struct gguf_tensor_pair *worst;
    uint64_t lowest, highest; /* of the first number in their names */
};

const char *gguf_change_name(enum gguf_tensor_change change)
{
    static const char *const names[GGUF_N_CHANGES] = {
        [GGUF_EQUAL] = "equal",
        [GGUF_CHANGED] = "changed",
        [GGUF_RETYPED] = "retyped",
        [GGUF_RESHAPED] = "reshaped",
        [GGUF_ADDED] = "added",
        [GGUF_REMOVED] = "removed",
        [GGUF_NOT_COMPARED] = "not compared",
    };
    return names[change];
}

void gguf_pair_put_note(struct gguf_buf *text, const struct gguf_tensor_pair *pair)
{
    if (pair->outcome == GGUF_OTHER_BYTES)
        gguf_buf_puts(text, "the bytes differ, and cannot be decoded");
    else if (pair->outcome == GGUF_UNDECODABLE)
        gguf_buf_printf(text, "%s cannot be decoded", pair->a->type ? "B" : "A");
    else if (pair->outcome == GGUF_CUT_OFF)
        gguf_buf_printf(text, "%s is cut short", pair->a->is_cut ? "A" : "B");
    else if (pair->n_nonfinite[0] > 0 || pair->n_nonfinite[1] > 0)
        gguf_buf_printf(text, "NaN or infinite: %" PRIu64 " in A, %" PRIu64 " in B",
                        pair->n_nonfinite[0], pair->n_nonfinite[1]);
    else if (isinf(pair->error))
        gguf_buf_puts(text, "A is all zeros");
}

/* Append the name with * for each part that is a number, and return the first of those. */
static uint64_t put_pattern(struct gguf_buf *text, struct gguf_str name)
{
    uint64_t first = UINT64_MAX;
    for (size_t start = 0, end; start <= name.n_bytes; start = end + 1) {
        uint64_t number = 0;
        bool is_number = true;
        for (end = start; end < name.n_bytes && name.bytes[end] != '.'; end++) {
            is_number &= isdigit((unsigned char)name.bytes[end]) != 0;
            number = number * 10 + (name.bytes[end] & 0xf);
        }
        struct gguf_str part = {name.bytes + start, end - start};
        is_number &= part.n_bytes > 0 && part.n_bytes < 10;
        if (is_number && first == UINT64_MAX)
            first = number;
        gguf_buf_puts(text, start > 0 ? "." : "");
        gguf_buf_put_escaped(text, is_number ? gguf_str_of("*") : part);
    }
    return first;
}

static void put_layouts(struct gguf_buf *text, const struct gguf_tensor_pair *pair)
{
    enum gguf_tensor_change change = gguf_pair_change(pair);
    bool shows_both = change == GGUF_RETYPED || change == GGUF_RESHAPED;
    const struct gguf_tensor *shown[] = {pair->a ? pair->a : pair->b, pair->b};
    for (int i = 0; i <= shows_both; i++) {
        gguf_buf_puts(text, i > 0 ? " -> " : "");
        gguf_layout_put_type(text, &shown[i]->info);
        if (change == GGUF_RESHAPED || !pair->a || !pair->b) {
            gguf_buf_putc(text, ' ');
            gguf_layout_put_shape(text, &shown[i]->info);
        }
    }
}

/* `rows` has room for one more. */
static int add_to_row(struct row *rows, size_t *n_rows, struct gguf_index *index,
                      const struct gguf_tensor_pair *pair, struct gguf_error *err)
{
    struct gguf_buf *likeness = &rows[*n_rows].likeness;
    gguf_buf_cut(likeness, 0);
    uint64_t number = put_pattern(likeness, gguf_pair_name(pair));
    gguf_buf_printf(likeness, "\t%d\t", (int)gguf_pair_change(pair));
    put_layouts(likeness, pair);
    gguf_pair_put_note(likeness, pair);
    if (likeness->failed)
        return gguf_fail_memory(err);
    struct row *row = &rows[gguf_index_add(index, gguf_buf_str(likeness), *n_rows)];
    if (row->count++ == 0) {
        ++*n_rows;
        row->worst = pair;
        row->lowest = number;
    }
    row->error_sum += pair->error;
    row->worst = pair->error > row->worst->error ? pair : row->worst;
    row->lowest = GGUF_MIN(row->lowest, number);
    row->highest = GGUF_MAX(row->highest, number);
    return 0;
}

static void fill_cells(struct gguf_buf cells[N_COLUMNS], const struct row *row)
{
    const struct gguf_tensor_pair *pair = row->worst;
    gguf_buf_printf(&cells[COUNT], "%zu", row->count);
    gguf_buf_puts(&cells[CHANGE], gguf_change_name(gguf_pair_change(pair)));
    put_layouts(&cells[LAYOUT], pair);
    if (gguf_pair_has_error(pair))
        gguf_buf_printf(&cells[MEAN], "%.3g", row->error_sum / (double)row->count);
    gguf_pair_put_note(&cells[NOTE], pair);
    if (row->count == 1) {
        gguf_buf_put_escaped(&cells[NAME], gguf_pair_name(pair));
        return;
    }
    uint64_t number = put_pattern(&cells[NAME], gguf_pair_name(pair));
    if (row->lowest == row->highest)
        number = UINT64_MAX;
    else
        gguf_buf_printf(&cells[COUNT], " (*=%" PRIu64 "..%" PRIu64 ")", row->lowest, row->highest);
    if (pair->error > 0)
        gguf_buf_printf(&cells[WORST], "%.3g", pair->error);
    if (pair->error > 0 && number != UINT64_MAX)
        gguf_buf_printf(&cells[WORST], " (*=%" PRIu64 ")", number);
}

/* Columns with nothing under their heading are left out. */
static void put_table(struct gguf_buf *text, const struct row *rows, size_t n_rows)
{
    static const char *const headings[N_COLUMNS] = {"tensor", "count", "change", "type",
                                                    "error",  "worst", "note"};
    struct gguf_buf cells[1 + MAX_ROWS][N_COLUMNS] = {0};
    size_t widths[N_COLUMNS] = {0};
    for (size_t i = 0; i < n_rows; i++) {
        fill_cells(cells[1 + i], &rows[i]);
        for (int column = 0; column < N_COLUMNS; column++)
            widths[column] = GGUF_MAX(widths[column], cells[1 + i][column].n_bytes);
    }
    for (int column = 0; column < N_COLUMNS; column++) {
        gguf_buf_puts(&cells[0][column], widths[column] > 0 ? headings[column] : "");
        widths[column] =
            GGUF_MIN(GGUF_MAX(widths[column], cells[0][column].n_bytes), MAX_PADDED_BYTES);
    }
    for (size_t i = 0; i <= n_rows; i++) {
        int n_blanks = 0;
        for (int column = 0; column < N_COLUMNS; column++) {
            struct gguf_buf *cell = &cells[i][column];
            if (cell->n_bytes > 0) {
                gguf_buf_printf(text, "%*s%s", n_blanks, "", cell->bytes);
                n_blanks = 0;
            }
            if (widths[column] > 0)
                n_blanks += 2 + widths[column] - GGUF_MIN(cell->n_bytes, widths[column]);
            text->failed |= cell->failed;
            gguf_buf_free(cell);
        }
        gguf_buf_putc(text, '\n');
    }
}

static void put_totals(struct gguf_buf *text, const struct gguf_comparison *comparison)
{
    size_t counts[GGUF_N_CHANGES] = {0};
    const struct gguf_tensor_pair *worst = comparison->tensors;
    for (size_t i = 0; i < comparison->n_tensors; i++) {
        const struct gguf_tensor_pair *pair = &comparison->tensors[i];
        counts[gguf_pair_change(pair)]++;
        worst = pair->error > worst->error ? pair : worst;
    }
    gguf_buf_printf(text, "tensors: %zu equal", counts[GGUF_EQUAL]);
    for (enum gguf_tensor_change change = GGUF_EQUAL + 1; change < GGUF_N_CHANGES; change++)
        if (counts[change] > 0)
            gguf_buf_printf(text, ", %zu %s", counts[change], gguf_change_name(change));
    if (worst->error > 0)
        gguf_buf_printf(text, "; the worst error is %.3g, in %s", worst->error,
                        gguf_quote(gguf_pair_name(worst)).text);
    gguf_buf_putc(text, '\n');
}

int gguf_report_tensors(const struct gguf_comparison *comparison, struct gguf_buf *text,
                        struct gguf_error *err)
{
    struct gguf_index index = {0};
    struct row *rows = calloc(comparison->n_tensors + 1, sizeof *rows);
    if (!rows)
        return gguf_fail_memory(err);
    size_t n_rows = 0;
    int rc = gguf_index_init(&index, comparison->n_tensors, err);
    for (size_t i = 0; rc == 0 && i < comparison->n_tensors; i++)
        if (gguf_pair_change(&comparison->tensors[i]) != GGUF_EQUAL)
            rc = add_to_row(rows, &n_rows, &index, &comparison->tensors[i], err);
    if (rc == 0 && n_rows > 0) {
        gguf_buf_puts(text, comparison->n_keys > 0 ? "\n" : "");
        put_table(text, rows, GGUF_MIN(n_rows, MAX_ROWS));
    }
    if (n_rows > MAX_ROWS)
        gguf_buf_printf(text, "... and %zu more rows; --json has every tensor\n",
                        n_rows - MAX_ROWS);
    if (comparison->n_tensors > 0 && !gguf_comparison_is_equal(comparison))
        put_totals(text, comparison);
    for (size_t i = 0; i <= n_rows; i++)
        gguf_buf_free(&rows[i].likeness);
    free(rows);
    gguf_index_free(&index);
    return rc;
}
