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
#include "infer/compute/sums.h"

/* The tokens that run past a tile at once: enough to pay for unpacking it, and few enough that
 * their activations stay in cache. */
#define MAX_CHUNK_TOKENS 128
#define MIN_CHUNK_TOKENS 16
#define CHUNK_VALUES (1 << 20)

/* OpenBLAS copies both operands at every call, so it needs large tasks. */
#define BLAS_TILES 8
#define BLAS_CHUNK_TOKENS 512

#define TASK_BYTES (128 << 10)
#define MIN_TASKS 16

#define PREPARE_TOKENS 8 /* in a task */
/* The outputs of tokens lie far apart, so those of a later one are fetched early. */
#define FINISH_AHEAD 8

/* How one product is cut. Its tasks go through the rows for one chunk of tokens, then the next. */
struct tiling {
    bool uses_blas;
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
    size_t n_spans;
    size_t chunk_tokens;
    /* The input in the forms that the matrices want; NULL where none does. */
    struct infer_span *spans[INFER_N_Q8_FORMATS]; /* [chunk][n_spans][its tokens] */
    float *values;                                /* [n_tokens][value_stride] */
    size_t value_stride;
};

/* The size of the fewest equal parts of at most `most`. */
static size_t even_part(size_t n, size_t most)
{
    return infer_count_parts(n, infer_count_parts(n, most));
}

/* The terms that each token is quantised into: the second is what rounding the first left over. A
 * chunk has all its first terms, then the second. */
static size_t count_terms(const struct job *job, enum infer_q8_format format)
{
    return job->products->corrects_rounding && format == INFER_Q8_32_BOUNDED ? 2 : 1;
}

static struct infer_span *chunk_spans(const struct job *job, enum infer_q8_format format,
                                      size_t first)
{
    return job->spans[format] + first * count_terms(job, format) * job->n_spans;
}

static void quantize_token(const struct job *job, enum infer_q8_format format, size_t token,
                           const float *row)
{
    const struct infer_kernels *kernels = job->compute->kernels;
    size_t first = token - token % job->chunk_tokens, n_terms = count_terms(job, format);
    size_t n_tokens = GGUF_MIN(job->chunk_tokens, job->input->n_tokens - first);
    struct infer_span *span = chunk_spans(job, format, first) + (token - first);
    kernels->quantize(row, job->width, format, span, n_terms * n_tokens);
    for (size_t at = 0; n_terms == 2 && at < job->width; at += INFER_SPAN, span += 2 * n_tokens) {
        float rest[INFER_SPAN_GROUPS][INFER_GROUP];
        size_t n_groups = GGUF_MIN(job->width - at, INFER_SPAN) / INFER_GROUP;
        for (size_t g = 0; g < n_groups; g++)
            for (size_t i = 0; i < INFER_GROUP; i++)
                rest[g][i] =
                    row[at + g * INFER_GROUP + i] - span->scales[g] * (float)span->codes[g][i];
        kernels->quantize((const float *)rest, n_groups * INFER_GROUP, format, span + n_tokens, 0);
    }
}

static void prepare_task(void *context, size_t index, size_t thread)
{
    const struct job *job = context;
    const struct infer_input *input = job->input;
    const struct infer_kernels *kernels = job->compute->kernels;
    size_t n_bytes = job->width * sizeof(float);
    size_t end = GGUF_MIN((index + 1) * PREPARE_TOKENS, input->n_tokens);
    float *spare = infer_scratch(job->compute, thread, INFER_SCRATCH_FLOATS, n_bytes);
    for (size_t t = index * PREPARE_TOKENS; spare && t < end; t++) {
        const float *row = input->values + (input->row_ids ? input->row_ids[t] : t) * input->stride;
        float *copy = job->values ? job->values + t * job->value_stride : spare;
        if (input->norm) {
            kernels->normalize(input->norm, row, copy, job->width);
            row = copy;
        } else if (job->values) {
            memcpy(copy, row, n_bytes);
        }
        for (int format = 0; format < INFER_N_Q8_FORMATS; format++)
            if (job->spans[format])
                quantize_token(job, format, t, row);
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

/* `sums` has room for two terms. False on failure. */
static bool sum_task(const struct job *job, const struct infer_product_task *task,
                     size_t first_token, const struct infer_matrix *matrix, float *sums)
{
    if (!infer_matrix_takes_spans(matrix))
        return infer_product_task_sum(task, matrix, sums);
    enum infer_q8_format format = infer_layout_q8_format(matrix->layout);
    struct infer_product_task terms = *task;
    terms.spans = chunk_spans(job, format, first_token);
    terms.n_tokens *= count_terms(job, format);
    if (!infer_product_task_sum(&terms, matrix, sums))
        return false;
    size_t n_sums = task->n_tokens * INFER_TILE_ROWS;
    if (terms.n_tokens > task->n_tokens)
        job->compute->kernels->add_scaled(sums, sums + n_sums, 1, n_sums);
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
        .values = job->values ? job->values + first_token * job->value_stride : NULL,
        .value_stride = job->value_stride,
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
        if (!sum_task(job, &task, first_token, product->matrix, sums) ||
            (gate_sums && !sum_task(job, &task, first_token, product->gate, gate_sums)))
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

/* Pack a product's matrices, make room for the input that they want, and cut it. */
static struct tiling plan_product(struct job *job, const struct infer_product *product)
{
    struct infer_matrix *matrices[] = {product->matrix, product->gate};
    size_t n_tokens = job->input->n_tokens, n_tiles = product->matrix->n_tiles;
    struct tiling tiling = {.uses_blas = n_tokens >= INFER_BLAS_TOKENS && !product->avoids_blas};
    for (size_t i = 0; i < GGUF_COUNT(matrices) && matrices[i]; i++) {
        assert(matrices[i]->width == job->width && matrices[i]->n_tiles == n_tiles);
        infer_matrix_pack(job->compute, matrices[i]);
        if (infer_matrix_takes_spans(matrices[i])) {
            tiling.uses_blas = false;
            enum infer_q8_format format = infer_layout_q8_format(matrices[i]->layout);
            size_t n_spans = n_tokens * count_terms(job, format) * job->n_spans;
            job->spans[format] = infer_scratch(job->compute, 0, INFER_SCRATCH_SPANS + format,
                                               n_spans * sizeof(struct infer_span));
        } else {
            job->values = infer_scratch(job->compute, 0, INFER_SCRATCH_VALUES,
                                        n_tokens * job->value_stride * sizeof *job->values);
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
    struct job job = {
        .compute = compute,
        .input = input,
        .products = products,
        .tilings = infer_scratch(compute, 0, INFER_SCRATCH_PLAN, n_products * sizeof *job.tilings),
        .width = width,
        .n_spans = infer_count_parts(width, INFER_SPAN),
        .chunk_tokens = even_part(input->n_tokens, most_tokens),
        /* An odd number of cache lines, so that rows do not compete for the same cache sets. */
        .value_stride = gguf_round_up(width, 16) | 16,
    };
    for (size_t i = 0; job.tilings && i < n_products; i++) {
        job.tilings[i] = plan_product(&job, &products[i]);
        n_tasks += job.tilings[i].n_tasks;
        n_blas_tasks += job.tilings[i].uses_blas ? job.tilings[i].n_tasks : 0;
    }
    if (n_blas_tasks > 0)
        prepare_blas(compute, n_blas_tasks);
    if (infer_compute_is_halted(compute))
        return;
    infer_parallel(compute, infer_count_parts(input->n_tokens, PREPARE_TOKENS), prepare_task, &job);
    infer_parallel(compute, n_tasks, product_task, &job);
}
