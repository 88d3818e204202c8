"""Models with real weights. Every user shares them: mount them `ro`, or copy them."""

import sys

from tools.llama import Llama
from tools.paths import CACHE, ROOT
from tools.running import locked, run

# Published GGUFs that `.ci/deps ci` unpacks, so that they do not depend on the hub.
SMOLLM2 = CACHE / "published-SmolLM2-135M-Instruct-Q4_1.gguf"
GEMMA3 = CACHE / "published-gemma-3-270m-Q4_K_M.gguf"


class Refused(Exception):
    """The hub did not serve the model."""


def converted(name, script, *arguments):
    path = CACHE / f"{name}.gguf"
    with locked(CACHE / "convert.lock"):
        if not path.exists():
            script = ROOT / "examples" / script
            done = run(sys.executable, script, path, *arguments, check=False, timeout=1800)
            complaint = done.stderr.decode(errors="replace")
            if "cannot download" in complaint:
                raise Refused(complaint[complaint.index("cannot download") :][:300])
            assert done.returncode == 0, complaint
    return path


def hub_smollm2(type_name):
    return converted(
        f"converted-SmolLM2-135M-Instruct-{type_name}", "convert.py", "--type", type_name
    )


def hub_gpt2():
    return converted("gpt2-F32", "convert_gpt2.py")


def requantized(model, type_name):
    path = model.with_suffix(f".{type_name}.gguf")
    with locked(CACHE / "requantize.lock"):
        if not path.exists():
            partial = path.with_suffix(".partial")
            Llama().run("quantize", "--allow-requantize", "--pure", model, partial, type_name, 1)
            partial.replace(path)
    return path
