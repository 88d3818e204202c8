"""The chart in docs/performance.md."""

from matplotlib import rc_context
from matplotlib.figure import Figure

COLOURS = {"prompt": "#2a6fb0", "decode": "#e08a2e"}


def draw(ratios, path):
    """`ratios` are by model and phase. Return the path."""
    figure = Figure(figsize=(7, 0.4 * len(ratios) + 1), layout="constrained")
    axes = figure.subplots()
    for shift, (phase, colour) in zip((-0.2, 0.2), COLOURS.items(), strict=True):
        places = [i + shift for i in range(len(ratios))]
        lengths = [row[phase] for row in ratios.values()]
        bars = axes.barh(places, lengths, 0.38, color=colour, label=phase)
        axes.bar_label(bars, fmt="%.2fx", padding=3, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(ratios)), list(ratios))
    axes.invert_yaxis()
    axes.set_xlabel("Speed over the peer's (median of alternating runs)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "ggufs"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
    return path
