"""Views, and writes through them."""

import math
import random

import pytest
import torch

from harness.scripting import jit, ops_of


def random_reshape(rng):
    """Two groupings of the same factors, with axes of size 1 among them."""

    def grouping(factors, rank):
        cuts = sorted(rng.choices(range(len(factors) + 1), k=rank - 1))
        return [math.prod(factors[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]

    factors = rng.choices([2, 3, 5], k=4)
    return grouping(factors, rng.randint(1, 4)), grouping(factors, rng.randint(1, 4))


def test_view(target):
    def of_sum(x, bias, shape: list[int]):
        return torch.relu((x + bias).view(shape))

    def before_write(x, bias, shape: list[int]):
        v = x.view(shape)
        x.add_(bias)
        return torch.relu(v), v

    rng = random.Random(0)
    cases = [([2, 3, 4, 5], [-1, 4, 5]), *(random_reshape(rng) for _ in range(20))]
    pure, writing = jit(of_sum), jit(before_write)
    for before, after in cases:
        args = target.randn(*before), target.randn(*before), after
        target.runs(pure, of_sum, *args, kernels=1)
        target.runs(writing, before_write, *args)


def test_squeeze(target):
    def of_sum(x, bias):
        return torch.relu((x + bias).squeeze())

    def before_write(x, bias):
        v = x.squeeze()
        x.add_(bias)
        return torch.relu(v), v

    pure, writing = jit(of_sum), jit(before_write)
    for shape in (1, 6, 1, 2, 2, 5, 1), (3, 6, 1, 2, 1, 5, 4):
        target.runs(pure, of_sum, target.randn(*shape), target.randn(*shape), kernels=1)
        target.runs(writing, before_write, target.randn(*shape), target.randn(*shape))


@pytest.mark.also_emulated
def test_unsqueeze(target):
    def of_sum(x, bias):
        return torch.relu((x + bias).unsqueeze(0))

    def before_write(x, bias):
        v = x.unsqueeze(0)
        x.add_(bias)
        return torch.relu(v), v

    args = target.randn(2, 3, 4, 5), target.randn(2, 3, 4, 5)
    target.one_kernel(of_sum, *args)
    target.one_region(before_write, *args)


def test_squeeze_negative_dim(target):
    def f(x):
        return (x + 1.0).squeeze(-2) * 2.0

    target.one_kernel(f, target.randn(4, 24, 1, 2))


@pytest.mark.also_emulated
def test_chunk(target):
    def f(x, y, z, q):
        a, b = torch.chunk(x + q, 2)
        return torch.relu((a + b + y) * z)

    target.one_kernel(f, *(target.randn(rows, 8) for rows in (4, 2, 2, 4)))


def test_shape_expression(target):
    def f(x, how: int):
        t = torch.relu(x)
        if how == 0:
            t = t.unsqueeze(1)
        elif how == 1:
            t = t.squeeze()
        elif how == 2:
            t = t.squeeze(-2)
        else:
            t = t.squeeze(1)
        return t + 1.0, list(t.size())

    jitted = jit(f)
    for how in range(4):
        [kernel] = target.runs(jitted, f, target.randn(4, 2, 1, 3), how, kernels=1).kernels
        assert kernel.ir.count("buffer") == 2, "one read and one write"


def test_inplace_removal(target):
    def f(x):
        o = x.softmax(0)
        o += x
        return o.relu_()

    assert ops_of(target.one_region(f, target.randn(4, 2))) == [["softmax", "add_", "relu_"]]
