/* Packing: interleaving 16 rows of a tensor as infer/simd/kernels.h describes, at no cost in size.
 */
#ifndef INFER_COMPUTE_LAYOUT_H
#define INFER_COMPUTE_LAYOUT_H

#include "infer/simd/kernels.h"

struct infer_layout;

/* NULL for a type that has no kernels of its own, and stays as rows. */
const struct infer_layout *infer_layout_find(uint32_t type_id);

/* Turn rows[16][n_blocks], in host order, into one panel. The rows may be changed. */
void infer_layout_pack(const struct infer_layout *layout, uint8_t *rows, size_t n_blocks,
                       uint8_t *panel);
/* Get one of its rows back, byte for byte. */
void infer_layout_unpack(const struct infer_layout *layout, const uint8_t *panel, size_t n_blocks,
                         size_t row, uint8_t *out);

#endif
