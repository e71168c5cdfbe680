"""Stacks of convolutions run channels-last, and no program can tell."""

import pytest
import torch
import torch.nn.functional as F

from harness.agreement import assert_matches_eager
from harness.older_torch import skip_if_older


def operands():
    return torch.randn(2, 5, 9, 7), torch.randn(5, 5, 3, 3) / 6


def conv(x, w):
    return F.conv2d(x, w, padding=1)


def layouts_seen_by_convolutions(function, operands=operands):
    compiled = torch.compile(function, backend="spotweld")
    compiled(*operands())
    with torch.profiler.profile(record_shapes=True) as profile:
        compiled(*operands())
    calls = [event for event in profile.events() if event.name == "aten::conv2d"]
    return ["last" if call.structured_input_strides[0][1] == 1 else "first" for call in calls]


@skip_if_older("strides in the profiler's events")
def test_a_stack_is_converted_and_a_lone_convolution_is_not():
    assert layouts_seen_by_convolutions(lambda x, w: conv(conv(x, w).relu(), w)) == ["last"] * 2
    assert layouts_seen_by_convolutions(lambda x, w: conv(x, w).relu()) == ["first"]


@skip_if_older("strides in the profiler's events")
def test_a_convolution_whose_weights_outweigh_its_images_is_not_converted():
    def stack(x, w):
        small = F.avg_pool2d(conv(conv(x, w).relu(), w), 4)
        return conv(conv(small, w).relu(), w)

    assert layouts_seen_by_convolutions(stack) == ["last", "last", "first", "first"]
    assert_matches_eager(stack, *operands(), fallbacks=["conv2d"], rtol=1e-4, atol=1e-4)


@skip_if_older("strides in the profiler's events")
@pytest.mark.parametrize(
    ("dtype", "groups", "layout"),
    [
        (torch.float32, 16, "last"),
        (torch.float32, 2, "last"),
        (torch.float32, 4, "first"),
        (torch.bfloat16, 1, "last"),
        (torch.bfloat16, 16, "first"),
        (torch.float64, 1, "first"),
        (torch.float64, 16, "first"),
    ],
)
def test_only_what_has_a_fast_kernel_is_converted(dtype, groups, layout):
    def stack(x, w):
        return F.conv2d(F.conv2d(x, w, groups=groups).relu(), w, groups=groups)

    x, w = torch.randn(2, 16, 9, 9).to(dtype), torch.randn(16, 16 // groups, 3, 3).to(dtype)
    assert layouts_seen_by_convolutions(stack, lambda: (x, w)) == [layout] * 2


def escapes_under_two_names(x, w):
    y = conv(conv(x, w), w)
    return y, y.relu_(), y.mean((2, 3))


def is_viewed_then_written(x, w):
    y = conv(x, w)
    z = conv(y.tanh(), w)
    flat = y.view(2, -1)
    y.add_(z)
    return flat, conv(y, w).as_strided((10,), (3,))


def is_written_into_an_argument(x, w):
    x += conv(conv(x, w), w)
    return x.view(-1), torch.cat([conv(conv(x, w), w), x], 1).flatten(1)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function", [escapes_under_two_names, is_viewed_then_written, is_written_into_an_argument]
)
def test_results_have_eagers_strides_and_aliasing(function, dynamic):
    assert_matches_eager(
        function, *operands(), fallbacks=["conv2d"], dynamic=dynamic, rtol=1e-4, atol=1e-4
    )
