/* The architecture table. A row says which mechanisms a model uses; nothing else knows its name. */
#ifndef INFER_MODEL_ARCH_H
#define INFER_MODEL_ARCH_H

#include "infer/compute/vector.h"

enum infer_positions {
    INFER_ROPE_HALVES,
    INFER_ROPE_ADJACENT,
    INFER_LEARNED_POSITIONS,
};

enum infer_gating {
    INFER_GATE_SEPARATE,
    INFER_GATE_FUSED, /* ffn_up holds the gate's rows, then its own */
    INFER_UNGATED,
};

struct infer_arch {
    const char *name;
    enum infer_positions positions;
    enum infer_activation activation;
    enum infer_gating gating;
    const char *ffn_norm; /* the tensor before the FFN, if that is not ffn_norm */

    /* Sliding windows: every window_period-th layer is global; 0 ignores the window's keys. */
    size_t window_period;
    size_t default_window;
    size_t no_rope_period; /* every no_rope_period-th layer is not rotated */
    /* The model of this many layers scales scores by width / heads rather than by head size. */
    size_t wide_scale_layers;
    float default_score_softcap; /* 0 ignores the key */
    float default_logit_softcap;

    bool uses_layer_norm;
    bool rotates_whole_heads;
    bool scales_embedding;  /* by the square root of the width */
    bool has_qk_norms;      /* on queries and keys */
    bool normalizes_values; /* and scores are not scaled, since the norms' weights do that */
    bool has_post_norms;    /* on each branch, before it is added */
    bool has_logit_softcap;
    bool has_local_rope;    /* windowed layers have a base of their own and no scaling */
    bool has_local_heads;   /* and a head size; later layers may share caches */
    bool has_multipliers;   /* keys scale the embedding, scores, branches and logits */
    bool has_temperature;   /* queries grow with the position; YaRN has further keys */
    bool has_rope_sections; /* for the positions of images */
    bool has_sinks;
    bool gates_attention; /* attn_q holds a gate after each head */
    bool has_delta_net;
    bool has_layer_inputs;
    bool has_shared_expert; /* with a gate of its own */
    bool adds_experts;      /* beside the dense network, each with its own norms */
};

/* NULL for one that we cannot run. */
const struct infer_arch *infer_arch_find(struct gguf_str name);

#endif
