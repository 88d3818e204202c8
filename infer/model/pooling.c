/* From the last residual of an input's tokens to its vector:
 *
 *   v = W_dense_3 W_dense_2 pool(norm(x)), scaled to length 1
 *
 * where pool takes the mean of the tokens, the first or the last. */
#include <math.h>

#include "infer/model/step.h"

/* `rows` are those that the step has kept of the segment. */
static void pool(const struct infer_step *step, const struct infer_segment *segment, float *rows,
                 float *out)
{
    size_t width = step->hp->d_model;
    size_t n_rows = step->hp->pooling == INFER_POOL_MEAN ? segment->n_logits : 1;
    struct infer_norm norm = infer_step_norm(step, step->weights->output_norm);
    memset(out, 0, width * sizeof *out);
    for (float *row = rows; row < rows + n_rows * width; row += width) {
        if (norm.weight)
            infer_normalize(step->compute, &norm, row, row, width);
        infer_add_scaled(step->compute, out, row, 1 / (float)n_rows, width);
    }
}

static void project(const struct infer_step *step, struct infer_linear linear, const float *in,
                    float *out)
{
    struct infer_input input = {
        .values = in, .stride = infer_matrix_width(linear.matrix), .n_tokens = step->n_segments};
    struct infer_product product = infer_product_of(linear, out, infer_matrix_rows(linear.matrix));
    infer_multiply(step->compute, &input, &product, 1);
}

static void write_unit_vector(const float *in, float *out, size_t n)
{
    double sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += (double)in[i] * in[i];
    double factor = sum > 0 ? 1 / sqrt(sum) : 0;
    for (size_t i = 0; i < n; i++)
        out[i] = (float)(in[i] * factor);
}

void infer_write_vectors(const struct infer_step *step, const struct infer_passage *passages)
{
    size_t width = step->hp->d_model;
    float *rows = step->residual, *vectors = step->branch;
    for (size_t i = 0; i < step->n_segments; rows += step->segments[i++].n_logits * width)
        pool(step, &step->segments[i], rows, vectors + i * width);
    if (step->weights->dense[0].matrix) {
        project(step, step->weights->dense[0], vectors, step->hidden);
        project(step, step->weights->dense[1], step->hidden, vectors);
    }
    for (size_t i = 0; i < step->n_segments; i++)
        write_unit_vector(vectors + i * width, passages[i].vector, width);
}
