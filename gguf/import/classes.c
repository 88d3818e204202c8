#include "gguf/import/classes.h"

#define SHAPE(rows, columns) GGUF_SIZE_##rows, GGUF_SIZE_##columns
#define LAYER(stored_name, name) "layers.#." stored_name, "blk.#." name
#define NORM SHAPE(WIDTH, NONE)

/* ---- Tensors ---- */

#define KEPT .change = GGUF_UNCHANGED
#define EMBEDDING "embed_tokens", "token_embd", SHAPE(VOCAB, WIDTH), KEPT
#define OUTPUT "lm_head", "output", SHAPE(VOCAB, WIDTH), .may_be_tied = true

static const struct gguf_tensor_rule frame[] = {
    {EMBEDDING},
    {OUTPUT},
    {"norm", "output_norm", NORM, KEPT},
    {LAYER("input_layernorm", "attn_norm"), NORM, KEPT},
    {LAYER("post_attention_layernorm", "ffn_norm"), NORM, KEPT},
    {0},
};

/* Gemma multiplies by one more than a norm's weight. */
#define PLUS_ONE .change = GGUF_PLUS_ONE
static const struct gguf_tensor_rule gemma_frame[] = {
    {EMBEDDING},
    {OUTPUT},
    {"norm", "output_norm", NORM, PLUS_ONE},
    {LAYER("input_layernorm", "attn_norm"), NORM, PLUS_ONE},
    {LAYER("post_attention_layernorm", "post_attention_norm"), NORM, PLUS_ONE},
    {LAYER("pre_feedforward_layernorm", "ffn_norm"), NORM, PLUS_ONE},
    {LAYER("post_feedforward_layernorm", "post_ffw_norm"), NORM, PLUS_ONE},
    {0},
};

#define ATTENTION(list, rotated)                                                                   \
    static const struct gguf_tensor_rule list[] = {                                                \
        {LAYER("self_attn.q_proj", "attn_q"), SHAPE(Q, WIDTH), .change = (rotated)},               \
        {LAYER("self_attn.k_proj", "attn_k"), SHAPE(KV, WIDTH), .change = (rotated)},              \
        {LAYER("self_attn.v_proj", "attn_v"), SHAPE(KV, WIDTH), KEPT},                             \
        {LAYER("self_attn.o_proj", "attn_output"), SHAPE(WIDTH, Q), KEPT},                         \
        {0},                                                                                       \
    }
ATTENTION(attention, GGUF_UNCHANGED);
/* transformers rotates the halves of a head against each other, and GGUF's llama neighbours. */
ATTENTION(llama_attention, GGUF_INTERLEAVED);

#define HEAD_NORMS(list, how)                                                                      \
    static const struct gguf_tensor_rule list[] = {                                                \
        {LAYER("self_attn.q_norm", "attn_q_norm"), SHAPE(HEAD, NONE), how},                        \
        {LAYER("self_attn.k_norm", "attn_k_norm"), SHAPE(HEAD, NONE), how},                        \
        {0},                                                                                       \
    }
HEAD_NORMS(head_norms, KEPT);
HEAD_NORMS(gemma_head_norms, PLUS_ONE);

static const struct gguf_tensor_rule ffn[] = {
    {LAYER("mlp.gate_proj", "ffn_gate"), SHAPE(FFN, WIDTH), KEPT},
    {LAYER("mlp.up_proj", "ffn_up"), SHAPE(FFN, WIDTH), KEPT},
    {LAYER("mlp.down_proj", "ffn_down"), SHAPE(WIDTH, FFN), KEPT},
    {0},
};

#define STACKED(name, place, n_stacked)                                                            \
    .stacked_name = "layers.#.mlp.experts." name, place, n_stacked
