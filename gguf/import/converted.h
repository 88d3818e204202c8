/* The source that computes a converted model's bytes from its safetensors files. */
#ifndef GGUF_IMPORT_CONVERTED_H
#define GGUF_IMPORT_CONVERTED_H

#include "gguf/blocks/types.h"
#include "gguf/source/folder.h"

/* Such a matrix is made whole in memory. */
#define GGUF_MAX_TRANSPOSED_ELEMS (1 << 27)

enum gguf_change {
    GGUF_UNCHANGED,
    GGUF_PLUS_ONE,
    GGUF_INTERLEAVED, /* in each group, row 2i + j is stored row i + j * n_rows / 2 */
    GGUF_TRANSPOSED,
};

/* A tensor, or one expert's part of it. */
struct gguf_part {
    uint64_t offset; /* from the start of the data */
    uint64_t n_elems;
    const struct gguf_type *type, *stored_type;
    struct gguf_source *file;
    uint64_t file_offset;
    enum gguf_change change;
    /* The result's rows are changed in groups of this size: a head, or the whole matrix. */
    uint64_t n_rows, row_elems;
    uint64_t first_elem; /* a transposed part may be the second half of its matrix */
};

struct gguf_converted_plan {
    struct gguf_buf start; /* the header, its padding, and the tensors that no file has */
    struct gguf_buf parts; /* of struct gguf_part, in ascending order, with zeros between */
    uint64_t data_offset, n_bytes;
    int64_t time;
};

/* Takes the plan's buffers, unless it fails, and references of its own to the files. */
int gguf_converted_new(const struct gguf_folder *folder, struct gguf_converted_plan *plan,
                       struct gguf_source **out, struct gguf_error *err);

#endif
