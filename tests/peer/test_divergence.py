"""ggufs diff --text against llama-perplexity --kl-divergence."""

import random
import re

import pytest

from tools import models
from tools.comparing import diff, diff_json
from tools.weights import decoded, noise, tensors_of

CONTEXT, N_CHUNKS = 150, 4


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
    options = "-o", f"threads=1,context={CONTEXT},chunks={N_CHUNKS}", "--text", text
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
