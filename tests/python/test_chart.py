"""tools/draw_chart.py, which draws the README's chart."""

import json
import runpy
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

CHART = runpy.run_path(Path(__file__).parents[2] / "tools/draw_chart.py")


@pytest.fixture
def rows(tmp_path):
    speedups = {"a<b>&": 8.0, "as_fast_again": 2.0, "half": 0.5}
    rows = [{"name": name, "group": "pointwise", "speedup": x} for name, x in speedups.items()]
    rows.append({"name": "step", "group": "training", "speedup": 2.0})
    (path := tmp_path / "rows.json").write_text(json.dumps(rows))
    return path


def test_bars_measure_the_ratio_from_the_peers_line(rows):
    figure = CHART["draw"](CHART["read"]([rows]))
    figure.draw_without_rendering()
    forward, training = figure.axes
    half, two, eight, step = (x.get_window_extent() for x in (*forward.patches, *training.patches))

    assert [x.get_text() for x in forward.get_yticklabels()] == ["half", "as fast again", "a<b>&"]
    assert [half.width, eight.width / 3, step.width] == pytest.approx([two.width] * 3)
    assert [half.x1, eight.x0, step.x0] == pytest.approx([two.x0] * 3)


def test_the_file_has_names_ratios_and_means_as_text(rows, monkeypatch):
    output = rows.with_name("chart.svg")
    monkeypatch.setattr(sys, "argv", ["draw_chart.py", str(rows), "-o", str(output)])
    CHART["main"]()
    texts = {x.text.rstrip(CHART["TIMES"]) for x in ElementTree.parse(output).findall(".//{*}text")}
    assert {"a<b>&", "8.00", "0.50", "Forward: geometric mean 2.00"} <= texts


@pytest.mark.parametrize("text", ["[", '[{"name": "a"}]', '[{"name": "a", "speedup": 0}]'])
def test_a_bad_file_is_named(tmp_path, text):
    (path := tmp_path / "rows.json").write_text(text)
    with pytest.raises(SystemExit, match=r"rows\.json: cannot read"):
        CHART["read"]([path])
