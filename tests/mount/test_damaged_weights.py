"""What `check --data` and the engine say of damaged weights, and of healthy ones that look odd."""

import os
import pty
import subprocess

import numpy as np
import pytest

from tools import models
from tools.craft import Tensor, write
from tools.editing import cat, complaint, put
from tools.models import blocks
from tools.paths import GGUFS
from tools.running import TIMEOUT, ggufs
from tools.specimens import ARCHITECTURE, write_shards
from tools.talking import Talk
from tools.weights import as_tensor, noise, npy_bytes, write_adapter, write_imatrix

UP, DOWN = "blk.0.ffn_up.weight", "blk.1.ffn_down.weight"
WIDTH = 512
KINDS = list(blocks.TYPES.values())


def findings(model, *options):
    """The lines that --data adds."""
    plain, deep = (
        ggufs("check", *flag, "-o", ",".join(options), model, check=False)
        for flag in ((), ("--data",))
    )
    lines = deep.stdout.decode().splitlines()
    assert deep.returncode == any(line.startswith("error") for line in lines), deep
    return [line for line in lines if line not in plain.stdout.decode().splitlines()]


def finding(model, *options):
    (line,) = findings(model, *options)
    return line


def random_blocks(kind, n_rows=64):
    return blocks.random(np.random.default_rng(1), kind, WIDTH * n_rows, 0.05)


def matrix(kind, data, name=UP, order="<"):
    stored = data if order == "<" else blocks.swapped(kind, data)
    dims = [WIDTH, len(data) * kind.n_elements // WIDTH]
    return Tensor(name, stored.tobytes(), dims, kind.type_id)


def language_model(path, *tensors, **options):
    return write(path, [ARCHITECTURE, ("tokenizer.ggml.model", "string", "x")], tensors, **options)


def with_scale(kind, scale, block=-3):
    data = random_blocks(kind)
    if kind.n_elements == 1:
        data[block] = blocks.from_floats(kind, [scale])
    else:
        with np.errstate(over="ignore"):
            blocks.set_scales(kind, data[block : block + 1], np.array([scale]), 0)
    return data


def first_beyond(kind, data, limit):
    """How many values gguf-py decodes to more than that, and the first."""
    with np.errstate(all="ignore"):
        found = np.flatnonzero(~(abs(blocks.decode(kind, data)) <= limit))
    return f" {len(found)} ", f"from element {found[0]}"


def zero(path, start, end=None):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes((end or path.stat().st_size) - start))


def places(model):
    rows = (line.split("\t") for line in cat(model, "info/tensors.tsv").decode().splitlines()[1:])
    return {name: (int(at), int(at) + int(size)) for name, _, _, size, at, _ in rows}


def damaged(tmp_path, values, architecture="llama", **options):
    plan = models.blueprint(architecture, **options)
    return models.write(tmp_path / "m.gguf", plan, values=values)


def with_value(value, *shape):
    values = noise(*shape) / 8
    values.flat[100] = value
    return values


@pytest.mark.parametrize("order", "<>")
def test_no_type_gives_a_finding_when_sound(tmp_path, order):
    tensors = [matrix(kind, random_blocks(kind), kind.name, order) for kind in KINDS]
    assert findings(language_model(tmp_path / "m.gguf", *tensors, order=order)) == []


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_each_fault_in_each_type(tmp_path, kind):
    def found(data, order="<", stored=None):
        tensor = matrix(kind, data, order=stored or order)
        return finding(language_model(tmp_path / "m.gguf", tensor, order=order))

    holed = random_blocks(kind, 256)
    holed.reshape(-1)[5001:12001] = 0
    assert found(holed).startswith(f"error: tensor '{UP}' has 700")
    if kind.name == "NVFP4":  # it can hold nothing else that is wrong
        return

    not_finite = with_scale(kind, 2.0**128 if kind.name == "MXFP4" else np.nan)
    if kind.name == "F8_E4M3":
        not_finite[-3] = 0x7F
    for order in "<>":
        line = found(not_finite, order)
        assert line.startswith(f"error: tensor '{UP}' has NaN or infinity")
        assert kind.name == "Q1_0" or all(p in line for p in first_beyond(kind, not_finite, 3e38))
    if kind.name == "F8_E4M3":  # its largest value is 448
        return

    # Just past the limit, and not in the last few blocks, which take another path.
    unit = (
        1 if kind.name == "Q1_0" else abs(blocks.decode(kind, with_scale(kind, 1, 9)[9:10])).max()
    )
    huge = with_scale(kind, (2048 if kind.name == "MXFP4" else 1040) / unit, 9)
    line = found(huge)
    assert line.startswith(f"warning: tensor '{UP}'") and "absurd" in line
    assert kind.name == "Q1_0" or all(part in line for part in first_beyond(kind, huge, 1024))
    assert found(with_scale(kind, 60000)).startswith(f"error: tensor '{UP}'")
    if kind.name != "MXFP4":
        assert "byte order" in found(random_blocks(kind), "<", ">")


