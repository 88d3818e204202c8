/* Reading matrices from a model.
 *
 * A matrix is cut into tiles of 64 rows, and a tile into four panels of 16 interleaved rows.
 * Products ask for a tile at a time, and need not know where it comes from: a resident matrix
 * returns a pointer, and a streamed one reads and packs the tile into the thread's scratch. A lazy
 * matrix has its addresses from the start, but they take no memory until it is packed. */
#include <assert.h>
#include <stdlib.h>

#include "infer/compute/folding.h"
#include "infer/compute/state.h"
#include "infer/compute/storage.h"

/* What a packing task reads at once: few system calls, and still within the cache. */
#define READ_BYTES ((size_t)128 << 10)

static size_t panel_bytes_of(const struct infer_matrix *matrix)
{
    return INFER_PANEL_ROWS * matrix->row_bytes;
}

/* From one panel of a tile to the next. The four streams would compete for the same cache sets if
 * that were a multiple of a page, as the sizes of models make it. */
static size_t gap_of(const struct infer_matrix *matrix)
{
    size_t n_bytes = gguf_round_up(matrix->n_tiles * panel_bytes_of(matrix), 64);
    return n_bytes % 2048 == 0 ? n_bytes + 17 * 64 : n_bytes;
}

static size_t row_blocks_of(const struct infer_matrix *matrix)
{
    return matrix->width / matrix->type->block_elems;
}

/* Rows in host order, with zeros for those past the matrix's end, in scratch; NULL on failure. */
static uint8_t *read_rows(struct infer_compute *compute, size_t thread,
                          const struct infer_matrix *matrix, size_t first, size_t n_rows)
{
    const struct infer_matrix_source *source = &matrix->source;
    assert(source->snapshot);
    uint8_t *rows =
        infer_scratch(compute, thread, INFER_SCRATCH_STORED, n_rows * matrix->row_bytes);
    if (!rows)
        return NULL;
    size_t n_real = GGUF_MIN(n_rows, source->n_rows - first);
    struct gguf_error error;
    int rc = gguf_tensor_read_blocks(source->tensor,
                                     (uint64_t)(source->first_row + first) * row_blocks_of(matrix),
                                     n_real * row_blocks_of(matrix), rows, &error);
    if (rc < 0) {
        infer_compute_fail(compute, rc, &error);
        return NULL;
    }
    memset(rows + n_real * matrix->row_bytes, 0, (n_rows - n_real) * matrix->row_bytes);
    return rows;
}

/* Read some tiles into out[n_tiles] first panels, and each later panel `gap` bytes on. */
static bool load_tiles(struct infer_compute *compute, size_t thread,
                       const struct infer_matrix *matrix, size_t first, size_t n_tiles,
                       uint8_t *out, size_t gap)
{
    size_t panel_bytes = panel_bytes_of(matrix);
    uint8_t *rows =
        read_rows(compute, thread, matrix, first * INFER_TILE_ROWS, n_tiles * INFER_TILE_ROWS);
    for (size_t i = 0; rows && i < INFER_TILE_PANELS * n_tiles; i++) {
        uint8_t *panel = out + i / INFER_TILE_PANELS * panel_bytes + i % INFER_TILE_PANELS * gap;
        if (matrix->layout)
            infer_layout_pack(matrix->layout, rows + i * panel_bytes, row_blocks_of(matrix), panel);
        else
            memcpy(panel, rows + i * panel_bytes, panel_bytes);
    }
    return rows != NULL;
}

struct packing {
    struct infer_compute *compute;
    const struct infer_matrix *matrix;
    size_t task_tiles;
};

static void pack_task(void *context, size_t index, size_t thread)
{
    const struct packing *packing = context;
    const struct infer_matrix *matrix = packing->matrix;
    size_t first = index * packing->task_tiles, panel_bytes = panel_bytes_of(matrix);
    if (!infer_compute_is_halted(packing->compute))
        load_tiles(packing->compute, thread, matrix, first,
                   GGUF_MIN(packing->task_tiles, matrix->n_tiles - first),
                   matrix->panels + first * panel_bytes, gap_of(matrix));
}

static void expect_rows(const struct infer_matrix *matrix, size_t first, size_t n_rows)
{
    const struct infer_matrix_source *source = &matrix->source;
    if (!matrix->is_packed)
        gguf_tensor_expect_values(source->tensor, (source->first_row + first) * matrix->width,
                                  n_rows * matrix->width);
}

void infer_matrix_expect_row(const struct infer_matrix *matrix, size_t row)
{
    if (matrix)
        expect_rows(matrix, row, 1);
}

void infer_matrix_expect(const struct infer_matrix *matrix)
{
    if (matrix)
        expect_rows(matrix, 0, matrix->source.n_rows);
}

