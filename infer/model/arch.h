/* The architecture table. There is one forward pass, and a row says which parts (see parts.h) an
 * architecture's layers have, and how those differ from the plainest kind. Nothing else knows its
 * name.
 *
 * Each member stands for one mechanism and implies no other. One that is unset also means that the
 * mechanism's keys are ignored, as llama.cpp ignores them. */
#ifndef INFER_MODEL_ARCH_H
#define INFER_MODEL_ARCH_H

#include "infer/compute/vector.h"

struct infer_part;

enum infer_positions {
    INFER_ROPE_HALVES,   /* pairs are (i, i + n_pairs): llama.cpp's NEOX */
    INFER_ROPE_ADJACENT, /* pairs are (2i, 2i + 1): its NORM */
    INFER_LEARNED_POSITIONS,
    INFER_NO_POSITIONS,
};

enum infer_gating {
    INFER_GATE_SEPARATE,
    INFER_GATE_FUSED, /* ffn_up holds the gate's rows, then its own */
    INFER_UNGATED,
};

/* A router's logits become scores, by the numbers of the key expert_gating_func. */
enum infer_scoring {
    INFER_SCORE_SOFTMAX = 1,
    INFER_SCORE_SIGMOID,
};

struct infer_arch {
    const char *name;
    bool is_encoder;     /* tokens also see those after them, and a window lies half each way */
    bool has_dense_maps; /* two may follow the pooling */
    bool has_predictor;  /* a layer after the last may guess further tokens; see predictor.c */

    /* The parts of layers */
    const struct infer_part *attention;  /* NULL for the plain kind */
    const struct infer_part *recurrence; /* in its place in some layers; may be NULL */
    const struct infer_part *experts;    /* if expert_count says so; NULL for the plain kind */
    enum {
        INFER_ATTENDS_BY_INTERVAL,
        INFER_ATTENDS_WITH_KV_HEADS, /* the others have a head_count_kv of 0 */
        INFER_ONE_PART_EACH,         /* the same, and a layer with an FFN has nothing else */
    } schedule;

    /* Embedding, norms and logits */
    enum {
        INFER_NORM_BEFORE, /* each branch */
        INFER_NORM_AROUND, /* and on its result, before that is added */
        INFER_NORM_AFTER,  /* only the latter */
        INFER_NORM_SUMS,   /* the embedding and each residual sum */
    } norms;
    const char *ffn_norm;      /* the tensor before the FFN, if that is not ffn_norm */
    const char *output_norm;   /* likewise */
    bool uses_layer_norm;      /* rather than RMSNorm */
    bool has_plain_epsilon;    /* the key of LayerNorm stands in for that of RMSNorm */
    bool has_token_types;      /* the first row of a table is added to every embedding */
    bool scales_embedding;     /* by sqrt(d_model) */
    bool has_multipliers;      /* keys scale the embedding, scores, branches and logits */
    bool may_lack_logit_scale; /* among those */
    bool has_deepstack;        /* a key may add embeddings to later layers, which we decline */
    bool has_per_layer_inputs; /* see layer_input.c */
    bool has_layer_scales;     /* a tensor may scale all that leaves a layer */
    bool has_logit_softcap;
    float default_logit_softcap; /* 0 for none */

    /* Attention */
    enum {
        INFER_NO_QK_NORMS,
        INFER_QK_NORMS, /* of each head */
        INFER_QK_NORMS_IF_THERE,
        INFER_QK_NORMS_ACROSS_HEADS,
    } qk_norms;
    bool normalizes_values;      /* with no weights */
    bool may_use_keys_as_values; /* in layers that lack attn_v */
    bool has_unscaled_scores;    /* the weights of the QK norms include the scale */
    /* The model of this many layers scales scores by d_model / n_heads rather than by d_head. */
    size_t width_scaled_n_layers;
    bool has_score_softcap;
    float default_score_softcap;
    /* Queries grow with the position, in steps of this key's length; NULL if they never do. */
    const char *temperature_length;
    bool has_sinks;        /* a learned score for each head, which joins its softmax */
    bool gates_attention;  /* attn_q holds a gate after each head */
    bool shares_kv_caches; /* the last layers may use those of earlier ones */
    bool groups_heads;     /* a DeltaNet's value heads follow their key head, and are not dealt */

    /* Sliding windows */
    bool has_sliding_window;
    size_t default_window;
    size_t default_window_period; /* n: every nth layer is global, the others local; 0: none is */
    bool has_local_head_size;     /* with its own count of rotated dimensions */
    enum {
        INFER_LOCAL_SCALED,   /* like global layers, unless it has a base of its own */
        INFER_LOCAL_UNSCALED, /* their base, without their scaling */
        INFER_LOCAL_PLAIN,    /* neither */
    } local_rope;

    /* Positions */
    enum infer_positions positions;
    size_t no_rope_period; /* n: every nth layer is not rotated; 0 for none */
    bool forbids_partial_rope;
    bool has_rope_switch;   /* rope.scaling.finetuned = false turns RoPE off */
    bool has_yarn_keys;     /* for the betas and the log multiplier */
    bool has_rope_sections; /* M-RoPE, for the positions of images, which always pairs halves */

    /* FFNs and experts */
    enum infer_activation activation;
    enum infer_gating gating;
    bool forbids_experts;
    bool has_dense_lead; /* a key counts first layers that have no experts */
    enum {
        INFER_NO_SHARED_EXPERT,
        INFER_SHARED_BY_WIDTH, /* if its key says so */
        INFER_SHARED_BY_COUNT, /* as wide as some number of the others */
        INFER_SHARED_GATED,
    } shared_expert;
    bool has_latent_experts; /* they may work on a narrower map of their input */

    /* Routers */
    enum infer_scoring scoring; /* unless its key says otherwise; 0: softmax, and no key */
    size_t sigmoid_n_vocab;     /* the model of this vocab_size means sigmoid without the key */
    enum {
        INFER_WEIGHTS_NORMALIZED, /* the scores of the chosen experts sum to 1 */
        INFER_WEIGHTS_RAW,
        INFER_WEIGHTS_BY_KEYS, /* which also give a factor */
    } expert_weights;
    bool scales_router_logits; /* by 1 / sqrt(d_model) */
};

/* NULL for one that we cannot run. */
const struct infer_arch *infer_arch_find(struct gguf_str name);

#endif
