"""llama.cpp's programs, our oracle."""

import json

from tools.paths import LLAMA_BIN
from tools.running import run


class Llama:
    def is_installed(self):
        return (LLAMA_BIN / "llama-completion").exists()

    def run(self, name, *arguments, **options):
        """`name` is without its prefix: "quantize", "gguf-split"."""
        return run(LLAMA_BIN / f"llama-{name}", *arguments, **options)

    def complete(self, model, prompt, n_tokens, *arguments, **options):
        """The finished process of a greedy run without a chat template or an echo."""
        # Under load it may exit before its logging thread has written all the text.
        for _ in range(100):
            done = self._complete(model, prompt, n_tokens, *arguments, **options)
            if done.returncode != 0 or done.stdout.endswith(b"\n\n"):
                return done
        raise AssertionError("llama-completion never finished its output")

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
