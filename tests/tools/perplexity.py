"""Scoring one text with ggufs and with llama.cpp."""

import re

from tools.running import ggufs

RESULT = re.compile(rb"([\d.]+) \+/- ([\d.]+)")


def both_perplexities(llama, model, text, context, n_chunks, n_threads=1):
    """Ours and theirs, each as (value, uncertainty)."""
    options = f"threads={n_threads},context={context},chunks={n_chunks}"
    ours = ggufs("perplexity", "-o", options, model, text, timeout=900).stdout
    flags = ("-c", context, "-b", context, "--chunks", n_chunks, "-t", n_threads, "--no-warmup")
    # Under load it may exit before its logging thread has written the result.
    for _ in range(20):
        done = llama.run("perplexity", "-m", model, "-f", text, *flags, "--fit", "off", timeout=900)
        if theirs := RESULT.search(done.stdout + done.stderr):
            return [tuple(map(float, found.groups())) for found in (RESULT.search(ours), theirs)]
    raise AssertionError(done.stderr.decode(errors="replace")[-2000:])
