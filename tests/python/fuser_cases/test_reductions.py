"""Reductions, and how regions are cut round them and round library calls."""

import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import spotweld
from harness.agreement import counting, in_pytorch
from harness.cases import assert_never_stored, bf16, f16, f32, f64, new_kernels, tol
from harness.scripting import jit, ops_of, script, trace

REDUCED = {
    (7, 8, 12): (7, 8, 12),
    (12, 8, 7, 9, 15): (4, 2, 7, 3, 15),
    (128, 16, 8, 32): (32, 4, 3, 32),
}


@pytest.mark.parametrize("shape", REDUCED, ids=str)
def test_reduction(target, shape):
    def f(x, y, axes: list[int], keepdim: bool):
        return (x + y).sum(axes, keepdim)

    shape = target.scale(shape, REDUCED[shape])
    jitted, x, y = jit(f), target.randn(*shape), target.randn(*shape)
    for count, keepdim in itertools.product(range(1, len(shape)), [False, True]):
        for axes in itertools.combinations(range(len(shape)), count):
            explanation = target.runs(jitted, f, x, y, axes, keepdim, regions=1, **tol(1e-4))
            assert_never_stored(explanation, "add", "sum")


def test_reduction_dtypes_axis(target):
    ops = torch.sum, torch.mean, torch.amax, torch.var, torch.std
    for op, dtype, axis in itertools.product(ops, [f16, f32, f64], [-1, 2, 0]):

        def f(x, op=op, axis=axis):
            return op(x * 2.0, dim=[axis])

        x = target.randn(8, 4, 16, dtype=dtype)
        limits = {"rtol": 1e-3, "atol": 1e-4} if dtype == f16 else tol(1e-4)
        target.runs(spotweld.jit(trace(f, x)), f, x, regions=1, **limits)
    # Summed in f16, this would stop at 2048.
    ones = torch.full((5000,), 0.5, dtype=f16, device=target.device)
    assert spotweld.jit(trace(lambda x: (x * 2.0).sum(), ones))(ones) == 5000


@pytest.mark.also_emulated
def test_reduction_multiple_output(target):
    def f(x, y, s: float, z):
        a = x * y * s * z
        return a, a.sum(2)

    jitted = jit(f)
    for make in target.randn, target.channels_last:
        x, y, z = (make(8, 4, 10, 16) for _ in "xyz")
        target.runs(jitted, f, x, y, 0.5, z, regions=1, **tol(1e-5))


def test_sum_to_one(target):
    def f(x):
        return (x + 1.0).sum([0, 1, 2])

    target.one_region(f, target.randn(4, 5, 6))


def test_single_reduction_broadcast(target):
    def f(x, y, z):
        return (x + y + z).sum(0)

    target.one_region(f, target.randn(7, 4, 8), target.randn(4, 8), target.randn(1, 4, 8))


def test_trivial_reduction(target):
    def f(x):
        return (x + 1.0).sum(0).sum(0)

    target.one_region(f, target.randn(1, 4, 8))


def test_sum_to_size(target):
    def f(x, y, size: list[int]):
        return (x + y).sum_to_size(size)

    jitted = jit(f)

    def growth(*shape):
        with counting() as grown:
            target.runs(jitted, f, *(target.randn(*shape) for _ in "xy"), [shape[1], 1], regions=1)
        return grown

    growth(5, 7, 20)
    assert not new_kernels(growth(6, 9, 28))
    growth(2, 4, 4)
    assert not new_kernels(growth(2, 5, 8))


def test_pw_single_reduction_partition(target):
    def f(x, y, z):
        return (x + y).sum(0) + z

    target.one_region(f, *(target.randn(2, 2, 2) for _ in "xyz"))


@pytest.mark.also_emulated
def test_normalization_partition(target):
    def f(x, y, z, mean, variance):
        return F.batch_norm((x + y).softmax(0) + z, mean, variance, training=True)

    tensors = [target.randn(3, 8, 5) for _ in "xyz"]
    target.one_region(f, *tensors, target.randn(8), target.randn(8).abs())


def test_sibling_fusion(target):
    def pointwise(x):
        return x + 1.0, x * 0.5

    def reductions(x, y):
        return x.sum(0), (x * y).sum(0)

    target.one_kernel(pointwise, target.randn(2, 5))
    target.one_kernel(reductions, target.randn(2, 5), target.randn(2, 5), regions=1)


