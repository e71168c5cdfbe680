import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness.agreement import assert_matches_eager
from harness.contractions import (
    Compiled,
    assert_differentiable_twice,
    assert_generated,
    assert_gradients_generated,
    assert_same_bits_on_any_threads,
    each,
    each_float,
    each_way,
    tensors,
)

pytestmark = pytest.mark.own_target


def conv(op, x, weight, **settings):
    """The function, and the shapes of its input, weight and bias."""
    is_transposed = "transpose" in op.__name__
    made = weight[1] * settings.get("groups", 1) if is_transposed else weight[0]
    return lambda x, w, b: op(x, w, b, **settings), x, weight, (made,)


IMAGES = (2, 18, 11, 13)
CONVOLUTIONS = {
    "line": conv(F.conv1d, (2, 5, 101), (35, 5, 4), stride=2, padding=3),
    "dilated line": conv(F.conv1d, (1, 17, 101), (17, 17, 3), dilation=9, padding=9),
    "image": conv(F.conv2d, IMAGES, (35, 18, 3, 3), padding=1),
    "pointwise": conv(F.conv2d, IMAGES, (35, 18, 1, 1)),
    "strided pointwise": conv(F.conv2d, IMAGES, (35, 18, 1, 1), stride=2),
    "stem": conv(F.conv2d, (1, 3, 33, 31), (24, 3, 7, 7), stride=2, padding=3),
    "patches": conv(F.conv2d, (2, 3, 16, 24), (40, 3, 8, 8), stride=8),
    "uneven": conv(F.conv2d, IMAGES, (7, 18, 2, 3), stride=(3, 1), padding=(0, 4), dilation=(1, 2)),
    "same": conv(F.conv2d, IMAGES, (20, 18, 3, 5), padding="same", dilation=(2, 1)),
    "grouped": conv(F.conv2d, IMAGES, (51, 6, 3, 3), groups=3, padding=1),
    "depthwise": conv(F.conv2d, IMAGES, (18, 1, 5, 5), groups=18, padding=2),
    "depthwise multiplier": conv(F.conv2d, IMAGES, (36, 1, 3, 3), groups=18, stride=2),
    "one filter": conv(F.conv2d, IMAGES, (1, 18, 3, 3)),
    "one pixel": conv(F.conv2d, (1, 18, 3, 3), (35, 18, 3, 3)),
    "unbatched": conv(F.conv2d, IMAGES[1:], (20, 18, 3, 3)),
    "volume": conv(F.conv3d, (2, 5, 5, 6, 7), (19, 5, 3, 2, 3), padding=1, stride=(1, 2, 1)),
    "transposed line": conv(F.conv_transpose1d, (2, 18, 21), (18, 17, 8), stride=4, padding=2),
    "transposed image": conv(F.conv_transpose2d, IMAGES, (18, 20, 4, 4), stride=2, padding=1),
    "transposed uneven": conv(
        F.conv_transpose2d,
        IMAGES,
        (18, 7, 3, 2),
        stride=(2, 3),
        padding=(2, 0),
        output_padding=(1, 2),
        dilation=(2, 1),
        groups=2,
    ),
    "transposed depthwise": conv(F.conv_transpose2d, IMAGES, (18, 1, 3, 3), stride=2, groups=18),
    "transposed volume": conv(F.conv_transpose3d, (2, 9, 3, 4, 5), (9, 17, 2, 2, 3), stride=2),
}


def some(*names):
    return each({name: CONVOLUTIONS[name] for name in names})


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


@each(CONVOLUTIONS)
def test_each_convolution(case):
    function, *shapes = case
    assert_generated(function, *tensors(*shapes))


@each_float
@some("line", "image", "depthwise", "transposed image")
def test_each_dtype_runs_on_tiles(case, dtype):
    function, *shapes = case
    assert assert_generated(function, *tensors(*shapes, dtype=dtype)).tiled


@pytest.mark.long
@each_float
@pytest.mark.parametrize("way", ["dynamo", "exported"])
@each(CONVOLUTIONS)
def test_each_convolution_in_each_dtype_through_each_way_in(case, way, dtype):
    function, *shapes = case
    assert_generated(function, *tensors(*shapes, dtype=dtype), way=way)


@pytest.mark.parametrize("which", ["input", "weight"])
@some("line", "image", "pointwise", "grouped", "depthwise", "volume", "transposed image")
def test_channels_last_gives_eagers_strides(case, which):
    function, *shapes = case
    operands, position = tensors(*shapes), int(which == "weight")
    operands[position] = channels_last(operands[position])
    assert_generated(function, *operands)


def test_an_input_with_gaps_and_nan_between_them():
    x = torch.full((2, 20, 13, 28), math.nan)[:, 1:-1, 1:-1, 1:-1:2].normal_()
    function, _, *shapes = CONVOLUTIONS["image"]
    assert_generated(function, x, *tensors(*shapes))


@some("image", "depthwise", "uneven", "transposed image")
def test_nan_and_infinity_reach_only_the_windows_that_hold_them(case):
    function, *shapes = case
    x, weight, bias = tensors(*shapes)
    x[0, 0, 0, 0], x[0, 17, 6, 12], x[1, 3, 10, 0] = math.nan, math.inf, -math.inf
    assert_generated(function, x, weight, bias)


