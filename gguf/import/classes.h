/* The classes of transformers that we convert, and what each needs. */
#ifndef GGUF_IMPORT_CLASSES_H
#define GGUF_IMPORT_CLASSES_H

#include "gguf/import/converted.h"

enum gguf_size {
    GGUF_SIZE_NONE,
    GGUF_SIZE_LAYERS,
    GGUF_SIZE_CONTEXT,
    GGUF_SIZE_VOCAB,
    GGUF_SIZE_WIDTH,
    GGUF_SIZE_FFN,
    GGUF_SIZE_TWO_FFNS,
    GGUF_SIZE_HEADS,
    GGUF_SIZE_KV_HEADS,
    GGUF_SIZE_HEAD,
    GGUF_SIZE_Q, /* these three are of all heads together */
    GGUF_SIZE_KV,
    GGUF_SIZE_QKV,
    GGUF_SIZE_EXPERTS,
    GGUF_SIZE_EXPERT_FFN,
    GGUF_SIZE_SHARED_FFN,
    GGUF_SIZE_TOKEN_TYPES,
    GGUF_N_SIZES,
};

/* One weight, and its bias if there is one. In names, # is the layer and * the expert. */
struct gguf_tensor_rule {
    const char *stored_name;
    const char *name;
    enum gguf_size rows, columns; /* of the result; a norm has no columns */
    enum gguf_change change;
    bool stays_f32;
    bool may_be_tied;
    bool has_whole_names; /* it is no weight, and has no bias */
    /* Experts may instead come as one tensor. Each then has n_stacked matrices, and this rule's is
     * number `place`. */
    const char *stacked_name;
    unsigned place, n_stacked;
};

/* A setting that becomes a key as it is, unless it is absent or null. */
struct gguf_key_rule {
    const char *setting;
    const char *key;
    bool is_count;
};

enum gguf_class_trait {
    GGUF_LIKE_LLAMA = 1 << 0,       /* states its vocabulary's size and what it rotates */
    GGUF_STATES_HEAD_SIZE = 1 << 1, /* even if config.json does not */
    GGUF_LEARNS_POSITIONS = 1 << 2, /* and has neither RoPE nor grouped heads */
    GGUF_LONG_ROPE = 1 << 3,        /* Phi-3's way of scaling, and no other */
    GGUF_SCALES_BY_PLACE = 1 << 4,  /* Ministral's additions to YaRN */
    GGUF_OMITS_USUAL_BASE = 1 << 5, /* of RoPE */
    GGUF_HAS_EXPERTS = 1 << 6,
    GGUF_NEVER_HAS_OUTPUT = 1 << 7,
    GGUF_ENCODES = 1 << 8,             /* and is pooled as sentence-transformers says */
    GGUF_COUNTS_FROM_PADDING = 1 << 9, /* its first position is the padding token's id plus 1 */
    GGUF_ROTATES_PART = 1 << 10,       /* of a head, and states how much */
    GGUF_HAS_SECTIONS = 1 << 11,       /* of RoPE, for time and the axes of an image */
    GGUF_HAS_DEEPSTACK = 1 << 12,      /* states how many layers take features of an image */
    GGUF_SHARES_EXPERT = 1 << 13,
    GGUF_TURNS_EXPERTS = 1 << 14,  /* stacked ones may be stored transposed */
    GGUF_LISTS_WINDOWS = 1 << 15,  /* states for each layer whether it has one */
    GGUF_COUNTS_ROTATED = 1 << 16, /* config.json may give a count instead of a share */
};

#define GGUF_MAX_RULE_LISTS 5

struct gguf_class {
    const char *name;
    const char *architecture;
    unsigned traits;
    /* JSON objects: the settings that transformers assumes if they are absent, and for those that
     * GGUF has no key for, the list of values that give the same model. The defaults may also
     * spell the token for a role that the files leave open. */
    const char *defaults, *demands;
    /* Lists end with an empty row. */
    const struct gguf_tensor_rule *tensors[GGUF_MAX_RULE_LISTS];
    const struct gguf_key_rule *keys;
    /* What programs assume of the architecture, since it has no keys: every so many layers one
     * sees past the window, or does not rotate; and with so many layers, scores are scaled by the
     * width of a head in the embedding. */
    unsigned window_period, no_rope_period, width_scaled_n_layers;
};

/* Ends with a row that has no name. */
extern const struct gguf_class gguf_classes[];

#endif
