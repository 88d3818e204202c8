"""Adapters, importance matrices and projectors are checked as what they are."""

import math
import re

import gguf
import pytest

from tools import craft, models, mutations
from tools.editing import cat, complaint
from tools.faults import add_tensors, assert_only, drop, drop_tensors, put
from tools.weights import write_adapter, write_imatrix

UP = "blk.0.ffn_up.weight"


class Companion(mutations.Model):
    def __init__(self, path):
        fields = gguf.GGUFReader(path).fields
        names = {"STRING": "string", "UINT32": "u32", "FLOAT32": "f32", "BOOL": "bool"}
        self.keys = {
            name: (names[field.types[-1].name] + "[]" * (len(field.types) - 1), field.contents())
            for name, field in fields.items()
            if not name.startswith("GGUF.")
        }
        self.tensors = {
            t.name: craft.Tensor(t.name, t.data.tobytes(), [int(n) for n in t.shape])
            for t in gguf.GGUFReader(path).tensors
        }


def adapter(folder, model, llama):
    write_adapter(folder / "c.gguf", model, [UP, "blk.1.attn_q.weight", "token_embd.weight"])
    flags = ("-m", model, "--lora", folder / "c.gguf", "-p", "a", "-n", 1, "-no-cnv", "-t", 1)
    return lambda: llama.run("completion", *flags, "--fit", "off", check=False).returncode == 0


def imatrix(folder, model, llama):
    write_imatrix(folder / "c.gguf", model)
    words = ("--imatrix", folder / "c.gguf", model, folder / "q.gguf", "Q4_0", 1)
    return lambda: llama.run("quantize", *words, check=False).returncode == 0


def projector(folder, model, llama):
    """Gemma 3's, with one layer."""
    sizes = {"embedding_length": 8, "feed_forward_length": 16, "block_count": 1, "patch_size": 2}
    sizes |= {"projection_dim": 64, "attention.head_count": 1, "image_size": 8}
    keys = [(f"clip.vision.{name}", "u32", size) for name, size in sizes.items()]
    keys += [(f"clip.vision.image_{name}", "f32[]", [0.5] * 3) for name in ("mean", "std")]
    keys += [("clip.vision.attention.layer_norm_epsilon", "f32", 1e-6)]
    keys += [
        ("general.architecture", "string", "clip"),
        ("clip.projector_type", "string", "gemma3"),
    ]
    shapes = {"v.patch_embd": [2, 2, 3, 8], "v.position_embd": [8, 16], "v.post_ln": [8]}
    shapes |= {f"v.blk.0.attn_{name}": [8, 8] for name in ("q", "k", "v", "out")}
    shapes |= {"v.blk.0.ln1": [8], "v.blk.0.ln2": [8], "v.blk.0.ffn_up": [8, 16]}
    shapes |= {"v.blk.0.ffn_down": [16, 8], "mm.input_projection": [64, 8], "mm.soft_emb_norm": [8]}
    tensors = [
        craft.Tensor(f"{name}.weight", [0.1] * math.prod(dims), dims)
        for name, dims in shapes.items()
    ]
    craft.write(folder / "c.gguf", [*keys, ("clip.has_vision_encoder", "bool", True)], tensors)
    image = folder / "image.ppm"
    image.write_bytes(b"P6 8 8 255\n" + bytes(192))
    flags = ("-m", model, "--mmproj", folder / "c.gguf", "--image", image, "-p", "a", "-n", 1)
    flags += ("--jinja", "-t", 1, "--fit", "off")
    return lambda: llama.run("mtmd-cli", *flags, check=False).returncode == 0


ROLES = {adapter: "a LoRA adapter", imatrix: "an importance matrix", projector: "a projector"}
# With the remedy as a command, where --fix has none and the file need not be made again.
FAULTS = {
    "'rope_freqs.weight' is neither": (adapter, add_tensors("rope_freqs.weight"), None),
    "'output.weight' is neither": (
        adapter,
        add_tensors("output.weight"),
        "rm tensors/output.weight",
    ),
    "lora_a' is only half": (adapter, drop_tensors(f"{UP}.lora_b"), f"rm tensors/{UP}.lora_a"),
    "has another rank": (adapter, lambda file: file.put(f"{UP}.lora_b", [1], [5, 96]), ""),
    "general.type is missing": (adapter, drop("general.type"), None),
    "adapter.type is 'LoRA'": (adapter, put("adapter.type", "string", "LoRA"), None),
    "'adapter.lora.alpha' is u32": (adapter, put("adapter.lora.alpha", "u32", 8), None),
    "general.architecture is missing": (
        adapter,
        drop("general.architecture"),
        "put metadata/general.architecture llama",
    ),
    "in_sum2' is only half": (imatrix, drop_tensors(f"{UP}.counts"), f"rm tensors/{UP}.in_sum2"),
    "'imatrix.chunk_size' is missing": (
        imatrix,
        drop("imatrix.chunk_size"),
        "put metadata/imatrix.chunk_size 512",
    ),
    "'imatrix.chunk_count' is u64": (imatrix, put("imatrix.chunk_count", "u64", 1), None),
    "'clip.vision.patch_size' is missing": (
        projector,
        drop("clip.vision.patch_size"),
        "put metadata/clip.vision.patch_size 2",
    ),
    "'clip.projector_type' is missing": (
        projector,
        drop("clip.projector_type"),
        "put metadata/clip.projector_type gemma3",
    ),
    "'clip.vision.image_size' is u64": (projector, put("clip.vision.image_size", "u64", 8), None),
    "neither clip.has_vision_encoder": (
        projector,
        drop("clip.has_vision_encoder"),
        "put metadata/clip.has_vision_encoder true",
    ),
}


@pytest.fixture
def model(tmp_path):
    return models.tiny(tmp_path / "m.gguf", template=models.CHATML)


@pytest.mark.parametrize("make", ROLES)
def test_a_sound_one_is_no_finding_and_run_says_what_it_is(tmp_path, model, llama, findings, make):
    assert make(tmp_path, model, llama)()
    assert findings(tmp_path / "c.gguf") == []
    assert f"this file is {ROLES[make]}" in complaint("run", tmp_path / "c.gguf", "a")


@pytest.mark.parametrize("finding", FAULTS)
def test_a_fault_is_found_and_mended(tmp_path, model, llama, ggufs, findings, finding):
    make, spoil, remedy = FAULTS[finding]
    is_taken, path = make(tmp_path, model, llama), tmp_path / "c.gguf"
    file = Companion(path)
    spoil(file)
    file.write(path)
    assert_only(findings(path), f"error: .*{re.escape(finding)}")
    assert not is_taken()
    if remedy == "":
        return
    overlay = f"overlay={path}.overlay"
    command, *arguments = (remedy or "check --fix").split()
    ggufs(command, "-o", overlay, path, *arguments)
    path.write_bytes(cat(path, "model.gguf", overlay))
    assert findings(path) == [] and is_taken()
