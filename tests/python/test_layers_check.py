"""The lint that keeps folders and modules depending one way."""

import runpy
from pathlib import Path

import pytest

LINT = runpy.run_path(Path(__file__).parents[2] / "tools/check_layers.py")
TREE = {
    "src/CMakeLists.txt": "spotweld_folder(a)\nspotweld_folder(b a)\n  spotweld_folder(c b)\n",
    "src/spotweld/c/deep/x.cpp": '#include "spotweld/a/x.h"\n#include "spotweld/c/x.h"\n',
    "python/p/__init__.py": "from p.high import f\n",
    "python/p/high.py": "import os\nfrom p import _core, low\n",
    "python/p/low.py": "",
    "python/p/_core.pyi": "",
}


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("src/spotweld/b/x.h", '#include "spotweld/a/x.h"', None),
        ("src/spotweld/b/x.h", '\n#include "spotweld/c/x.h"', "b/x.h:2: "),
        ("src/spotweld/b/x.h", '#include "../c/x.h"', "let b/ use ../"),
        ("src/spotweld/c/deep/y.h", '#include "bindings/x.h"', "let c/ use bindings/"),
        ("src/spotweld/d/x.h", "", "does not list its folder"),
        ("src/CMakeLists.txt", "spotweld_folder(a c)\nspotweld_folder(c a)", "c uses a"),
        ("python/p/low.py", "def f():\n    import p.high", "p.low uses p.high"),
        ("python/p/low.py", "from . import high", "p.low uses p.high"),
        ("python/p/low.py", "from p import f", "p uses p.high"),
    ],
)
def test_the_lint_finds_what_points_the_wrong_way(tmp_path, name, text, fault):
    for path, content in (TREE | {name: text}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(content)
    faults = LINT["include_faults"](tmp_path) + LINT["import_faults"](tmp_path)
    assert [fault in each for each in faults] == ([True] if fault else [])
