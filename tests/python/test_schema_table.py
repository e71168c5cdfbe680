"""tools/list_schemas.py, which tells the C++ library each op's parameters."""

import runpy
from pathlib import Path

from harness.older_torch import skip_if_older

TOOL = runpy.run_path(Path(__file__).parents[2] / "tools/list_schemas.py")


@skip_if_older("some ops")
def test_the_table_is_what_the_tool_writes():
    assert TOOL["HEADER"].read_text("utf-8") == TOOL["header"](), "run tools/list_schemas.py"
