#!/usr/bin/env python3
"""Draws the README's chart from a file that `bench/engines.py --json` wrote.

draw_chart.py engines.json --output docs/speed.svg
"""

import argparse
import json
import math
import statistics
import sys
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure

CAPTION = "Speed-up over eager PyTorch, on a logarithmic scale"
TIMES = "\N{MULTIPLICATION SIGN}"

# Middle tones, which have contrast with GitHub's light and dark backgrounds alike.
INK = "#737d88"
ENGINES = {
    "spotweld": ("Spotweld", "#2f81f7", "o"),
    "inductor": ("Inductor", "#d9822b", "v"),
    "frozen": ("Inductor, frozen", "#d9822b", "^"),
    "onnxruntime": ("ONNX Runtime", "#3fa45b", "s"),
    "openvino": ("OpenVINO", "#a371f7", "D"),
}
STYLE = {
    "font.size": 9,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    "svg.fonttype": "none",  # Text stays text.
    "svg.hashsalt": "spotweld",  # The same rows give the same file.
}

Speedups = dict[str, dict[str, float]]  # By model, and then by engine.


def read(path: Path) -> Speedups:
    models: Speedups = {}
    try:
        for row in json.loads(path.read_text("utf-8-sig")):
            seconds = row["seconds"]
            if not all(0 < x < math.inf for x in seconds.values()):
                raise ValueError(f"{row['name']} has the times {seconds}")
            models[row["name"]] = {
                x: seconds["eager"] / seconds[x] for x in ENGINES if x in seconds
            }
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        sys.exit(f"{path}: cannot read the benchmark's rows: {type(error).__name__}: {error}")
    if not models:
        sys.exit(f"{path}: cannot read any rows.")
    return models


def draw(models: Speedups) -> Figure:
    """A line for each model, with a mark for each engine. The legend has their geometric means."""
    figure = Figure((7.5, 0.26 * len(models) + 1.3), layout="constrained")
    axes = figure.subplots()
    for engine, (name, colour, marker) in ENGINES.items():
        points = {y: x[engine] for y, x in enumerate(models.values()) if engine in x}
        if not points:
            continue
        label = f"{name}: {statistics.geometric_mean(points.values()):.2f}{TIMES}"
        is_ours = engine == "spotweld"
        axes.scatter(
            list(points.values()),
            list(points),
            s=60 if is_ours else 24,
            marker=marker,
            label=label,
            edgecolors=colour,
            facecolors=colour if is_ours else "none",
        )
    axes.axvline(1, color=INK, linewidth=1)
    axes.set(xscale="log", xlabel=CAPTION, ylim=(len(models) - 0.5, -0.5), frame_on=False)
    limits, ticks = axes.get_xlim(), [0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12]
    axes.set_xticks(ticks, [f"{x:g}{TIMES}" for x in ticks])
    axes.set_yticks(range(len(models)), [name.replace("_", " ") for name in models])
    axes.set_xlim(limits)
    axes.minorticks_off()
    axes.grid(axis="y", color=INK, alpha=0.25)
    axes.tick_params(left=False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, title="Geometric means")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    args = parser.parse_args()
    with matplotlib.style.context(STYLE, after_reset=True):
        metadata = {"Title": CAPTION, "Date": None}
        draw(read(args.file)).savefig(args.output, transparent=True, metadata=metadata)


if __name__ == "__main__":
    main()
