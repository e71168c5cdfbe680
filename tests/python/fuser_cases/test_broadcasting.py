"""Broadcasting and layouts."""

import itertools

import pytest
import torch

from harness.cases import IMAGES, assert_never_stored, order_pairs, tol
from harness.scripting import jit


def add_twice(x, y, s: float):
    return x + y + s


def test_broadcasting_0(target):
    target.one_kernel(add_twice, target.randn(*IMAGES), target.randn(32, 32), 2.0)


def test_broadcasting_1(target):
    target.one_kernel(add_twice, target.randn(*IMAGES), target.randn(1, 32, 32), 2.0)


def test_broadcasting_2(target):
    target.one_kernel(add_twice, target.randn(4, 1, 32, 32), target.randn(8, 32, 32), 2.0)


def test_broadcasting_3(target):
    target.one_kernel(add_twice, target.randn(8, 17, 8), target.randn(8, 17, 1), 2.0)


def shared_operand(x, y, z):
    a = x + 12.0
    return (a + y) + (a + z)


def test_broadcasting_partition_logic_0(target):
    shapes = (4, 8, 6, 8), (8, 6, 8), (6, 8)
    target.one_kernel(shared_operand, *itertools.starmap(target.randn, shapes))


def test_broadcasting_partition_logic_1(target):
    shapes = (8, 6, 8), (4, 8, 6, 8), (4, 1, 6, 8)
    target.one_kernel(shared_operand, *itertools.starmap(target.randn, shapes))


def check_two_sums(target, *shapes):
    def f(x, y, z):
        a = x + 12.0
        return (a + y).sum() + (a + z).sum()

    explanation = target.one_region(f, *itertools.starmap(target.randn, shapes))
    assert "sum" in explanation.kernels[0].ops
    assert all("sum" in kernel.ops for kernel in explanation.kernels[:-1]), str(explanation)


@pytest.mark.also_emulated
def test_broadcasting_multiple_output(target):
    check_two_sums(target, (32, 32), (4, 32, 32), (4, 32, 32))


def test_broadcasting_multiple_output_shape(target):
    check_two_sums(target, (32, 32), (2, 32, 32), (4, 32, 32))


def relu_of_sum(x, y):
    return torch.relu(x + y)


def test_binary_ops_permutation(target):
    jitted = jit(relu_of_sum)
    for first, second in order_pairs():
        for shape in (7, 8, 12), (1, 8, 12), (7, 1, 12), (7, 8, 1):
            x, y = target.in_order(first, 7, 8, 12), target.in_order(second, *shape)
            target.runs(jitted, relu_of_sum, x, y, kernels=1)


def test_binary_ops_channels_last_with_bcast(target):
    x, bias = target.channels_last(4, 3, 2, 5), target.randn(2, 5)
    target.one_kernel(relu_of_sum, x, bias)
    assert jit(relu_of_sum)(x, bias).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.also_emulated
def test_channels_last_with_broadcast(target):
    def f(x, y):
        return x * y + 2.0

    jitted, x = jit(f), target.channels_last(8, 4, 10, 16)
    for shape in (1, 4, 10, 16), (8, 1, 10, 16), (8, 4, 1, 16), (8, 4, 10, 1), (8, 4, 1, 1):
        y = target.channels_last(*shape)
        target.runs(jitted, f, x, y, kernels=1)
        assert jitted(x, y).is_contiguous(memory_format=torch.channels_last)
        for a, b in (0, 1), (1, 3):
            target.runs(jitted, f, x.transpose(a, b), y.transpose(a, b), kernels=1)


def test_permutation_preservation(target):
    def reduced(x):
        return torch.relu(x).sum(0)

    def pointwise(x):
        return torch.relu(x) + 1.0

    x = target.channels_last(2, 3, 4, 5)
    target.one_region(reduced, x)
    target.one_region(pointwise, x)


def test_scalar_tensor_permuted(target):
    def f(x, y):
        return x + y

    jitted, x, y = jit(f, single_ops=True), target.in_order((2, 0, 1), 2, 3, 4), target.randn()
    target.runs(jitted, f, x, y, kernels=1)
    assert jitted(x, y).stride() == (3, 1, 6)


def test_reduction_permutation(target):
    def f(x, y, axes: list[int]):
        return (x + y).sum(axes)

    jitted = jit(f)
    for first, second in order_pairs():
        x, y = target.in_order(first, 7, 8, 12), target.in_order(second, 7, 8, 12)
        for axes in [0], [1], [2], [0, 1], [0, 2], [1, 2]:
            explanation = target.runs(jitted, f, x, y, axes, regions=1, **tol(1e-4))
            assert_never_stored(explanation, "add", "sum")
