/* The inside of a matrix, for the products. */
#ifndef INFER_COMPUTE_STORAGE_H
#define INFER_COMPUTE_STORAGE_H

#include <sys/queue.h>

#include "infer/compute/layout.h"
#include "infer/compute/matrix.h"
#include "infer/compute/residents.h"

struct infer_matrix {
    STAILQ_ENTRY(infer_matrix) in_arena;
    struct infer_matrix_source source; /* the snapshot is NULL once it is resident for good */
    uint64_t content_id;
    uint32_t type_id;
    const struct gguf_type *type;
    const struct infer_layout *layout; /* NULL: panels are 16 plain rows, in host order */
    size_t width;
    size_t row_bytes;
    size_t n_tiles; /* of 64 rows; the last is filled up with zeros */
    /* [4][n_tiles] panels: the first of every tile, then the second, and so on. NULL if streamed.
     */
    uint8_t *panels;
    size_t n_bytes; /* of those */
    bool is_packed; /* they hold the weights */
    const struct infer_term *terms;
    size_t n_terms;
    float scale;
    struct infer_folding folding;
    struct infer_residency residency; /* of a cached one */
};

/* A copy of the matrix, with room for its panels and a reference to its snapshot; NULL without
 * memory. */
struct infer_matrix *infer_arena_add(struct infer_arena *arena, const struct infer_matrix *matrix);
/* One that an earlier snapshot left, with the same rows and without terms; or NULL. */
struct infer_matrix *infer_arena_reuse(struct infer_arena *arena,
                                       const struct infer_matrix_source *source);

/* Before each use, pack it if that is due. Not from within a task. */
void infer_matrix_pack(struct infer_compute *compute, struct infer_matrix *matrix);

/* The first panel of a tile, with the bytes from there to the next in *gap; NULL on failure.
 * Those of a streamed matrix last until this thread's next call. */
const uint8_t *infer_matrix_tile(struct infer_compute *compute, size_t thread,
                                 const struct infer_matrix *matrix, size_t tile, size_t *gap);

#endif
