"""Ops that are given the tensors to write to."""

import pytest
import torch
from torch import randn

import spotweld
from harness.agreement import assert_matches_eager, assert_same_values, counting
from harness.gradients import compiled
from harness.scripting import assert_scripts, jit


@pytest.mark.also_emulated
def test_a_chain_through_buffers_is_one_kernel():
    def f(x, y, out):
        work = torch.empty_like(x)
        torch.mul(x, y, out=work)
        torch.exp(work, out=work)
        return torch.add(work, x, alpha=2, out=out)

    assert_matches_eager(f, randn(3, 5), randn(5), randn(3, 5), kernels=1)


def test_one_rule_serves_all_kinds_of_op(chosen_target):
    def f(x, z, sums, square, joined, values, places):
        torch.sum(x, 1, out=sums)
        torch.mm(x, x.t(), out=square)
        torch.cat([x, x * 2], out=joined)
        torch.mul(z, 1j, out=z)
        return tuple(torch.max(square, 0, out=(values, places))), sums + 1

    outs = randn(3), randn(3, 3), randn(6, 5), randn(3), torch.zeros(3, dtype=torch.long)
    inputs = randn(3, 5), randn(4, dtype=torch.cfloat)
    assert_matches_eager(f, *inputs, *outs, fallbacks=chosen_target.library("mm"))


def test_a_result_is_rounded_and_then_cast():
    def f(x, wide, flags):
        torch.div(x, 3, out=wide)
        torch.gt(x, 0, out=flags)

    outs = torch.zeros(9, dtype=torch.float64), torch.zeros(9, dtype=torch.int32)
    assert_matches_eager(f, randn(9).half(), *outs, kernels=1, rtol=0, atol=0)


def test_pytorch_runs_what_ops_do_not_treat_alike():
    def f(x, wide):
        torch.sum(x * 2, 0, out=wide)  # It adds in the wider dtype.
        torch.cumsum(x, 1, out=x)
        return x + wide

    assert_matches_eager(f, randn(3, 5), randn(5).double(), fallbacks=["sum", "cumsum"])


def scale_into(x, out):
    return torch.mul(x.sin(), x, out=out) + 1


def add_into(x, out):
    return torch.add(x, x, out=out) * 2


def test_in_a_script():
    assert_scripts(scale_into, randn(3, 5), randn(5, 3).t(), kernels=1)


@pytest.mark.parametrize("way_in", [compiled, spotweld.compile, jit])
def test_an_empty_tensor_is_resized(way_in):
    x, ours, eagers = randn(5, 3).t(), torch.empty(0), torch.empty(0)
    got = way_in(scale_into)(x, ours)
    assert_same_values((ours, got), (eagers, scale_into(x, eagers)))


@pytest.mark.parametrize("way_in", [compiled, jit])
def test_mistakes_raise_as_in_eager(way_in):
    program, x = way_in(add_into), randn(8)
    with counting() as grown:
        program(x[:4], x[4:])
    assert grown["launched"]
    before = x.clone()
    for args, message in [
        ((x[:4], x[1:5]), "single memory location"),
        ((x[:4], x[:1].expand(4)), "single memory location|share memory"),
        ((x[:4], x[:4].long()), "can't be cast"),
        ((randn(4, requires_grad=True), x[4:]), "automatic differentiation"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            program(*args)
    assert torch.equal(x, before)


def test_autograd_learns_of_the_write():
    out = randn(4)
    loss = (out * randn(4, requires_grad=True)).sum()
    compiled(scale_into, strict=True)(randn(4), out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
