/* What a header's tensor infos amount to: sizes, identities, and types and shapes as text. */
#ifndef GGUF_LAYOUT_H
#define GGUF_LAYOUT_H

#include "gguf/blocks/types.h"
#include "gguf/header.h"

/* The tensor's type and size. NULL, and 0 bytes, if the type is unknown or its rows are not whole
 * blocks. */
const struct gguf_type *gguf_layout_measure(const struct gguf_tensor_info *tensor,
                                            uint64_t *n_bytes);

/* 1 past its last dimension. */
static inline uint64_t gguf_layout_dim(const struct gguf_tensor_info *tensor, uint32_t index)
{
    return index < tensor->n_dims ? tensor->dims[index] : 1;
}

/* Dimensions of 1 at the end do not count. */
bool gguf_layout_same_shape(const struct gguf_tensor_info *a, const struct gguf_tensor_info *b);

#define GGUF_NO_LAYER SIZE_MAX
/* N of a name that starts with "blk.N.", or GGUF_NO_LAYER. Unless `kind` is NULL it gets what
 * follows the number, or else the whole name. */
size_t gguf_layer_of(struct gguf_str name, struct gguf_str *kind);

/* A hash of the tensor's place, type and shape in the source with this id. That identifies its
 * content, since tensor data is never overwritten: other bytes get another place. */
uint64_t gguf_layout_content_id(const struct gguf_tensor_info *tensor, uint64_t source_id);
/* These compare two states of one shard, and pass over names. */
bool gguf_layout_same_content(const struct gguf_tensor_info *a, const struct gguf_tensor_info *b);
bool gguf_layout_same_data(const struct gguf_header_fields *a, const struct gguf_header_fields *b);

/* In an overlay's header, the offset of a tensor that was written is this and the position of its
 * revision in the overlay's data file. */
#define GGUF_REVISED ((uint64_t)1 << 55)
static inline bool gguf_layout_is_revised(const struct gguf_tensor_info *tensor)
{
    return tensor->offset >> 48 == GGUF_REVISED >> 48;
}

/* The least of the file's own data that the tensors need, without the last one's padding. */
uint64_t gguf_layout_data_end(const struct gguf_header *header);

/* "Q4_K"; for an id that we do not know, its number. */
void gguf_layout_put_type(struct gguf_buf *out, const struct gguf_tensor_info *tensor);
/* "576,49152": fastest first, as in the file. */
void gguf_layout_put_shape(struct gguf_buf *out, const struct gguf_tensor_info *tensor);
/* The same for a message, as gguf_quote is. */
struct gguf_quoted gguf_layout_shape(const struct gguf_tensor_info *tensor);

/* Read a shape as gguf_layout_put_shape writes it, into the tensor and `dims`. */
int gguf_layout_parse_shape(struct gguf_str text, struct gguf_tensor_info *tensor,
                            uint64_t dims[GGUF_MAX_DIMS], struct gguf_error *err);
/* Read the name of a type, in any letter case. */
int gguf_layout_parse_type(struct gguf_str text, uint32_t *type_id, struct gguf_error *err);

/* Fail with -ERANGE, saying that the type cannot hold this element of the tensor. */
int gguf_layout_fail_value(const struct gguf_tensor_info *tensor, const struct gguf_type *type,
                           uint64_t index, double value, struct gguf_error *err);

#endif
