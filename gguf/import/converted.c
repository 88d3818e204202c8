/* A read finds its parts by bisection. Most are stored bytes as they are, which go straight to the
 * reader. The others are gathered in the result's order, and then given the result's type. */
#include "gguf/import/converted.h"

#include <stdlib.h>

#include "gguf/base/waiting.h"

/* Its floats stay in the second-level cache. */
#define CHUNK_ELEMS (1 << 15)
#define TILE_ROWS 32
#define N_MATRICES 4

/* One row of a transposed matrix needs all of the stored one, so the last few are kept. */
struct matrix {
    const struct gguf_part *part;
    char *bytes; /* NULL while a thread is making it */
};

struct converted {
    struct gguf_source source;
    char *address, *canonical;
    struct gguf_converted_plan plan;
    struct gguf_part *parts;
    size_t n_parts;
    pthread_mutex_t lock; /* for the matrices; never held while reading a file */
    pthread_cond_t is_made;
    struct matrix matrices[N_MATRICES];
    size_t n_made;
};

static uint64_t part_bytes(const struct gguf_part *part)
{
    return part->n_elems * part->type->block_bytes;
}

static bool is_as_stored(const struct gguf_part *part)
{
    return part->change == GGUF_UNCHANGED && part->type == part->stored_type;
}

static int read_stored(const struct gguf_part *part, uint64_t first, size_t n_elems, void *bytes,
                       struct gguf_error *err)
{
    size_t width = part->stored_type->block_bytes;
    return gguf_source_read_absolute(part->file, part->file_offset + first * width, bytes,
                                     n_elems * width, err);
}

/* ---- Gathering: elements of the result, still in their stored type ---- */

/* The rows of one head come from two runs of stored rows. */
static int gather_interleaved(const struct gguf_part *part, uint64_t first, size_t n_elems,
                              char *out, struct gguf_error *err)
{
    size_t width = part->stored_type->block_bytes, row_elems = part->row_elems;
    char *run = malloc((n_elems + 2 * row_elems) * width);
    int rc = run ? 0 : gguf_fail_memory(err);
    uint64_t end = first + n_elems, end_row = (end - 1) / row_elems + 1;
    for (uint64_t row = first / row_elems, stop; rc >= 0 && row < end_row; row = stop) {
        uint64_t head = row - row % part->n_rows;
        stop = GGUF_MIN(end_row, head + part->n_rows);
        for (uint64_t lead = row; rc >= 0 && lead < GGUF_MIN(row + 2, stop); lead++) {
            uint64_t stored_row = head + (lead - head) / 2 + (lead - head) % 2 * part->n_rows / 2;
            size_t n_rows = (stop - lead + 1) / 2;
            rc = read_stored(part, stored_row * row_elems, n_rows * row_elems, run, err);
            for (size_t i = 0; rc >= 0 && i < n_rows; i++) {
                uint64_t start = (lead + 2 * i) * row_elems;
                uint64_t from = GGUF_MAX(start, first), to = GGUF_MIN(start + row_elems, end);
                memcpy(out + (from - first) * width, run + (i * row_elems + from - start) * width,
                       (to - from) * width);
            }
        }
    }
    free(run);
    return rc;
}

static uint64_t matrix_bytes(const struct gguf_part *part)
{
    return part->n_rows * part->row_elems * part->stored_type->block_bytes;
}

static inline void turn_tile(const struct gguf_part *part, const char *tile, size_t n_columns,
                             char *out, size_t width)
{
    size_t n_rows = part->n_rows, row_elems = part->row_elems;
    for (size_t row = 0; row < n_rows; row++)
        for (size_t column = 0; column < n_columns; column++)
            memcpy(out + (row * row_elems + column) * width, tile + (column * n_rows + row) * width,
                   width);
}

