"""Writes any GGUF, however odd, byte by byte and without our own encoder.

A key is (name, type, value). Types are "u32", "string", "f32[]" and so on; an "array[]" holds
(type, value) pairs. A number given as bytes is stored as those little-endian bytes.
"""

import struct
from dataclasses import dataclass

import numpy as np

VALUE_TYPES = ["u8", "i8", "u16", "i16", "u32", "i32", "f32", "bool", "string", "array"]
VALUE_TYPES += ["u64", "i64", "f64"]
STRUCT_CODES = dict(zip(VALUE_TYPES, "BbHhIifB--Qqd", strict=True))


@dataclass
class Tensor:
    name: str | bytes
    data: object  # bytes, stored as they are, or numbers, stored as F32 in the file's order
    dims: list | None = None  # fastest first; by default one dimension of F32
    type_id: int = 0
    offset: int | None = None  # by default behind the tensor before it


class Encoder:
    def __init__(self, version, order):
        self.order = order
        self.count_type = "u32" if version == 1 else "u64"

    def count(self, number):
        return self.value(self.count_type, number)

    def type_id(self, type_name):
        return self.value("u32", VALUE_TYPES.index("array" if "[]" in type_name else type_name))

    def tagged(self, type_name, value):
        return self.type_id(type_name) + self.value(type_name, value)

    def value(self, type_name, value):
        if type_name == "string":
            encoded = value.encode() if isinstance(value, str) else value
            return self.count(len(encoded)) + encoded
        if type_name.endswith("[]"):
            element_type = type_name[:-2]
            pairs = value if element_type == "array" else ((element_type, v) for v in value)
            elements = b"".join(self.value(*pair) for pair in pairs)
            return self.type_id(element_type) + self.count(len(value)) + elements
        if isinstance(value, bytes):
            return value if self.order == "<" else value[::-1]
        return struct.pack(self.order + STRUCT_CODES[type_name], value)

    def tensor_info(self, tensor, n_bytes, offset):
        dims = [n_bytes // 4] if tensor.dims is None else tensor.dims
        shape = self.value("u32", len(dims)) + b"".join(map(self.count, dims))
        place = self.value("u32", tensor.type_id) + self.value("u64", offset)
        return self.value("string", tensor.name) + shape + place


def craft(keys=(), tensors=(), *, version=3, order="<", magic=b"GGUF"):
    """The bytes of a file, padded to its general.alignment."""
    encoder = Encoder(version, order)
    alignment = next((value for name, _, value in keys if name == "general.alignment"), 32) or 32
    header = bytearray(magic + encoder.value("u32", version))
    header += encoder.count(len(tensors)) + encoder.count(len(keys))
    for name, type_name, value in keys:
        header += encoder.value("string", name) + encoder.tagged(type_name, value)
    data = bytearray()
    for tensor in tensors:
        stored = tensor.data
        if not isinstance(stored, bytes):
            stored = np.asarray(stored, order + "f4").tobytes()
        offset = len(data) if tensor.offset is None else tensor.offset
        header += encoder.tensor_info(tensor, len(stored), offset)
        data += bytes(max(0, offset - len(data)))
        data[offset : offset + len(stored)] = stored
        data += bytes(-len(data) % alignment)
    return bytes(header + bytes(-len(header) % alignment) + data)


def write(path, *arguments, **options):
    path.write_bytes(craft(*arguments, **options))
    return path
