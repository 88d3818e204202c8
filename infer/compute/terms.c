/* A term is two thin products, so a quantised matrix stays as small and as quick as it is. */
#include "infer/compute/terms.h"

#include "infer/compute/state.h"
#include "infer/compute/storage.h"

size_t infer_terms_size(const struct infer_matrix *matrix, size_t n_tokens)
{
    return matrix && matrix->n_terms > 0 ? n_tokens * matrix->n_tiles * INFER_TILE_ROWS : 0;
}

static struct infer_matrix *matrix_at(const struct infer_product *products, size_t index)
{
    return index % 2 ? products[index / 2].gate : products[index / 2].matrix;
}

/* sums += scale * b (a x); `inner` is [n_tokens][rank]. */
static void add_term(struct infer_compute *compute, const struct infer_input *input,
                     const struct infer_term *term, float *inner, float *sums)
{
    size_t rank = term->b->width;
    infer_multiply(
        compute, input,
        &(struct infer_product){term->a, .avoids_blas = true, .out = inner, .stride = rank}, 1);
    infer_multiply(compute, &(struct infer_input){inner, rank, .n_tokens = input->n_tokens},
                   &(struct infer_product){term->b, .avoids_blas = true, .out = sums,
                                           .stride = term->b->n_tiles * INFER_TILE_ROWS,
                                           .add_scale = term->scale},
                   1);
}

const float *infer_terms_sum(struct infer_compute *compute, const struct infer_input *input,
                             const struct infer_product *products, size_t n_products)
{
    size_t n_sums = 0, max_rank = 0;
    for (size_t i = 0; i < 2 * n_products; i++) {
        const struct infer_matrix *matrix = matrix_at(products, i);
        n_sums += infer_terms_size(matrix, input->n_tokens);
        for (size_t j = 0; matrix && j < matrix->n_terms; j++)
            max_rank = GGUF_MAX(max_rank, matrix->terms[j].b->width);
    }
    float *all = n_sums == 0 ? NULL
                             : infer_scratch(compute, 0, INFER_SCRATCH_TERMS,
                                             (n_sums + input->n_tokens * max_rank) * sizeof *all);
    if (!all)
        return NULL;
    float *sums = memset(all, 0, n_sums * sizeof *all);
    for (size_t i = 0; i < 2 * n_products; i++) {
        const struct infer_matrix *matrix = matrix_at(products, i);
        struct infer_input part = *input;
        part.values += products[i / 2].first_column;
        for (size_t j = 0; matrix && j < matrix->n_terms; j++)
            add_term(compute, &part, &matrix->terms[j], all + n_sums, sums);
        sums += infer_terms_size(matrix, input->n_tokens);
    }
    return all;
}
