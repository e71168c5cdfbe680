"""Where versions of PyTorch differ, kernels follow the installed one."""

import math
from unittest import mock

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from harness.agreement import counting
from harness.gradients import compiled
from spotweld._torch import conventions as _conventions

NAN = math.nan
X, LOW, HIGH = [0, 1, 2, 3, NAN], [1] * 5, [2] * 5

# For each flag, the gradients of the three operands with PyTorch 2.16, and with 2.10.
GRADIENTS = {
    "clamp to numbers": (
        "number_bounds_pass_ties",
        lambda x, low, high: x.clamp(1, 2),
        [[0, 0, 0, 0, 0]],
        [[0, 1, 1, 0, 0]],
    ),
    "clamp to a tensor": (
        "tensor_bounds_pass_ties",
        lambda x, low, high: x.clamp_min(low),
        [[0, 0.5, 1, 1, 1], [1, 0.5, 0, 0, 1]],
        [[0, 1, 1, 1, 0], [1, 0, 0, 0, 0]],
    ),
    "clamp to tensors": (
        "tensor_bounds_pass_ties",
        torch.clamp,
        [[0, 0.5, 0.5, 0, 1], [1, 0.5, 0, 0, 0], [0, 0, 0.5, 1, 0]],
        [[0, 1, 1, 0, 0], [1, 0, 0, 0, 0], [0, 0, 0, 1, 0]],
    ),
    "fmax": (
        "fmax_favours_first",
        lambda x, low, high: x.fmax(low),
        [[0, 0.5, 1, 1, 0], [1, 0.5, 0, 0, 1]],
        [[0, 1, 1, 1, 0], [1, 0, 0, 0, 1]],
    ),
    "fmin": (
        "fmax_favours_first",
        lambda x, low, high: x.fmin(low),
        [[1, 0.5, 0, 0, 0], [0, 0.5, 1, 1, 1]],
        [[1, 1, 0, 0, 0], [0, 0, 1, 1, 1]],
    ),
}


def following(**flags):
    return mock.patch.object(_conventions, "of_version", return_value=flags)


@pytest.mark.parametrize("is_set", [False, True])
@pytest.mark.parametrize("case", GRADIENTS)
def test_gradients_at_ties(case, is_set):
    flag, op, *wanted = GRADIENTS[case]
    leaves = [torch.tensor(x, dtype=torch.float32, requires_grad=True) for x in (X, LOW, HIGH)]
    with following(**{flag: is_set}), counting() as counts:
        result = compiled(lambda *operands: op(*operands), strict=True)(*leaves)
        got = torch.autograd.grad(result, leaves[: len(wanted[0])], torch.ones(5))
    assert [x.tolist() for x in got] == wanted[is_set]
    assert counts["launched"] >= 2


@pytest.mark.parametrize("is_set", [False, True])
def test_clamping_to_nan(is_set):
    def program(x):
        return x.clamp(min=NAN), x.clamp(max=NAN), x.clamp(NAN, 1), x.clamp_max(NAN)

    x = torch.tensor([-1.0, 2.0])
    with following(ignores_lone_nan_bound=is_set), counting() as counts:
        got = compiled(program, strict=True)(x)
    lone = x if is_set else x * NAN
    torch.testing.assert_close(got, (lone, lone, x * NAN, x * NAN), equal_nan=True)
    assert counts["launched"]


def test_asking_is_apart_from_the_callers_modes():
    x = torch.ones(1, requires_grad=True)
    passes = torch.autograd.grad(x.clamp(min=1), x)[0].item() == 1
    wanted = _conventions.of_version.__wrapped__()
    assert wanted["number_bounds_pass_ties"] == passes
    pack = mock.Mock()
    hooks = torch.autograd.graph.saved_tensors_hooks(pack, pack)
    with hooks, torch.inference_mode(), torch.device("meta"), FakeTensorMode():
        assert _conventions.of_version.__wrapped__() == wanted
    pack.assert_not_called()
