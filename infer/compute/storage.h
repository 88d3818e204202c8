/* The inside of a matrix, for the products. */
#ifndef INFER_COMPUTE_STORAGE_H
#define INFER_COMPUTE_STORAGE_H

#include "infer/compute/layout.h"
#include "infer/compute/matrix.h"

struct infer_matrix {
    struct infer_matrix *next;         /* in its arena */
    struct infer_matrix_source source; /* the snapshot is NULL once the matrix is resident */
    uint32_t type_id;
    const struct gguf_type *type;
    const struct infer_layout *layout; /* NULL: panels are 16 plain rows, in host order */
    size_t width;
    size_t row_bytes;
    size_t n_tiles; /* of 64 rows; the last is filled up with zeros */
    /* [4][n_tiles] panels: the first of every tile, then the second, and so on. NULL if streamed.
     */
    uint8_t *panels;
};

/* Pack a lazy matrix, if that is still to do. Not from within a task. */
void infer_matrix_pack(struct infer_compute *compute, struct infer_matrix *matrix);

/* The first panel of a tile, with the bytes from there to the next in *gap; NULL on failure.
 * Those of a streamed matrix last until this thread's next call. */
const uint8_t *infer_matrix_tile(struct infer_compute *compute, size_t thread,
                                 const struct infer_matrix *matrix, size_t tile, size_t *gap);

#endif
