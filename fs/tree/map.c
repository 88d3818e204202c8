/* info/map.svg: a row for each kind of tensor and a column for each layer, coloured by type.
 *
 * A name such as v.blk.7.ffn_up.weight is a stack, a layer and a kind, divided at the first part
 * that is a number. Each stack has a grid of its own, and tensors in no layer come first. */
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "fs/tree/info.h"
#include "gguf/layout.h"

/* Lengths are in pixels. */
enum {
    MARGIN = 16,
    LINE = 18,
    GRID_X = 290,
    GRID_WIDTH = 810,
    MAX_CELL_WIDTH = 45,
    SIZE_X = GRID_X + GRID_WIDTH + 70, /* where a row's size ends */
    BAR_WIDTH = 80,
    WIDTH = SIZE_X + 8 + BAR_WIDTH + MARGIN,
    LEGEND_COLUMNS = 4,
    MAX_LABEL_CHARACTERS = 36,
    MAX_TITLE_CHARACTERS = 100,
    MAX_LAYER_DIGITS = 4,
    MAX_STACKS = 50,
    MAX_ROWS = 200, /* of one stack */
    UNKNOWN_TYPES = GGUF_N_TYPE_IDS,
};

static const char *const palette[] = {"#0072b2", "#e69f00", "#009e73", "#cc79a7",
                                      "#56b4e9", "#d55e00", "#d9cb2a", "#5d3a9b",
                                      "#7f7f7f", "#8c510a", "#a6d854", "#202020"};

struct cell {
    const struct gguf_tensor *tensor;
    struct gguf_str stack, kind;
    int layer; /* or -1 */
};

/* Sums are doubles, since overlapping tensors could overflow integers. */
struct share {
    size_t type_id, n_tensors;
    double n_bytes;
};

struct map {
    struct gguf_buf svg;
    int y; /* of the next line's top */
    double n_bytes, largest_row_bytes;
};

static size_t type_of(const struct gguf_tensor *tensor)
{
    return gguf_type_find(tensor->info.type_id) ? tensor->info.type_id : UNKNOWN_TYPES;
}

static struct cell place(const struct gguf_tensor *tensor)
{
    struct gguf_str name = tensor->info.name;
    for (size_t start = 0, end; start < name.n_bytes; start++) {
        if (start > 0 && name.bytes[start - 1] != '.')
            continue;
        int layer = 0;
        for (end = start; end < name.n_bytes && end - start < MAX_LAYER_DIGITS &&
                          isdigit((unsigned char)name.bytes[end]);
             end++)
            layer = 10 * layer + name.bytes[end] - '0';
        if (end > start && end < name.n_bytes && name.bytes[end] == '.')
            return (struct cell){
                tensor, {name.bytes, start}, {name.bytes + end + 1, name.n_bytes - end - 1}, layer};
    }
    return (struct cell){tensor, {"", 0}, name, -1};
}

static int compare_stacks(const struct cell *a, const struct cell *b)
{
    int order = (a->layer >= 0) - (b->layer >= 0);
    return order ? order : gguf_str_compare(a->stack, b->stack);
}

static int compare_rows(const struct cell *a, const struct cell *b)
{
    int order = compare_stacks(a, b);
    return order ? order : gguf_str_compare(a->kind, b->kind);
}

static int compare_cells(const void *left, const void *right)
{
    const struct cell *a = left, *b = right;
    int order = compare_rows(a, b);
    return order ? order : (a->tensor > b->tensor) - (a->tensor < b->tensor);
}

static int compare_shares(const void *left, const void *right)
{
    const struct share *a = left, *b = right;
    int order = (a->n_bytes < b->n_bytes) - (a->n_bytes > b->n_bytes);
    return order ? order : (int)a->type_id - (int)b->type_id;
}

/* The first cell that `compare` tells from `first`. */
static const struct cell *end_of(const struct cell *first, const struct cell *end,
                                 int (*compare)(const struct cell *, const struct cell *))
{
    const struct cell *cell = first;
    while (cell < end && compare(first, cell) == 0)
        cell++;
    return cell;
}

static double count_bytes(const struct cell *cell, const struct cell *end)
{
    double n_bytes = 0;
    for (; cell < end; cell++)
        n_bytes += (double)cell->tensor->n_bytes;
    return n_bytes;
}

static void put_size(struct gguf_buf *svg, double n_bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB"};
    size_t unit = 0;
    for (; n_bytes >= 999.5 && unit + 1 < GGUF_COUNT(units); unit++)
        n_bytes /= 1000;
    gguf_buf_printf(svg, "%.3g %s", n_bytes, units[unit]);
}