def test_floats_from_bf16_in_the_wrong_order_are_not_taken_for_zeros(tmp_path):
    widened = (noise(8, 64).view("<u4") & 0xFFFF0000).astype(">u4")
    model = language_model(tmp_path / "m.gguf", Tensor(UP, widened.tobytes(), [64, 8]))
    assert "byte order" in finding(model)


@pytest.mark.parametrize("weights", ["F32", "Q4_K_M"])
def test_an_unfinished_download_is_one_error_and_does_not_run(tmp_path, weights):
    model = models.tiny(tmp_path / "m.gguf", weights=weights)
    tensors = places(model)
    names, start = list(tensors), tensors[UP][0] + 1111
    zero(model, start)
    line = finding(model)
    assert line.startswith(f"error: tensor '{UP}' (and ") and f"up to '{names[-1]}'" in line
    assert f"is zeros from byte 1111 of tensor '{UP}' on" in complaint("run", model, "a")


def test_a_hole_is_measured_across_the_portions_of_threads(tmp_path):
    values = np.full((1024, WIDTH), 0.1, "f4")
    values.flat[60_100:500_100] = 0
    values.flat[-1] = np.inf
    model = language_model(tmp_path / "m.gguf", as_tensor(UP, values))
    not_finite, hole = findings(model)
    assert f"in 1 value, from element {values.size - 1};" in not_finite
    assert "has 1760000 bytes of zeros in a row, from its byte 240400," in hole


def test_one_fault_in_many_tensors_is_one_finding(tmp_path):
    tensors = [as_tensor(f"t{i}", with_value(np.nan, 4, 32)) for i in range(3000)]
    line = finding(write(tmp_path / "m.gguf", [], tensors))
    assert line.startswith("error: tensor 't0' (and 2999 more, up to 't2999') has NaN")


def zero_rows(n_rows, rows):
    values = noise(n_rows, 64) / 8
    values[rows] = 0
    return values


SOUND = {
    "blk.0.attn_q.bias": np.zeros(4096),
    "blk.0.ffn_up_exps.bias": np.zeros((8, 512)),
    "blk.0.attn_norm.weight": np.zeros(4096),
    "blk.0.post_ffw_norm.weight": np.full(64, 20_000.0),
    "blk.0.ssm_a": np.full((64, 16), -1e12),
    "rope_freqs.weight": np.full(64, 1e30),
    "v.blk.0.attn_q.input_max": np.full(1, np.inf),
    "blk.0.ffn_gate.weight": zero_rows(4096, np.r_[7, 100:120, 3968:4096]),
    "position_embd.weight": zero_rows(512, np.r_[100:512]),
    "token_embd.weight": zero_rows(400, np.r_[:261, 370:400]),
    "output.weight": zero_rows(400, np.r_[:261]),
}


def test_what_healthy_models_have_is_no_finding(tmp_path):
    keys = [(name, *entry) for name, entry in models.blueprint().keys.items()]
    tensors = [as_tensor(name, values) for name, values in SOUND.items()]
    integers = np.r_[np.zeros(8000), np.full(192, 2**30)].astype("<i4")
    tensors.append(Tensor("blk.0.ids", integers.tobytes(), [128, 64], 26))
    assert findings(write(tmp_path / "m.gguf", keys, tensors)) == []


@pytest.mark.parametrize(
    ("name", "values", "start"),
    [
        (UP, np.zeros((96, 64)), "error: tensor '{}' is all zeros"),
        (UP, np.full((96, 64), -0.0), "error: tensor '{}' is all zeros"),
        (DOWN, np.zeros((64, 96)), "warning: tensor '{}' is all zeros"),
        (UP, zero_rows(96, np.r_[32:64]), "warning: tensor '{}' has 819"),
        ("token_embd.weight", zero_rows(400, np.r_[200:400]), "warning: tensor '{}' has 5120"),
        ("blk.0.attn_norm.weight", np.full(64, 1e20), "error: tensor '{}' has 64 absurd"),
    ],
)
def test_zeros_in_whole_rows_and_tensors(tmp_path, name, values, start):
    assert finding(damaged(tmp_path, {name: values})).startswith(start.format(name))


def test_zeros_that_were_quantised_are_found_by_their_scales(tmp_path):
    tensor = as_tensor(UP, np.zeros((64, 64), "f4"), "Q4_0")
    assert tensor.data.count(0x88) > 2000
    assert "is all zeros" in finding(language_model(tmp_path / "m.gguf", tensor))


