/* Reading the NPY files that numpy.save writes: arrays of any real type, in any order. */
#ifndef GGUF_SOURCE_NPY_FILE_H
#define GGUF_SOURCE_NPY_FILE_H

#include "gguf/snapshot.h"

#define GGUF_NPY_MAX_HEADER_BYTES 16384

struct gguf_npy {
    char kind;    /* numpy's: f, i, u or b */
    size_t width; /* of an element, in bytes */
    enum gguf_order order;
    bool is_fortran;
    uint32_t n_dims;
    uint64_t dims[GGUF_MAX_DIMS]; /* as GGUF has them: numpy's last comes first */
    uint64_t n_elements;
    uint64_t header_bytes, n_bytes; /* the second is of the whole file */
};

/* Parse the start of a file. Fails with -ENODATA if more of it might do, else with -EINVAL. */
int gguf_npy_parse(struct gguf_str start, struct gguf_npy *out, struct gguf_error *err);

/* The array in `file` as a tensor without a name, of its own type if GGUF has that and else of F32.
 * It borrows the shape. The caller unrefs out->source. */
int gguf_npy_tensor(const struct gguf_npy *npy, struct gguf_source *file, struct gguf_tensor *out,
                    struct gguf_error *err);

#endif
