"""Softmax and the norms."""

# ruff: noqa: UP045  (TorchScript on Python 3.10 needs the old spelling.)
import copy
import functools
import itertools
import random
from typing import Optional

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import spotweld
from harness.agreement import assert_interpreter_agrees, counting
from harness.cases import bf16, f16, f32, f64, tol
from harness.scripting import jit, script


def softmax_of_sum(x, y, axis: int, log: bool):
    return F.log_softmax(x + y, axis) if log else F.softmax(x + y, axis)


def check_softmax(target, dtype, tolerance):
    jitted = jit(softmax_of_sum, strict=True)
    side = target.scale(10, 2)
    for length in 67, 256, 1024, 4096:
        flat = [target.randn(length * side**3, dtype=dtype) for _ in "xy"]
        for axis, log in itertools.product(range(4), [False, True]):
            x, y = (each.view([length if d == axis else side for d in range(4)]) for each in flat)
            with counting() as grown:
                got = jitted(x, y, axis, log)
            assert (grown["planned"], grown["fallbacks"]) == (1, 0) and grown["launched"]
            want = softmax_of_sum(x, y, axis, log)
            assert (got.dtype, got.stride()) == (dtype, want.stride())
            assert torch.allclose(got, want, **tol(tolerance))
            again = functools.partial(jitted, x, y, axis, log)
            assert_interpreter_agrees(got, again, **tol(tolerance))
    return jitted


def test_softmax(target):
    jitted = check_softmax(target, f32, 1e-4)
    for axis, log in itertools.product(range(4), [False, True]):
        x, y = (target.randn(10, 10, 10, 10, dtype=f64, grad=True) for _ in "xy")
        target.trains(jitted, softmax_of_sum, x, y, axis, log)
        assert torch.autograd.gradcheck(jitted, (x, y, axis, log), fast_mode=True)
        large = target.randn(3, 3, 3, 3) * 1e4
        target.runs(jitted, softmax_of_sum, large, large, axis, log, regions=1)


def test_softmax_half(target):
    check_softmax(target, f16, 5e-3)


def test_softmax_bfloat(target):
    check_softmax(target, bf16, 1e-1)


@pytest.mark.also_emulated
def test_softmax_dtype(target):
    def f(x, y):
        return F.softmax(x * y, 0, dtype=torch.float32)

    x, y = (target.randn(4, 4, dtype=f16, grad=True) for _ in "xy")
    target.one_region(f, x.detach(), y.detach(), **tol(1e-3))
    target.trains(jit(f), f, x, y, **tol(1e-3))


def test__softmax_function(target):
    def f(x, y):
        return torch._softmax(x * y, -1, False)

    target.one_region(f, *(target.randn(4, 4, dtype=f16) for _ in "xy"), **tol(1e-3))


def test__softmax_function_half_to_float(target):
    def f(x, y):
        return torch._softmax(x * y, -1, True)

    def reference(x, y):
        return (x * y).float().softmax(-1)

    args = (target.randn(4, 4, dtype=f16) for _ in "xy")
    target.runs(jit(f), reference, *args, regions=1, **tol(1e-3))


def test_layer_norm_parser(target):
    def f(x, weight, bias):
        return F.layer_norm(torch.relu(x), [4, 2], weight, bias)

    target.one_region(f, target.randn(4, 4, 2), target.randn(4, 2), target.randn(4, 2))


def check_native_layer_norm(target, dtype, tolerance, affine_choices):
    def f(x, shape: list[int], weight: Optional[Tensor], bias: Optional[Tensor]):
        return torch.native_layer_norm(torch.relu(x), shape, weight, bias, 1e-5)

    jitted, rng = jit(f, strict=True), random.Random(0)
    for axes, affine in itertools.product([1, 2, 3], affine_choices):
        shape = [rng.randint(*target.scale((10, 30), (5, 15))) for _ in range(4)]
        parameters = [target.randn(*shape[-axes:], dtype=dtype) if affine else None for _ in "wb"]
        x = target.randn(*shape, dtype=dtype)
        target.runs(jitted, f, x, shape[-axes:], *parameters, regions=1, **tol(tolerance))


def test_native_layer_norm(target):
    check_native_layer_norm(target, f32, 1e-4, [True, False])


@pytest.mark.also_emulated
def test_native_layer_norm_half(target):
    check_native_layer_norm(target, f16, 5e-3, [True])


def test_native_layer_norm_bfloat(target):
    check_native_layer_norm(target, bf16, 1e-1, [True])


def batch_norm(x, mean, variance):
    return torch.relu(F.batch_norm(x, mean, variance, training=True))


def instance_norm(x, mean, variance):
    return torch.relu(F.instance_norm(x, mean, variance, use_input_stats=True))


