"""Shapes and numbers that change between calls."""

import pytest
import torch
import torch.nn.functional as F
from torch import randn

from harness.agreement import assert_matches_eager, assert_same_call, counting
from spotweld._explain.explainer import Explainer


def test_new_shapes_reuse_machine_code():
    def f(x, bias):
        return F.gelu(x + bias).softmax(-1)

    compiled = torch.compile(f, backend="spotweld", options={"strict": True})
    for rows in (50, 51):
        compiled(randn(rows, 96), randn(96))
    with counting() as grown:
        for rows in range(52, 60):
            assert_same_call(compiled, f, randn(rows, 96), randn(96))
    assert grown["planned"] == grown["launched"] == 8
    assert grown["compiled"] == 0


def test_a_repeated_shape_is_not_planned_again():
    compiled = torch.compile(lambda x: x.sin() + 1, backend="spotweld", dynamic=True)
    inputs = randn(5), randn(9)
    for x in inputs:
        compiled(x)
    with counting() as grown:
        for x in inputs * 2:
            assert compiled(x).shape == x.shape
    assert (grown["planned"], grown["launched"]) == (0, 4)


def test_sizes_are_arguments_and_add_no_guards():
    def f(x):
        y = torch.cat((x, x * 2))
        half = y[:, : y.shape[1] // 2]
        return (half * y.size(0)).reshape(y.size(0) * half.size(1)) + half.numel()

    explainer = Explainer()
    compiled = torch.compile(f, backend=explainer, dynamic=True, fullgraph=True)
    assert_same_call(compiled, f, randn(5, 8))
    assert len(explainer.explanation.kernels) == 1
    with torch.compiler.set_stance("fail_on_recompile"):
        for shape in (7, 6), (3, 13):
            assert_same_call(compiled, f, randn(shape))
    assert not explainer.explanation.fallbacks


def test_whole_shapes_as_operands():
    def f(x, y):
        z = (x * 2).view((y + 1).shape)
        return F.layer_norm(z, z.shape[-1:])

    assert_matches_eager(f, randn(6, 4), randn(3, 8), dynamic=True, kernels=1)


def test_factories_take_symbolic_sizes():
    def f(x):
        n = x.shape[0]
        return torch.arange(2 * n + 1)[n:-1] / n + x + torch.full((n,), 2.0)

    assert_matches_eager(f, randn(6), dynamic=True, kernels=1)


def test_numbers_that_change_between_calls():
    def f(x, scale, shift):
        return (x * (scale / 2)).tanh() + shift

    compiled = torch.compile(f, backend="spotweld", options={"strict": True})
    with counting() as grown:
        for scale, shift in (0.5, 3), (1.25, 4), (-3.0, 5), (float("inf"), -7):
            assert_same_call(compiled, f, randn(9), scale, shift)
    assert grown["launched"] == 4


def test_only_the_op_whose_sizes_depend_on_data_stays_in_pytorch():
    def f(x):
        return (x * 2 + 1).nonzero() * 2

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_matches_eager(f, torch.tensor([-0.5, 1, 2]), fallbacks=["nonzero"], kernels=2)


@pytest.mark.parametrize("width", [5, 13])
def test_many_narrow_rows(width):
    def f(x, scale, target):
        x.sub_(x.mean(-1, keepdim=True))
        return (x * scale).log_softmax(-1), (x - target).square().sum(-1), x.argmax(-1)

    rows = 3, 5501
    args = torch.randn(*rows, width), torch.randn(*rows, 1), torch.randn(width)
    explanation = assert_matches_eager(f, *args)
    has_masks = torch.backends.cpu.get_cpu_capability() == "AVX512"
    assert not has_masks or "narrow rows" in [kernel.schedule for kernel in explanation.kernels]