#define EXPERTS(list, module, gate, up, down)                                                      \
    static const struct gguf_tensor_rule list[] = {                                                \
        {LAYER(module ".gate", "ffn_gate_inp"), SHAPE(EXPERTS, WIDTH), .stays_f32 = true,          \
         .stacked_name = "layers.#.mlp.gate.weight"},                                              \
        {LAYER(module ".experts.*." gate, "ffn_gate_exps"), SHAPE(EXPERT_FFN, WIDTH),              \
         STACKED("gate_up_proj", 0, 2)},                                                           \
        {LAYER(module ".experts.*." up, "ffn_up_exps"), SHAPE(EXPERT_FFN, WIDTH),                  \
         STACKED("gate_up_proj", 1, 2)},                                                           \
        {LAYER(module ".experts.*." down, "ffn_down_exps"), SHAPE(WIDTH, EXPERT_FFN),              \
         STACKED("down_proj", 0, 1)},                                                              \
        {0},                                                                                       \
    }
EXPERTS(mixtral_experts, "block_sparse_moe", "w1", "w3", "w2");
EXPERTS(qwen_experts, "mlp", "gate_proj", "up_proj", "down_proj");

static const struct gguf_tensor_rule phi3_layer[] = {
    {LAYER("self_attn.qkv_proj", "attn_qkv"), SHAPE(QKV, WIDTH), KEPT},
    {LAYER("self_attn.o_proj", "attn_output"), SHAPE(WIDTH, Q), KEPT},
    {LAYER("mlp.gate_up_proj", "ffn_up"), SHAPE(TWO_FFNS, WIDTH), KEPT},
    {LAYER("mlp.down_proj", "ffn_down"), SHAPE(WIDTH, FFN), KEPT},
    {0},
};

static const struct gguf_tensor_rule gpt2[] = {
    {"wte", "token_embd", SHAPE(VOCAB, WIDTH), KEPT},
    {"wpe", "position_embd", SHAPE(CONTEXT, WIDTH), .stays_f32 = true},
    {OUTPUT},
    {"ln_f", "output_norm", NORM, KEPT},
    {"h.#.ln_1", "blk.#.attn_norm", NORM, KEPT},
    {"h.#.ln_2", "blk.#.ffn_norm", NORM, KEPT},
    {"h.#.attn.c_attn", "blk.#.attn_qkv", SHAPE(QKV, WIDTH), .change = GGUF_TRANSPOSED},
    {"h.#.attn.c_proj", "blk.#.attn_output", SHAPE(WIDTH, Q), .change = GGUF_TRANSPOSED},
    {"h.#.mlp.c_fc", "blk.#.ffn_up", SHAPE(FFN, WIDTH), .change = GGUF_TRANSPOSED},
    {"h.#.mlp.c_proj", "blk.#.ffn_down", SHAPE(WIDTH, FFN), .change = GGUF_TRANSPOSED},
    {0},
};

#define ENCODER(stored_name, name) "encoder.layer.#." stored_name, "blk.#." name
static const struct gguf_tensor_rule bert[] = {
    {"embeddings.word_embeddings", "token_embd", SHAPE(VOCAB, WIDTH), KEPT},
    {"embeddings.position_embeddings", "position_embd", SHAPE(CONTEXT, WIDTH), .stays_f32 = true},
    {"embeddings.token_type_embeddings", "token_types", SHAPE(TOKEN_TYPES, WIDTH),
     .stays_f32 = true},
    {"embeddings.LayerNorm", "token_embd_norm", NORM, KEPT},
    {ENCODER("attention.self.query", "attn_q"), SHAPE(Q, WIDTH), KEPT},
    {ENCODER("attention.self.key", "attn_k"), SHAPE(KV, WIDTH), KEPT},
    {ENCODER("attention.self.value", "attn_v"), SHAPE(KV, WIDTH), KEPT},
    {ENCODER("attention.output.dense", "attn_output"), SHAPE(WIDTH, Q), KEPT},
    {ENCODER("attention.output.LayerNorm", "attn_output_norm"), NORM, KEPT},
    {ENCODER("intermediate.dense", "ffn_up"), SHAPE(FFN, WIDTH), KEPT},
    {ENCODER("output.dense", "ffn_down"), SHAPE(WIDTH, FFN), KEPT},
    {ENCODER("output.LayerNorm", "layer_output_norm"), NORM, KEPT},
    {0},
};

