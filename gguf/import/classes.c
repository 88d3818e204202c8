#include "gguf/import/classes.h"

#define SHAPE(rows, columns) GGUF_SIZE_##rows, GGUF_SIZE_##columns
#define LAYER(stored_name, name) "layers.#." stored_name, "blk.#." name
#define NORM SHAPE(WIDTH, NONE)

/* ---- Tensors ---- */

#define KEPT .change = GGUF_UNCHANGED
#define EMBEDDING "embed_tokens", "token_embd", SHAPE(VOCAB, WIDTH), KEPT
#define OUTPUT "lm_head", "output", SHAPE(VOCAB, WIDTH), .may_be_tied = true

/* Gemma multiplies by one more than a norm's weight. */
#define PLUS_ONE .change = GGUF_PLUS_ONE

#define FRAME(list, how)                                                                           \
    static const struct gguf_tensor_rule list[] = {                                                \
        {EMBEDDING},                                                                               \
        {OUTPUT},                                                                                  \
        {"norm", "output_norm", NORM, how},                                                        \
        {LAYER("input_layernorm", "attn_norm"), NORM, how},                                        \
        {LAYER("post_attention_layernorm", "ffn_norm"), NORM, how},                                \
        {0},                                                                                       \
    }
FRAME(frame, KEPT);
FRAME(gemma_frame, PLUS_ONE);

static const struct gguf_tensor_rule gemma2_frame[] = {
    {EMBEDDING},
    {OUTPUT},
    {"norm", "output_norm", NORM, PLUS_ONE},
    {LAYER("input_layernorm", "attn_norm"), NORM, PLUS_ONE},
    {LAYER("post_attention_layernorm", "post_attention_norm"), NORM, PLUS_ONE},
    {LAYER("pre_feedforward_layernorm", "ffn_norm"), NORM, PLUS_ONE},
    {LAYER("post_feedforward_layernorm", "post_ffw_norm"), NORM, PLUS_ONE},
    {0},
};

static const struct gguf_tensor_rule olmo_frame[] = {
    {EMBEDDING},
    {OUTPUT},
    {"norm", "output_norm", NORM, KEPT},
    {LAYER("post_attention_layernorm", "post_attention_norm"), NORM, KEPT},
    {LAYER("post_feedforward_layernorm", "post_ffw_norm"), NORM, KEPT},
    {0},
};

