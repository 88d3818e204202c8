"""Ways to spoil a healthy model, each under the pattern of the one finding that it should get."""

import re

from tools import mutations
from tools.craft import Tensor
from tools.patient import MERGES, SCORES, TOKENS, TYPES, Patient, byte_pair_keys

EOS = "tokenizer.ggml.eos_token_id"
PRE = "tokenizer.ggml.pre"
SUPPRESSED = "tokenizer.ggml.suppress_tokens"


def put(name, type_name, value):
    return lambda patient: patient.keys.update({name: (type_name, value)})


def drop(name):
    return lambda patient: patient.keys.pop(name)


def edit(name, change, type_name=None):
    return lambda p: put(name, type_name or p.keys[name][0], change(p[name]))(p)


def replace(name, old, new):
    return edit(name, lambda elements: [new if e == old else e for e in elements])


def add(tensor):
    return lambda patient: patient.tensors.update(extra=tensor)


def alter(name, **fields):
    return lambda patient: vars(patient.tensors[name]).update(fields)


def store(**options):
    return lambda patient: patient.options.update(options)


def bpe(spoil):
    spoil.make = lambda: Patient(byte_pair_keys)
    return spoil


def of(variant, *spoils):
    """For a model of mutations.VARIANTS, whose tensors go by their whole names."""

    def spoil(model):
        for each in spoils:
            each(model)

    spoil.make = lambda: mutations.healthy(variant).copy()
    return spoil


def retype(name, type_name):
    return lambda m: m.put(name, m.values(name), m.tensors[name].dims, type_name)


def drop_tensors(prefix):
    return lambda m: [m.tensors.pop(name) for name in list(m.tensors) if name.startswith(prefix)]


def add_tensors(*names):
    return lambda model: [model.put(name, [1], [1]) for name in names]


def rename(old, new):
    return lambda patient: patient.keys.update({new: patient.keys.pop(old)})


def repeat(name):
    return lambda patient: patient.more_keys.append((name, *patient.keys[name]))


def append_token(patient):
    for name, element in (TOKENS, "new"), (SCORES, 0), (TYPES, 1):
        patient[name].append(element)


