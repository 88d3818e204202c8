"""Scoring one text with ggufs and with llama.cpp."""

import re

from tools.running import ggufs


def both_perplexities(llama, model, text, context, n_chunks, n_threads=1):
    """Ours and theirs, each as (value, uncertainty)."""
    options = f"threads={n_threads},context={context},chunks={n_chunks}"
    ours = ggufs("perplexity", "-o", options, model, text, timeout=900).stdout
    flags = ("-c", context, "-b", context, "--chunks", n_chunks, "-t", n_threads, "--no-warmup")
    theirs = llama.run("perplexity", "-m", model, "-f", text, *flags, "--fit", "off", timeout=900)
    pattern = rb"([\d.]+) \+/- ([\d.]+)"
    outputs = (ours, theirs.stdout + theirs.stderr)
    return [tuple(map(float, re.search(pattern, output).groups())) for output in outputs]