def check_norms(target, x, tolerance):
    """Holds few tensors at a time, since the largest take 1 GB each."""
    statistics = target.randn(x.size(1)), target.randn(x.size(1)).abs()
    for f in batch_norm, instance_norm:

        def fused(f=f):
            updated = copy.deepcopy(statistics)
            return jit(f, strict=True)(x, *updated), updated

        with counting() as grown:
            got, ours = fused()
        assert grown["planned"] == 1 and grown["launched"]
        assert_interpreter_agrees((got, ours), fused, **tol(tolerance))
        theirs = copy.deepcopy(statistics)
        want = f(x, *theirs)
        assert (got.dtype, got.stride()) == (want.dtype, want.stride())
        torch.testing.assert_close(ours, theirs, **tol(tolerance))
        assert all(torch.allclose(a, b, **tol(tolerance)) for a, b in zip(got, want, strict=True))
        del got, want


def norm_shapes(sizes, quick, slow):
    def shapes(channels):
        return [(size, channels, *[size] * rank) for rank, size in enumerate(sizes, 1)]

    long = [pytest.param(s, marks=pytest.mark.long) for c in slow for s in shapes(c)]
    return pytest.mark.parametrize("shape", [s for c in quick for s in shapes(c)] + long, ids=str)


def scaled(target, shape):
    """A tenth of the channels, with a batch and sides of half the length."""
    batch, channels, *sides = shape
    return target.scale(shape, (batch // 2, channels // 10, *(side // 2 for side in sides)))


USUAL_SHAPES = norm_shapes((100, 21, 10), quick=(67, 457), slow=(1024, 4096))


@USUAL_SHAPES
def test_norm(target, shape):
    check_norms(target, target.randn(*scaled(target, shape)), 1e-4)


@norm_shapes((512, 63, 22), quick=(67,), slow=(457, 1024))
def test_norm_large(target, shape):
    check_norms(target, target.randn(*scaled(target, shape)), 1e-4)


@USUAL_SHAPES
def test_norm_half(target, shape):
    check_norms(target, target.randn(*scaled(target, shape), dtype=f16), 5e-3)


@USUAL_SHAPES
def test_norm_bfloat(target, shape):
    check_norms(target, target.randn(*scaled(target, shape), dtype=bf16), 1e-1)


@pytest.mark.also_emulated
def test_norm_channels_last(target):
    for make in target.channels_last, target.randn:
        check_norms(target, make(3, 4, 5, 6), 1e-4)


class DoubledNorm(nn.Module):
    def __init__(self, channels, **options):
        super().__init__()
        self.norm = nn.BatchNorm2d(channels, **options)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, 0.5, 1)

    def forward(self, x):
        return self.norm(x) * 2.0


def check_batch_norm_module(target, x, training, tracked, affine, tolerances):
    """`tolerances` are for values, for the gradients of input and bias, and for the weight's."""
    eager = DoubledNorm(x.size(1), track_running_stats=tracked, affine=affine).to(x).train(training)
    jitted = spotweld.jit(script(copy.deepcopy(eager)), options={"strict": True})
    twin = spotweld.jit(script(copy.deepcopy(eager)), options={"strict": True})
    values, usual, of_weight = map(tol, tolerances)
    for call in 1, 2:
        want, wanted, _ = target.gradients(eager, x, parameters=eager.parameters(), left=None)
        got, gradients, launches = target.gradients(jitted, x, parameters=jitted.parameters())
        assert all(launches)
        torch.testing.assert_close((got, jitted.state_dict()), (want, eager.state_dict()), **values)
        for ours, theirs, limits in zip(gradients, wanted, [usual, of_weight, usual], strict=False):
            torch.testing.assert_close(ours, theirs, **limits)
        assert_interpreter_agrees(
            (got, gradients),
            lambda: target.gradients(twin, x, parameters=twin.parameters())[:2],
            **of_weight,
        )
        if tracked:
            assert jitted.norm.num_batches_tracked == call * training


MODES = list(itertools.product([True, False], repeat=3))
NORM_SIZES = list(itertools.product([2, 7, 16], [4, 19, 32, 89], [1, 8, 17, 32]))


def check_batch_norm_sizes(target, cases):
    for (n, channels, side), mode in cases:
        channels, side = target.scale((channels, side), (channels // 4 + 1, side // 2 + side % 2))
        x = target.randn(n, channels, side, side, grad=True)
        if n * side * side == 2:  # Two values that are close make the gradient ill-conditioned.
            x.data[0] = x.data[1] + 1 + x.data[0].abs()
        check_batch_norm_module(target, x, *mode, (1e-5, 1e-4, 1e-3))


def test_batch_norm_impl_index_correctness(target):
    """Every size once, with the modes in turn."""
    modes = (MODES[(i + i // len(MODES)) % len(MODES)] for i in itertools.count())
    check_batch_norm_sizes(target, zip(NORM_SIZES, modes, strict=False))


@pytest.mark.long
def test_batch_norm_impl_index_correctness_in_every_combination(target):
    check_batch_norm_sizes(target, itertools.product(NORM_SIZES, MODES))


def test_batch_norm_half(target):
    for mode in MODES:
        x = target.randn(4, 8, 5, 5, dtype=f16, grad=True)
        check_batch_norm_module(target, x, *mode, (1e-3, 1e-3, 1e-2))
