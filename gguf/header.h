/* The header of one GGUF file: parsing it and encoding it. */
#ifndef GGUF_HEADER_H
#define GGUF_HEADER_H

#include "gguf/base/index.h"
#include "gguf/value.h"

/* Limits, far above real models. A file past one is refused with -EFBIG. */
#define GGUF_MAX_HEADER_BYTES ((uint64_t)1 << 30)
#define GGUF_MAX_KEYS (1 << 20)
#define GGUF_MAX_TENSORS (1 << 20)
#define GGUF_MAX_NAME_BYTES (1 << 20)
#define GGUF_MAX_DIMS 32
#define GGUF_MAX_NESTING 32
#define GGUF_MAX_ALIGNMENT (1 << 30)
/* Bounds offsets and element counts, so that sums of them and their sizes cannot wrap. */
#define GGUF_MAX_EXTENT ((uint64_t)1 << 56)

#define GGUF_DEFAULT_ALIGNMENT 32
#define GGUF_KEY_ALIGNMENT "general.alignment"
#define GGUF_KEY_DATA_OFFSET "general.data_offset"
#define GGUF_KEY_SPARE "__SPARE"

struct gguf_tensor_info {
    struct gguf_str name;
    uint32_t n_dims;
    const uint64_t *dims; /* [n_dims], fastest first */
    uint32_t type_id;     /* perhaps not in the type table */
    uint64_t offset;      /* from the start of the data */
};

/* What a header says, in borrowed memory. To encode a changed header, copy this and point it at
 * other arrays. */
struct gguf_header_fields {
    uint32_t version;
    enum gguf_order order;
    bool reversed_magic; /* "FUGG" */
    size_t n_keys;
    const struct gguf_key *keys;
    size_t n_tensors;
    const struct gguf_tensor_info *tensors;
};

/* Immutable and counted. Names may repeat here; snapshots decide whether to allow it. */
struct gguf_header {
    struct gguf_header_fields fields;
    struct gguf_str raw; /* as in the file, up to the end of the last tensor info */
    /* From general.alignment if that is a positive integer of any type, else the default. */
    uint64_t alignment;
    uint64_t data_offset; /* raw.n_bytes rounded up to the alignment */
};

/* Fill `bytes` from `offset`, wholly, or fail. */
typedef int gguf_read_fn(void *source, uint64_t offset, void *bytes, size_t n_bytes,
                         struct gguf_error *err);

/* Parse the header at the start of a source of source_bytes, reading little beyond it.
 * Fails with -EMEDIUMTYPE if it does not start as a GGUF does, -ENODATA if it ends too soon,
 * -EFBIG past a limit and -EBADMSG if it is malformed. Messages do not name the file. */
int gguf_header_read(gguf_read_fn *read, void *source, uint64_t source_bytes,
                     struct gguf_header **out, struct gguf_error *err);
/* The same from memory, which is copied. */
int gguf_header_parse(struct gguf_str bytes, struct gguf_header **out, struct gguf_error *err);

struct gguf_header *gguf_header_ref(struct gguf_header *header);
void gguf_header_unref(struct gguf_header *header);

/* The value of the first key of that name, or NULL. */
const struct gguf_value *gguf_header_find(const struct gguf_header *header, const char *name);

/* The product of the dimensions; at most GGUF_MAX_EXTENT in a parsed header. */
uint64_t gguf_tensor_n_elements(const struct gguf_tensor_info *tensor);

/* The encoded length without padding. Version 1 is never written: it is encoded as 3. */
uint64_t gguf_header_encoded_size(const struct gguf_header_fields *fields);
/* The alignment that its keys ask for. */
uint64_t gguf_header_alignment(const struct gguf_header_fields *fields);
/* Append the header without padding. Encoding the fields of a parsed one gives back `raw` exactly.
 */
void gguf_header_encode(const struct gguf_header_fields *fields, struct gguf_buf *out);
/* The same, but general.data_offset, if it is an integer, is written as where the data will
 * start. Fails if its type cannot hold that. */
int gguf_header_encode_placed(const struct gguf_header_fields *fields, struct gguf_buf *out,
                              struct gguf_error *err);

#endif
