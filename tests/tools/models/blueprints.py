"""The keys and tensor shapes that each architecture has."""

VALUE_TYPES = {bool: "bool", int: "u32", float: "f32", str: "string"}


class Blueprint:
    """`keys` maps names to (type, value), and `tensors` to dimensions, fastest first."""

    def __init__(self, shape):
        self.shape, self.keys, self.tensors = shape, {}, {}
        self.set(
            {
                "general.architecture": shape.architecture,
                "general.name": "Random",
                "context_length": shape.context,
                "embedding_length": shape.width,
                "block_count": shape.n_layers,
                "feed_forward_length": shape.ffn,
                "attention.head_count": shape.n_heads,
                "attention.head_count_kv": shape.n_kv_heads,
                "attention.key_length": shape.head_size,
                "attention.value_length": shape.head_size,
                "attention.layer_norm_rms_epsilon": 1e-5,
                "attention.sliding_window": shape.window or None,
                "rope.freq_base": shape.rope_base,
            }
        )
        if shape.n_experts:
            self.set({"expert_count": shape.n_experts, "expert_used_count": shape.n_chosen})
        self.add(None, token_embd=[shape.width, shape.n_vocab], output_norm=[shape.width])
        if not shape.is_tied:
            self.add(None, output=[shape.width, shape.n_vocab])
        for layer in range(shape.n_layers):
            (ARCHITECTURES | ENCODERS)[shape.architecture](self, shape, layer)
        if shape.has_predictor:
            self.add_predictor()

    def add_predictor(self):
        """It is like the last layer, which must attend."""
        s, last = self.shape, f"blk.{self.shape.n_layers - 1}."
        self.set({"block_count": s.n_layers + 1, "nextn_predict_layers": 1})
        kinds = {n.removeprefix(last): d for n, d in self.tensors.items() if n.startswith(last)}
        self.add(s.n_layers, "", **kinds)
        self.add(s.n_layers, **{"nextn.eh_proj": [2 * s.width, s.width]})
        self.add_norms(s.n_layers, "nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm")

    def set(self, keys):
        """A name outside general.* and tokenizer.* gets the architecture's prefix. A value is a
        (type, value) pair, None to remove the key, or a plain value of the usual type."""
        for name, value in keys.items():
            if not name.startswith(("general.", "tokenizer.")):
                name = f"{self.shape.architecture}.{name}"
            if value is None:
                self.keys.pop(name, None)
            else:
                is_typed = isinstance(value, tuple)
                self.keys[name] = value if is_typed else (VALUE_TYPES[type(value)], value)

    def add(self, layer, suffix=".weight", **shapes):
        prefix = "" if layer is None else f"blk.{layer}."
        self.tensors |= {prefix + name + suffix: dims for name, dims in shapes.items()}

    def add_norms(self, layer, *names):
        self.add(layer, **{name: [self.shape.width] for name in names})

    def add_biases(self, layer, *names):
        for name in names:
            dims = self.tensors[f"blk.{layer}.{name}.weight"]
            self.add(layer, ".bias", **{name: dims[1:] or dims})

    def add_attention(self, layer, head_size=None, has_norms=False):
        s = self.shape
        size = head_size or s.head_size
        q, kv = [s.width, s.n_heads * size], [s.width, s.n_kv_heads * size]
        self.add(layer, attn_norm=[s.width], attn_q=q, attn_k=kv, attn_v=kv, attn_output=q[::-1])
        if has_norms:
            self.add(layer, attn_q_norm=[size], attn_k_norm=[size])

    def add_network(self, layer, ffn, kind="", experts=()):
        up, down = [self.shape.width, ffn, *experts], [ffn, self.shape.width, *experts]
        self.add(layer, f"{kind}.weight", ffn_gate=up, ffn_up=up, ffn_down=down)

    def add_experts(self, layer, ffn=None):
        s = self.shape
        if ffn is None:
            self.set({"expert_feed_forward_length": s.expert_ffn})
        self.add(layer, ffn_gate_inp=[s.width, s.n_experts])
        self.add_network(layer, ffn or s.expert_ffn, "_exps", [s.n_experts])

    def add_sections(self, n_pairs):
        sections = [(n_pairs + 2 - i) // 3 for i in range(3)]
        self.set({"rope.dimension_sections": ("i32[]", [*sections, 0])})

    def kind_of(self, layer):
        """Its letter in the pattern, which the counts of KV heads are made to tell."""
        s = self.shape
        kinds = (s.pattern * s.n_layers)[: s.n_layers]
        self.set({"attention.head_count_kv": ("i32[]", [s.n_kv_heads * (k == "*") for k in kinds])})
        return kinds[layer]

    def add_mamba2(self, layer):
        width, (n_groups, n_heads, size) = self.shape.width, self.shape.mamba
        inner, channels = 2 * width, 2 * width + 2 * n_groups * size
        self.set({"ssm.conv_kernel": 4, "ssm.inner_size": inner, "ssm.state_size": size})
        self.set({"ssm.time_step_rank": n_heads, "ssm.group_count": n_groups})
        self.add(layer, attn_norm=[width], ssm_in=[width, inner + channels + n_heads])
        self.add(layer, ssm_conv1d=[4, channels], ssm_norm=[inner // n_groups, n_groups])
        self.add(layer, ssm_out=[inner, width])
        self.add(layer, ".bias", ssm_conv1d=[channels], ssm_dt=[n_heads])
        self.add(layer, "", ssm_a=[1, n_heads], ssm_d=[1, n_heads])

    def add_biased_experts(self, layer):
        """As DeepSeek V3 has them, after its dense layers."""
        s = self.shape
        self.set({"leading_dense_block_count": s.n_dense, "expert_gating_func": 2})
        if layer < s.n_dense or not s.n_experts:
            self.add_network(layer, s.ffn)
            return
        self.add_experts(layer)
        self.add(layer, ".bias", exp_probs_b=[s.n_experts])
        if s.shared_ffn:
            self.set({"expert_weights_norm": True, "expert_weights_scale": 1.5})
            self.set({"expert_shared_count": s.shared_ffn})
            self.add_network(layer, s.shared_ffn * s.expert_ffn, "_shexp")

    def add_gated_shared_expert(self, layer):
        self.set({"expert_shared_feed_forward_length": self.shape.ffn})
        self.add_network(layer, self.shape.ffn, "_shexp")
        self.add(layer, ffn_gate_inp_shexp=[self.shape.width])

    def remove(self, layer, *names):
        for name in names:
            del self.tensors[f"blk.{layer}.{name}.weight"]

    def fuse(self, layer, fused, *parts):
        shapes = [self.tensors.pop(f"blk.{layer}.{part}.weight") for part in parts]
        n_rows = sum(dims[1] for dims in shapes)
        self.add(layer, **{fused: [shapes[0][0], n_rows, *shapes[0][2:]]})


def llama(plan, s, layer):
    plan.add_attention(layer)
    plan.add_norms(layer, "ffn_norm")
    (plan.add_experts if s.n_experts else plan.add_network)(layer, s.ffn)


def mistral3(plan, s, layer):
    llama(plan, s, layer)
    plan.set({"attention.temperature_scale": 0.3, "rope.scaling.original_context_length": 32})
    plan.set({"rope.scaling.type": "yarn", "rope.scaling.factor": 32.0})
    plan.set({"rope.scaling.yarn_log_multiplier": 1.0})


def granite(plan, s, layer):
    llama(plan, s, layer)
    plan.set({"embedding_scale": 3.0, "attention.scale": 0.4})
    plan.set({"residual_scale": 0.5, "logit_scale": 0.8})
    if s.shared_ffn:
        plan.set({"expert_shared_feed_forward_length": s.shared_ffn})
        plan.add_network(layer, s.shared_ffn, "_shexp")


def qwen2(plan, s, layer):
    llama(plan, s, layer)
    plan.add_biases(layer, "attn_q", "attn_k", "attn_v")


def qwen3(plan, s, layer):
    plan.add_attention(layer, has_norms=True)
    plan.add_norms(layer, "ffn_norm")
    plan.add_experts(layer) if s.n_experts else plan.add_network(layer, s.ffn)


def qwen35(plan, s, layer):
    n_key_heads, n_heads, size = s.delta
    inner, channels = n_heads * size, (2 * n_key_heads + n_heads) * size
    n_pairs = s.head_size // 8
    plan.set({"ssm.conv_kernel": 4, "ssm.inner_size": inner, "ssm.state_size": size})
    plan.set({"ssm.time_step_rank": n_heads, "ssm.group_count": n_key_heads})
    plan.set({"full_attention_interval": 4, "rope.dimension_count": 2 * n_pairs})
    plan.add_sections(n_pairs)
    plan.add_norms(layer, "attn_norm", "post_attention_norm")
    if layer % 4 == 3:
        plan.add_attention(layer, has_norms=True)
        plan.add(layer, attn_q=[s.width, 2 * s.n_heads * s.head_size])
    else:
        plan.add(layer, attn_qkv=[s.width, channels], attn_gate=[s.width, inner])
        plan.add(layer, ssm_alpha=[s.width, n_heads], ssm_beta=[s.width, n_heads])
        plan.add(layer, ssm_conv1d=[4, channels], ssm_norm=[size], ssm_out=[inner, s.width])
        plan.add(layer, "", **{"ssm_a": [n_heads], "ssm_dt.bias": [n_heads]})
    if not s.n_experts:
        plan.add_network(layer, s.ffn)
        return
    plan.set({"feed_forward_length": None})
    plan.add_experts(layer)
    plan.add_gated_shared_expert(layer)


def qwen3next(plan, s, layer):
    qwen35(plan, s, layer)
    plan.set({"rope.dimension_sections": None})
    if layer % 4 != 3:
        plan.fuse(layer, "ssm_ba", "ssm_beta", "ssm_alpha")


def qwen_vl(plan, s, layer):
    (qwen2 if s.architecture == "qwen2vl" else qwen3)(plan, s, layer)
    plan.add_sections(s.head_size // 2)


def qwen2moe(plan, s, layer):
    plan.add_attention(layer)
    plan.add_biases(layer, "attn_q", "attn_k", "attn_v")
    plan.add_norms(layer, "ffn_norm")
    plan.add_experts(layer)
    plan.add_gated_shared_expert(layer)


def deepseek2(plan, s, layer):
    query, latent, rotated = s.latent
    size, n_heads = s.head_size, s.n_heads
    plan.set({"attention.q_lora_rank": query, "attention.kv_lora_rank": latent})
    plan.set({"attention.key_length": latent + rotated, "attention.value_length": latent})
    plan.set({"attention.key_length_mla": size + rotated, "attention.value_length_mla": size})
    plan.set({"attention.head_count_kv": 1, "rope.dimension_count": rotated})
    plan.set({"expert_group_count": 4, "expert_group_used_count": 2})
    plan.set({"rope.scaling.type": "yarn", "rope.scaling.factor": 40.0})
    plan.set({"rope.scaling.original_context_length": 64, "rope.scaling.yarn_log_multiplier": 0.1})
    plan.add_norms(layer, "attn_norm", "ffn_norm")
    plan.add(layer, attn_q_a=[s.width, query], attn_q_b=[query, n_heads * (size + rotated)])
    plan.add(layer, attn_q_a_norm=[query], attn_kv_a_norm=[latent])
    plan.add(layer, attn_kv_a_mqa=[s.width, latent + rotated])
    plan.add(layer, attn_k_b=[size, latent, n_heads], attn_v_b=[latent, size, n_heads])
    plan.add(layer, attn_output=[n_heads * size, s.width])
    plan.add_biased_experts(layer)


def glm4(plan, s, layer):
    qwen2(plan, s, layer)
    plan.add_norms(layer, "post_attention_norm", "post_ffw_norm")
    plan.fuse(layer, "ffn_up", "ffn_gate", "ffn_up")
    plan.set({"rope.dimension_count": s.head_size // 2})


def glm4moe(plan, s, layer):
    plan.add_attention(layer, has_norms=True)
    plan.add_biases(layer, "attn_q", "attn_k", "attn_v")
    plan.add_norms(layer, "post_attention_norm")
    plan.add_biased_experts(layer)
    plan.set({"rope.dimension_count": s.head_size // 2})


def lfm2(plan, s, layer):
    plan.set({"shortconv.l_cache": 3})
    plan.tensors.pop("output_norm.weight", None)
    plan.add_norms(None, "token_embd_norm")
    plan.add_norms(layer, "attn_norm", "ffn_norm")
    if plan.kind_of(layer) == "*":
        plan.add_attention(layer, has_norms=True)
    else:
        plan.add(layer, **{"shortconv.in_proj": [s.width, 3 * s.width]})
        plan.add(layer, **{"shortconv.conv": [3, s.width], "shortconv.out_proj": [s.width] * 2})
    plan.add_biased_experts(layer) if s.n_experts else plan.add_network(layer, s.ffn)


def granitehybrid(plan, s, layer):
    granite(plan, s, layer)
    plan.set({"rope.scaling.finetuned": False})
    if plan.kind_of(layer) == "M":
        plan.remove(layer, "attn_q", "attn_k", "attn_v", "attn_output")
        plan.add_mamba2(layer)


def nemotron_h(plan, s, layer):
    ffns = [s.ffn * (plan.kind_of(i) == "-") for i in range(s.n_layers)]
    plan.set({"feed_forward_length": ("i32[]", ffns), "attention.layer_norm_epsilon": 1e-5})
    plan.add_norms(layer, "attn_norm")
    if not ffns[layer]:
        (plan.add_attention if plan.kind_of(layer) == "*" else plan.add_mamba2)(layer)
    elif s.n_experts:
        plan.set({"expert_weights_norm": True, "expert_weights_scale": 1.5})
        plan.set({"expert_shared_feed_forward_length": s.shared_ffn})
        plan.add_experts(layer)
        plan.add(layer, ".bias", exp_probs_b=[s.n_experts])
        plan.add_network(layer, s.shared_ffn, "_shexp")
        plan.remove(layer, "ffn_gate_exps", "ffn_gate_shexp")
    else:
        plan.add_network(layer, s.ffn)
        plan.remove(layer, "ffn_gate")


def add_norms_across_heads(plan, s, layer):
    plan.add(layer, attn_q_norm=[s.n_heads * s.head_size], attn_k_norm=[s.n_kv_heads * s.head_size])


def minimax_m2(plan, s, layer):
    llama(plan, s, layer)
    add_norms_across_heads(plan, s, layer)
    plan.add(layer, ".bias", exp_probs_b=[s.n_experts])
    plan.set({"expert_gating_func": 2, "expert_feed_forward_length": s.ffn})
    plan.set({"rope.dimension_count": s.head_size // 2})


def olmo2(plan, s, layer):
    llama(plan, s, layer)
    add_norms_across_heads(plan, s, layer)
    plan.remove(layer, "attn_norm", "ffn_norm")
    plan.add_norms(layer, "post_attention_norm", "post_ffw_norm")
    plan.set({"rope.scaling.type": "yarn", "rope.scaling.factor": 8.0})
    plan.set({"rope.scaling.original_context_length": 128})


def gemma2(plan, s, layer):
    llama(plan, s, layer)
    plan.add_norms(layer, "post_attention_norm", "post_ffw_norm")
    plan.set({"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0})


def gemma3(plan, s, layer):
    qwen3(plan, s, layer)
    plan.add_norms(layer, "post_attention_norm", "post_ffw_norm")


def gemma4(plan, s, layer):
    """Every third layer is global, with heads of twice the size."""
    windowed = [i % 3 != 2 for i in range(s.n_layers)]
    ffns = [s.ffn * (2 if i >= s.n_layers - s.n_shared_kv else 1) for i in range(s.n_layers)]
    for name in ["attention.key_length", "attention.value_length", "rope.dimension_count"]:
        plan.set({name: 2 * s.head_size, f"{name}_swa": s.head_size})
    plan.set({"attention.sliding_window_pattern": ("bool[]", windowed)})
    plan.set({"feed_forward_length": ("i32[]", ffns), "rope.freq_base_swa": 500.0})
    plan.set({"attention.shared_kv_layers": s.n_shared_kv, "final_logit_softcapping": 30.0})
    plan.set({"embedding_length_per_layer_input": s.layer_input})
    plan.add(None, rope_freqs=[s.head_size])
    plan.add_attention(layer, s.head_size * (1 if windowed[layer] else 2), has_norms=True)
    plan.add_norms(layer, "ffn_norm", "post_attention_norm", "post_ffw_norm")
    plan.add_network(layer, ffns[layer])
    plan.add(layer, layer_output_scale=[1])
    if s.layer_input:
        total = s.layer_input * s.n_layers
        plan.add(None, per_layer_token_embd=[total, s.n_vocab])
        plan.add(None, per_layer_model_proj=[s.width, total], per_layer_proj_norm=[s.layer_input])
        plan.add(layer, inp_gate=[s.width, s.layer_input], proj=[s.layer_input, s.width])
        plan.add_norms(layer, "post_norm")
    if s.n_experts:
        plan.add_experts(layer)
        plan.fuse(layer, "ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps")
        plan.add_norms(layer, "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2")
        plan.add(layer, ".scale", ffn_gate_inp=[s.width], ffn_down_exps=[s.n_experts])


def phi3(plan, s, layer):
    llama(plan, s, layer)
    plan.fuse(layer, "attn_qkv", "attn_q", "attn_k", "attn_v")
    plan.fuse(layer, "ffn_up", "ffn_gate", "ffn_up")
    plan.set({"rope.dimension_count": s.head_size * 3 // 4})


def gpt2(plan, s, layer):
    llama(plan, s, layer)
    plan.fuse(layer, "attn_qkv", "attn_q", "attn_k", "attn_v")
    del plan.tensors[f"blk.{layer}.ffn_gate.weight"]
    plan.add_biases(layer, "attn_norm", "attn_qkv", "attn_output", "ffn_norm", "ffn_up", "ffn_down")
    plan.add(None, position_embd=[s.width, s.context])
    plan.add(None, ".bias", output_norm=[s.width])
    plan.set({"attention.layer_norm_epsilon": 1e-5, "attention.layer_norm_rms_epsilon": None})


def gpt_oss(plan, s, layer):
    plan.add_attention(layer)
    plan.add_norms(layer, "post_attention_norm")
    plan.add_experts(layer)
    plan.add(layer, attn_sinks=[s.n_heads])
    plan.add_biases(layer, "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate_inp")
    plan.add_biases(layer, "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps")
    plan.set({"rope.scaling.type": "yarn", "rope.scaling.factor": 8.0})
    plan.set({"rope.scaling.original_context_length": 128})


def nomic_bert(plan, s, layer):
    plan.add_attention(layer)
    plan.add_network(layer, s.ffn)
    del plan.tensors[f"blk.{layer}.attn_norm.weight"]
    plan.tensors.pop("output_norm.weight", None)
    plan.add_norms(layer, "attn_output_norm", "layer_output_norm")
    plan.add_biases(layer, "attn_output_norm", "layer_output_norm")
    plan.add(None, token_types=[s.width, 2], token_embd_norm=[s.width])
    plan.add(None, ".bias", token_embd_norm=[s.width])
    plan.set({"attention.layer_norm_epsilon": 1e-12, "attention.layer_norm_rms_epsilon": None})
    plan.set({"attention.causal": False, "pooling_type": 1, "tokenizer.ggml.token_type_count": 2})
    if s.architecture == "nomic-bert":
        plan.fuse(layer, "attn_qkv", "attn_q", "attn_k", "attn_v")


def bert(plan, s, layer):
    nomic_bert(plan, s, layer)
    del plan.tensors[f"blk.{layer}.ffn_gate.weight"]
    plan.add_biases(layer, "attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down")
    plan.add(None, position_embd=[s.width, s.context])


def gemma_embedding(plan, s, layer):
    gemma3(plan, s, layer)
    inner = 5 * s.width
    plan.add(None, dense_2=[s.width, inner], dense_3=[inner, s.width])
    plan.set({"dense_2_feat_in": s.width, "dense_2_feat_out": inner})
    plan.set({"dense_3_feat_in": inner, "dense_3_feat_out": s.width})
    plan.set({"attention.causal": False, "pooling_type": 1})


ENCODERS = {"bert": bert, "nomic-bert": nomic_bert, "gemma-embedding": gemma_embedding}
ARCHITECTURES = {
    "llama": llama,
    "mistral3": mistral3,
    "qwen2": qwen2,
    "qwen3": qwen3,
    "qwen3moe": qwen3,
    "qwen35": qwen35,
    "qwen35moe": qwen35,
    "gemma2": gemma2,
    "gemma3": gemma3,
    "gemma4": gemma4,
    "phi3": phi3,
    "granite": granite,
    "smollm3": llama,
    "gpt2": gpt2,
    "gpt-oss": gpt_oss,
    "qwen2vl": qwen_vl,
    "qwen3vl": qwen_vl,
    "qwen3vlmoe": qwen_vl,
    "qwen2moe": qwen2moe,
    "qwen3next": qwen3next,
    "deepseek2": deepseek2,
    "glm4": glm4,
    "glm4moe": glm4moe,
    "lfm2": lfm2,
    "lfm2moe": lfm2,
    "granitemoe": granite,
    "granitehybrid": granitehybrid,
    "nemotron_h": nemotron_h,
    "nemotron_h_moe": nemotron_h,
    "minimax-m2": minimax_m2,
    "gemma": llama,
    "olmo2": olmo2,
}
