"""Gradients, alone and under autocast."""

# ruff: noqa: UP045  (TorchScript on Python 3.10 needs the old spelling.)
import itertools
from typing import Optional

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor

from harness.agreement import counting, in_pytorch
from harness.cases import bf16, f16, f32, f64, new_kernels, tol
from harness.scripting import jit, ops_of


@pytest.mark.also_emulated
def test_gelu(target):
    def f(x, approximate: str):
        return F.gelu(x, approximate=approximate) * 2.0

    jitted, x = jit(f), target.randn(*target.scale((1024, 1024), (96, 128)), grad=True)
    for approximate in "none", "tanh":
        assert target.trains(jitted, f, x, approximate, **tol(1e-5)) == (1, 1)


def test_softplus_fuser(target):
    def f(x, s: float):
        return F.softplus(x) - s

    forward, _ = target.trains(jit(f), f, target.randn(4, 2, grad=True), 0.693)
    assert forward == 1


def test_grad_sum_to_size(target):
    def f(x, y):
        return torch.relu(x + y)

    jitted = jit(f)

    def growth(*shape):
        args = target.randn(*shape, grad=True), target.randn(shape[-1], grad=True)
        with counting() as grown:
            target.trains(jitted, f, *args)
        return grown

    growth(7, 7, 40)
    assert not new_kernels(growth(6, 9, 56))
    growth(2, 4, 4)
    assert not new_kernels(growth(2, 5, 8))


def test_backward_type(target):
    def f(x, y):
        return x + y + y + y + y + 1.0

    jitted = jit(f)
    for first, second in [*itertools.product([f32, f64], [f16, bf16]), (f32, f64)]:
        x, y = (target.randn(4, 2, dtype=dtype, grad=True) for dtype in (first, second))
        target.trains(jitted, f, x, y)


@pytest.mark.also_emulated
def test_layer_norm_autodiff(target):
    def f(x, shape: list[int], eps: float, weight: Optional[Tensor], bias: Optional[Tensor]):
        return torch.relu(F.layer_norm(x, shape, weight, bias, eps))

    jitted, x = jit(f), target.randn(2, 2, 7, 3, grad=True)
    for present in itertools.product([True, False], repeat=2):
        parameters = [target.randn(2, 7, 3, grad=True) if each else None for each in present]
        target.trains(jitted, f, x, [2, 7, 3], 1e-5, *parameters)


def check_autocast_into_linear(target, dtype, tolerance):
    def f(x, w):
        return F.linear((x * 2.0).softmax(-1) * 3.0, w)

    jitted = jit(f, strict=True)
    x, w = target.randn(8, 4, dtype=dtype, grad=True), target.randn(4, 4, grad=True)
    with torch.autocast(target.device, dtype, cache_enabled=False):
        if not target.is_gpu:
            target.runs(jitted, f, x, w, regions=1, **tol(tolerance))
            target.trains(jitted, f, x, w, **tol(tolerance))
            jitted = jit(f, strict=True, **in_pytorch("linear"))
        explanation = target.runs(jitted, f, x, w, fallbacks=["linear"], **tol(tolerance))
        assert ops_of(explanation) == [["mul", "softmax", "mul"]]
        left = ["MmBackward0", "TBackward0", "ToCopyBackward0"]
        if target.device == "cuda":  # Its autocast widens softmax, so linear casts both operands.
            left.append("ToCopyBackward0")
        target.trains(jitted, f, x, w, left=left, **tol(tolerance))


def test_autocast_1(target):
    check_autocast_into_linear(target, f16, 5e-3)


def test_autocast_1_bfloat(target):
    check_autocast_into_linear(target, bf16, 5e-2)


def check_autocast_of_softmaxes(target, dtype, tolerance):
    def f(x):
        return ((x * 2.0).softmax(-1) * 3.0).softmax(-1) * 4.0

    def with_a_rule(x):
        return F.mse_loss(x * 2.0, x.sin())  # Autocast widens its operands on every device.

    x = target.randn(8, 4, dtype=dtype, grad=True)
    with torch.autocast(target.device, dtype):
        for function in f, with_a_rule:
            target.one_region(function, x.detach(), **tol(tolerance))
            target.trains(jit(function), function, x, **tol(tolerance))


def test_autocast_2(target):
    check_autocast_of_softmaxes(target, f16, 5e-3)


def test_autocast_2_bfloat(target):
    check_autocast_of_softmaxes(target, bf16, 5e-2)


def test_autodiff_fallback(target):
    def f(x):
        return torch.max(x**2.0, x**3.0)

    for warm_up in True, False:
        jitted = jit(f)
        for grad in warm_up, warm_up, not warm_up:
            target.runs(jitted, f, target.randn(5, grad=grad), kernels=1)
    with_tie = torch.tensor([1.0, 0.0, -2.0, 0.5, 2.0], device=target.device, requires_grad=True)
    target.trains(jitted, f, with_tie)
