"""llama.cpp's programs, our oracle."""

import json
import re

from tools.paths import LLAMA_BIN
from tools.running import run


def prompt_tokens(done):
    """The ids that a run with --verbose-prompt listed."""
    return re.findall(rb"(\d+) -> '", done.stderr)


class Llama:
    def is_installed(self):
        return (LLAMA_BIN / "llama-completion").exists()

    def run(self, name, *arguments, **options):
        """`name` is without its prefix: "quantize", "gguf-split"."""
        return run(LLAMA_BIN / f"llama-{name}", *arguments, **options)

    def complete(self, model, prompt, n_tokens, *arguments, **options):
        """The finished process of a greedy run without a chat template or an echo."""
        # Under load its log may end early or repeat an entry, so two whole runs must agree.
        seen = []
        for _ in range(100):
            done = self._complete(model, prompt, n_tokens, *arguments, **options)
            printed = prompt_tokens(done), done.stdout
            if done.returncode != 0 or printed in seen:
                return done
            if done.stdout.endswith(b"\n\n"):
                seen.append(printed)
        raise AssertionError("llama-completion never gave the same whole output twice")

    def _complete(self, model, prompt, n_tokens, *arguments, **options):
        return self.run(
            "completion",
            *("-m", model, "-p", prompt, "-n", n_tokens, "-c", 256, "-t", 1, "--temp", 0),
            *("-no-cnv", "--no-display-prompt", "--no-warmup", "--no-escape", "--fit", "off"),
            *arguments,
            **options,
        )

    def loads(self, model):
        """Whether it loads the whole model and generates a token."""
        return self._complete(model, "a", 1, check=False).returncode == 0

    def tokenize(self, model, text):
        """With special tokens parsed and no BOS."""
        flags = ("--stdin", "--ids", "--no-bos", "--no-escape", "--log-disable")
        return json.loads(self.run("tokenize", "-m", model, *flags, input=text).stdout)
