/* The three ways to multiply: a kernel of the type's own, decoded rows, and OpenBLAS. */
#include "infer/compute/sums.h"

#include "infer/compute/blas.h"

/* OpenBLAS gets this many columns at once, so that their floats stay in the second-level cache. */
#define BLAS_COLUMNS 512

/* Decode part of one row of a tile that is not packed. */
static void decode_row(const struct infer_matrix *matrix, const uint8_t *tile, size_t gap,
                       size_t row, size_t first_column, size_t n_columns, float *out)
{
    const struct gguf_type *type = matrix->type;
    const uint8_t *bytes =
        tile + row / INFER_PANEL_ROWS * gap + row % INFER_PANEL_ROWS * matrix->row_bytes;
    type->dequantize(bytes + first_column / type->block_elems * type->block_bytes, out,
                     n_columns / type->block_elems);
}

static bool sum_by_rows(const struct infer_product_task *task, const struct infer_matrix *matrix,
                        const uint8_t *tile, size_t gap, float *sums)
{
    float *weights = infer_scratch(task->compute, task->thread, INFER_SCRATCH_FLOATS,
                                   matrix->width * sizeof *weights);
    for (size_t row = 0; weights && row < INFER_TILE_ROWS; row++) {
        decode_row(matrix, tile, gap, row, 0, matrix->width, weights);
        for (size_t t = 0; t < task->n_tokens; t++)
            sums[t * INFER_TILE_ROWS + row] = task->compute->kernels->dot(
                weights, (const float *)task->tokens + t * task->value_stride, matrix->width);
    }
    return weights != NULL;
}

/* Decode some columns of the task's rows: packed floats as out[column][row], other types as
 * out[row][column]. */
static bool decode_columns(const struct infer_product_task *task, const struct infer_matrix *matrix,
                           size_t first, size_t n_columns, float *out)
{
    size_t n_rows = task->n_tiles * INFER_TILE_ROWS, gap;
    for (size_t row = 0; row < n_rows; row += INFER_TILE_ROWS) {
        const uint8_t *tile = infer_matrix_tile(task->compute, task->thread, matrix,
                                                task->first_tile + row / INFER_TILE_ROWS, &gap);
        if (!tile)
            return false;
        if (matrix->layout)
            task->compute->kernels->types[matrix->type_id].decode(
                tile + first * INFER_PANEL_ROWS * matrix->type->block_bytes, gap, n_columns,
                out + row, n_rows);
        for (size_t i = 0; !matrix->layout && i < INFER_TILE_ROWS; i++)
            decode_row(matrix, tile, gap, i, first, n_columns, out + (row + i) * n_columns);
    }
    return true;
}

static bool sum_by_blas(const struct infer_product_task *task, const struct infer_matrix *matrix,
                        float *sums)
{
    size_t n_rows = task->n_tiles * INFER_TILE_ROWS;
    /* Each step would read a streamed matrix anew. */
    size_t step =
        matrix->panels && matrix->width >= 2 * BLAS_COLUMNS ? BLAS_COLUMNS : matrix->width;
    float *weights = infer_scratch(task->compute, task->thread, INFER_SCRATCH_FLOATS,
                                   n_rows * step * sizeof *weights);
    for (size_t first = 0; first < matrix->width; first += step) {
        size_t n_columns = GGUF_MIN(step, matrix->width - first);
        if (!weights || !decode_columns(task, matrix, first, n_columns, weights))
            return false;
        infer_blas_multiply(&(struct infer_blas_product){
            .n_tokens = task->n_tokens,
            .n_rows = n_rows,
            .n_columns = n_columns,
            .values = (const float *)task->tokens + first,
            .value_stride = task->value_stride,
            .weights = weights,
            .is_by_columns = matrix->layout != NULL,
            .sums = sums,
            .adds = first > 0,
        });
    }
    return true;
}

bool infer_product_task_sum(const struct infer_product_task *task,
                            const struct infer_matrix *matrix, float *sums)
{
    if (task->uses_blas)
        return sum_by_blas(task, matrix, sums);
    struct infer_tile tile = {
        .width = matrix->width,
        .n_tokens = task->n_tokens,
        .tokens = task->tokens,
        .sums = sums,
    };
    tile.weights =
        infer_matrix_tile(task->compute, task->thread, matrix, task->first_tile, &tile.panel_gap);
    if (!tile.weights)
        return false;
    if (!matrix->layout)
        return sum_by_rows(task, matrix, tile.weights, tile.panel_gap, sums);
    task->compute->kernels->types[matrix->type_id].multiply(&tile);
    return true;
}
