/* What a header's tensor infos amount to: sizes, identities, and types and shapes as text. */
#ifndef GGUF_LAYOUT_H
#define GGUF_LAYOUT_H

#include "gguf/blocks/types.h"
#include "gguf/header.h"

/* The tensor's type and size. NULL, and 0 bytes, if the type is unknown or its rows are not whole
 * blocks. */
const struct gguf_type *gguf_layout_measure(const struct gguf_tensor_info *tensor,
                                            uint64_t *n_bytes);

/* A hash of the tensor's place, type and shape in the source with this id. That identifies its
 * content, since tensor data is never overwritten: other bytes get another place. */
uint64_t gguf_layout_content_id(const struct gguf_tensor_info *tensor, uint64_t source_id);
/* These compare two states of one shard, and pass over names. */
bool gguf_layout_same_content(const struct gguf_tensor_info *a, const struct gguf_tensor_info *b);
bool gguf_layout_same_data(const struct gguf_header_fields *a, const struct gguf_header_fields *b);

/* The least data that the tensors need, without the last one's padding. */
uint64_t gguf_layout_data_end(const struct gguf_header *header);

/* "Q4_K"; for an id that we do not know, its number. */
void gguf_layout_put_type(struct gguf_buf *out, const struct gguf_tensor_info *tensor);
/* "576,49152": fastest first, as in the file. */
void gguf_layout_put_shape(struct gguf_buf *out, const struct gguf_tensor_info *tensor);

#endif
