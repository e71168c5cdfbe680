"""Norms, pooling and losses."""

import math

import pytest
import torch
import torch.nn.functional as F

from harness.agreement import assert_matches_eager
from sweeps.direct import Declined, call_directly

FORMATS = [torch.contiguous_format, torch.channels_last]
TOLERANCES = {torch.float32: 1e-5, torch.float16: 5e-3, torch.bfloat16: 5e-2}


def within(dtype):
    return {"rtol": TOLERANCES[dtype], "atol": TOLERANCES[dtype]}


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_norms_over_trailing_dimensions(dtype):
    def program(x, weight, bias):
        return (
            torch.native_layer_norm(x, (5, 7), weight, bias, 1e-5),
            F.layer_norm(x, (7,), bias=bias[0]),
            F.rms_norm(x, (5, 7), weight),
            F.normalize(x),
        )

    x, weight, bias = (torch.randn(shape).to(dtype) for shape in [(5, 3, 7), (5, 7), (5, 7)])
    assert_matches_eager(program, x.transpose(0, 1), weight, bias, **within(dtype))


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_norms_over_channels_update_their_statistics_once(memory_format, dtype):
    def program(x, mean, variance, weight, bias):
        return (
            F.batch_norm(x, mean, variance, weight, bias),
            F.batch_norm(x, mean, variance, weight, bias, training=True),
            F.batch_norm(x, None, None, training=True),
            F.instance_norm(x, mean, variance, weight, bias, momentum=0.3),
            F.group_norm(x, 2, weight, bias),
        )

    x = (torch.randn(3, 4, 5, 6) + 2).to(dtype, memory_format=memory_format)
    vectors = [torch.rand(4) + 0.5 for _ in range(4)]
    assert_matches_eager(program, x, *vectors, **within(dtype))


@pytest.mark.parametrize("memory_format", FORMATS)
def test_max_pooling(chosen_target, memory_format):
    def program(x):
        return (
            F.max_pool2d(x, 3, 2, 1),
            F.max_pool2d(x, (2, 3), 2, 1, dilation=2, ceil_mode=True, return_indices=True),
            F.adaptive_max_pool2d(x, (4, 5), return_indices=True),
            F.max_pool1d(x[0], 2),
            F.max_pool3d(x.contiguous(), 2),
        )

    x = torch.randint(5, (2, 3, 9, 10)).float()
    x[0, 0, 1, 1] = x[0, 0, 1, 3] = math.nan
    if chosen_target.device == "cpu" or memory_format == torch.contiguous_format:
        x[1, 2] = -math.inf  # The next test has the other case.
    assert_matches_eager(program, x.contiguous(memory_format=memory_format))


@pytest.mark.on_gpu
def test_a_window_of_minus_infinity_gives_its_first_index():
    """In channels-last, CUDA eager gives index 0, which is outside the window."""

    def program(x):
        return F.max_pool2d(x, (2, 3), 2, 1, dilation=2, ceil_mode=True, return_indices=True)

    x = torch.full((2, 3, 9, 10), -math.inf).contiguous(memory_format=torch.channels_last)
    assert_matches_eager(program, x, eager_on_cpu=True)


@pytest.mark.parametrize("memory_format", FORMATS)
def test_average_pooling(memory_format):
    def program(x):
        return (
            F.avg_pool2d(x, 2),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            F.avg_pool2d(x, 2, divisor_override=3),
            F.adaptive_avg_pool2d(x, 1),
            F.adaptive_avg_pool2d(x, (3, 7)),
            F.avg_pool1d(x[0], 4, 3),
        )

    assert_matches_eager(program, torch.randn(2, 3, 9, 10).contiguous(memory_format=memory_format))


@pytest.mark.parametrize("pool", [F.adaptive_avg_pool2d, F.adaptive_max_pool2d])
def test_many_planes_share_a_table_of_uneven_windows(pool):
    assert_matches_eager(lambda x: pool(x, (5, 7)), torch.randn(3, 6, 29, 31))

    # PyTorch is faster at the averages of a larger input.
    left = ["adaptive_avg_pool2d"] if pool is F.adaptive_avg_pool2d else []
    assert_matches_eager(lambda x: pool(x, (5, 7)), torch.randn(4, 6, 29, 31), fallbacks=left)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_elementwise_losses(reduction):
    def program(x, target, weight):
        losses = (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss, F.soft_margin_loss)
        return (
            [loss(x * 3, target, reduction=reduction) for loss in losses],
            F.kl_div(x, target, reduction=reduction),
            F.binary_cross_entropy(x, target, weight, reduction=reduction),
            F.binary_cross_entropy_with_logits(
                x * 50 - 25, target, weight, reduction=reduction, pos_weight=weight
            ),
        )

    x = torch.rand(6, 5)
    x[0, :2] = torch.tensor([0, 1])
    assert_matches_eager(program, x, torch.rand(6, 5), torch.rand(5))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("extra", [(), (3, 2)])
def test_losses_over_classes(reduction, extra):
    def program(x, labels, weight):
        return (
            F.cross_entropy(x, labels, reduction=reduction),
            F.cross_entropy(x, labels, weight, reduction=reduction, label_smoothing=0.1),
            F.cross_entropy(x, x.sigmoid(), weight, reduction=reduction, label_smoothing=0.1),
            F.nll_loss(x, labels, weight, reduction=reduction),
        )

    labels = torch.randint(7, (5, *extra))
    labels[1] = -100
    assert_matches_eager(program, torch.randn(5, 7, *extra), labels, torch.rand(7))


@pytest.mark.own_target
@pytest.mark.parametrize("op", [torch.ops.aten.max_pool1d, torch.ops.aten.avg_pool1d])
def test_a_window_whose_size_would_overflow_is_left_to_pytorch(op):
    with pytest.raises(Declined, match="too large for a window"):
        call_directly(op.default, (torch.ones(2, 4), [2**63 - 1], [2**63 - 1], [0]), {})
