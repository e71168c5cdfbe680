"""The examples that take derivatives inside the program follow eager's loss curve."""

import copy
import runpy
from pathlib import Path

import pytest
import torch

import spotweld
from harness.agreement import counting
from harness.contractions import aten_kernels
from harness.older_torch import skip_if_older

EXAMPLES = Path(__file__).parents[2] / "examples"


@skip_if_older("the capture of autograd.grad")
@pytest.mark.parametrize(
    ("name", "model", "loss"),
    [("burgers", "Solution", "mean_residual"), ("force_field", "ForceField", "force_error")],
)
def test_fifty_steps_follow_eager(name, model, loss):
    example = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    ours, train, compiled = example[model](), example["train"], spotweld.compile(example[loss])
    theirs = copy.deepcopy(ours)
    with counting() as counts:
        losses = train(ours, compiled, 50)
    assert losses == pytest.approx(train(theirs, example[loss], 50), rel=1e-2)
    assert losses[-1] < losses[0]
    assert counts["launched"] and not counts["fallbacks"]
    assert not aten_kernels(lambda: train(ours, compiled, 5)) & {"mm", "addmm", "tanh", "silu"}


def test_the_exact_solution_solves_burgers_equation_and_is_plotted(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "burgers.py"))
    x, t = torch.rand(50, 1) * 2 - 1, torch.rand(50, 1) * 0.9 + 0.1
    points = (each.double().requires_grad_() for each in (x, t))
    assert example["mean_residual"](example["exact"], *points) < 1e-6
    assert example["plot_error"](example["exact"], str(tmp_path / "error.png")) == 0
    assert (tmp_path / "error.png").stat().st_size > 0
