/* All that a model's keys say about its arithmetic. */
#ifndef INFER_MODEL_HPARAMS_H
#define INFER_MODEL_HPARAMS_H

#include "infer/model/arch.h"
#include "infer/model/rope.h"

/* Limits, far above real models. */
#define INFER_MAX_LAYERS 1024
#define INFER_MAX_WIDTH (1 << 20)
#define INFER_MAX_HEADS 4096
#define INFER_MAX_EXPERTS 4096
#define INFER_MAX_EXPERTS_USED 64
#define INFER_MAX_CONV 16

#define INFER_FLAG ((struct infer_range){0, 1})
#define INFER_WIDTH ((struct infer_range){1, INFER_MAX_WIDTH})
#define INFER_WIDTH_OR_NONE ((struct infer_range){0, INFER_MAX_WIDTH})
#define INFER_HEAD_COUNT ((struct infer_range){1, INFER_MAX_HEADS})
#define INFER_HEAD_SIZE ((struct infer_range){1, INFER_MAX_HEAD_SIZE})
#define INFER_LENGTH ((struct infer_range){1, UINT32_MAX})
#define INFER_LENGTH_OR_NONE ((struct infer_range){0, UINT32_MAX})

/* Full attention is global, and a sliding window is local. */
enum infer_attention_type {
    INFER_GLOBAL,
    INFER_LOCAL,
    INFER_N_ATTENTION_TYPES
};

/* Which tokens make the vector of an input, by the numbers of the key pooling_type. */
enum infer_pooling {
    INFER_POOL_NONE,
    INFER_POOL_MEAN,
    INFER_POOL_FIRST,
    INFER_POOL_LAST,
    INFER_POOL_RANK, /* a reranker's score, which we lack */
};

struct infer_layer_shape {
    const struct infer_part *mixer, *feed_forward; /* one of them may be NULL */
    size_t d_ffn;
    size_t d_expert;
    size_t d_shared;   /* of the expert that every token gets */
    bool is_recurrent; /* the rest applies only to a mixer that is not */
    bool rotates;
    enum infer_attention_type attention_type;
    size_t n_heads;
    struct infer_kv_shape kv;
    size_t kv_layer;    /* whose cache it uses: its own index, or an earlier one */
    size_t spent_layer; /* whose cache it may overwrite if no step follows; or else kv_layer */
    float score_scale;
};

/* Of every recurrent layer; see tape.h. */
struct infer_recurrent_shape {
    size_t n_heads;  /* each has a state [d_key][d_value] */
    size_t n_groups; /* of heads that share their keys and queries */
    size_t d_key;
    size_t d_value;
    size_t d_conv;     /* the positions that the convolution spans */
    size_t n_channels; /* that it has */
    size_t d_input;    /* what a token must leave behind, to be taken through the state again */
    size_t d_row;      /* all that is projected, which starts with that */
};

/* See latent.c. */
struct infer_latent_shape {
    size_t d_latent;
    size_t d_query_latent; /* 0 if queries are projected in one step */
    size_t d_plain;        /* of a head's key: the part that is not rotated */
    size_t d_rotated;
    size_t d_value;
    bool is_cached; /* the latent is; else the heads that it expands to */
};

struct infer_expert_shape {
    size_t n_experts;
    size_t n_used;
    size_t n_groups; /* of experts, among which n_groups_used are chosen first; 0 or 1 for none */
    size_t n_groups_used;
    size_t d_latent; /* 0 if they take the residual's width */
    enum infer_scoring scoring;
    bool normalizes;
    float scale;
};

struct infer_hparams {
    const struct infer_arch *arch;
    size_t n_context;
    size_t d_model;
    size_t max_input; /* tokens */
    size_t window;    /* a token sees this many, itself included; an encoder's does so each way */
    bool is_encoder;  /* tokens also see those after them */
    enum infer_pooling pooling;
    size_t d_dense; /* between the two maps after the pooling */
    size_t d_layer_input;
    struct infer_expert_shape experts;
    struct infer_recurrent_shape recurrent;
    struct infer_latent_shape latent;
    size_t d_hidden;   /* the most that any part needs for a row of the step's `hidden` */
    size_t d_mixed;    /* and of `mixed` */
    size_t n_products; /* and in `products` */
    struct infer_rope_keys ropes[INFER_N_ATTENTION_TYPES];
    float epsilon;
    float embedding_scale;
    float residual_scale;
    float logit_scale;
    float score_softcap;
    float logit_softcap;
    float temperature_scale;
    size_t temperature_length;
    size_t n_blocks; /* the layers, and those after them that only predict further tokens */
    size_t n_layers;
    size_t n_stateful_layers; /* the layers from here on add nothing to a sequence state */
    bool has_predictor;       /* layers[n_layers] is its shape */
    struct infer_layer_shape layers[];
};

static inline void infer_hparams_need(struct infer_hparams *hp, size_t d_hidden, size_t d_mixed)
{
    hp->d_hidden = GGUF_MAX(hp->d_hidden, d_hidden);
    hp->d_mixed = GGUF_MAX(hp->d_mixed, d_mixed);
}

/* Fails as infer_model_probe does. The caller frees *out. */
int infer_hparams_read(const struct gguf_snapshot *snapshot, struct infer_hparams **out,
                       struct gguf_error *err);
bool infer_hparams_equal(const struct infer_hparams *a, const struct infer_hparams *b);

#endif
