"""Runs the libFuzzer targets: python -m tools.fuzzing SECONDS [TARGET...]."""

import hashlib
import importlib
import sys

from tools.paths import BUILD, ROOT
from tools.running import program, run

TARGETS = sorted(seeds.stem for seeds in (ROOT / "tests/fuzz").glob("[!_]*.py"))
TARGETS = [name for name in TARGETS if (ROOT / f"tests/fuzz/{name}.c").exists()]


def fuzz(name, folder, *flags):
    """Fuzz from the target's seeds. The corpus and any finding are left in `folder`."""
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    module = importlib.import_module(f"fuzz.{name}")
    if hasattr(module, "set_up"):
        module.set_up(folder)
    for seed in module.seeds():
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    target = program(f"build/fuzz/tests/fuzz/{name}")
    flags = "-timeout=30", "-print_final_stats=1", *flags
    return run(target, *flags, corpus, cwd=folder, check=False, timeout=None)


def main():
    seconds, *names = sys.argv[1:]
    failed = False
    for name in names or TARGETS:
        done = fuzz(name, BUILD / "corpora" / name, f"-max_total_time={seconds}")
        log = done.stderr.decode(errors="replace").splitlines()
        failed |= done.returncode != 0
        shown = log[-60:] if done.returncode else [line for line in log if "DONE" in line]
        print(f"{name}:", *shown, sep="\n", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