/* ---- Keys ---- */

#define RMS_EPSILON "rms_norm_eps", ".attention.layer_norm_rms_epsilon", false

static const struct gguf_key_rule usual_keys[] = {{RMS_EPSILON}, {0}};
static const struct gguf_key_rule qwen_expert_keys[] = {
    {RMS_EPSILON},
    {"moe_intermediate_size", ".expert_feed_forward_length", true},
    {0},
};
static const struct gguf_key_rule gemma_keys[] = {
    {RMS_EPSILON},
    {"attn_logit_softcapping", ".attn_logit_softcapping", false},
    {"final_logit_softcapping", ".final_logit_softcapping", false},
    {0},
};
static const struct gguf_key_rule granite_keys[] = {
    {RMS_EPSILON},
    {"attention_multiplier", ".attention.scale", false},
    {"embedding_multiplier", ".embedding_scale", false},
    {"residual_multiplier", ".residual_scale", false},
    {"logits_scaling", ".logit_scale", false},
    {0},
};
static const struct gguf_key_rule gpt2_keys[] = {
    {"layer_norm_epsilon", ".attention.layer_norm_epsilon", false},
    {0},
};
static const struct gguf_key_rule bert_keys[] = {
    {"layer_norm_eps", ".attention.layer_norm_epsilon", false},
    {"type_vocab_size", "tokenizer.ggml.token_type_count", true},
    {0},
};

/* ---- Classes ---- */

#define JSON(...) #__VA_ARGS__
/* clang-format off */
#define SILU JSON({"hidden_act": ["silu", "swish"]})
#define SILU_UNWINDOWED JSON({"hidden_act": ["silu", "swish"], "use_sliding_window": [false]})

#define MISTRAL3(name, defaults)                                                                   \
    {name, "mistral3", GGUF_LIKE_LLAMA | GGUF_STATES_HEAD_SIZE | GGUF_SCALES_BY_PLACE, defaults,   \
     SILU, {frame, llama_attention, ffn}, .keys = usual_keys}