static int transpose(const struct gguf_part *part, char *out, struct gguf_error *err)
{
    size_t width = part->stored_type->block_bytes;
    char *tile = malloc(TILE_ROWS * part->n_rows * width);
    int rc = tile ? 0 : gguf_fail_memory(err);
    gguf_source_expect_absolute(part->file, part->file_offset, matrix_bytes(part));
    for (size_t column = 0; rc >= 0 && column < part->row_elems; column += TILE_ROWS) {
        size_t n_columns = GGUF_MIN(TILE_ROWS, part->row_elems - column);
        rc = read_stored(part, column * part->n_rows, n_columns * part->n_rows, tile, err);
        /* A constant width makes each copy one instruction. */
        if (rc >= 0 && width == 2)
            turn_tile(part, tile, n_columns, out + column * width, 2);
        else if (rc >= 0)
            turn_tile(part, tile, n_columns, out + column * width, 4);
    }
    free(tile);
    return rc;
}

/* The caller of these two has the lock. */
static struct matrix *find_matrix(struct converted *converted, const struct gguf_part *part)
{
    for (size_t i = 0; i < N_MATRICES; i++)
        if (converted->matrices[i].part == part)
            return &converted->matrices[i];
    return NULL;
}

/* It takes the oldest place at once, so that other threads wait and do not read it too. They may
 * take that place from it meanwhile. */
static int make_matrix(struct converted *converted, struct matrix *made, struct gguf_error *err)
{
    struct matrix *oldest = &converted->matrices[converted->n_made++ % N_MATRICES];
    free(oldest->bytes);
    *oldest = (struct matrix){made->part, NULL};
    pthread_mutex_unlock(&converted->lock);
    made->bytes = malloc(matrix_bytes(made->part));
    int rc = made->bytes ? transpose(made->part, made->bytes, err) : gguf_fail_memory(err);
    pthread_mutex_lock(&converted->lock);
    pthread_cond_broadcast(&converted->is_made);
    return rc;
}

static int gather_transposed(struct converted *converted, const struct gguf_part *part,
                             uint64_t first, size_t n_elems, char *out, struct gguf_error *err)
{
    size_t width = part->stored_type->block_bytes;
    struct matrix made = {part, NULL}, *kept;
    pthread_mutex_lock(&converted->lock);
    while ((kept = find_matrix(converted, part)) && !kept->bytes && !gguf_caller_has_given_up())
        gguf_wait_until(&converted->is_made, &converted->lock, gguf_now_ns() + GGUF_TICK_NS);
    int rc = !kept         ? make_matrix(converted, &made, err)
             : kept->bytes ? 0
                           : gguf_fail_interrupted(err, converted->address);
    if (rc >= 0)
        memcpy(out, (kept ? kept : &made)->bytes + (part->first_elem + first) * width,
               n_elems * width);
    struct matrix *place = kept ? NULL : find_matrix(converted, part);
    if (place && !place->bytes && rc < 0)
        place->part = NULL;
    else if (place && !place->bytes)
        GGUF_SWAP(*place, made);
    pthread_mutex_unlock(&converted->lock);
    free(made.bytes);
    return rc;
}

static int gather(struct converted *converted, const struct gguf_part *part, uint64_t first,
                  size_t n_elems, char *out, struct gguf_error *err)
{
    switch (part->change) {
    case GGUF_INTERLEAVED:
        return gather_interleaved(part, first, n_elems, out, err);
    case GGUF_TRANSPOSED:
        return gather_transposed(converted, part, first, n_elems, out, err);
    default:
        return read_stored(part, first, n_elems, out, err);
    }
}

/* ---- Reading ---- */

