"""An op that fails raises, and the program has made the writes before it and no others."""

# ruff: noqa: UP006, UP035  (TorchScript on Python 3.10 needs the old spellings.)
from typing import Dict, List

import pytest
import torch
from torch import Tensor, nn, randn

import spotweld
from harness.agreement import counting, in_pytorch
from harness.scripting import assert_runs, assert_scripts, jit, script


def leaf():
    return randn(8, requires_grad=True)


def made_without_grad():
    base = leaf() * 1
    with torch.no_grad():
        return base[:]


def inference_tensor():
    with torch.inference_mode():
        return randn(8)


@pytest.mark.parametrize(
    "make",
    [
        leaf,
        lambda: leaf()[:],
        lambda: (randn(2, 8, requires_grad=True) * 1).unbind()[0],
        made_without_grad,
        inference_tensor,
        lambda: randn(1).expand(8),
    ],
)
def test_a_write_that_pytorch_forbids(make):
    def directly(before, x, after):
        before.add_(1)
        x.mul_(before + 1)
        after.add_(1)
        return x * after

    def through_a_view(before, x, after):
        before.add_(1)
        x[1:].mul_(before[1:] + 1)
        after.add_(1)
        return x * after

    for f in directly, through_a_view:
        jitted, before, after = jit(f), torch.zeros(8), torch.zeros(8)
        with pytest.raises(RuntimeError, match=r"(?i)in-?place|single memory location"):
            jitted(before, make(), after)
        assert (before.tolist(), after.tolist()) == ([1] * 8, [0] * 8)
        with counting() as grown:
            jitted(before, leaf() * 1, after)
        assert grown["launched"] > 0


def test_a_tensor_that_autograd_cannot_save():
    def f(before, x, w, after):
        before.add_(1)
        y = x * w
        after.add_(1)
        return y

    before, after = torch.zeros(8), torch.zeros(8)
    with pytest.raises(RuntimeError, match="Inference tensors cannot be saved"):
        jit(f)(before, inference_tensor(), leaf(), after)
    assert (before.tolist(), after.tolist()) == ([1] * 8, [0] * 8)


@pytest.mark.parametrize(
    "left", [[], ["matmul", "matmul", "scaled_dot_product_attention"]], ids=["ours", "PyTorch's"]
)
def test_a_library_op_that_fails_after_it_waited(left):
    def f(before, x, mask, after):
        q, hidden = x @ x, mask @ mask
        before.add_(1).mul_(2)
        y = nn.functional.scaled_dot_product_attention(q, q, q, hidden)
        after.add_(1).mul_(2)
        return y

    jitted, x = jit(f, **in_pytorch(*left)), randn(1, 1, 4, 4)
    before, after = torch.zeros(8), torch.zeros(8)
    with pytest.raises(RuntimeError, match="size"):
        jitted(before, x, randn(3, 3), after)
    assert (before.tolist(), after.tolist()) == ([2] * 8, [0] * 8)
    assert_runs(jitted, f, before, x, randn(4, 4), after, fallbacks=left)


class Log(nn.Module):
    kept: List[Tensor]
    counts: Dict[str, int]

    def __init__(self):
        super().__init__()
        self.kept, self.counts = [], {}

    def forward(self, x, index):
        self.kept.append(x.sin() + 1)
        y = x.index_select(0, index) * 2
        self.counts["rows"] = 1
        self.kept.append(x)
        return y


def test_a_modules_containers_change_only_before_the_failure():
    module, x = spotweld.jit(script(Log())), randn(3)
    with counting() as grown, pytest.raises(IndexError):
        module(x, torch.tensor([3]))
    assert grown["launched"] > 0
    torch.testing.assert_close(module.kept, [x.sin() + 1])
    assert module.counts == {}


def test_an_op_whose_result_goes_unused_still_fails():
    def not_taken(x, index, is_used: bool):
        y = x[index] * 2
        return y if is_used else x.sin() + 1

    def only_measured(x, index, is_used: bool):
        return x.sin() + x.index_select(0, index).size(0)

    def only_a_pattern(x, index, is_used: bool):
        return torch.zeros_like(x.gather(0, index)) + x.sin()

    def cut_away(x, index, is_used: bool):
        return x[torch.cat([index * 0, index])][:1] + x.sin()

    def divided(x, index, is_used: bool):
        y = index // (index - 3)
        return y if is_used else x.sin() + 1

    for f in not_taken, only_measured, only_a_pattern, cut_away, divided:
        assert_scripts(f, randn(3), torch.tensor([2]), False)
        with pytest.raises((IndexError, RuntimeError), match=r"(?i)out of|zero"):
            jit(f)(randn(3), torch.tensor([3]), False)