/* Its published configurations leave out all that is as here. */
#define GEMMA3(name)                                                                               \
    {name, "gemma3", 0,                                                                            \
     JSON({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,                   \
           "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,            \
           "head_dim": 256, "max_position_embeddings": 131072, "rms_norm_eps": 1e-6,               \
           "rope_theta": 1e6, "rope_local_base_freq": 1e4, "query_pre_attn_scalar": 256,           \
           "sliding_window": 4096, "tie_word_embeddings": true}),                                  \
     JSON({"hidden_activation": ["gelu_pytorch_tanh"], "attn_logit_softcapping": [null],           \
           "use_bidirectional_attention": [false, null]}),                                         \
     {gemma_frame, attention, gemma_head_norms, ffn}, gemma_keys,                                  \
     .window_period = 6, .width_scaled_n_layers = 62}

#define BERT(name, traits)                                                                         \
    {name, "bert", GGUF_LEARNS_POSITIONS | GGUF_ENCODES | (traits),                                \
     JSON({"layer_norm_eps": 1e-12, "type_vocab_size": 2}),                                        \
     JSON({"hidden_act": ["gelu", "gelu_new", "gelu_pytorch_tanh"], "is_decoder": [false],         \
           "position_embedding_type": ["absolute"]}),                                              \
     {bert}, .keys = bert_keys}

const struct gguf_class gguf_classes[] = {
    {"LlamaForCausalLM", "llama", GGUF_LIKE_LLAMA | GGUF_STATES_HEAD_SIZE,
     JSON({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 1e4}),
     SILU, {frame, llama_attention, ffn}, .keys = usual_keys},
    {"MistralForCausalLM", "llama", GGUF_LIKE_LLAMA | GGUF_STATES_HEAD_SIZE,
     JSON({"rms_norm_eps": 1e-6, "rope_theta": 1e4}),
     SILU, {frame, llama_attention, ffn}, .keys = usual_keys},
    {"MixtralForCausalLM", "llama", GGUF_LIKE_LLAMA | GGUF_HAS_EXPERTS,
     JSON({"rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_experts_per_tok": 2}),
     SILU, {frame, llama_attention, mixtral_experts}, .keys = usual_keys},
    MISTRAL3("Ministral3ForCausalLM", JSON({"rms_norm_eps": 1e-5, "head_dim": 128})),
    MISTRAL3("Mistral3ForConditionalGeneration", JSON({"tie_word_embeddings": true})),
    {"GraniteForCausalLM", "granite", GGUF_LIKE_LLAMA,
     JSON({"rms_norm_eps": 1e-6, "rope_theta": 1e4, "attention_multiplier": 1,
           "embedding_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1}),
     SILU, {frame, llama_attention, ffn}, .keys = granite_keys},
    {"SmolLM3ForCausalLM", "smollm3", GGUF_LIKE_LLAMA,
     JSON({"rms_norm_eps": 1e-6, "rope_theta": 2e6, "tie_word_embeddings": true}),
     SILU_UNWINDOWED, {frame, llama_attention, ffn}, usual_keys, .no_rope_period = 4},
    {"Qwen2ForCausalLM", "qwen2", 0,
     JSON({"rms_norm_eps": 1e-6, "rope_theta": 1e4}),
     SILU_UNWINDOWED, {frame, attention, ffn}, .keys = usual_keys},
    {"Qwen3ForCausalLM", "qwen3", 0,
     JSON({"rms_norm_eps": 1e-6, "rope_theta": 1e4, "head_dim": 128}),
     SILU_UNWINDOWED, {frame, attention, head_norms, ffn}, .keys = usual_keys},
    {"Qwen3MoeForCausalLM", "qwen3moe", GGUF_HAS_EXPERTS,
     JSON({"rms_norm_eps": 1e-6, "rope_theta": 1e4, "num_experts_per_tok": 8,
           "norm_topk_prob": false}),
     JSON({"hidden_act": ["silu", "swish"], "use_sliding_window": [false],
           "norm_topk_prob": [true]}),
     {frame, attention, head_norms, qwen_experts}, .keys = qwen_expert_keys},
    {"Gemma2ForCausalLM", "gemma2", GGUF_OMITS_USUAL_BASE | GGUF_NEVER_HAS_OUTPUT,
     JSON({"head_dim": 256, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "sliding_window": 4096,
           "query_pre_attn_scalar": 256, "attn_logit_softcapping": 50,
           "final_logit_softcapping": 30, "tie_word_embeddings": true}),
     JSON({"hidden_activation": ["gelu_pytorch_tanh"], "tie_word_embeddings": [true],
           "use_bidirectional_attention": [false, null]}),
     {gemma_frame, attention, ffn}, gemma_keys, .window_period = 2, .width_scaled_n_layers = 46},
    GEMMA3("Gemma3ForCausalLM"),
    GEMMA3("Gemma3ForConditionalGeneration"),
    {"Phi3ForCausalLM", "phi3", GGUF_LONG_ROPE,
     JSON({"rms_norm_eps": 1e-5, "rope_theta": 1e4, "original_max_position_embeddings": 4096}),
     SILU, {frame, phi3_layer}, .keys = usual_keys},
    {"GPT2LMHeadModel", "gpt2", GGUF_LEARNS_POSITIONS,
     JSON({"layer_norm_epsilon": 1e-5, "tie_word_embeddings": true}),
     JSON({"activation_function": ["gelu_new", "gelu_fast", "gelu_pytorch_tanh"],
           "scale_attn_weights": [true], "scale_attn_by_inverse_layer_idx": [false]}),
     {gpt2}, .keys = gpt2_keys},
    BERT("BertModel", 0),
    BERT("BertForMaskedLM", 0),
    BERT("XLMRobertaModel", GGUF_COUNTS_FROM_PADDING),
    BERT("XLMRobertaForMaskedLM", GGUF_COUNTS_FROM_PADDING),
    {0},
};
/* clang-format on */