/* In place; `bytes` has room for either type. */
static int retype(const struct gguf_part *part, char *bytes, float *values, size_t n_elems,
                  struct gguf_error *err)
{
    const struct gguf_type *type = part->type;
    if (GGUF_HOST_ORDER != GGUF_LITTLE)
        gguf_type_swap(part->stored_type, bytes, n_elems);
    part->stored_type->dequantize(bytes, values, n_elems);
    for (size_t i = 0; part->change == GGUF_PLUS_ONE && i < n_elems; i++)
        values[i] += 1;
    /* F32 holds all that was decoded, so a damaged model can be looked at. */
    size_t bad = type->block_bytes == sizeof *values
                     ? n_elems
                     : gguf_find_beyond(values, n_elems, type->encoder->largest);
    if (bad < n_elems)
        return gguf_fail(err, -ERANGE,
                         "%s holds the weight %g, which %s cannot hold; save the model in bfloat16",
                         part->file->address, values[bad], type->name);
    type->encoder->encode(values, NULL, bytes, n_elems);
    if (GGUF_HOST_ORDER != GGUF_LITTLE)
        gguf_type_swap(type, bytes, n_elems);
    return 0;
}

static int read_part(struct converted *converted, const struct gguf_part *part, uint64_t offset,
                     char *out, size_t n_bytes, struct gguf_error *err)
{
    if (is_as_stored(part))
        return gguf_source_read_absolute(part->file, part->file_offset + offset, out, n_bytes, err);
    size_t width = part->type->block_bytes;
    uint64_t end = offset + n_bytes, end_elem = (end - 1) / width + 1;
    bool keeps_values = part->type == part->stored_type && part->change != GGUF_PLUS_ONE;
    if (keeps_values && offset % width == 0 && end % width == 0)
        return gather(converted, part, offset / width, n_bytes / width, out, err);

    size_t chunk_elems = GGUF_MIN(CHUNK_ELEMS, end_elem - offset / width);
    float *values = malloc(2 * chunk_elems * sizeof *values);
    if (!values)
        return gguf_fail_memory(err);
    char *bytes = (char *)(values + chunk_elems);
    int rc = 0;
    for (uint64_t first = offset / width; rc >= 0 && first < end_elem; first += chunk_elems) {
        size_t n_elems = GGUF_MIN(chunk_elems, end_elem - first);
        rc = gather(converted, part, first, n_elems, bytes, err);
        if (rc >= 0 && !keeps_values)
            rc = retype(part, bytes, values, n_elems, err);
        uint64_t from = GGUF_MAX(first * width, offset);
        uint64_t to = GGUF_MIN((first + n_elems) * width, end);
        if (rc >= 0)
            memcpy(out + (from - offset), bytes + (from - first * width), to - from);
    }
    free(values);
    return rc;
}

/* A run of the file that is all in one part, or in none. */
struct span {
    const struct gguf_part *part;
    uint64_t offset; /* in the part */
    uint64_t n_bytes;
};

static struct span span_at(const struct converted *converted, uint64_t offset, uint64_t most_bytes)
{
    uint64_t base = converted->plan.data_offset;
    size_t low = 0, high = converted->n_parts;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (base + converted->parts[middle].offset + part_bytes(&converted->parts[middle]) > offset)
            high = middle;
        else
            low = middle + 1;
    }
    if (low == converted->n_parts)
        return (struct span){.n_bytes = most_bytes};
    const struct gguf_part *part = &converted->parts[low];
    uint64_t start = base + part->offset;
    if (offset < start)
        return (struct span){.n_bytes = GGUF_MIN(most_bytes, start - offset)};
    return (struct span){part, offset - start,
                         GGUF_MIN(most_bytes, start + part_bytes(part) - offset)};
}

static int read_converted(struct gguf_source *source, uint64_t offset, void *bytes, size_t n_bytes,
                          struct gguf_error *err)
{
    struct converted *converted = (struct converted *)source;
    const struct gguf_buf *start = &converted->plan.start;
    size_t done = offset < start->n_bytes ? GGUF_MIN(n_bytes, start->n_bytes - offset) : 0;
    if (done > 0)
        memcpy(bytes, start->bytes + offset, done);
    int rc = 0;
    while (rc >= 0 && done < n_bytes) {
        struct span span = span_at(converted, offset + done, n_bytes - done);
        char *out = (char *)bytes + done;
        if (span.part)
            rc = read_part(converted, span.part, span.offset, out, span.n_bytes, err);
        else
            memset(out, 0, span.n_bytes);
        done += span.n_bytes;
    }
    return rc;
}

