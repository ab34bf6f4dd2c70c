"""Bytes per call against call number, for the longest conversation of each workload."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from benchmarks.contenders import DELTA, STOCK, TURN, Sdk

#: The two windows often coincide, so the one drawn first is wider.
_LINES = (
    (STOCK, "stock SDK", "#d55e00", 1.8),
    (TURN, 'freshspan, window="turn" (default)', "#0072b2", 2.8),
    (DELTA, 'freshspan, window="delta"', "#5fd0a5", 1.0),
)


def draw(results: Mapping[str, Mapping[Sdk, Sequence[int]]], path: Path) -> None:
    """`results` holds the size of each call, by workload and pipeline."""
    columns = 2 if len(results) == 4 else min(len(results), 3)
    rows = math.ceil(len(results) / columns)
    figure = Figure(figsize=(max(4.5 * columns, 8), 2.7 * rows + 0.6), layout="constrained")
    for number, (name, call_bytes) in enumerate(results.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        for contender, label, colour, width in _LINES:
            sizes = call_bytes[contender]
            axes.plot(range(1, len(sizes) + 1), sizes, label=label, color=colour, linewidth=width)
        axes.set_title(name, loc="left", fontweight="bold", parse_math=False)
        axes.set(xlabel="call number", ylabel="OTLP bytes per call", xlim=(0, None), ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(EngFormatter(unit="B"))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="0.9")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
