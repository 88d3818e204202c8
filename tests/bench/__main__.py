"""`make bench [BENCH="SECTION ..."] [PEER=llama-bench[:another]]`; see docs/performance.md."""

import importlib
import sys
import time

# A section is a function in a module of this folder.
SECTIONS = {
    "speed": ("engine", "speed"),
    "depth": ("engine", "depth"),
    "large": ("engine", "large"),
    "shapes": ("engine", "shapes"),
    "mixers": ("engine", "mixers"),
    "tight": ("tight", "main"),
    "types": ("engine", "types"),
    "conversations": ("serving", "conversations"),
    "batch": ("batching", "main"),
    "start": ("serving", "start"),
    "memory": ("serving", "memory"),
    "crowding": ("serving", "crowding"),
    "embedding": ("embedding", "main"),
    "load": ("load", "main"),
    "draft": ("draft", "main"),
    "draft-model": ("draft", "models"),
    "schemas": ("schemas", "main"),
    "fidelity": ("fidelity", "main"),
    "perplexity": ("perplexity", "main"),
    "tokenizing": ("tokenizing", "main"),
    "diagnose": ("diagnosing", "main"),
    "mount": ("mount", "main"),
    "read": ("read", "main"),
    "remote": ("remote", "main"),
    "edit": ("edit", "main"),
    "quantize": ("quantizing", "speed"),
    "quality": ("quantizing", "quality"),
    "convert": ("converting", "main"),
    "weights": ("weights", "main"),
    "checking": ("checking", "main"),
}


def main(names):
    for name in names:
        if name not in SECTIONS:
            sys.exit(f"bench: there is no section {name!r}; choose from {', '.join(SECTIONS)}")
    for name in names or SECTIONS:
        module, function = SECTIONS[name]
        print(f"## {name}\n", flush=True)
        began = time.monotonic()
        getattr(importlib.import_module(f"bench.{module}"), function)()
        print(f"\n({time.monotonic() - began:.0f} s)\n", flush=True)


main(sys.argv[1:])
