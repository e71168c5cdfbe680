"""Dropout and other random ops."""

import pytest
import torch
import torch.nn.functional as F

from harness.agreement import counting
from harness.scripting import jit


def dropout_plus_one(x, p: float, train: bool):
    return F.dropout(x, p, train) + 1.0


def test_dropout_inference_fusion(target):
    jitted, x = jit(dropout_plus_one, single_ops=True), target.randn(10, 4, 8)
    target.runs(jitted, lambda x, p, train: x + 1, x, 0.15, False, kernels=1)
    before = target.rng_state()
    jitted(x, 0.15, False)
    assert torch.equal(target.rng_state(), before)


def test_dropout_train_nograd_fusion(target):
    jitted, x = jit(dropout_plus_one, single_ops=True), target.randn(10, 4, 8)
    target.runs(jitted, lambda x, p, train: x + 1, x, 0.0, True, kernels=1)


def doubled_dropout(x, p: float):
    return F.dropout(x, p, True) * 2.0


def check_probabilities(target, grad):
    jitted = jit(doubled_dropout, strict=True, single_ops=True)
    x = (target.randn(*target.scale((1024, 1024), (256, 256))).abs() + 1).requires_grad_(grad)
    for p in 0.0, 0.15, 0.5, 0.85, 1.0:
        with counting() as grown:
            y = jitted(x, p)
        assert grown["launched"] == 1 and y.requires_grad == grad
        kept = y != 0
        assert y.isfinite().all() and abs(1 - kept.float().mean() - p) < 0.01
        torch.testing.assert_close(y[kept], x[kept] * 2 / (1 - p))
    for p in -0.1, 1.1:
        with pytest.raises(torch.jit.Error, match="ValueError: dropout probability"):
            jitted(x, p)


def test_dropout_train_nograd_prob_check(target):
    check_probabilities(target, grad=False)


def test_dropout_training_prob_check(target):
    check_probabilities(target, grad=True)


@pytest.mark.also_emulated
def test_dropout_training_fusion(target):
    def after_softmax(x, p: float):
        return F.dropout(x.softmax(-1), p, True)

    x = target.randn(10, 4, 8, grad=True)
    for f, plain in (doubled_dropout, lambda x: x * 2.0), (after_softmax, lambda x: x.softmax(-1)):
        jitted = jit(f, strict=True, single_ops=True)
        target.trains(jitted, f, x, 0.0)
        y, gradients, _ = target.gradients(jitted, x, 0.25)
        mask = y != 0
        assert 0.6 < mask.float().mean() < 0.9
        masked = target.gradients(lambda x, f=plain, m=mask: f(x) * m / 0.75, x, left=None)
        torch.testing.assert_close((y, gradients), masked[:2])


def test_build_shape_expression_native_dropout(target):
    def f(x):
        value, mask = torch.native_dropout(x, 0.0, True)
        return value.sigmoid(), mask.float().sigmoid()

    target.one_kernel(f, target.randn(4, 2))


def test_profiling_node(target):
    def f(x, s: float):
        return torch.rand_like(x) + s

    jitted, x = jit(f, strict=True), target.randn(4, 8, 8, 8)
    torch.manual_seed(5)
    with counting() as grown:
        first, second = jitted(x, 0.6), jitted(x, 0.6)
    assert grown["launched"] == 2 and not torch.equal(first, second)
    assert first.shape == x.shape and first.min() >= 0.6 and first.max() <= 1.6
    evenly = torch.linspace(0.6, 1.6, x.numel(), device=target.device)
    assert (first.flatten().sort()[0] - evenly).abs().max() < 0.045  # Kolmogorov-Smirnov, 0.1%.
    torch.manual_seed(5)
    assert torch.equal(jitted(x, 0.6), first)


@pytest.mark.also_emulated
def test_graph_rng(target):
    def f(x):
        return F.dropout(F.dropout(x + 1.0, 0.1, True) + 1.0, 0.1, True)

    jitted = jit(f, strict=True)

    def three_calls():
        torch.manual_seed(5)
        values = [torch.zeros(10_000, device=target.device)]
        for _ in range(3):
            values.append(jitted(values[-1]))
        return values[1:]

    with counting() as grown:
        sequence = three_calls()
    assert grown["launched"] == 3
    torch.testing.assert_close(three_calls(), sequence, rtol=0, atol=0)
    only_first_dropped = (sequence[0] - 1 / 0.9).abs() < 1e-4
    assert abs(only_first_dropped.float().mean() - 0.1 * 0.9) < 0.015
    dropped_in_two_calls = (sequence[0] == 0) & (sequence[1] == 0)
    assert abs(dropped_in_two_calls.float().mean() - 0.1 * 0.1) < 0.005
    if not target.is_gpu:  # Only a GPU has graphs.
        return
    given = torch.zeros(10_000, device=target.device)
    result, replay = target.capture(jitted, given)
    torch.manual_seed(5)
    replay()
    first = result.clone()
    second = jitted(first)
    given.copy_(second)
    replay()
    torch.testing.assert_close([first, second, result], sequence, rtol=0, atol=0)


def test_clean_profile_ivalue(target):
    def f(x, train: bool):
        return F.dropout(x, 0.5, train)

    jitted, x = jit(f, strict=True), target.randn(2, 5, grad=True)
    with counting() as grown:
        for _ in range(5):
            y = jitted(x, True)
            torch.testing.assert_close(y, x * 2 * (y != 0))
    assert grown["launched"] == 5
    assert torch.equal(jitted(x, False), x)
