"""No program can tell which layouts a stack of convolutions uses inside."""

import pytest
import torch
import torch.nn.functional as F

from harness.agreement import assert_matches_either_way


def operands():
    return torch.randn(2, 5, 9, 7), torch.randn(5, 5, 3, 3) / 6


def conv(x, w):
    return F.conv2d(x, w, padding=1)


def test_a_stack_whose_weights_come_to_outweigh_its_images():
    def stack(x, w):
        small = F.avg_pool2d(conv(conv(x, w).relu(), w), 4)
        return conv(conv(small, w).relu(), w)

    assert_matches_either_way(stack, *operands(), library=["conv2d"], rtol=1e-4, atol=1e-4)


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
    assert_matches_either_way(
        function, *operands(), library=["conv2d"], dynamic=dynamic, rtol=1e-4, atol=1e-4
    )
