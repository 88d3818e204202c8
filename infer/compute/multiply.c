/* Cutting products into tasks.
 *
 * A call is two parallel loops. The first normalises each token and quantises it into every format
 * that the matrices want. In the second, a task takes some tiles of rows and a chunk of tokens,
 * sums them from the first column to the last, and applies bias, activation and residual add while
 * the sums are still in cache. No sum is shared between tasks, and the tiling ignores the thread
 * count, so threads never change a result. */
#include "infer/compute/multiply.h"

#include <assert.h>

#include "infer/compute/blas.h"
#include "infer/compute/folding.h"
#include "infer/compute/operand.h"
#include "infer/compute/sums.h"
#include "infer/compute/terms.h"

/* The tokens that run past a tile at once: enough to pay for unpacking it, and few enough that
 * their activations stay in cache. */
#define MAX_CHUNK_TOKENS 256
#define MIN_CHUNK_TOKENS 16
#define CHUNK_VALUES (3 << 19)

/* OpenBLAS copies both operands at every call, so it needs large tasks. */
#define BLAS_TILES 4
#define BLAS_CHUNK_TOKENS 512

#define TASK_BYTES (128 << 10)
#define MIN_TASKS 16

#define PREPARE_TOKENS 8 /* in a task */
/* The outputs of tokens lie far apart, so those of a later one are fetched early. */
#define FINISH_AHEAD 8

/* How one product is cut. Its tasks go through the rows for one chunk of tokens, then the next. */
struct tiling {
    bool uses_blas;
    const struct infer_operand *operands[2]; /* of the matrix and of the gate */
    const float *terms[2];                   /* likewise, or NULL; see terms.h */
    size_t task_tiles;
    size_t chunk_tokens;
    size_t n_row_tasks;
    size_t n_tasks;
};

struct job {
    struct infer_compute *compute;
    const struct infer_input *input;
    const struct infer_product *products;
    struct tiling *tilings; /* one a product */
    size_t width;
    size_t chunk_tokens;
    struct infer_operand *operands; /* all different */
    size_t n_operands;
    const float *terms; /* of the products that are yet to be planned */
};

/* The size of the fewest equal parts of at most `most`. */
static size_t even_part(size_t n, size_t most)
{
    return infer_count_parts(n, infer_count_parts(n, most));
}

static void prepare_task(void *context, size_t index, size_t thread)
{
    const struct job *job = context;
    const struct infer_input *input = job->input;
    const struct infer_kernels *kernels = job->compute->kernels;
    size_t end = GGUF_MIN((index + 1) * PREPARE_TOKENS, input->n_tokens);
    float *normed =
        infer_scratch(job->compute, thread, INFER_SCRATCH_FLOATS, 2 * job->width * sizeof *normed);
    for (size_t t = index * PREPARE_TOKENS; normed && t < end; t++) {
        const float *row = input->values + (input->row_ids ? input->row_ids[t] : t) * input->stride;
        if (input->norm)
            kernels->normalize(input->norm, row, normed, job->width);
        for (size_t i = 0; i < job->n_operands; i++) {
            const struct infer_operand *operand = &job->operands[i];
            const float *values = input->norm ? normed : row + operand->first_column;
            float *folded = normed + job->width;
            if (operand->folding.block)
                infer_fold(kernels, &operand->folding, values, folded, job->width);
            infer_operand_store(operand, kernels, t, operand->folding.block ? folded : values);
        }
    }
}

static float *output_of(const struct infer_product *product, size_t token)
{
    return product->out + (product->row_ids ? product->row_ids[token] : token) * product->stride;
}

static void finish_task(const struct infer_product *product, const struct infer_product_task *task,
                        size_t first_token, const float *sums, const float *gate_sums)
{
    size_t first_row = task->first_tile * INFER_TILE_ROWS;
    size_t stride = task->n_tiles * INFER_TILE_ROWS;
    struct infer_finish finish = {
        .bias = product->bias ? product->bias + first_row : NULL,
        .gate_bias = product->gate_bias ? product->gate_bias + first_row : NULL,
        .activation = product->activation,
        .adds = product->add_scale != 0 || product->add_weights,
        .n_rows = GGUF_MIN(stride, infer_matrix_rows(product->matrix) - first_row),
    };
    float scale = product->add_scale != 0 ? product->add_scale : 1;
    for (size_t i = 0, t = first_token; i < task->n_tokens; i++, t++) {
        for (size_t row = 0; i + FINISH_AHEAD < task->n_tokens && row < finish.n_rows; row += 16)
            __builtin_prefetch(output_of(product, t + FINISH_AHEAD) + first_row + row, 1);
        float *out = output_of(product, t);
        task->compute->kernels->finish(
            &finish, sums + i * stride, gate_sums ? gate_sums + i * stride : NULL,
            product->add_weights ? scale * product->add_weights[t] : scale, out + first_row);
    }
}

