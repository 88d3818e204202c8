"""`ggufs check` against llama.cpp on seeded changes. GGUFS_CHANGES says how many."""

import functools
import os

import pytest

from tools import models, mutations
from tools.editing import cat

N_CHANGES = int(os.environ.get("GGUFS_CHANGES", "120"))
N_PARTS = 4


TEXT = "z y x 9 a bc def, q" * 2


@pytest.mark.parametrize("part", [*range(N_PARTS), "encoders"])
def test_check_agrees_with_llama_cpp(tmp_path, findings, llama, part):
    embeds = part == "encoders"
    seeds = range(N_CHANGES // N_PARTS) if embeds else range(part, N_CHANGES, N_PARTS)

    def answer(model):
        """Long enough to pass the sliding windows, and to tell a harmful change from none."""
        if embeds:
            flags = "-t", 1, "--no-warmup", "--fit", "off", "--embd-output-format", "array"
            quiet = os.environ | {"GGML_NO_BACKTRACE": "1"}
            done = llama.run("embedding", "-m", model, "-p", TEXT, *flags, check=False, env=quiet)
        else:
            done = llama.continued(model, TEXT, 48, check=False)
        return done.stdout if done.returncode == 0 else None

    @functools.cache
    def right_answer(origin):
        return answer(mutations.healthy(*origin).write(tmp_path / "healthy.gguf"))

    disagreements = []
    for seed in seeds:
        origin, model, change = mutations.mutated(
            seed, models.ENCODERS if embeds else mutations.VARIANTS
        )
        path = model.write(tmp_path / "m.gguf")
        lines, theirs = findings(path), answer(path)
        has_error = any(line.startswith("error") for line in lines)
        if theirs is None and not lines:
            disagreements.append(f"{change}: refused, and no finding")
        if has_error and theirs is not None and theirs == right_answer(origin):
            disagreements.append(f"{change}: runs rightly, but {lines}")
        if any("--fix" in line for line in lines):
            overlay = f"overlay={tmp_path}/{seed}.overlay"
            is_mended = all(
                line.startswith("fixed") for line in findings(path, "--fix", "-o", overlay)
            )
            path.write_bytes(cat(path, "model.gguf", overlay))
            if is_mended and answer(path) is None:
                disagreements.append(f"{change}: refused after --fix")
    assert disagreements == []