def test_adapters_and_importance_matrices(tmp_path):
    model, other = models.tiny(tmp_path / "m.gguf", "qwen3moe", "Q8_0"), tmp_path / "other.gguf"
    query = "blk.0.attn_q.weight"
    write_imatrix(other, model)
    start, end = places(other)["blk.0.ffn_up_exps.weight.in_sum2"]
    zero(other, start, start + (end - start) // 6 * 5)
    assert findings(other) == []

    write_adapter(other, model, [query])
    zero(other, *places(other)[f"{query}.lora_b"])
    assert findings(other) == findings(model, f"lora={other}") == []
    with other.open("r+b") as file:
        file.seek(places(other)[f"{query}.lora_b"][0])
        file.write(np.float32("nan").tobytes())
    assert finding(other).startswith(f"error: tensor '{query}.lora_b' has NaN")
    line = finding(model, f"lora={other}")
    assert line.startswith("error: ") and query in line


def test_an_overlay_is_checked_as_it_shows(tmp_path):
    model, overlay = damaged(tmp_path, {UP: with_value(np.nan, 96, 64)}), f"overlay={tmp_path}/o"
    put(model, f"npy/{UP}.npy", npy_bytes(noise(96, 64)), overlay)
    assert findings(model, overlay) == [] != findings(model)


def test_what_is_left_of_a_model_is_checked(tmp_path):
    bad = as_tensor("bad", with_value(np.nan, 4, 32))
    unknown = Tensor("unknown", bytes(4096), [64, 64], 200)
    shards = write_shards(
        tmp_path,
        [
            [unknown],
            [as_tensor("lost", noise(8))],
            [bad, matrix(KINDS[0], random_blocks(KINDS[0]))],
        ],
    )
    shards[1].unlink()
    os.truncate(shards[2], shards[2].stat().st_size - 100)
    not_finite, zeros = findings(shards[0])
    assert not_finite.startswith(f"error: tensor 'bad' in '{shards[2].name}' has NaN")
    assert zeros.startswith(f"warning: tensor 'unknown' in '{shards[0].name}' is all zeros")


@pytest.mark.parametrize("name", ["real_model", "real_gemma", "real_gpt2"])
def test_real_models_give_no_finding(request, name):
    assert findings(request.getfixturevalue(name)) == []


def test_progress_shows_on_a_terminal(tmp_path):
    ours, theirs = pty.openpty()
    command = GGUFS, "check", "--data", models.tiny(tmp_path / "m.gguf", width=256, ffn=4096)
    subprocess.run(command, stderr=theirs, check=True, timeout=TIMEOUT)
    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert shown.startswith(b"\rchecking [") and shown.endswith(b"\r\033[K")


@pytest.mark.parametrize(
    ("name", "values", "symptom"),
    [
        (DOWN, with_value(np.nan, 64, 96), "computes NaN"),
        ("output.weight", with_value(np.nan, 400, 64), "computes NaN"),
        (UP, np.full((96, 64), 3e38), "computes NaN"),
        ("output_norm.weight", np.zeros(64), "equally likely"),
        ("output.weight", np.zeros((400, 64)), "equally likely"),
    ],
)
def test_run_names_the_tensor(tmp_path, name, values, symptom):
    said = complaint("run", damaged(tmp_path, {name: values}), "a b")
    assert symptom in said and f"tensor '{name}'" in said


def test_perplexity_names_the_tensor(tmp_path):
    name, text = "blk.1.ffn_down.weight", tmp_path / "text"
    text.write_text("a b " * 40)
    model = damaged(tmp_path, {name: np.full(96 * 64, np.nan)})
    assert f"tensor '{name}'" in complaint("perplexity", "-o", "context=32", model, text)


def test_layers_that_were_zeroed_on_purpose_still_run(tmp_path):
    model = models.tiny(tmp_path / "m.gguf")
    zero(model, places(model)["blk.1.attn_norm.weight"][0])
    assert ggufs("run", "-o", "max_tokens=2,ignore_eos", model, "a").stdout


def test_run_blames_no_tensor_for_a_key(tmp_path):
    model = models.tiny(tmp_path / "m.gguf", "granite", keys={"embedding_scale": 3e38})
    assert "no tensor looks damaged" in complaint("run", model, "a b c d e f")


def test_a_mount_names_each_tensor_in_turn_until_all_are_mended(mount, tmp_path):
    shapes = {UP: (96, 64), DOWN: (64, 96)}
    model = damaged(tmp_path, {name: with_value(np.nan, *shapes[name]) for name in shapes})
    mounted = mount(model, f"overlay={tmp_path}/o", "max_tokens=2")
    talk = Talk(mounted)
    for name, shape in shapes.items():
        assert f"tensor '{name}'" in talk.refusal("a")
        np.save(mounted / f"npy/{name}.npy", noise(*shape) / 8)
    talk.ask("a")