/* `sums` has room for the operand's two terms. False on failure. */
static bool sum_task(struct infer_product_task task, const struct infer_operand *operand,
                     const float *terms, size_t first_token, const struct infer_matrix *matrix,
                     float *sums)
{
    size_t n_tokens = task.n_tokens, n_rows = task.n_tiles * INFER_TILE_ROWS;
    size_t n_sums = n_tokens * INFER_TILE_ROWS;
    task.tokens = operand->bytes + infer_operand_offset(operand, first_token);
    task.value_stride = infer_operand_stride(operand);
    task.n_tokens *= operand->n_terms;
    if (!infer_product_task_sum(&task, matrix, sums))
        return false;
    if (operand->n_terms == 2)
        task.compute->kernels->add_scaled(sums, sums + n_sums, 1, n_sums);
    for (size_t i = 0; terms && i < n_tokens; i++)
        task.compute->kernels->add_scaled(
            sums + i * n_rows,
            terms + ((first_token + i) * matrix->n_tiles + task.first_tile) * INFER_TILE_ROWS, 1,
            n_rows);
    if (matrix->scale != 1)
        task.compute->kernels->scale(sums, matrix->scale, n_tokens * n_rows);
    return true;
}

static void product_task(void *context, size_t index, size_t thread)
{
    const struct job *job = context;
    const struct infer_product *product = job->products;
    const struct tiling *tiling = job->tilings;
    for (; index >= tiling->n_tasks; tiling++, product++)
        index -= tiling->n_tasks;
    size_t first_token = index / tiling->n_row_tasks * tiling->chunk_tokens;
    size_t first_tile = index % tiling->n_row_tasks * tiling->task_tiles;
    struct infer_product_task task = {
        .compute = job->compute,
        .thread = thread,
        .first_tile = first_tile,
        .n_tiles = GGUF_MIN(tiling->task_tiles, product->matrix->n_tiles - first_tile),
        .n_tokens = GGUF_MIN(tiling->chunk_tokens, job->input->n_tokens - first_token),
        .uses_blas = tiling->uses_blas,
    };
    size_t end_tile = first_tile + task.n_tiles;
    if (!tiling->uses_blas)
        task.n_tiles = 1;
    size_t n_sums = task.n_tokens * task.n_tiles * INFER_TILE_ROWS;
    float *sums =
        infer_scratch(job->compute, thread, INFER_SCRATCH_SUMS, 3 * n_sums * sizeof *sums);
    if (!sums || infer_compute_is_halted(job->compute))
        return;
    float *gate_sums = product->gate ? sums + n_sums : NULL;
    for (; task.first_tile < end_tile; task.first_tile += task.n_tiles) {
        if (!sum_task(task, tiling->operands[0], tiling->terms[0], first_token, product->matrix,
                      sums) ||
            (gate_sums && !sum_task(task, tiling->operands[1], tiling->terms[1], first_token,
                                    product->gate, gate_sums)))
            return;
        finish_task(product, &task, first_token, sums, gate_sums);
    }
}

/* Taking a task stalls the streams of weights, so small tiles go several to a task. */
static size_t count_task_tiles(const struct infer_matrix *matrix, size_t n_tokens)
{
    size_t n_tiles = TASK_BYTES / (n_tokens * INFER_TILE_ROWS * matrix->row_bytes);
    return GGUF_MAX(1, GGUF_MIN(n_tiles, matrix->n_tiles / MIN_TASKS));
}

static bool suits_blas(const struct infer_kernels *kernels, const struct infer_matrix *matrix)
{
    return !matrix || !matrix->layout ||
           (!kernels->types[matrix->type_id].format && !kernels->beats_blas);
}

/* The form of the input that a matrix wants, which is added to the job's if it is new. */
static const struct infer_operand *find_operand(struct job *job, const struct infer_matrix *matrix,
                                                size_t first_column, bool uses_blas)
{
    const struct infer_q8_format *format = job->compute->kernels->types[matrix->type_id].format;
    bool corrects = format && (job->compute->is_precise || (job->products->corrects_rounding &&
                                                            format->offset == INFER_BYTE_OFFSET));
    struct infer_operand *wanted = &job->operands[job->n_operands], *found = job->operands;
    *wanted = (struct infer_operand){
        .kind = format                         ? INFER_SPANS
                : matrix->layout && !uses_blas ? INFER_STRIPS
                                               : INFER_ROWS,
        .format = format ? *format : (struct infer_q8_format){0},
        .n_terms = corrects ? 2 : 1,
        .first_column = first_column,
        .folding = matrix->folding,
        .width = job->width,
        .n_tokens = job->input->n_tokens,
        .chunk_tokens = job->chunk_tokens,
    };
    while (!infer_operand_is_like(found, wanted))
        found++;
    job->n_operands += found == wanted;
    return found;
}

