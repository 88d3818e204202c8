#!/usr/bin/env python3
"""Usage: histogram.py MOUNT/npy/NAME.npy OUTPUT.png. Plots a tensor's values, whatever its type.

The tensor is mapped and read in slices, so it may be larger than memory.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

N_BINS = 200
SLICE = 1 << 22


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    source = Path(sys.argv[1])
    values = np.load(source, mmap_mode="r").reshape(-1)
    slices = [values[start : start + SLICE] for start in range(0, values.size, SLICE)]

    low, high = np.inf, -np.inf
    for part in slices:
        finite = part[np.isfinite(part)].astype(np.float64)
        low, high = finite.min(initial=low), finite.max(initial=high)
    if low > high:
        sys.exit(f"{source} has no finite values")
    edges = np.histogram_bin_edges([], N_BINS, (low, high))
    counts = np.sum([np.histogram(part, edges)[0] for part in slices], axis=0)

    figure = Figure(layout="constrained")
    axes = figure.subplots()
    axes.stairs(counts, edges, fill=True)
    axes.set(xlabel="value", ylabel="count", yscale="log")
    axes.set_title(source.stem, parse_math=False)
    figure.savefig(sys.argv[2])
    print(f"{counts.sum()} finite values of {values.size}, from {low:g} to {high:g}")


if __name__ == "__main__":
    main()
