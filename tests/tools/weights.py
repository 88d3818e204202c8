"""Tensors as gguf-py reads them, and the files that go with a model: adapters and importance."""

import io

import gguf
import numpy as np

from tools import craft
from tools.specimens import ARCHITECTURE

ENCODABLE = ["F32", "F16", "BF16", "Q8_0", "Q6_K", "Q5_K", "Q5_1", "Q5_0", "Q4_K", "Q4_1", "Q4_0"]
MIXES = ["Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0", "F16", "BF16", "F32"]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def npy_bytes(array, **options):
    np.save(stream := io.BytesIO(), array, **options)
    return stream.getvalue()


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def decoded(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type).reshape(tuple(tensor.shape[::-1]))


def as_tensor(name, values, type_name="F32"):
    """Encoded by gguf-py, little-endian unless it is F32."""
    kind = gguf.GGMLQuantizationType[type_name]
    data = values if type_name == "F32" else gguf.quantize(values, kind).tobytes()
    return craft.Tensor(name, data, list(values.shape[::-1]), int(kind))


def write_weights(path, **options):
    """Three tensors, of which `q` and `h` have several pages."""
    tensors = [
        as_tensor("q", noise(64, 256), "Q8_0"),
        as_tensor("h", noise(40, 256, seed=1), "F16"),
    ]
    return craft.write(path, [ARCHITECTURE], [*tensors, as_tensor("f", noise(3, 5))], **options)


def write_adapter(path, model, names, *, rank=4, alpha=8.0, seed=0, type_name="F32", keys=None):
    """Returns what it adds to each of those tensors at scale 1."""
    reader, tensors, changes = gguf.GGUFReader(model), [], {}
    shapes = {tensor.name: [int(n) for n in tensor.shape[::-1]] for tensor in reader.tensors}
    for number, name in enumerate(names):
        *slices, n_rows, width = shapes[name]
        a = noise(*slices, rank, width, seed=[seed, number, 0]) / width**0.5
        b = noise(*slices, n_rows, rank, seed=[seed, number, 1]) / 8
        a, b = (factor.astype("f2").astype("f4") for factor in (a, b))
        changes[name] = b @ a * (alpha / rank if alpha else 1)
        if name == "token_embd.weight":
            a, b = b, a.T.copy()
        tensors += [
            as_tensor(f"{name}.lora_a", a, type_name),
            as_tensor(f"{name}.lora_b", b, type_name),
        ]
    all_keys = {
        "general.architecture": ("string", reader.fields["general.architecture"].contents()),
        "general.type": ("string", "adapter"),
        "adapter.type": ("string", "lora"),
        "adapter.lora.alpha": ("f32", alpha),
    }
    craft.write(
        path, [(name, *entry) for name, entry in (all_keys | (keys or {})).items()], tensors
    )
    return changes


def write_imatrix(path, model):
    """Returns the very uneven importance of each layer's matrices, as [experts][1][columns]."""
    tensors, importance = [], {}
    for number, (name, tensor) in enumerate(tensors_of(model).items()):
        if name.startswith("blk.") and name.endswith("weight") and len(tensor.shape) > 1:
            n_experts = int(np.prod(tensor.shape[2:]))
            columns = np.exp(2 * noise(n_experts, int(tensor.shape[0]), seed=number))
            tensors += [as_tensor(f"{name}.in_sum2", 8 * columns)]
            tensors += [as_tensor(f"{name}.counts", np.full((n_experts, 1), 8.0))]
            importance[name] = columns[:, None, :]
    keys = [("general.type", "string", "imatrix"), ("imatrix.datasets", "string[]", ["noise"])]
    keys += [("imatrix.chunk_count", "u32", 1), ("imatrix.chunk_size", "u32", 8)]
    craft.write(path, keys, tensors)
    return importance


def squared_error(exact, model, importance=None):
    """Over all tensors, each column weighted by its importance where it has one."""
    total = 0.0
    for name, tensor in tensors_of(model).items():
        errors = np.square(decoded(tensor) - decoded(exact[name]))
        if importance and name in importance:
            errors = errors * importance[name]
        total += errors.sum(dtype=np.float64)
    return total
