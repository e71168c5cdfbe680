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
from xml.sax.saxutils import escape

TITLES = {
    **dict.fromkeys(("pointwise", "reduction", "normalization"), "Forward"),
    "training": "Forward and backward",
    "model": "Whole models",
}
CAPTION = ("Speed-up over the faster of eager PyTorch and", "Inductor, on a logarithmic scale.")
TIMES = "\N{MULTIPLICATION SIGN}"

# Middle tones, which have contrast with GitHub's light and dark backgrounds alike.
INK, FASTER, SLOWER = "#737d88", "#2f81f7", "#d9822b"
LINE, LINES_IN_COLUMN = 15.5, 21
LABEL_WIDTH, BARS_WIDTH, COLUMN_WIDTH = 200, 175, 420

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


def text(x: float, line: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{line * LINE + 12:.1f}"{attributes}>{escape(words)}</text>'


def draw_panel(panel: Panel, left: float, top: int, low: float, high: float) -> list[str]:
    """Bars start at the peer's speed, so that twice and half as fast are equally long."""

    def x_of(speedup: float) -> float:
        return left + LABEL_WIDTH + BARS_WIDTH * math.log(speedup / low, high / low)

    title, speedups = panel
    mean, par = statistics.geometric_mean(speedups.values()), x_of(1)
    end = left + LABEL_WIDTH - 16
    parts = [
        text(end, top, title, ' text-anchor="end" font-weight="bold" font-size="13"'),
        text(par, top, f"1{TIMES}", ' text-anchor="middle"'),
        text(par + 20, top, f"geometric mean {mean:.2f}{TIMES}", ' font-weight="bold"'),
    ]
    ranked = sorted(speedups.items(), key=lambda row: -row[1])
    for line, (name, speedup) in enumerate(ranked, top + 1):
        start, stop = sorted((par, x_of(speedup)))
        parts += [
            text(end, line, name.replace("_", " "), ' text-anchor="end"'),
            f'<rect x="{start:.1f}" y="{line * LINE + 2.5:.1f}" width="{stop - start:.1f}"'
            f' height="11" fill="{FASTER if speedup >= 1 else SLOWER}"/>',
            text(stop + 5, line, f"{speedup:.{1 if speedup >= 1.1 else 2}f}"),
        ]
    rule = f"M{par:.1f} {(top + 1) * LINE:.1f}v{len(ranked) * LINE:.1f}"
    return [*parts, f'<path d="{rule}" stroke="{INK}"/>']


def draw(panels: list[Panel]) -> str:
    speedups = [speedup for _, rows in panels for speedup in rows.values()]
    low, high = min(1, *speedups), max(2, *speedups)
    left = line = lines = 0

    def place(count: int) -> tuple[int, int]:
        """Where the next `count` lines go: under the last ones, or else in a new column."""
        nonlocal left, line, lines
        if line and line + count > LINES_IN_COLUMN:
            left, line = left + COLUMN_WIDTH, 0
        lines = max(lines, line + count)
        top, line = line, line + count + 1
        return left, top

    parts = []
    for panel in panels:
        parts += draw_panel(panel, *place(len(panel[1]) + 1), low, high)
    x, top = place(len(CAPTION))
    for number, words in enumerate(CAPTION, top):
        parts.append(text(x + COLUMN_WIDTH / 2, number, words, ' text-anchor="middle"'))

    width, height = left + COLUMN_WIDTH, math.ceil(lines * LINE) + 2
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" role="img" fill="{INK}" font-size="12"'
        ' font-family="-apple-system, Segoe UI, Helvetica, Arial, sans-serif">'
    )
    return "\n".join([opening, f"<title>{' '.join(CAPTION)}</title>", *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    args = parser.parse_args()
    args.output.write_text(draw(read(args.files)), "utf-8")


if __name__ == "__main__":
    main()
