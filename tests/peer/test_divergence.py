"""ggufs diff --text against llama-perplexity --kl-divergence."""

import random
import re

import pytest

from tools import models
from tools.comparing import diff, diff_json
from tools.editing import cat
from tools.models import blocks
from tools.weights import decoded, noise, tensors_of

CONTEXT, N_CHUNKS = 150, 4
OPTIONS = "-o", f"threads=1,context={CONTEXT},chunks={N_CHUNKS}", "--text"


@pytest.fixture
def text(tmp_path):
    words = random.Random(1).choices("abcdefghijklmnopqrstuvwxyz", k=CONTEXT * N_CHUNKS + 9)
    (tmp_path / "text").write_text(" ".join(words).replace("z ", "z\n") + "\n")
    return tmp_path / "text"


def disturbed(model, path):
    """A copy with other odds that are also sharper, so that the divergence has a direction."""
    content, tensor = bytearray(model.read_bytes()), tensors_of(model)["output_norm.weight"]
    values = decoded(tensor) * (1.5 + 0.4 * noise(int(tensor.n_elements)))
    content[tensor.data_offset : tensor.data_offset + tensor.n_bytes] = values.tobytes()
    path.write_bytes(content)
    return path


def llamas_figures(llama, a, b, text):
    """By our names, each as (value, uncertainty)."""
    flags = "-c", CONTEXT, "-b", CONTEXT, "--chunks", N_CHUNKS, "-t", 1, "--no-warmup"
    flags += "--fit", "off", "-fa", "off", "--kl-divergence-base", text.with_suffix(".logits")
    llama.run("perplexity", "-m", a, "-f", text, *flags)
    labels = {"kl_divergence": "Mean +KLD", "same_top_token": "Same top p"}
    labels |= {"perplexity_a": r"Mean PPL\(base\)", "perplexity_b": r"Mean PPL\(Q\)"}
    # Under load it may exit before its logging thread has written the result.
    for _ in range(20):
        done = llama.run("perplexity", "-m", b, "--kl-divergence", *flags)
        printed = (done.stdout + done.stderr).decode(errors="replace")
        found = [
            re.search(label + r" *: +([\d.]+) ± +([\d.]+)", printed) for label in labels.values()
        ]
        if all(found):
            return {n: tuple(map(float, f.groups())) for n, f in zip(labels, found, strict=True)}
    raise AssertionError(printed[-2000:])


def test_the_figures_are_llamas(llama, tmp_path, text):
    a = models.tiny(tmp_path / "a.gguf")
    b = disturbed(a, tmp_path / "b.gguf")
    options = *OPTIONS, text
    ours = diff_json(*options, a, b)["text"]
    assert (ours.pop("chunks"), ours.pop("context")) == (N_CHUNKS, CONTEXT)
    ours = {name: (entry["value"], entry["uncertainty"]) for name, entry in ours.items()}
    theirs = llamas_figures(llama, a, b, text)
    share, divergence = ours.pop("same_top_token")[0], ours["kl_divergence"][0]
    # A near tie may fall the other way, at one of the 296 places.
    assert 0.2 < share < 0.9 and share == pytest.approx(
        theirs["same_top_token"][0] / 100, abs=0.004
    )
    for name, figures in ours.items():
        assert figures == pytest.approx(theirs[name], rel=2e-3), name
    backwards = diff_json(*options, b, a)["text"]["kl_divergence"]["value"]
    assert backwards != pytest.approx(divergence, rel=0.02)

    shown = diff(*options, a, b)
    assert f"\nKL divergence: {divergence:.6f} +/- " in shown
    assert f"\nsame top token: {100 * share:.2f}% +/- " in shown
    text.write_bytes(b"\xef\xbb\xbf" + text.read_bytes().replace(b"\n", b"\r\n"))
    assert diff(*options, a, b) == shown
    assert diff(*options, a, a, status=0).startswith(
        "KL divergence: 0.000000 +/- 0.000000 over 4 x 150 tokens\nsame top token: 100.00% "
    )


def test_so_is_the_small_divergence_of_a_quantisation(llama, tmp_path, text):
    a = models.tiny(tmp_path / "a.gguf")
    (b := tmp_path / "b.gguf").write_bytes(cat(a, "export/quantized/Q8_0.gguf"))
    ours = diff_json(*OPTIONS, text, a, b)["text"]["kl_divergence"]["value"]
    assert ours == pytest.approx(llamas_figures(llama, a, b, text)["kl_divergence"][0], rel=0.02)


@pytest.mark.parametrize(
    "weights", [name for name, kind in blocks.TYPES.items() if kind.n_elements > 1]
)
def test_our_rounding_is_not_counted(tmp_path, text, weights):
    """llama-perplexity multiplies in floats, and so finds none between a model and its values."""
    model = models.tiny(tmp_path / "m.gguf", "llama", weights, n_layers=1)
    (exact := tmp_path / "exact.gguf").write_bytes(cat(model, "export/quantized/F32.gguf"))
    scores = diff_json("-o", "threads=1,context=32,chunks=1", "--text", text, exact, model)["text"]
    assert scores["kl_divergence"]["value"] < 1e-6
