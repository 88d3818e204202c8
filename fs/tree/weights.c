/* info/weights.tsv.
 *
 * The length of each line of the table follows from the header: where signs and counts take less
 * room than they might, the mean and the rms get more digits. So stat gives the true size, which
 * tar and rsync need, and a read at any offset computes only the tensor whose line is there. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "fs/tree/info.h"
#include "gguf/check/statistics.h"
#include "gguf/layout.h"

#define TITLES "name\ttype\tmin\tmax\tmean\trms\tzeros\tnonfinite\thash\n"

enum {
    HASH_BYTES = 16,
    EXTREME_BYTES = sizeof "-1.23456789e+00" - 1, /* enough for any float32 */
    MIN_AVERAGE_BYTES = sizeof "-1.234567e+00" - 1,
};

struct reader {
    pthread_mutex_t lock;
    struct gguf_snapshot *snapshot;
    size_t n_line; /* the line of the latest read, where 0 is the titles */
    uint64_t line_offset;
    struct gguf_buf line;
    bool is_computed;
    uint64_t n_bytes_done, n_bytes_total; /* of the tensors */
};

static int count_digits(uint64_t number)
{
    return snprintf(NULL, 0, "%" PRIu64, number);
}

/* In exactly n_bytes, and then a tab. */
static void put_number(struct gguf_buf *line, double number, int n_bytes)
{
    int n_decimals = n_bytes - snprintf(NULL, 0, "%#.0e", number);
    gguf_buf_printf(line, "%*.*e\t", n_bytes, n_decimals, number);
}

static void put_values(struct gguf_buf *line, const struct gguf_tensor *tensor,
                       const struct gguf_statistics *found)
{
    size_t start = line->n_bytes;
    gguf_buf_printf(line, "%.8e\t%.8e\t", found->min, found->max);
    int n_left = 2 * (EXTREME_BYTES + 1 + MIN_AVERAGE_BYTES + count_digits(tensor->n_elements)) -
                 (int)(line->n_bytes - start) - count_digits(found->n_zeros) -
                 count_digits(found->n_not_finite);
    put_number(line, found->mean, n_left / 2);
    put_number(line, found->rms, n_left - n_left / 2);
    gguf_buf_printf(line, "%" PRIu64 "\t%" PRIu64 "\t", found->n_zeros, found->n_not_finite);
}

/* In place of what `line` has. Its length does not depend on what was found. */
static void write_line(struct gguf_buf *line, const struct gguf_snapshot *snapshot, size_t n_line,
                       const struct gguf_statistics *found)
{
    gguf_buf_cut(line, 0);
    if (n_line == 0) {
        gguf_buf_puts(line, TITLES);
        return;
    }
    const struct gguf_tensor *tensor = &snapshot->tensors[n_line - 1];
    fs_put_cell(line, tensor->info.name);
    gguf_buf_putc(line, '\t');
    gguf_layout_put_type(line, &tensor->info);
    gguf_buf_putc(line, '\t');
    if (tensor->type && !tensor->is_cut && tensor->n_elements > 0)
        put_values(line, tensor, found);
    else
        gguf_buf_puts(line, "\t\t\t\t\t\t");
    if (!tensor->is_cut)
        gguf_buf_printf(line, "%0*" PRIx64, HASH_BYTES, found->hash);
    gguf_buf_putc(line, '\n');
}

static const struct gguf_statistics unknown;

static uint64_t measure(const struct fs_node *node)
{
    struct gguf_buf line = {0};
    uint64_t n_bytes = 0;
    for (size_t n_line = 0; n_line <= node->snapshot->n_tensors; n_line++) {
        write_line(&line, node->snapshot, n_line, &unknown);
        n_bytes += line.n_bytes;
    }
    gguf_buf_free(&line);
    return n_bytes;
}

static void move_to(struct reader *reader, size_t n_line, uint64_t line_offset)
{
    reader->n_line = n_line;
    reader->line_offset = line_offset;
    reader->is_computed = n_line == 0;
    reader->n_bytes_done =
        n_line == 0 ? 0 : reader->n_bytes_done + reader->snapshot->tensors[n_line - 1].n_bytes;
    write_line(&reader->line, reader->snapshot, n_line, &unknown);
}

static int open_table(const struct fs_node *node, void **out, struct gguf_error *err)
{
    struct reader *reader = malloc(sizeof *reader);
    if (!reader)
        return gguf_fail_memory(err);
    *reader =
        (struct reader){PTHREAD_MUTEX_INITIALIZER, .snapshot = gguf_snapshot_ref(node->snapshot)};
    for (size_t i = 0; i < node->snapshot->n_tensors; i++)
        reader->n_bytes_total += node->snapshot->tensors[i].n_bytes;
    move_to(*out = reader, 0, 0);
    return 0;
}

/* The rest of one line at most, so that whoever wants a few waits for no more. */
static ssize_t read_line(struct reader *reader, uint64_t offset, void *bytes, size_t max_bytes,
                         struct gguf_error *err)
{
    struct gguf_buf *line = &reader->line;
    if (offset < reader->line_offset)
        move_to(reader, 0, 0);
    while (offset - reader->line_offset >= line->n_bytes && !line->failed) {
        if (reader->n_line == reader->snapshot->n_tensors)
            return 0;
        move_to(reader, reader->n_line + 1, reader->line_offset + line->n_bytes);
    }
    if (!reader->is_computed) {
        struct gguf_statistics found;
        int rc =
            gguf_tensor_statistics(&reader->snapshot->tensors[reader->n_line - 1], &found, err);
        if (rc < 0)
            return rc;
        write_line(line, reader->snapshot, reader->n_line, &found);
        reader->is_computed = true;
    }
    if (line->failed)
        return gguf_fail_memory(err);
    size_t start = offset - reader->line_offset,
           n_bytes = GGUF_MIN(max_bytes, line->n_bytes - start);
    memcpy(bytes, line->bytes + start, n_bytes);
    return (ssize_t)n_bytes;
}

static ssize_t read_table(void *context, uint64_t offset, void *bytes, size_t max_bytes,
                          struct gguf_error *err)
{
    struct reader *reader = context;
    pthread_mutex_lock(&reader->lock);
    ssize_t n_bytes = read_line(reader, offset, bytes, max_bytes, err);
    pthread_mutex_unlock(&reader->lock);
    return n_bytes;
}

static void close_table(void *context)
{
    struct reader *reader = context;
    gguf_snapshot_unref(reader->snapshot);
    gguf_buf_free(&reader->line);
    free(reader);
}

static void tell_progress(const void *context, uint64_t *n_bytes_done, uint64_t *n_bytes_total)
{
    const struct reader *reader = context;
    *n_bytes_done = reader->n_bytes_done;
    *n_bytes_total = reader->n_bytes_total;
}

static int64_t date(const struct fs_node *node)
{
    return node->snapshot->tensors_time;
}

const struct fs_kind fs_weights_kind = {
    FS_STREAM, .stream = {measure, open_table, read_table, close_table, tell_progress},
    .time = date};