static void place_operands(struct job *job)
{
    size_t n_bytes = 0;
    for (size_t i = 0; i < job->n_operands; i++)
        n_bytes += infer_operand_offset(&job->operands[i], job->input->n_tokens);
    uint8_t *bytes = infer_scratch(job->compute, 0, INFER_SCRATCH_TOKENS, n_bytes);
    for (size_t i = 0; bytes && i < job->n_operands; i++) {
        job->operands[i].bytes = bytes;
        bytes += infer_operand_offset(&job->operands[i], job->input->n_tokens);
    }
}

/* Pack a product's matrices, note the input that they want, and cut it. */
static struct tiling plan_product(struct job *job, const struct infer_product *product)
{
    const struct infer_kernels *kernels = job->compute->kernels;
    struct infer_matrix *matrices[] = {product->matrix, product->gate};
    size_t n_tokens = job->input->n_tokens, n_tiles = product->matrix->n_tiles;
    struct tiling tiling = {.uses_blas = n_tokens >= INFER_BLAS_TOKENS && !product->avoids_blas &&
                                         suits_blas(kernels, product->matrix) &&
                                         suits_blas(kernels, product->gate)};
    for (size_t i = 0; i < GGUF_COUNT(matrices) && matrices[i]; i++) {
        assert(matrices[i]->width == job->width && matrices[i]->n_tiles == n_tiles);
        infer_matrix_pack(job->compute, matrices[i]);
        tiling.operands[i] =
            find_operand(job, matrices[i], product->first_column, tiling.uses_blas);
        if (job->terms && matrices[i]->n_terms > 0) {
            tiling.terms[i] = job->terms;
            job->terms += infer_terms_size(matrices[i], n_tokens);
        }
    }
    tiling.task_tiles = tiling.uses_blas ? even_part(n_tiles, BLAS_TILES)
                                         : count_task_tiles(product->matrix, n_tokens);
    tiling.chunk_tokens =
        tiling.uses_blas ? even_part(n_tokens, BLAS_CHUNK_TOKENS) : job->chunk_tokens;
    tiling.n_row_tasks = infer_count_parts(n_tiles, tiling.task_tiles);
    tiling.n_tasks = tiling.n_row_tasks * infer_count_parts(n_tokens, tiling.chunk_tokens);
    return tiling;
}

static void prepare_blas(struct infer_compute *compute, size_t n_tasks)
{
    struct gguf_error error;
    int rc = infer_blas_prepare(GGUF_MIN(n_tasks, compute->n_threads), &error);
    if (rc < 0)
        infer_compute_fail(compute, rc, &error);
}

void infer_multiply(struct infer_compute *compute, const struct infer_input *input,
                    const struct infer_product *products, size_t n_products)
{
    if (input->n_tokens == 0 || n_products == 0)
        return;
    size_t width = products[0].matrix->width, n_tasks = 0, n_blas_tasks = 0;
    size_t most_tokens =
        GGUF_MAX(MIN_CHUNK_TOKENS, GGUF_MIN(MAX_CHUNK_TOKENS, CHUNK_VALUES / width));
    const float *terms = infer_terms_sum(compute, input, products, n_products);
    struct job job = {
        .terms = terms,
        .compute = compute,
        .input = input,
        .products = products,
        .tilings = infer_scratch(compute, 0, INFER_SCRATCH_PLAN, n_products * sizeof *job.tilings),
        .width = width,
        .chunk_tokens = even_part(input->n_tokens, most_tokens),
        .operands = infer_scratch(compute, 0, INFER_SCRATCH_OPERANDS,
                                  2 * n_products * sizeof *job.operands),
    };
    if (!job.tilings || !job.operands)
        return;
    for (size_t i = 0; i < n_products; i++) {
        job.tilings[i] = plan_product(&job, &products[i]);
        n_tasks += job.tilings[i].n_tasks;
        n_blas_tasks += job.tilings[i].uses_blas ? job.tilings[i].n_tasks : 0;
    }
    place_operands(&job);
    if (n_blas_tasks > 0)
        prepare_blas(compute, n_blas_tasks);
    if (infer_compute_is_halted(compute))
        return;
    infer_parallel(compute, infer_count_parts(input->n_tokens, PREPARE_TOKENS), prepare_task, &job);
    infer_parallel(compute, n_tasks, product_task, &job);
}