static const struct gguf_tensor_rule glm_norms[] = {
    {LAYER("post_self_attn_layernorm", "post_attention_norm"), NORM, KEPT},
    {LAYER("post_mlp_layernorm", "post_ffw_norm"), NORM, KEPT},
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

#define QK_NORMS(list, q_size, k_size, how)                                                        \
    static const struct gguf_tensor_rule list[] = {                                                \
        {LAYER("self_attn.q_norm", "attn_q_norm"), SHAPE(q_size, NONE), how},                      \
        {LAYER("self_attn.k_norm", "attn_k_norm"), SHAPE(k_size, NONE), how},                      \
        {0},                                                                                       \
    }
QK_NORMS(head_norms, HEAD, HEAD, KEPT);
QK_NORMS(gemma_head_norms, HEAD, HEAD, PLUS_ONE);
QK_NORMS(all_head_norms, Q, KV, KEPT);

static const struct gguf_tensor_rule ffn[] = {
    {LAYER("mlp.gate_proj", "ffn_gate"), SHAPE(FFN, WIDTH), KEPT},
    {LAYER("mlp.up_proj", "ffn_up"), SHAPE(FFN, WIDTH), KEPT},
    {LAYER("mlp.down_proj", "ffn_down"), SHAPE(WIDTH, FFN), KEPT},
    {0},
};

static const struct gguf_tensor_rule fused_ffn[] = {
    {LAYER("mlp.gate_up_proj", "ffn_up"), SHAPE(TWO_FFNS, WIDTH), KEPT},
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

/* They always come stacked. */
#define GRANITE_EXPERTS(module, name, shape, place, n_stacked)                                     \
    LAYER("block_sparse_moe." module, name), shape,                                                \
        .stacked_name = "layers.#.block_sparse_moe." module ".weight", place, n_stacked
static const struct gguf_tensor_rule granite_experts[] = {
    {LAYER("block_sparse_moe.router.layer", "ffn_gate_inp"), SHAPE(EXPERTS, WIDTH),
     .stays_f32 = true},
    {GRANITE_EXPERTS("input_linear", "ffn_gate_exps", SHAPE(FFN, WIDTH), 0, 2)},
    {GRANITE_EXPERTS("input_linear", "ffn_up_exps", SHAPE(FFN, WIDTH), 1, 2)},
    {GRANITE_EXPERTS("output_linear", "ffn_down_exps", SHAPE(WIDTH, FFN), 0, 1)},
    {0},
};

static const struct gguf_tensor_rule shared_expert[] = {
    {LAYER("mlp.shared_expert_gate", "ffn_gate_inp_shexp"), SHAPE(NONE, WIDTH), .stays_f32 = true},
    {LAYER("mlp.shared_expert.gate_proj", "ffn_gate_shexp"), SHAPE(SHARED_FFN, WIDTH), KEPT},
    {LAYER("mlp.shared_expert.up_proj", "ffn_up_shexp"), SHAPE(SHARED_FFN, WIDTH), KEPT},
    {LAYER("mlp.shared_expert.down_proj", "ffn_down_shexp"), SHAPE(WIDTH, SHARED_FFN), KEPT},
    {0},
};

static const struct gguf_tensor_rule routing_bias[] = {
    {LAYER("block_sparse_moe.e_score_correction_bias", "exp_probs_b.bias"), SHAPE(EXPERTS, NONE),
     .has_whole_names = true},
    {0},
};

static const struct gguf_tensor_rule fused_attention[] = {
    {LAYER("self_attn.qkv_proj", "attn_qkv"), SHAPE(QKV, WIDTH), KEPT},
    {LAYER("self_attn.o_proj", "attn_output"), SHAPE(WIDTH, Q), KEPT},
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
static const struct gguf_key_rule minimax_keys[] = {
    {RMS_EPSILON},
    {"intermediate_size", ".expert_feed_forward_length", true},
    {"expert_gating_func", ".expert_gating_func", true},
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
     {gemma2_frame, attention, gemma_head_norms, ffn}, gemma_keys,                                 \
     .window_period = 6, .width_scaled_n_layers = 62}

#define GRANITE(name, architecture, traits, ffn_rules)                                             \
    {name, architecture, GGUF_LIKE_LLAMA | (traits),                                               \
     JSON({"rms_norm_eps": 1e-6, "rope_theta": 1e4, "attention_multiplier": 1,                     \
           "embedding_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1,               \
           "num_experts_per_tok": 2}),                                                             \
     SILU, {frame, llama_attention, ffn_rules}, .keys = granite_keys}

#define QWEN2_VL(name)                                                                             \
    {name, "qwen2vl", GGUF_HAS_SECTIONS,                                                           \
     JSON({"rms_norm_eps": 1e-5, "rope_theta": 1e6, "mrope_section": [16, 24, 24]}),               \
     SILU_UNWINDOWED, {frame, attention, ffn}, .keys = usual_keys}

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
    GRANITE("GraniteForCausalLM", "granite", 0, ffn),
    GRANITE("GraniteMoeForCausalLM", "granitemoe", GGUF_HAS_EXPERTS, granite_experts),
    {"SmolLM3ForCausalLM", "smollm3", GGUF_LIKE_LLAMA,
     JSON({"rms_norm_eps": 1e-6, "rope_theta": 2e6, "tie_word_embeddings": true}),
     SILU_UNWINDOWED, {frame, llama_attention, ffn}, usual_keys, .no_rope_period = 4},
    {"Qwen2ForCausalLM", "qwen2", 0,
     JSON({"rms_norm_eps": 1e-6, "rope_theta": 1e4}),
     SILU_UNWINDOWED, {frame, attention, ffn}, .keys = usual_keys},
    {"Qwen2MoeForCausalLM", "qwen2moe", GGUF_HAS_EXPERTS | GGUF_SHARES_EXPERT,
     JSON({"rms_norm_eps": 1e-6, "rope_theta": 1e4, "num_experts_per_tok": 4,
           "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632}),
     JSON({"hidden_act": ["silu", "swish"], "use_sliding_window": [false],
           "norm_topk_prob": [false], "decoder_sparse_step": [1], "mlp_only_layers": [[], null]}),
     {frame, attention, qwen_experts, shared_expert}, .keys = qwen_expert_keys},
    QWEN2_VL("Qwen2VLForConditionalGeneration"),
    QWEN2_VL("Qwen2_5_VLForConditionalGeneration"),
    {"Qwen3ForCausalLM", "qwen3", 0,
     JSON({"rms_norm_eps": 1e-6, "rope_theta": 1e4, "head_dim": 128}),
     SILU_UNWINDOWED, {frame, attention, head_norms, ffn}, .keys = usual_keys},
    {"Qwen3MoeForCausalLM", "qwen3moe", GGUF_HAS_EXPERTS,
     JSON({"rms_norm_eps": 1e-6, "rope_theta": 1e4, "num_experts_per_tok": 8,
           "norm_topk_prob": false}),
     JSON({"hidden_act": ["silu", "swish"], "use_sliding_window": [false],
           "norm_topk_prob": [true]}),
     {frame, attention, head_norms, qwen_experts}, .keys = qwen_expert_keys},
    {"Qwen3VLForConditionalGeneration", "qwen3vl", GGUF_HAS_SECTIONS | GGUF_HAS_DEEPSTACK,
     JSON({"rms_norm_eps": 1e-6, "rope_theta": 5e5, "head_dim": 128,
           "mrope_section": [24, 20, 20]}),
     SILU, {frame, attention, head_norms, ffn}, .keys = usual_keys},
    {"Qwen3VLMoeForConditionalGeneration", "qwen3vlmoe",
     GGUF_HAS_SECTIONS | GGUF_HAS_DEEPSTACK | GGUF_STATES_HEAD_SIZE | GGUF_HAS_EXPERTS |
     GGUF_TURNS_EXPERTS,
     JSON({"rms_norm_eps": 1e-6, "rope_theta": 5e5, "num_experts_per_tok": 4,
           "moe_intermediate_size": 1408, "mrope_section": [24, 20, 20]}),
     JSON({"hidden_act": ["silu", "swish"], "norm_topk_prob": [true], "decoder_sparse_step": [1],
           "mlp_only_layers": [[], null]}),
     {frame, attention, head_norms, qwen_experts}, .keys = qwen_expert_keys},
    /* Its published configurations say gelu, and mean the approximation. */
    {"GemmaForCausalLM", "gemma", GGUF_OMITS_USUAL_BASE | GGUF_NEVER_HAS_OUTPUT,
     JSON({"head_dim": 256, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "tie_word_embeddings": true,
           "eot_token": "<end_of_turn>"}),
     JSON({"hidden_act": ["gelu", "gelu_pytorch_tanh"], "tie_word_embeddings": [true],
           "hidden_activation": ["gelu_pytorch_tanh", null],
           "use_bidirectional_attention": [false, null]}),
     {gemma_frame, attention, ffn}, .keys = usual_keys},
    {"Gemma2ForCausalLM", "gemma2", GGUF_OMITS_USUAL_BASE | GGUF_NEVER_HAS_OUTPUT,
     JSON({"head_dim": 256, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "sliding_window": 4096,
           "query_pre_attn_scalar": 256, "attn_logit_softcapping": 50,
           "final_logit_softcapping": 30, "tie_word_embeddings": true}),
     JSON({"hidden_activation": ["gelu_pytorch_tanh"], "tie_word_embeddings": [true],
           "use_bidirectional_attention": [false, null]}),
     {gemma2_frame, attention, ffn}, gemma_keys, .window_period = 2, .width_scaled_n_layers = 46},
    GEMMA3("Gemma3ForCausalLM"),
    GEMMA3("Gemma3ForConditionalGeneration"),
    {"Phi3ForCausalLM", "phi3", GGUF_LONG_ROPE | GGUF_ROTATES_PART,
     JSON({"rms_norm_eps": 1e-5, "rope_theta": 1e4, "original_max_position_embeddings": 4096}),
     SILU, {frame, fused_attention, fused_ffn}, .keys = usual_keys},
    {"Olmo2ForCausalLM", "olmo2", 0,
     JSON({"rms_norm_eps": 1e-5, "rope_theta": 1e4}),
     SILU, {olmo_frame, attention, all_head_norms, ffn}, .keys = usual_keys},
    {"Olmo3ForCausalLM", "olmo2", GGUF_LISTS_WINDOWS,
     JSON({"rms_norm_eps": 1e-5, "rope_theta": 5e5, "sliding_window": 4096}),
     SILU, {olmo_frame, attention, all_head_norms, ffn}, usual_keys, .window_period = 4},
    {"Glm4ForCausalLM", "glm4", GGUF_ROTATES_PART,
     JSON({"rms_norm_eps": 1.5625e-7, "rope_theta": 1e4, "head_dim": 128,
           "partial_rotary_factor": 0.5, "bos_token": "<|endoftext|>",
           "unk_token": "<|endoftext|>", "eot_token": "<|user|>"}),
     SILU, {frame, glm_norms, attention, fused_ffn}, .keys = usual_keys},
    /* Its routers score by the sigmoid, which is GGUF's function 2. */
    {"MiniMaxM2ForCausalLM", "minimax-m2",
     GGUF_HAS_EXPERTS | GGUF_ROTATES_PART | GGUF_COUNTS_ROTATED,
     JSON({"rms_norm_eps": 1e-6, "rope_theta": 5e6, "head_dim": 128, "num_experts_per_tok": 8,
           "expert_gating_func": 2}),
     JSON({"hidden_act": ["silu", "swish"], "scoring_func": ["sigmoid"],
           "expert_gating_func": [2], "sliding_window": [null]}),
     {frame, attention, all_head_norms, mixtral_experts, routing_bias}, .keys = minimax_keys},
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
