"""A new key gets the type that gguf-py gives it, from text alone."""

import inspect
import re

import gguf

from tools.craft import write
from tools.specimens import ARCHITECTURE

# For each kind of argument, a value whose text would be guessed to be of another type.
ARGUMENTS = {"str": "1.10", "float": 2.0, "int": 1, "bool": True, "bytes": b"\1\2"}
# What llama.cpp has beyond the pinned gguf-py: a key of each form, and those that bear on text.
NEWER = {
    "tokenizer.ggml.suppress_tokens": ("INT32[]", "7"),
    "tokenizer.ggml.normalizer.nfc": ("BOOL", "1"),
    "tokenizer.ggml.metaspace.prepend_scheme": ("STRING", "1"),
    "llama.attention.recurrent_layers": ("BOOL[]", "1\n0"),
    "llama.attention.kv_source_layers": ("UINT32[]", "1\n2"),
    "llama.attention.indexer.candidate_source_layer": ("INT32", "1"),
    "llama.expert_used_count": ("INT32[]", "1\n2"),
    "llama.expert_feed_forward_length": ("INT32[]", "1\n2"),
    "llama.ple.head_offsets": ("UINT64[]", "1\n2"),
    "llama.rope.scaling.yarn_truncate": ("BOOL", "0"),
    "prism.hadamard.sign_values": ("INT32[]", "1\n-1"),
    "prism.hadamard.weight_names": ("STRING[]", "output.weight"),
    "general.tensor_extra.prec_a4": ("BOOL[]", "1"),
    "imatrix.datasets": ("STRING[]", "1"),
}
# They take a key's name, or they are no key.
GENERIC = re.compile(r"add_(u?int\d+|float\d+|bool|string|array|key_value|tensor|tensor_info)$")


def argument(parameter):
    if parameter.name == "dense":
        return "dense_2"
    first = parameter.annotation.split("|")[0].strip()
    kind = re.search(r"(\w+)\]*$", first)[1]
    if hasattr(gguf, kind):
        value = list(getattr(gguf, kind))[1]
    else:
        value = ARGUMENTS.get(kind, {"name": "1.10"})
    return [value, value] if first.startswith(("Sequence", "list")) else value


def written_by_gguf_py(path):
    """Call every method of its writer that adds a key."""
    writer = gguf.GGUFWriter(path, "llama")
    for name, method in inspect.getmembers(writer, inspect.ismethod):
        if name.startswith("add_") and not GENERIC.match(name) and name != "add_custom_alignment":
            parameters = inspect.signature(method).parameters.values()
            method(*map(argument, parameters))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return keys_of(path)


def keys_of(path):
    """Each key's type and a text for it. Flags are 1 or 0 and whole floats have no point."""
    keys = {}
    for name, field in gguf.GGUFReader(path).fields.items():
        is_list = len(field.types) > 1
        values = field.contents() if is_list else [field.contents()]
        text = "\n".join(v if isinstance(v, str) else f"{v:g}" for v in values)
        keys[name] = field.types[-1].name + "[]" * is_list, text
    return {name: key for name, key in keys.items() if not name.startswith("GGUF.")}


def test_every_key_of_gguf_py_gets_its_type(tmp_path, mount):
    expected = written_by_gguf_py(tmp_path / "theirs.gguf") | NEWER
    assert len(expected) > 240
    mounted = mount(write(tmp_path / "ours.gguf", [ARCHITECTURE]))
    for name, (_, text) in expected.items():
        (mounted / "metadata" / name).write_text(text + "\n")
    assert keys_of(mounted.model) == expected


def test_every_name_in_gguf_py_is_known(tmp_path, ggufs):
    """In metadata.json, only a known key may be a number without a type."""
    names = {
        re.sub("{.*?}", "2", name.replace("{arch}", "llama").replace("{dense}", "dense_2"))
        for group in vars(gguf.Keys).values()
        if inspect.isclass(group)
        for holder in [group, *filter(inspect.isclass, vars(group).values())]
        for constant, name in vars(holder).items()
        if constant.isupper() and isinstance(name, str)
    }
    assert len(names) > 250
    model = write(tmp_path / "m.gguf", [ARCHITECTURE])

    def is_known(name):
        done = ggufs("put", model, "metadata.json", input=f'{{"{name}": [null]}}', check=False)
        assert done.returncode == 1
        return b"a new key needs a type" not in done.stderr

    assert not is_known("llama.unheard_of")
    assert [name for name in sorted(names) if not is_known(name)] == []


def test_no_key_of_gguf_py_is_called_a_typo(tmp_path, ggufs):
    assert len(written_by_gguf_py(tmp_path / "m.gguf")) > 150
    assert b"did you mean" not in ggufs("check", tmp_path / "m.gguf", check=False).stdout