/* As in a table, and then as XML demands, which has no way to write U+FFFE and U+FFFF. */
static void put_text(struct gguf_buf *svg, struct gguf_str text, size_t max_characters)
{
    struct gguf_buf escaped = {0};
    gguf_buf_put_escaped(&escaped, text);
    struct gguf_str rest = gguf_buf_str(&escaped);
    for (size_t count = 0; rest.n_bytes > 0 && count < max_characters; count++) {
        int32_t code;
        size_t n_bytes = gguf_first_character(rest, &code);
        if (code == '<' || code == '>' || code == '&')
            gguf_buf_printf(svg, "&#%d;", code);
        else if (code == 0xfffe || code == 0xffff)
            gguf_buf_printf(svg, "\\xef\\xbf\\x%x", code & 0xbf);
        else
            gguf_buf_append(svg, rest.bytes, n_bytes);
        rest = (struct gguf_str){rest.bytes + n_bytes, rest.n_bytes - n_bytes};
    }
    if (rest.n_bytes > 0)
        gguf_buf_puts(svg, "…");
    svg->failed |= escaped.failed;
    gguf_buf_free(&escaped);
}

static void open_text(struct map *map, double x, const char *style)
{
    gguf_buf_printf(&map->svg, "<text x=\"%g\" y=\"%d\" class=\"%s\">", x, map->y + LINE - 5,
                    style);
}

static void close_text(struct map *map)
{
    gguf_buf_puts(&map->svg, "</text>\n");
}

/* The caller adds the paint, and ends the tag. */
static void open_box(struct map *map, double x, double width)
{
    gguf_buf_printf(&map->svg, "<rect x=\"%g\" y=\"%d\" width=\"%g\" height=\"%d\" ", x, map->y + 1,
                    width, LINE - 2);
}

static void put_heading(struct map *map, const struct gguf_snapshot *snapshot)
{
    struct gguf_str name = gguf_str_of(gguf_source_name(snapshot->shards[0].source));
    gguf_value_string(gguf_snapshot_value(snapshot, "general.name"), &name);
    open_text(map, MARGIN, "heading");
    put_text(&map->svg, name, MAX_TITLE_CHARACTERS);
    gguf_buf_printf(&map->svg, ": %zu tensor%s, ", snapshot->n_tensors,
                    snapshot->n_tensors == 1 ? "" : "s");
    put_size(&map->svg, map->n_bytes);
    close_text(map);
    map->y += LINE / 2;
}

/* Types get their colours from the largest down. Past the palette's end, paler ones follow. */
static void put_legend(struct map *map, const struct gguf_snapshot *snapshot)
{
    struct share shares[UNKNOWN_TYPES + 1] = {0};
    for (size_t i = 0; i < snapshot->n_tensors; i++) {
        struct share *share = &shares[type_of(&snapshot->tensors[i])];
        share->type_id = (size_t)(share - shares);
        share->n_tensors++;
        share->n_bytes += (double)snapshot->tensors[i].n_bytes;
    }
    qsort(shares, GGUF_COUNT(shares), sizeof *shares, compare_shares);
    size_t rank = 0;
    for (const struct share *share = shares; share < shares + GGUF_COUNT(shares); share++) {
        if (share->n_tensors == 0)
            continue;
        const struct gguf_type *type = gguf_type_find(share->type_id);
        size_t x = MARGIN + rank % LEGEND_COLUMNS * (WIDTH / LEGEND_COLUMNS);
        size_t round = rank / GGUF_COUNT(palette);
        map->y += rank % LEGEND_COLUMNS == 0 ? LINE : 0;
        gguf_buf_printf(&map->svg, "<style>.t%zu{fill:%s;fill-opacity:%.2f}</style>\n",
                        share->type_id, palette[rank++ % GGUF_COUNT(palette)], pow(0.5, round));
        open_box(map, x, LINE);
        gguf_buf_printf(&map->svg, "class=\"t%zu\"/>\n", share->type_id);
        open_text(map, x + LINE + 6, "legend");
        gguf_buf_printf(&map->svg, "%s: %zu tensor%s, ", type ? type->name : "unknown",
                        share->n_tensors, share->n_tensors == 1 ? "" : "s");
        put_size(&map->svg, share->n_bytes);
        gguf_buf_printf(&map->svg, ", %.1f%%", 100 * share->n_bytes / fmax(map->n_bytes, 1));
        close_text(map);
    }
    map->y += LINE;
}

static void put_cell(struct map *map, const struct cell *cell, double width)
{
    const struct gguf_tensor_info *info = &cell->tensor->info;
    open_box(map, GRID_X + GGUF_MAX(cell->layer, 0) * width, width > 4 ? width - 1 : width);
    gguf_buf_printf(&map->svg, "class=\"t%zu\"><title>", type_of(cell->tensor));
    put_text(&map->svg, info->name, SIZE_MAX);
    gguf_buf_putc(&map->svg, '\n');
    gguf_layout_put_type(&map->svg, info);
    gguf_buf_puts(&map->svg, ", ");
    gguf_layout_put_shape(&map->svg, info);
    gguf_buf_puts(&map->svg, ", ");
    put_size(&map->svg, (double)cell->tensor->n_bytes);
    gguf_buf_puts(&map->svg, "</title></rect>\n");
}

