"""tools/draw_chart.py, which draws the README's chart."""

import json
import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest

CHART = runpy.run_path(Path(__file__).parents[2] / "tools/draw_chart.py")


def test_bars_measure_the_ratio_from_the_peers_line(tmp_path):
    speedups = {"a<b>&": 4.0, "twice": 2.0, "half": 0.5}
    rows = [{"name": name, "group": "pointwise", "speedup": x} for name, x in speedups.items()]
    (path := tmp_path / "rows.json").write_text(json.dumps(rows))
    svg = ElementTree.fromstring(CHART["draw"](CHART["read"]([path])))

    assert {"a<b>&", "4.0", "0.50"} <= {text.text for text in svg.findall("{*}text")}
    four, two, half = ((float(r.get("x")), float(r.get("width"))) for r in svg.findall("{*}rect"))
    assert [four[1] / 2, half[1]] == pytest.approx([two[1]] * 2, abs=0.1)
    assert [four[0], sum(half)] == pytest.approx([two[0]] * 2, abs=0.2)


@pytest.mark.parametrize("text", ["[", '[{"name": "a"}]', '[{"name": "a", "speedup": 0}]'])
def test_a_bad_file_is_named(tmp_path, text):
    (path := tmp_path / "rows.json").write_text(text)
    with pytest.raises(SystemExit, match=r"rows\.json: cannot read"):
        CHART["read"]([path])
