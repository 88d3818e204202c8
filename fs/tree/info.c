/* The directory info/, with its tables. */
#include "fs/tree/info.h"

#include <inttypes.h>

#include "fs/tree/problems.h"
#include "gguf/layout.h"
#include "gguf/source.h"
#include "gguf/text/lines.h"
#include "gguf/text/scalar.h"

/* A cell that starts with a quote would run on, in spreadsheets and CSV readers, to the next. */
void fs_put_cell(struct gguf_buf *text, struct gguf_str cell)
{
    if (gguf_str_starts(cell, "\"")) {
        gguf_buf_puts(text, "\\x22");
        cell = (struct gguf_str){cell.bytes + 1, cell.n_bytes - 1};
    }
    gguf_line_escape(text, cell);
}

static int render_data_offset(const struct fs_node *node, struct gguf_buf *text,
                              struct gguf_error *err)
{
    gguf_buf_printf(text, "%" PRIu64 "\n", node->snapshot->whole.data_offset);
    return gguf_buf_check(text, err);
}

static int render_tensors(const struct fs_node *node, struct gguf_buf *text, struct gguf_error *err)
{
    const struct gguf_snapshot *snapshot = node->snapshot;
    gguf_buf_puts(text, "name\ttype\tshape\tbytes\toffset\tfile\n");
    for (size_t i = 0; i < snapshot->n_tensors; i++) {
        const struct gguf_tensor *tensor = &snapshot->tensors[i];
        fs_put_cell(text, tensor->info.name);
        gguf_buf_putc(text, '\t');
        gguf_layout_put_type(text, &tensor->info);
        gguf_buf_putc(text, '\t');
        gguf_layout_put_shape(text, &tensor->info);
        gguf_buf_printf(text, "\t%" PRIu64 "\t%" PRIu64 "\t", tensor->n_bytes,
                        tensor->whole_offset);
        fs_put_cell(text, gguf_str_of(gguf_source_name(tensor->source)));
        gguf_buf_putc(text, '\n');
    }
    return gguf_buf_check(text, err);
}

/* An array of the tokenizer, or an empty one. */
static struct gguf_array token_array(const struct gguf_snapshot *snapshot, const char *key)
{
    struct gguf_array array = {0};
    gguf_value_array(gguf_snapshot_value(snapshot, key), &array);
    return array;
}

/* A tab and the array's next element, if it has one. `names` stand for small integers. */
static void put_next(struct gguf_buf *text, struct gguf_array *array, const char *const *names,
                     size_t n_names)
{
    struct gguf_value element;
    struct gguf_str string;
    uint64_t number;
    gguf_buf_putc(text, '\t');
    if (!gguf_array_next(array, &element) || element.type == GGUF_VALUE_ARRAY)
        return;
    if (gguf_value_string(&element, &string))
        fs_put_cell(text, string);
    else if (gguf_value_uint(&element, &number) && number < n_names)
        gguf_buf_puts(text, names[number]);
    else
        gguf_buf_puts(text, gguf_scalar_render(element.type, gguf_value_bits(&element)).text);
}

static int render_tokens(const struct fs_node *node, struct gguf_buf *text, struct gguf_error *err)
{
    static const char *const type_names[] = {"undefined",    "normal", "unknown", "control",
                                             "user_defined", "unused", "byte"};
    struct gguf_array tokens = token_array(node->snapshot, "tokenizer.ggml.tokens");
    struct gguf_array types = token_array(node->snapshot, "tokenizer.ggml.token_type");
    struct gguf_array scores = token_array(node->snapshot, "tokenizer.ggml.scores");
    gguf_buf_puts(text, "id\ttext\ttype\tscore\n");
    for (uint64_t id = 0, n_tokens = tokens.n_elements; id < n_tokens; id++) {
        gguf_buf_printf(text, "%" PRIu64, id);
        put_next(text, &tokens, NULL, 0);
        put_next(text, &types, type_names, GGUF_COUNT(type_names));
        put_next(text, &scores, NULL, 0);
        gguf_buf_putc(text, '\n');
    }
    return gguf_buf_check(text, err);
}

#define REPORT(function)                                                                           \
    {                                                                                              \
        FS_TEXT, .text = {.render = (function), .follows_snapshot = true }                         \
    }
static const struct fs_kind data_offset_kind = REPORT(render_data_offset);
static const struct fs_kind tensors_kind = REPORT(render_tensors);
static const struct fs_kind tokens_kind = REPORT(render_tokens);

static const struct fs_row rows[] = {
    {"summary", &fs_summary_kind, NULL},   {"data_offset", &data_offset_kind, NULL},
    {"tensors.tsv", &tensors_kind, NULL},  {"tokens.tsv", &tokens_kind, NULL},
    {"problems", &fs_problems_kind, NULL}, {"changes", &fs_changes_kind, NULL},
    {"history", &fs_history_kind, NULL},   {"weights.tsv", &fs_weights_kind, NULL},
    {"map.svg", &fs_map_kind, NULL},       {0},
};

const struct fs_kind fs_info_kind = {FS_DIRECTORY, .directory = {.rows = rows}};
