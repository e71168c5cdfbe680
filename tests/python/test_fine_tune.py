import runpy
from pathlib import Path

from harness.agreement import counting

EXAMPLE = Path(__file__).parents[2] / "examples" / "fine_tune.py"


def test_the_example_learns_its_second_task():
    with counting() as grown:
        losses = runpy.run_path(str(EXAMPLE))["losses"]
    assert losses[-1] < 0.2 < 2 < losses[0]
    assert grown["launched"] > 10 * len(losses) and grown["fallbacks"] == 0
