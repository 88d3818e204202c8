"""python -m tools.saved.make OUT [FOLDER], in PyTorch's Python: see __init__.py."""

import copy
import json
import logging
import shutil
import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import transformers

from tools.saved import CONVERTER
from tools.saved.cases import CASES, STACKED
from tools.saved.tokenizing import TEXTS, save_tokenizer

SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
GPT2_SIZES = {"n_embd": 96, "n_layer": 2, "n_head": 4, "n_positions": 256, "n_ctx": 256}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 2}
QWEN_VISION = {"depth": 1, "embed_dim": 16, "hidden_size": 16, "intermediate_size": 16}
QWEN_VISION |= {"num_heads": 2, "out_hidden_size": 64, "deepstack_visual_indexes": [0]}
TEXT_CONFIGS = {
    "Gemma3ForConditionalGeneration": transformers.Gemma3TextConfig,
    "Mistral3ForConditionalGeneration": transformers.Ministral3Config,
    "Qwen2VLForConditionalGeneration": transformers.Qwen2VLTextConfig,
    "Qwen2_5_VLForConditionalGeneration": transformers.Qwen2_5_VLTextConfig,
    "Qwen3VLForConditionalGeneration": transformers.Qwen3VLTextConfig,
    "Qwen3VLMoeForConditionalGeneration": transformers.Qwen3VLMoeTextConfig,
}


def random_model(case, tokenizer):
    model_class = getattr(transformers, case.model_class)
    settings = GPT2_SIZES if case.model_class.startswith("GPT2") else SIZES
    settings = settings | {"vocab_size": 720, "pad_token_id": None} | copy.deepcopy(case.settings)
    settings |= {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    if text_config := TEXT_CONFIGS.get(case.model_class):
        vision = QWEN_VISION if case.model_class.startswith("Qwen") else VISION
        settings = {"text_config": text_config(**settings), "vision_config": dict(vision)}
    model = model_class(model_class.config_class(**settings)).eval()
    # Norms and biases start out constant, which would hide their order.
    routing = [item for item in model.named_buffers() if item[0].endswith("correction_bias")]
    for name, weights in *model.named_parameters(), *routing:
        is_norm = weights.dim() == 1 and name.endswith("weight") and "Gemma" not in case.model_class
        weights.normal_(float(is_norm), 0.12)
        weights.copy_(weights.to(getattr(torch, case.dtype)))
    model.generation_config.update(do_sample=True, temperature=0.6, top_k=20, top_p=0.9)
    return model


def make_old(path):
    config = json.loads(path.read_text())
    is_olmo = config["model_type"] == "olmo3"
    if config["model_type"] == "qwen2_vl":
        config = config.pop("text_config") | config
        config["rope_parameters"]["rope_type"] = "mrope"
    rope = config.pop("rope_parameters")
    if "full_attention" in rope:
        if not is_olmo:
            config["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        rope = rope["full_attention"]
        del config["layer_types"]
    config |= {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    if "rotary_dim" in config:
        del config["partial_rotary_factor"]
    kind = rope.pop("rope_type")
    if kind == "longrope":
        rope.pop("original_max_position_embeddings", None)
    is_type = kind in ("yarn", "longrope", "mrope") and not is_olmo
    rope["type" if is_type else "rope_type"] = kind
    config["rope_scaling"] = None if kind == "default" else rope
    path.write_text(json.dumps(config, indent=2))


def turn_experts(path):
    """As Qwen3-VL is published, and as the converter takes it."""
    tensors = safetensors.torch.load_file(path)
    for name in [name for name in tensors if ".experts." in name]:
        tensors[name] = tensors[name].mT.contiguous()
    safetensors.torch.save_file(tensors, path)


def record(model, tokenizer, results):
    ids = {text: tokenizer(text).input_ids for text in TEXTS}
    (results / "ids.json").write_text(json.dumps(ids))
    output = model(input_ids=torch.tensor([ids[TEXTS[0]]]), output_hidden_states=True)
    np.save(results / "logits.npy", output.logits[0].numpy())
    np.save(results / "hidden.npy", torch.cat(output.hidden_states[1:]).numpy())


def convert(folder, target, pre):
    """The converter knows a pre-tokenizer only with a published vocabulary, so it is told."""
    import conversion.base
    import convert_hf_to_gguf

    conversion.base.TextModel.get_vocab_base_pre = lambda *_: pre
    sys.argv = ["convert", str(folder), "--outfile", str(target)]
    convert_hf_to_gguf.main()


def main(out, published=None):
    torch.set_grad_enabled(False)
    logging.disable(logging.WARNING)
    if published:
        Path(out).mkdir()
        model = transformers.AutoModelForCausalLM.from_pretrained(published, dtype=torch.float32)
        record(model, transformers.AutoTokenizer.from_pretrained(published), Path(out))
        return
    sys.path[:0] = str(CONVERTER), str(CONVERTER / "gguf-py")
    for name, case in CASES.items():
        torch.manual_seed(1)
        results = Path(out) / name
        folder = results / "tiny-model"
        folder.mkdir(parents=True)
        tokenizer = save_tokenizer(case.tokenizer, folder, case.is_old)
        model = random_model(case, tokenizer)
        record(model, tokenizer, results)
        model.to(getattr(torch, case.dtype)).save_pretrained(folder, **case.saving)
        if case.is_old:
            make_old(folder / "config.json")
        if name == "qwen3vlmoe":
            shutil.copytree(folder, results / "stacked")
            turn_experts(folder / "model.safetensors")
        convert(folder, results / "converted.gguf", case.tokenizer)
        if name == "mixtral":
            tokenizer.save_pretrained(results / "stacked")
            model.save_pretrained(results / "stacked", **STACKED)


if __name__ == "__main__":
    main(*sys.argv[1:])
