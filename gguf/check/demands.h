/* What llama.cpp demands of each architecture that ggufs runs. Shapes, and the tensors without
 * which there is no forward pass, are left to the engine's own loader. These are the facts that it
 * cannot supply, since it takes more than llama.cpp does. Lists are patterns, as in gguf/keys.h. */
#ifndef GGUF_CHECK_DEMANDS_H
#define GGUF_CHECK_DEMANDS_H

#include "gguf/base/bytes.h"

enum gguf_rule {
    GGUF_ROTATES_WHOLE_HEADS = 1 << 0,
    GGUF_NO_ROPE = 1 << 1,
    GGUF_HEADS_FILL_WIDTH = 1 << 2,  /* together they are as wide as the embedding */
    GGUF_EXPERTS_SHARE_FFN = 1 << 3, /* without their key, the chosen ones are as wide as an FFN */
    GGUF_COUNTS_TOKEN_TYPES = 1 << 4,
    GGUF_MAMBA_DOUBLES_WIDTH = 1 << 5,
    GGUF_EXPERTS_AS_FFN = 1 << 6, /* each is as wide as an FFN, whatever their key says */
    GGUF_TWO_EPSILONS = 1 << 7,
};

struct gguf_demands {
    const char *architecture;
    unsigned rules;
    /* Keys, without the architecture's name. */
    const char *required_fields;
    const char *optional_fields; /* that it reads, among those that only some architectures do */
    /* Tensors. Those of a layer start with the dot after its number. */
    const char *tensors;
    const char *required_tensors; /* among those, where the engine can do without */
    const char *newer_tensors;    /* beyond those, what only the current llama.cpp takes */
};

/* NULL for one that we know only in general. */
const struct gguf_demands *gguf_demands_find(struct gguf_str architecture);
/* Whether the field is among its required and optional ones. `demands` may be NULL. */
bool gguf_demands_read(const struct gguf_demands *demands, struct gguf_str field);

#endif
