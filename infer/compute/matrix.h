/* Weight matrices of any tensor type and either byte order, in the layout that kernels want.
 *
 * Files are read with gguf_tensor_read and never mapped, so a file that is cut or moved gives an
 * error rather than a signal, and the process holds one copy of the weights. */
#ifndef INFER_COMPUTE_MATRIX_H
#define INFER_COMPUTE_MATRIX_H

#include "gguf/snapshot.h"
#include "infer/compute/compute.h"

/* Owns the matrices of one model, side by side in huge pages. One compute at a time uses them. */
struct infer_arena;
struct infer_matrix;

enum infer_residence {
    INFER_PACKED,   /* read and packed now, on all threads; the snapshot is not kept */
    INFER_LAZY,     /* packed by the first product that uses it: for experts */
    INFER_CACHED,   /* the same while it is among the most used of these, and else streamed */
    INFER_STREAMED, /* read again by every product, taking no memory: for models that do not fit */
    INFER_N_RESIDENCES,
};

/* A tensor is rows of dims[0] values, whatever its other dimensions. So expert e of a
 * {in, out, experts} tensor is `out` rows from e * out, and a fused tensor is cut the same way. */
struct infer_matrix_source {
    struct gguf_snapshot *snapshot;   /* lazy and streamed matrices take a reference */
    const struct gguf_tensor *tensor; /* of that snapshot, with a known type */
    size_t first_row;
    size_t n_rows; /* at least 1 */
    enum infer_residence residence;
};

/* NULL if out of memory. */
struct infer_arena *infer_arena_new(void);
/* Free every matrix, and give the memory back to the system. */
void infer_arena_free(struct infer_arena *arena);

/* How much the cached matrices may take in all. */
void infer_arena_set_cache_bytes(struct infer_arena *arena, int64_t n_bytes);

/* Before the model's matrices are made again for a later snapshot: free those whose tensors it
 * lacks, and let infer_matrix_new hand out the others once more, packed as they are. */
int infer_arena_begin_reuse(struct infer_arena *arena, const struct gguf_snapshot *snapshot,
                            struct gguf_error *err);
/* Free those that it did not hand out. */
void infer_arena_end_reuse(struct infer_arena *arena);

int infer_matrix_new(struct infer_compute *compute, struct infer_arena *arena,
                     const struct infer_matrix_source *source, struct infer_matrix **out,
                     struct gguf_error *err);

/* What a LoRA adapter adds to a product: scale * b (a x). */
struct infer_term {
    struct infer_matrix *a, *b;
    float scale;
};
/* The terms are borrowed. infer_matrix_row leaves them out. */
void infer_matrix_set_terms(struct infer_matrix *matrix, const struct infer_term *terms,
                            size_t n_terms);

/* A rotation that was folded into a matrix's rows, to spread outliers before they were quantised.
 * An input needs it too: its signs are flipped, and each block gets a Hadamard transform. */
struct infer_folding {
    size_t block;       /* a power of two that divides the width; 0 if nothing is folded in */
    const float *signs; /* [width], borrowed; may be NULL */
    /* Unless 0, an input [n_repeats][n_groups][the rest] first has its two outer axes exchanged. */
    size_t n_repeats, n_groups;
};
/* Products are multiplied by `scale` before a bias is added. infer_matrix_row leaves
 * that out, and undoes the folding. */
void infer_matrix_set_form(struct infer_matrix *matrix, float scale, struct infer_folding folding);

size_t infer_matrix_rows(const struct infer_matrix *matrix);
size_t infer_matrix_width(const struct infer_matrix *matrix);

/* Say that it will be used soon, so that a remote source can fetch it, and nothing beside it.
 * Both take NULL. */
void infer_matrix_expect(const struct infer_matrix *matrix);
void infer_matrix_expect_row(const struct infer_matrix *matrix, size_t row);

/* Decode one row exactly as the type table does: an embedding. Not from within a task. */
void infer_matrix_row(struct infer_compute *compute, const struct infer_matrix *matrix, size_t row,
                      float *out);

#endif
