/* A mix, such as Q4_K_M, says which type each tensor of a quantised model gets. These are
 * llama-quantize's. */
#ifndef GGUF_VIEW_MIX_H
#define GGUF_VIEW_MIX_H

#include "gguf/snapshot.h"

struct gguf_mix {
    const char *name;
    uint32_t file_type; /* for general.file_type */
    uint32_t type_id;   /* of most matrices */
};

#define GGUF_N_MIXES 8
extern const struct gguf_mix gguf_mixes[GGUF_N_MIXES];

/* Sort copies of the model's tensors by layer and name, and write the type of each. */
void gguf_mix_choose(const struct gguf_mix *mix, const struct gguf_snapshot *snapshot,
                     bool has_imatrix, struct gguf_tensor *tensors, uint32_t *type_ids);

#endif