static int pin_converted(struct gguf_source *source, uint64_t offset, size_t n_bytes,
                         struct gguf_pin *pin, struct gguf_error *err)
{
    struct span span = span_at((struct converted *)source, offset, n_bytes);
    const struct gguf_part *part = span.part;
    if (!part || span.n_bytes < n_bytes || !is_as_stored(part) || !part->file->kind->pin)
        return -ENOTSUP;
    return part->file->kind->pin(part->file, part->file_offset + span.offset, n_bytes, pin, err);
}

/* Stored ranges that touch are announced as one, so that a server gets few requests. */
static void expect_converted(struct gguf_source *source, uint64_t offset, uint64_t n_bytes)
{
    struct gguf_source *file = NULL;
    uint64_t run_start = 0, run_end = 0;
    for (uint64_t done = 0; done < n_bytes;) {
        struct span span = span_at((struct converted *)source, offset + done, n_bytes - done);
        const struct gguf_part *part = span.part;
        done += span.n_bytes;
        if (!part)
            continue;
        uint64_t group_elems = part->n_rows * part->row_elems;
        uint64_t group_bytes = group_elems * part->type->block_bytes;
        uint64_t stored_bytes = group_elems * part->stored_type->block_bytes;
        uint64_t start = part->file_offset + span.offset / group_bytes * stored_bytes;
        if (part->file != file || start != run_end) {
            if (file)
                gguf_source_expect_absolute(file, run_start, run_end - run_start);
            file = part->file;
            run_start = start;
        }
        run_end =
            part->file_offset + ((span.offset + span.n_bytes - 1) / group_bytes + 1) * stored_bytes;
    }
    if (file)
        gguf_source_expect_absolute(file, run_start, run_end - run_start);
}

static void free_converted(struct gguf_source *source)
{
    struct converted *converted = (struct converted *)source;
    for (size_t i = 0; i < converted->n_parts; i++)
        gguf_source_unref(converted->parts[i].file);
    for (size_t i = 0; i < N_MATRICES; i++)
        free(converted->matrices[i].bytes);
    pthread_cond_destroy(&converted->is_made);
    pthread_mutex_destroy(&converted->lock);
    gguf_buf_free(&converted->plan.start);
    gguf_buf_free(&converted->plan.parts);
    free(converted->address);
    free(converted->canonical);
    free(converted);
}

int gguf_converted_new(const struct gguf_folder *folder, struct gguf_converted_plan *plan,
                       struct gguf_source **out, struct gguf_error *err)
{
    /* It is no shard. */
    static const struct gguf_source_kind kind = {.free = free_converted,
                                                 .read = read_converted,
                                                 .pin = pin_converted,
                                                 .expect = expect_converted};
    struct converted *converted = calloc(1, sizeof *converted);
    if (!converted)
        return gguf_fail_memory(err);
    pthread_mutex_init(&converted->lock, NULL);
    pthread_cond_init(&converted->is_made, NULL);
    converted->address = strdup(folder->address);
    converted->canonical = strdup(folder->canonical);
    if (!converted->address || !converted->canonical) {
        free_converted(&converted->source);
        return gguf_fail_memory(err);
    }
    GGUF_SWAP(converted->plan, *plan);
    converted->parts = (struct gguf_part *)converted->plan.parts.bytes;
    converted->n_parts = converted->plan.parts.n_bytes / sizeof *converted->parts;
    for (size_t i = 0; i < converted->n_parts; i++)
        gguf_source_ref(converted->parts[i].file);
    converted->source = (struct gguf_source){
        .kind = &kind,
        .address = converted->address,
        .canonical = converted->canonical,
        .n_bytes = converted->plan.n_bytes,
        .time = converted->plan.time,
        .n_pieces = 1,
        .why_unwritable = "is safetensors, converted as they are read",
    };
    gguf_source_init(*out = &converted->source);
    return 0;
}
