/* The architecture table. Transformers differ in a few dozen small mechanisms, so there is
 * one forward pass that has them all, and a row says which of them an architecture uses. Nothing
 * else knows its name.
 *
 * Each flag stands for one mechanism and implies no other. One that is unset also means that the
 * mechanism's keys are ignored, as llama.cpp ignores them. */
#ifndef INFER_MODEL_ARCH_H
#define INFER_MODEL_ARCH_H

#include "infer/compute/vector.h"

enum infer_positions {
    INFER_ROPE_HALVES,   /* pairs are (i, i + n_pairs): llama.cpp's NEOX */
    INFER_ROPE_ADJACENT, /* pairs are (2i, 2i + 1): its NORM */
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

    bool is_encoder;     /* tokens also see those after them, and a window lies half each way */
    bool has_dense_maps; /* two may follow the pooling */

    /* Embedding, norms and logits */
    bool has_token_types;      /* the first row of a table is added to every embedding */
    bool normalizes_sums;      /* the embedding and each residual sum, and no branch's input */
    bool scales_embedding;     /* by sqrt(d_model) */
    bool has_multipliers;      /* keys scale the embedding, scores, branches and logits */
    bool has_deepstack;        /* a key may add embeddings to later layers, which we decline */
    bool uses_layer_norm;      /* rather than RMSNorm */
    bool has_post_norms;       /* on each branch, before it is added */
    bool has_per_layer_inputs; /* see layer_input.c */
    bool has_layer_scales;     /* a tensor may scale all that leaves a layer */
    bool has_logit_softcap;
    float default_logit_softcap; /* 0 for none */

    /* Attention */
    bool has_qk_norms;
    bool normalizes_values;      /* with no weights */
    bool may_use_keys_as_values; /* in layers that lack attn_v */
    bool has_unscaled_scores;    /* the weights of the QK norms include the scale */
    /* The model of this many layers scales scores by d_model / n_heads rather than by d_head. */
    size_t width_scaled_n_layers;
    bool has_score_softcap;
    float default_score_softcap;
    bool has_attn_temperature; /* queries grow with the position */
    bool has_sinks;            /* a learned score for each head, which joins its softmax */
    bool gates_attention;      /* attn_q holds a gate after each head */
    bool shares_kv_caches;     /* the last layers may use those of earlier ones */
    bool has_delta_net;        /* in place of attention, in most layers */

    /* Sliding windows */
    bool has_sliding_window;
    size_t default_window;
    size_t default_window_period; /* n: every nth layer is global, the others local */
    bool has_local_head_size;     /* with its own count of rotated dimensions */
    bool has_plain_local_rope;    /* it takes neither the global base nor the scaling */

    /* RoPE */
    size_t no_rope_period; /* n: every nth layer is not rotated; 0 for none */
    bool forbids_partial_rope;
    bool has_rope_switch;   /* rope.scaling.finetuned = false turns RoPE off */
    bool has_yarn_keys;     /* for the betas and the log multiplier */
    bool has_rope_sections; /* M-RoPE, for the positions of images */

    /* Experts, which a model has if expert_count says so */
    bool forbids_experts;
    bool has_shared_expert;      /* with a gate of its own */
    bool has_experts_beside_ffn; /* rather than in its place, and with their own norms */
    bool scales_router_logits;   /* by 1 / sqrt(d_model) */
    bool has_expert_scales;      /* a tensor may scale each expert's output */
};

/* NULL for one that we cannot run. */
const struct infer_arch *infer_arch_find(struct gguf_str name);

#endif