void infer_matrix_pack(struct infer_compute *compute, struct infer_matrix *matrix)
{
    infer_matrix_expect(matrix);
    if (matrix->residency.residents)
        infer_residents_use(matrix);
    if (!matrix->panels || matrix->is_packed)
        return;
    struct packing packing = {
        compute, matrix, infer_count_parts(READ_BYTES, INFER_TILE_PANELS * panel_bytes_of(matrix))};
    infer_parallel(compute, infer_count_parts(matrix->n_tiles, packing.task_tiles), pack_task,
                   &packing);
    matrix->is_packed = !infer_compute_is_halted(compute);
    if (!matrix->is_packed || matrix->residency.residents)
        return;
    gguf_snapshot_unref(matrix->source.snapshot);
    matrix->source.snapshot = NULL;
    matrix->source.tensor = NULL;
}

const uint8_t *infer_matrix_tile(struct infer_compute *compute, size_t thread,
                                 const struct infer_matrix *matrix, size_t tile, size_t *gap)
{
    size_t panel_bytes = panel_bytes_of(matrix);
    if (matrix->panels) {
        *gap = gap_of(matrix);
        return matrix->panels + tile * panel_bytes;
    }
    *gap = panel_bytes;
    uint8_t *panels =
        infer_scratch(compute, thread, INFER_SCRATCH_PACKED, INFER_TILE_PANELS * panel_bytes);
    return panels && load_tiles(compute, thread, matrix, tile, 1, panels, *gap) ? panels : NULL;
}

static struct infer_matrix *make_matrix(struct infer_arena *arena,
                                        const struct infer_matrix_source *source)
{
    const struct gguf_tensor *tensor = source->tensor;
    size_t width = tensor->info.dims[0];
    assert(tensor->type && width > 0 && source->n_rows > 0);
    assert(source->first_row + source->n_rows <= tensor->n_elements / width);
    struct infer_matrix matrix = {
        .source = *source,
        .content_id = tensor->content_id,
        .type_id = tensor->info.type_id,
        .type = tensor->type,
        .layout = infer_layout_find(tensor->info.type_id),
        .width = width,
        .row_bytes = width / tensor->type->block_elems * tensor->type->block_bytes,
        .n_tiles = infer_count_parts(source->n_rows, INFER_TILE_ROWS),
        .scale = 1,
    };
    matrix.n_bytes = source->residence == INFER_STREAMED ? 0 : INFER_TILE_PANELS * gap_of(&matrix);
    return infer_arena_add(arena, &matrix);
}

int infer_matrix_new(struct infer_compute *compute, struct infer_arena *arena,
                     const struct infer_matrix_source *source, struct infer_matrix **out,
                     struct gguf_error *err)
{
    struct infer_matrix *matrix = infer_arena_reuse(arena, source);
    if (!matrix && !(matrix = make_matrix(arena, source)))
        return gguf_fail_memory(err);
    if (source->residence == INFER_PACKED)
        infer_matrix_pack(compute, matrix);
    *out = matrix;
    return infer_compute_check(compute, err);
}

void infer_matrix_set_terms(struct infer_matrix *matrix, const struct infer_term *terms,
                            size_t n_terms)
{
    matrix->terms = terms;
    matrix->n_terms = n_terms;
}

void infer_matrix_set_form(struct infer_matrix *matrix, float scale, struct infer_folding folding)
{
    matrix->scale = scale;
    matrix->folding = folding;
}

size_t infer_matrix_rows(const struct infer_matrix *matrix)
{
    return matrix->source.n_rows;
}

size_t infer_matrix_width(const struct infer_matrix *matrix)
{
    return matrix->width;
}

static const uint8_t *stored_row(struct infer_compute *compute, const struct infer_matrix *matrix,
                                 size_t row)
{
    if (matrix->source.snapshot)
        return read_rows(compute, 0, matrix, row, 1);
    size_t gap;
    const uint8_t *panel = infer_matrix_tile(compute, 0, matrix, row / INFER_TILE_ROWS, &gap);
    panel += row % INFER_TILE_ROWS / INFER_PANEL_ROWS * gap;
    row %= INFER_PANEL_ROWS;
    if (!matrix->layout)
        return panel + row * matrix->row_bytes;
    uint8_t *bytes = infer_scratch(compute, 0, INFER_SCRATCH_STORED, matrix->row_bytes);
    if (bytes)
        infer_layout_unpack(matrix->layout, panel, row_blocks_of(matrix), row, bytes);
    return bytes;
}

void infer_matrix_row(struct infer_compute *compute, const struct infer_matrix *matrix, size_t row,
                      float *out)
{
    assert(row < matrix->source.n_rows);
    const uint8_t *bytes = stored_row(compute, matrix, row);
    if (!bytes)
        return;
    matrix->type->dequantize(bytes, out, row_blocks_of(matrix));
    if (matrix->folding.block)
        infer_unfold(compute->kernels, &matrix->folding, out, matrix->width);
}