REFUSED = {
    "error: the file is GGUF version 1": store(version=1),
    "warning: the file is GGUF version 4": store(version=4),
    "error: the file starts with 'FUGG'": store(order=">", magic=b"FUGG"),
    "warning: the file is big-endian": store(order=">"),
    "error: general.alignment is 24": put("general.alignment", "u32", 24),
    "error: general.alignment is 0": put("general.alignment", "u32", 0),
    "error: key 'general.name' is there twice": lambda p: p.more_keys.append(
        ("general.name", "string", "x")
    ),
    "error: key 'general.alignment' is u64": put("general.alignment", "u64", 64),
    "error: a key has an empty name": put("", "u32", 1),
    "error: key 'x' is an array of arrays": put("x", "array[]", [("u8[]", [1])]),
    "error: general.architecture is missing": drop("general.architecture"),
    "error: general.architecture is 'qwen2' but": put("general.architecture", "string", "qwen2"),
    "error: general.architecture is 'llama ' but": put("general.architecture", "string", "llama "),
    "error: key 'llama.context_length' is missing": drop("llama.context_length"),
    "error: key 'llama.embedding_length' is 0": put("llama.embedding_length", "u32", 0),
    "error: key 'llama.block_count' is missing": drop("llama.block_count"),
    "error: .* has 2 elements for 1 layers": put("llama.attention.head_count", "i32[]", [2, 2]),
    "error: .* asks for 2 of 0 experts": put("llama.expert_used_count", "u32", 2),
    "error: .* is 'dynamic', on which": put("llama.rope.scaling.type", "string", "dynamic"),
    "error: .*rms_epsilon' is -1": put("llama.attention.layer_norm_rms_epsilon", "f32", -1),
    "error: .* is 8 but .* heads of 16": put("llama.rope.dimension_count", "u32", 8),
    "error: tensor 'extra.weight' has no use": add(Tensor("extra.weight", [1])),
    "error: key 'llama.vocab_size' is u64": put("llama.vocab_size", "u64", 262),
    "error: tensor 'output_norm.weight' is there twice": add(Tensor("output_norm.weight", [1])),
    "error: tensor 'n+' has too long a name": add(Tensor("n" * 64, [1])),
    "error: .* more than the 4 dimensions": alter("output_norm", dims=[32, 1, 1, 1, 1]),
    "error: .* has type Q4_0_4_4, which llama.cpp has dropped": alter("output_norm", type_id=31),
    "warning: .* has type 153, which is newer": alter("output_norm", type_id=153),
    "error: .* has type Q4_K, but its rows": alter("output_norm", type_id=12),
    "error: .* does not start where": alter("blk.0.ffn_down", offset=1 << 16),
    "error: tokenizer.ggml.model is missing": drop("tokenizer.ggml.model"),
    "error: tokenizer.ggml.model is 'Llama'": put("tokenizer.ggml.model", "string", "Llama"),
    "warning: tokenizer.ggml.model is 'spm'": put("tokenizer.ggml.model", "string", "spm"),
    "error: tokenizer.ggml.tokens is missing": drop(TOKENS),
    "error: tokenizer.ggml.tokens is empty": put(TOKENS, "string[]", []),
    "error: token 261 is a duplicate of token 260": replace(TOKENS, "▁a", "a"),
    "error: tokenizer.ggml.scores has 261 elements": edit(SCORES, lambda scores: scores[1:]),
    "error: tokenizer.ggml.token_type has 261": edit(TYPES, lambda types: types[:-1]),
    "error: .* has 263 tokens but token_embd.weight has rows for 262": append_token,
    "error: general.name is 'My Phi-3'": put("general.name", "string", "My Phi-3"),
    "warning: the byte token <0x62> is missing": replace(TOKENS, "<0x62>", "<0x62 >"),
    "error: tokenizer.ggml.merges is missing": bpe(drop(MERGES)),
    "error: tokenizer.ggml.pre is '\"gpt-2\"'": bpe(put(PRE, "string", '"gpt-2"')),
    "warning: .*'gpt-9'": bpe(put(PRE, "string", "gpt-9")),
    r"warning: .*'qwen-2', .*did you mean qwen2\?": bpe(put(PRE, "string", "qwen-2")),
    "error: tokenizer.ggml.model is empty": put("tokenizer.ggml.model", "string", ""),
    "error: key 'llama.block_count' is there twice": repeat("llama.block_count"),
    "error: .*scaling.type is 'Linear'": put("llama.rope.scaling.type", "string", "Linear"),
    "error: .* is 600, and llama.cpp aborts above 512": put("llama.block_count", "u32", 600),
    "error: .* is 1 but there are tensors up to blk.1": of(
        "llama", put("llama.block_count", "u32", 1)
    ),
    "error: .* is 3 but only 2 layers": of("llama", put("llama.block_count", "u32", 3)),
    "error: layer 1 has no tensors though later": of("smollm3", drop_tensors("blk.1.")),
    "warning: .* counts 1 for prediction .* b9222 refuses": of(
        "qwen35",
        put("qwen35.block_count", "u32", 5),
        put("qwen35.nextn_predict_layers", "u32", 1),
        put("qwen35.feed_forward_length", "i32[]", [96] * 5),
    ),
    "error: .* counts layers for prediction but no": of(
        "qwen35", put("qwen35.nextn_predict_layers", "u32", 2)
    ),
    "error: tensor 'blk.4.ffn_up.weight' of the layer for prediction": of(
        "qwen35 with a draft", drop_tensors("blk.4.ffn_up.")
    ),
    "warning: tensor 'blk.4.ssm_a' of the layer for prediction has no like": of(
        "qwen35 with a draft", add_tensors("blk.4.ssm_a")
    ),
    "error: tensor 'blk.0.ffn_up_shexp.weight' has no use": of(
        "granite", add_tensors("blk.0.ffn_up_shexp.weight")
    ),
    "warning: tensor 'blk.0.attn_q.bias' makes llama.cpp b9222": of(
        "phi3", lambda m: m.put("blk.0.attn_q.bias", [0], [64])
    ),
    "error: 3 tensors, such as 'v.post_ln.weight', are a bundled projector": of(
        "gemma3", add_tensors("v.post_ln.weight", "v.blk.9.ln1.weight", "mm.0.weight")
    ),
    "error: tensor 'output.weight' has no use in the architecture gemma2": of(
        "gemma2", lambda m: m.put("output.weight", [1], [64, 400])
    ),
    "error: tensor 'blk.0.ffn_up.weight' has no use in a model with these keys": of(
        "llama with experts", add_tensors("blk.0.ffn_up.weight")
    ),
    "error: tensor 'blk.0.attn_qkv.bias' has no use": of(
        "qwen2", add_tensors("blk.0.attn_qkv.bias")
    ),
    "error: tensor 'blk.0.attn_k.bias' has no use": of("qwen35", add_tensors("blk.0.attn_k.bias")),
    "error: tensor 'blk.1.ffn_up.bias' is missing": of("gpt2", drop_tensors("blk.1.ffn_up.bias")),
    "error: tensor 'blk.1.ffn_up.weight' is missing": of("llama", drop_tensors("blk.1.ffn_up.")),
    r"error: tensor 'output_norm.weight' \(and 1 more\) is F16": of(
        "qwen2", retype("output_norm.weight", "F16"), retype("blk.1.attn_q.bias", "BF16")
    ),
    "error: tensor 'blk.0.attn_q.weight' is F64": of("llama", retype("blk.0.attn_q.weight", "F64")),
    "error: .*sections' has 3 elements.*append 0": of(
        "qwen35", edit("qwen35.rope.dimension_sections", lambda sections: sections[:3])
    ),
    "error: .*sections' has 2 elements": of(
        "qwen35", edit("qwen35.rope.dimension_sections", lambda sections: sections[:2])
    ),
    "error: key 'qwen35.ssm.inner_size' is missing": of("qwen35", drop("qwen35.ssm.inner_size")),
    "error: key 'qwen35.ssm.inner_size' is 32 but": of(
        "qwen35", put("qwen35.ssm.inner_size", "u32", 32)
    ),
    "error: .*value_length' is missing, so llama.cpp takes 16": of(
        "qwen3", drop("qwen3.attention.value_length")
    ),
    "error: .*expert_feed_forward_length' is missing, so llama.cpp takes 48": of(
        "qwen3moe", drop("qwen3moe.expert_feed_forward_length")
    ),
    "error: .* makes 4 groups of 6 experts": of(
        "qwen3moe", put("qwen3moe.expert_group_count", "u32", 4)
    ),
    "error: .*shared_kv_layers' is 1, which leaves": of(
        "gemma4", put("gemma4.attention.shared_kv_layers", "u32", 1)
    ),
    "warning: .*pattern' has 7 elements for 6 layers, which llama.cpp b9222": of(
        "gemma4", edit("gemma4.attention.sliding_window_pattern", lambda flags: [*flags, True])
    ),
    "error: .*pattern' is 1, which leaves no layer": of(
        "gpt-oss", put("gpt-oss.attention.sliding_window_pattern", "u32", 1)
    ),
    "warning: .*pattern' is 3, which leaves no layer without": of(
        "gpt-oss", put("gpt-oss.attention.sliding_window_pattern", "u32", 3)
    ),
    "error: key 'gemma2.attention.sliding_window' is i32": of(
        "gemma2", put("gemma2.attention.sliding_window", "i32", 24)
    ),
    "warning: .*'hy_v4', which llama.cpp b9222 refuses": bpe(put(PRE, "string", "hy_v4")),
    "warning: .*k_scale' makes llama.cpp b9222 refuse": of(
        "llama", add_tensors("blk.0.attn_k.k_scale")
    ),
    "warning: .*used_count' has a value for each layer, which llama.cpp b9222": of(
        "qwen3moe", put("qwen3moe.expert_used_count", "i32[]", [0, 2])
    ),
}
RUN_WRONGLY = {
    "error: key 'llama.rope.freq_base' is 0": put("llama.rope.freq_base", "f32", 0),
    "error: key 'llama.rope.freq_base' is nan": put("llama.rope.freq_base", "f32", float("nan")),
    r"error: .*token_type' is f32\[\].*misreads": edit(TYPES, list, "f32[]"),
    "warning: tokenizer.ggml.token_type is missing": drop(TYPES),
    r"warning: token 3 \(and 255 more\) has a type": replace(TYPES, 6, 9),
    "error: tokenizer.ggml.merges is empty": bpe(put(MERGES, "string[]", [])),
    "warning: line 1 of tokenizer.ggml.merges, 'Ġa'": bpe(replace(MERGES, "Ġ a", "Ġa")),
}
# The harm is to other readers, or shows only on other text.
LOADED = {
    "warning: .*bos_token_id' is 262, outside": put("tokenizer.ggml.bos_token_id", "u32", 262),
    "warning: general.data_offset is stale": put("general.data_offset", "u64", 32),
    "warning: key .* not UTF-8": put(b"caf\xe9", "u32", 1),
    "warning: key 'general.sampling.temp' is 'hot'": put("general.sampling.temp", "string", "hot"),
    "warning: tokenizer.ggml.scores has 263": edit(SCORES, lambda scores: [*scores, 0]),
    "warning: tokenizer.ggml.scores is missing": drop(SCORES),
    "warning: .*eos_token_id is 260, the ordinary text 'a'": put(EOS, "u32", 260),
    "warning: tokenizer.ggml.eos_token_id is missing": bpe(drop(EOS)),
    "warning: tokenizer.ggml.pre is missing": bpe(drop(PRE)),
    "warning: key 'llama.context_length' is 0": put("llama.context_length", "u32", 0),
    "warning: .* did you mean 'llama.context_length'": put("llama.context_lenght", "u32", 512),
    "warning: .* did you mean 'general.name'": rename("general.name", "genral.name"),
    # The llama.cpp in llama-cpp-python 0.3.38 refuses these.
    r"warning: .*token_type' is u32\[\].*refuses.*b9222": edit(TYPES, list, "u32[]"),
    r"warning: .*scores' is u32\[\].*refuses.*b9222": put(SCORES, "u32[]", range(262)),
    r"warning: .*suppress_tokens' is u32\[\].*refuses.*b9222": put(SUPPRESSED, "u32[]", [3]),
    "warning: .* counts layers for prediction .* b9222": of(
        "llama", put("llama.nextn_predict_layers", "u32", 1)
    ),
}
HARMLESS = {
    "booleans for numbers": of("qwen35", edit("qwen35.rope.dimension_sections", list, "bool[]")),
    "version 2": store(version=2),
    "alignment": put("general.alignment", "u32", 4096),
    "no name": drop("general.name"),
    "odd key": put("Any Key/é", "f64[]", [1]),
    "descriptive key": put("general.author", "u8", 1),
    "another architecture's key": put("gemma.context_length", "string", "x"),
    "sampling as text": put("general.sampling.top_k", "string", "40"),
    "heads for each layer": put("llama.attention.head_count", "u32[]", [2]),
    "no padding token": put("tokenizer.ggml.padding_token_id", "u32", 2**32 - 1),
    "merged by llama-gguf-split": put("split.count", "u16", 0),
    "default pre-tokenizer": bpe(put(PRE, "string", "default")),
}


def twins(folder, spoil):
    """A healthy model, and the same spoiled."""
    patient = getattr(spoil, "make", Patient)()
    healthy = patient.write(folder / "healthy.gguf")
    spoil(patient)
    return healthy, patient.write(folder / "spoiled.gguf")


def assert_only(lines, pattern):
    """One fault is one finding."""
    assert len(lines) == 1 and re.match(pattern, lines[0]), lines
