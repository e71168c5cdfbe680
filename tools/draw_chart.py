#!/usr/bin/env python3
"""Draws the README's chart from files that `bench/scoreboard.py --json` wrote.

draw_chart.py forward.json training.json sampling.json --output docs/speed.svg
"""

import argparse
import json
import math
import statistics
import sys
from pathlib import Path

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

TITLES = {
    **dict.fromkeys(("pointwise", "reduction", "normalization"), "Forward"),
    "training": "Forward and backward",
    "model": "Whole models",
}
CAPTION = "Speed-up over the faster of eager PyTorch and Inductor, on a logarithmic scale"
TIMES = "\N{MULTIPLICATION SIGN}"

# Middle tones, which have contrast with GitHub's light and dark backgrounds alike.
INK, FASTER, SLOWER = "#737d88", "#2f81f7", "#d9822b"
STYLE = {
    "font.size": 9,
    "text.color": INK,
    "ytick.labelcolor": INK,
    "svg.fonttype": "none",  # Text stays text.
    "svg.hashsalt": "spotweld",  # The same rows give the same file.
}

Panel = tuple[str, dict[str, float]]  # A title, and each program's speed-up.


def read(paths: list[Path]) -> list[Panel]:
    """A later file's row replaces an earlier one of the same name."""
    panels: dict[str, dict[str, float]] = {}
    for path in paths:
        try:
            for row in json.loads(path.read_text("utf-8-sig")):
                if not 0 < row["speedup"] < math.inf:
                    raise ValueError(f"{row['name']} has the speed-up {row['speedup']}")
                title = TITLES.get(row["group"], row["group"].capitalize())
                panels.setdefault(title, {})[row["name"]] = row["speedup"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            sys.exit(f"{path}: cannot read the scoreboard's rows: {type(error).__name__}: {error}")
    if not panels:
        sys.exit("The files have no rows.")
    return list(panels.items())


def draw_panel(axes: Axes, title: str, speedups: dict[str, float]) -> None:
    """Bars start at the peer's speed, so that twice and half as fast are equally long."""
    names, ratios = zip(*sorted(speedups.items(), key=lambda row: row[1]), strict=True)
    bars = axes.barh(
        [name.replace("_", " ") for name in names],
        [ratio - 1 for ratio in ratios],
        left=1,
        color=[FASTER if ratio >= 1 else SLOWER for ratio in ratios],
    )
    axes.bar_label(bars, [f"{ratio:.2f}{TIMES}" for ratio in ratios], padding=3)
    axes.axvline(1, color=INK, linewidth=1)
    mean = statistics.geometric_mean(ratios)
    axes.set_title(f"{title}: geometric mean {mean:.2f}{TIMES}", size=9, weight="bold", loc="left")
    axes.set(xscale="log", ylim=(-0.5, len(names) - 0.5), frame_on=False)
    axes.xaxis.set_visible(False)
    axes.tick_params(left=False)


def draw(panels: list[Panel]) -> Figure:
    """One panel under another, all on one scale."""
    counts = [len(speedups) for _, speedups in panels]
    figure = Figure((7.5, 0.17 * sum(counts) + 0.35 * len(panels) + 0.3), layout="constrained")
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=counts)
    for axes, panel in zip(grid.flat, panels, strict=True):
        draw_panel(axes, *panel)
    ratios = [ratio for _, speedups in panels for ratio in speedups.values()]
    grid[0, 0].set_xlim(min(1, *ratios) / 1.35, max(2, *ratios) * 1.35)  # With room for labels.
    figure.supxlabel(CAPTION, size=9)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    args = parser.parse_args()
    with matplotlib.style.context(STYLE, after_reset=True):
        metadata = {"Title": CAPTION, "Date": None}
        draw(read(args.files)).savefig(args.output, transparent=True, metadata=metadata)


if __name__ == "__main__":
    main()
