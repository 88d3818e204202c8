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
    size_t d_ffn;
    bool is_recurrent; /* a gated DeltaNet, to which the rest does not apply */
    bool rotates;
    enum infer_attention_type attention_type;
    size_t n_heads;
    size_t n_kv_heads;
    size_t d_head;
    size_t kv_layer;    /* whose cache it uses: its own index, or an earlier one */
    size_t spent_layer; /* whose cache it may overwrite if no step follows; or else kv_layer */
    float score_scale;
};

struct infer_delta_shape {
    size_t n_key_heads;
    size_t n_heads;
    size_t d_head;
    size_t d_conv;     /* the positions that the convolution spans */
    size_t n_channels; /* queries, keys and values */
    size_t d_input;    /* the channels, then alpha and beta for each head */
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
    size_t n_experts;
    size_t n_experts_used;
    size_t d_expert; /* 0: as wide as the layer's FFN */
    size_t d_shared_expert;
    struct infer_delta_shape delta;
    struct infer_rope_keys ropes[INFER_N_ATTENTION_TYPES];
    float epsilon;
    float embedding_scale;
    float residual_scale;
    float logit_scale;
    float score_softcap;
    float logit_softcap;
    float temperature_scale;
    size_t n_blocks; /* the layers, and those after them that only predict further tokens */
    size_t n_layers;
    size_t n_stateful_layers; /* the layers from here on add nothing to a sequence state */
    struct infer_layer_shape layers[];
};

/* Fails as infer_model_probe does. The caller frees *out. */
int infer_hparams_read(const struct gguf_snapshot *snapshot, struct infer_hparams **out,
                       struct gguf_error *err);
bool infer_hparams_equal(const struct infer_hparams *a, const struct infer_hparams *b);

#endif
