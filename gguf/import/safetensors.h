/* The header of one safetensors file: a 64-bit length and a JSON object that gives each tensor's
 * type, shape and range. The data follows, little-endian, with no gap, overlap or tail. */
#ifndef GGUF_IMPORT_SAFETENSORS_H
#define GGUF_IMPORT_SAFETENSORS_H

#include "gguf/source.h"

/* Limits for all the files of a model together. The first is the format's own for one file. */
#define GGUF_MAX_SAFETENSORS_HEADER_BYTES 100000000
#define GGUF_MAX_STORED_TENSORS (1 << 20)
#define GGUF_MAX_STORED_DIMS 8

struct gguf_stored {
    struct gguf_str name;
    struct gguf_str dtype; /* as JSON */
    uint32_t type_id;      /* F32, F16 or BF16; for any other, GGUF_N_TYPE_IDS */
    uint32_t n_dims;
    uint64_t shape[GGUF_MAX_STORED_DIMS]; /* slowest first */
    uint64_t offset, n_bytes;             /* in the file */
};

/* Start from {0}. */
struct gguf_safetensors {
    size_t n_tensors;
    struct gguf_stored *tensors; /* in the order of their bytes */
    struct gguf_buf header, names, storage;
};

/* What the files so far have taken of the limits. */
struct gguf_safetensors_totals {
    atomic_uint_fast64_t header_bytes, n_tensors;
};

/* Reads nothing but the header. Free `out` also after a failure. */
int gguf_safetensors_read(struct gguf_source *file, struct gguf_safetensors_totals *totals,
                          struct gguf_safetensors *out, struct gguf_error *err);
void gguf_safetensors_free(struct gguf_safetensors *safetensors);

/* Fail if a file that starts so stands in for the one that was meant. */
int gguf_check_no_pointer(const struct gguf_source *file, struct gguf_str start,
                          struct gguf_error *err);

#endif