def test_sibling_fusion_no_scalar_inputs(target):
    def f(x, y):
        return x + 1.0, y - 1.0

    explanation = target.runs(jit(f), f, target.randn(2, 5), target.randn(3))
    assert sorted(ops_of(explanation)) == [["add"], ["sub"]]


def relu_of_linear(x, w, b):
    return torch.relu(F.linear(x, w, b))


def test_linear(target):
    args = target.randn(4, 2), target.randn(8, 2), target.randn(8)
    target.one_kernel(relu_of_linear, *args, fallbacks=target.library("linear"))


def test_linear_1d_weight_mismatch_bias_dtype(target):
    jitted, w = jit(relu_of_linear, single_ops=True), target.randn(4, dtype=f16)
    accepted = 0
    for shape, bias in itertools.product([(4,), (3, 4), (2, 3, 4)], [(), (1,)]):
        args = target.randn(*shape, dtype=f16), w, target.randn(*bias, dtype=f32)
        try:
            assert relu_of_linear(*args).dtype == f16
        except RuntimeError:
            with pytest.raises(RuntimeError):
                jitted(*args)
        else:
            target.runs(jitted, relu_of_linear, *args, kernels=1, fallbacks=["linear"])
            accepted += 1
    assert 0 < accepted < 6


def test_conv2d_bias(target):
    def biased(x, w, b):
        return torch.relu(torch.conv2d(x, w, b))

    def unbiased(x, w):
        return torch.relu(torch.conv2d(x, w))

    def alone(x, w, b):
        return torch.conv2d(x, w, b)

    x, w, b = target.randn(4, 5, 3, 3), target.randn(2, 5, 2, 2), target.randn(2)
    with spotweld.config(**in_pytorch("conv2d")):
        target.one_kernel(biased, x, w, b, fallbacks=["conv2d"])
        target.one_kernel(unbiased, x, w, fallbacks=["conv2d"])
        target.runs(jit(alone), alone, x, w, b, kernels=0, fallbacks=["conv2d"])

    left = target.library("conv2d")
    launches = len(target.explain(jit(alone), x, w, b).kernels)
    target.runs(jit(alone), alone, x, w, b, kernels=launches, fallbacks=left)
    # Beside our own convolution, the activation needs no kernel.
    target.one_region(biased, x, w, b, kernels=launches + len(left), fallbacks=left)
    target.one_region(unbiased, x, w, kernels=launches + len(left), fallbacks=left)


def test_alias_pass_fix(target):
    def f(x, w, b):
        return torch.conv2d(x, w, b + 1.0)

    args = target.randn(4, 24, 2, 2), target.randn(24, 24, 1, 1), target.randn(24)
    target.one_region(f, *args, fallbacks=target.library("conv2d"))


def test_reduction_sizes_op(target):
    def f(x, y):
        return torch.relu(x + y).sum([1, 3]).size()

    x, y = target.randn(2, 3, 4, 5), target.randn(2, 3, 4, 5)
    target.runs(jit(f), lambda x, y: [2, 4], x, y, kernels=0)


class TwoNorms(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.BatchNorm2d(4), nn.BatchNorm2d(4)

    def forward(self, x, y):
        return torch.relu(self.first(x) + self.second(y))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm2d(4)

    def forward(self, x, y):
        normalized = self.norm(x)
        return torch.relu(normalized + y.to(normalized.dtype).view(normalized.size()))


def check_norms_under_autocast(target, module):
    eager = module.to(target.device)
    jitted = spotweld.jit(script(copy.deepcopy(eager)), options={"strict": True})
    x, y = target.randn(3, 4, 2, 5), target.randn(3, 4, 2, 5)
    with torch.autocast(target.device, bf16):
        with torch.no_grad():
            explanation = target.runs(jitted, eager, x, y, regions=1)
        target.trains(jitted, eager, x.requires_grad_(), y, **tol(1e-4))
    # The kernel that applies a norm also applies what follows, so nothing between is stored.
    [last] = (kernel for kernel in explanation.kernels if "relu" in kernel.ops)
    assert {"batch_norm", "add"} <= set(last.ops)
    return explanation


def test_remove_output_used_only_in_dtype(target):
    check_norms_under_autocast(target, TwoNorms())

    def f(x, y):
        return (x + 1.0).type_as(y.exp().double()) * 2.0

    explanation = target.one_kernel(f, target.randn(4), target.randn(5))
    assert "exp" not in explanation.kernels[0].ops


def test_fix_shape_expression_bn(target):
    check_norms_under_autocast(target, Residual())