static void put_row(struct map *map, const struct cell *first, const struct cell *end, double width)
{
    double n_bytes = count_bytes(first, end);
    open_text(map, GRID_X - 8, "end");
    put_text(&map->svg, first->kind, MAX_LABEL_CHARACTERS);
    close_text(map);
    open_box(map, GRID_X, GRID_WIDTH);
    gguf_buf_puts(&map->svg, "fill=\"#f4f4f4\"/>\n");
    for (const struct cell *cell = first; cell < end; cell++)
        put_cell(map, cell, width);
    open_text(map, SIZE_X, "end");
    put_size(&map->svg, n_bytes);
    close_text(map);
    open_box(map, SIZE_X + 8, BAR_WIDTH * n_bytes / fmax(map->largest_row_bytes, 1));
    gguf_buf_puts(&map->svg, "fill=\"#bbb\"/>\n");
    map->y += LINE;
}

/* Returns the width of a cell. */
static double put_axis(struct map *map, const struct cell *first, const struct cell *end)
{
    int n_layers = 0;
    for (const struct cell *cell = first; cell < end; cell++)
        n_layers = GGUF_MAX(n_layers, cell->layer + 1);
    double width = n_layers ? fmin((double)GRID_WIDTH / n_layers, MAX_CELL_WIDTH) : GRID_WIDTH;
    map->y += LINE / 2;
    open_text(map, GRID_X - 8, "end strong");
    put_text(&map->svg, first->stack, MAX_LABEL_CHARACTERS - 4);
    gguf_buf_puts(&map->svg, n_layers > 0 ? "N" : "in no layer");
    close_text(map);
    int step = 1; /* 1, 5, 10, 50, ... */
    for (int i = 0; step * width < 6 * log10(n_layers + 1) + 12; i++)
        step *= i % 2 ? 2 : 5;
    for (int layer = 0; layer < n_layers; layer += step) {
        open_text(map, GRID_X + (layer + 0.5) * width, "tick");
        gguf_buf_printf(&map->svg, "%d", layer);
        close_text(map);
    }
    open_text(map, SIZE_X, "end strong");
    put_size(&map->svg, count_bytes(first, end));
    close_text(map);
    map->y += LINE;
    return width;
}

static void put_grids(struct map *map, const struct cell *cells, const struct cell *end)
{
    for (const struct cell *row = cells, *next; row < end; row = next) {
        next = end_of(row, end, compare_rows);
        map->largest_row_bytes = fmax(map->largest_row_bytes, count_bytes(row, next));
    }
    size_t n_left = (size_t)(end - cells);
    const struct cell *stack = cells;
    for (int n_stacks = 0; stack < end && n_stacks < MAX_STACKS; n_stacks++) {
        const struct cell *row = stack;
        stack = end_of(row, end, compare_stacks);
        double width = put_axis(map, row, stack);
        for (int n_rows = 0; row < stack && n_rows < MAX_ROWS; n_rows++) {
            const struct cell *next = end_of(row, stack, compare_rows);
            put_row(map, row, next, width);
            n_left -= (size_t)(next - row);
            row = next;
        }
    }
    if (n_left == 0)
        return;
    open_text(map, GRID_X, "strong");
    gguf_buf_printf(&map->svg, "Not drawn: %zu more; info/tensors.tsv lists all tensors", n_left);
    close_text(map);
    map->y += LINE;
}

static int render_map(const struct fs_node *node, struct gguf_buf *text, struct gguf_error *err)
{
    const struct gguf_snapshot *snapshot = node->snapshot;
    struct cell *cells = calloc(snapshot->n_tensors + 1, sizeof *cells);
    if (!cells)
        return gguf_fail_memory(err);
    for (size_t i = 0; i < snapshot->n_tensors; i++)
        cells[i] = place(&snapshot->tensors[i]);
    qsort(cells, snapshot->n_tensors, sizeof *cells, compare_cells);
    struct map map = {.y = MARGIN, .n_bytes = count_bytes(cells, cells + snapshot->n_tensors)};
    put_heading(&map, snapshot);
    put_legend(&map, snapshot);
    put_grids(&map, cells, cells + snapshot->n_tensors);
    int height = map.y + MARGIN;
    gguf_buf_printf(text,
                    "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
                    "viewBox=\"0 0 %d %d\" font-family=\"sans-serif\" font-size=\"12\">\n"
                    "<style>text{fill:#222}.end{text-anchor:end}.strong{font-weight:bold}"
                    ".heading{font-size:16px;font-weight:bold}"
                    ".tick{text-anchor:middle;font-size:10px}</style>\n"
                    "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
                    WIDTH, height, WIDTH, height);
    gguf_buf_put(text, gguf_buf_str(&map.svg));
    gguf_buf_puts(text, "</svg>\n");
    text->failed |= map.svg.failed;
    gguf_buf_free(&map.svg);
    free(cells);
    return gguf_buf_check(text, err);
}

const struct fs_kind fs_map_kind = {FS_TEXT,
                                    .text = {.render = render_map, .follows_snapshot = true}};
