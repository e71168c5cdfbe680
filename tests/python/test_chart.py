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
    rows = [
        {"name": "a<b>&", "seconds": {"eager": 8, "spotweld": 1, "openvino": 2}},
        {"name": "small_model", "seconds": {"eager": 1, "spotweld": 2}},
    ]
    (path := tmp_path / "rows.json").write_text(json.dumps(rows))
    return path


def test_each_mark_is_an_engines_speed_up_over_eager(rows):
    (axes,) = CHART["draw"](CHART["read"](rows)).axes
    ours, theirs = (marks.get_offsets().tolist() for marks in axes.collections)
    assert (ours, theirs) == ([[8, 0], [0.5, 1]], [[4, 0]])
    assert [x.get_text() for x in axes.get_yticklabels()] == ["a<b>&", "small model"]


def test_the_file_has_names_and_means_as_text(rows, monkeypatch):
    output = rows.with_name("chart.svg")
    monkeypatch.setattr(sys, "argv", ["draw_chart.py", str(rows), "-o", str(output)])
    CHART["main"]()
    texts = {x.text.rstrip(CHART["TIMES"]) for x in ElementTree.parse(output).findall(".//{*}text")}
    assert {"a<b>&", "Spotweld: 2.00", "OpenVINO: 4.00"} <= texts


@pytest.mark.parametrize(
    "text", ["[", '[{"name": "a"}]', '[{"name": "a", "seconds": {"eager": 0}}]']
)
def test_a_bad_file_is_named(tmp_path, text):
    (path := tmp_path / "rows.json").write_text(text)
    with pytest.raises(SystemExit, match=r"rows\.json: cannot read"):
        CHART["read"](path)