def test_an_empty_batch_is_left_to_pytorch():
    function, _, *shapes = CONVOLUTIONS["image"]
    assert_matches_eager(function, *tensors((0, *IMAGES[1:]), *shapes), fallbacks=["conv2d"])


def test_bias_norm_residual_and_activation_run_on_the_tile():
    def block(x, w, b, mean, variance):
        y = F.batch_norm(F.conv2d(x, w, b, padding=1), mean, variance)
        return (y + x).relu()

    x, weight, bias, mean = tensors((2, 32, 14, 15), (32, 32, 3, 3), (32,), (32,))
    # Otherwise they run in the copy that gives the result eager's strides.
    x = channels_last(x)
    compiled = assert_generated(block, x, weight, bias, mean, torch.rand(32) + 1)
    (kernel,) = (x for x in compiled.explanation.kernels if x.schedule == "tiles")
    assert {"add", "relu", "batch_norm"} <= set(kernel.ops), str(compiled)


def test_no_window_is_stored():
    x, weight = tensors((1, 16, 64, 64), (16, 16, 5, 5))
    compiled = assert_generated(lambda x, w: F.conv2d(x, w, padding=2), x, weight)
    assert sum(kernel.bytes for kernel in compiled.explanation.kernels) < 8 * x.nbytes


@pytest.mark.parametrize("way", ["dynamo", "scripted", "exported"])
def test_a_network(way):
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, 2, 1, padding_mode="reflect"),
        nn.BatchNorm2d(16),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 40, 1),
        nn.Hardswish(),
        nn.Conv2d(40, 40, 3, padding=1, groups=40),
        nn.ConvTranspose2d(40, 24, 2, 2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(24, 10),
    )
    compiled = assert_generated(model.eval(), torch.randn(2, 3, 29, 32), way=way)
    assert len(compiled.tiled) >= 4


@pytest.mark.parametrize("mean", [0, 1])
@pytest.mark.parametrize("channels", [64, 7281])
def test_the_error_is_at_most_twice_eagers(channels, mean):
    def function(x, w):
        return F.conv2d(x, w)

    operands = [x + mean for x in tensors((2, channels, 6, 6), (32, channels, 3, 3))]
    got = Compiled("traced", function, operands)(*operands)
    exact = function(*(x.double() for x in operands))
    assert (got - exact).norm() <= 2 * (function(*operands) - exact).norm()


@each(
    {
        "image": conv(F.conv2d, (3, 33, 29, 31), (70, 33, 3, 3), padding=1),
        "depthwise": conv(F.conv2d, (3, 70, 57, 55), (70, 1, 5, 5), groups=70),
        "transposed": conv(F.conv_transpose2d, (3, 33, 29, 31), (33, 35, 3, 3), stride=2),
    }
)
def test_the_same_bits_on_any_number_of_threads(case):
    function, *shapes = case
    assert_same_bits_on_any_threads(function, *tensors(*shapes))


@some("line", "image", "patches", "uneven", "grouped", "depthwise", "transposed image")
def test_gradients(case):
    function, *shapes = case
    assert_gradients_generated(function, *tensors(*shapes))


@pytest.mark.long
@each_way
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@each(CONVOLUTIONS)
def test_gradients_of_each_convolution(case, dtype, way):
    function, *shapes = case
    assert_gradients_generated(function, *tensors(*shapes, dtype=dtype), way=way)


@some("line", "grouped")
def test_derivatives_match_finite_differences(case):
    assert_differentiable_twice(*case)


@pytest.mark.long
@each(CONVOLUTIONS)
def test_derivatives_of_each_convolution_match_finite_differences(case):
    assert_differentiable_twice(*case)


def three_by_three(x, w, b):
    return F.conv2d(x, w, b, padding=1).relu()


@pytest.mark.parametrize("shape", [(4, 64, 28, 28), (3, 50, 29, 27)], ids=str)
def test_winograd_needs_fewer_multiplications_and_rounds_a_little_worse(shape):
    operands = tensors(shape, (shape[1] + 6, shape[1], 3, 3), (shape[1] + 6,))
    direct = assert_generated(three_by_three, *operands)
    # 3e-6 of the largest result.
    fast = assert_generated(three_by_three, *operands, roundings=25, winograd=True)
    flops = [max(kernel.flops for kernel in x.explanation.kernels) for x in (fast, direct)]
    assert flops[0] < flops[1] / 2


def test_winograd_gives_the_same_bits_on_any_number_of_threads():
    operands = tensors((4, 64, 28, 28), (64, 64, 3, 3), (64,))
    assert_same_bits_on_any_threads(three_by_three, *operands, winograd=True)


@some("stem", "grouped", "depthwise", "transposed image")
def test_winograd_leaves_other_convolutions_alone(case):
    function, *shapes = case
    operands = tensors(*shapes)
    results = [Compiled("traced", function, operands, winograd=x)(*operands) for x in (True, False)]
    assert torch.equal(*results)


def test_a_shuffle_does_not_narrow_the_tiles():
    def function(x, w):
        return F.pixel_shuffle(F.conv2d(x, w, padding=1), 2)

    compiled = assert_generated(function, torch.randn(1, 16, 12, 12), torch.randn(64, 16, 3, 3))
    assert compiled.explanation.kernels[-1].ops == ["pixel_shuffle"]
