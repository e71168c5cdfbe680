import itertools

import pytest
import torch
import torch.nn.functional as F

from harness.agreement import assert_matches_eager

MODES = ("bilinear", "nearest", "bicubic")
PADDINGS = ("zeros", "border", "reflection")
NAN, INF = float("nan"), float("inf")


def random_grid(*sizes, reach=1.6, dtype=torch.float32):
    return (torch.rand(sizes, dtype=dtype) * 2 - 1) * reach


def has_tricubic():
    return "tricubic" in F.grid_sample.__doc__


def modes_for(axes):
    return MODES if axes == 2 or has_tricubic() else MODES[:2]


def in_every_padding(mode):
    def program(x, grid):
        return [
            F.grid_sample(x, grid, mode, padding, align)
            for padding, align in itertools.product(PADDINGS, (False, True))
        ]

    return program


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_on_images(mode):
    grid = random_grid(2, 7, 11, 2, reach=3.5)
    assert_matches_eager(in_every_padding(mode), torch.randn(2, 5, 9, 13), grid)


@pytest.mark.parametrize("mode", modes_for(3))
def test_every_mode_on_volumes(mode):
    grid = random_grid(2, 3, 4, 5, 3, reach=2.5)
    assert_matches_eager(in_every_padding(mode), torch.randn(2, 2, 5, 6, 7), grid)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("sizes", [(1, 3), pytest.param((2, 1), marks=pytest.mark.long)])
def test_images_smaller_than_the_filter(mode, sizes):
    assert_matches_eager(in_every_padding(mode), torch.randn(1, 2, *sizes), random_grid(1, 6, 5, 2))


@pytest.mark.parametrize("mode", MODES)
def test_points_on_pixels_and_halfway_between_them(mode):
    """Nearest rounds ties to even, and a pixel that is no tap is not read, not even times zero."""
    x = torch.randn(1, 1, 4, 8)
    x[0, 0, 0, 1] = x[0, 0, 2, 6] = NAN
    line = torch.arange(-24, 25) / 16
    assert_matches_eager(in_every_padding(mode), x, torch.cartesian_prod(line, line)[None, None])


@pytest.mark.parametrize("mode", MODES)
def test_coordinates_that_are_not_finite_or_huge(mode, chosen_target):
    """The answers are spelled out, since some of these points crash eager."""
    odd = torch.tensor([NAN, -INF, INF, -1e30, 1e30])
    first, last = 1.0, 5.0
    want = {
        "zeros": [0.0 if mode == "nearest" else NAN] * 3 + [0.0, 0.0],
        "border": [NAN] * 3 + [first, last]
        if mode == "bicubic"
        else [first, first, last, first, last],
        "reflection": [NAN if mode == "bicubic" else first] * 3,
    }
    compiled = torch.compile(in_every_padding(mode), backend="spotweld", options={"strict": True})
    for axes in (2, 3) if mode in modes_for(3) else (2,):
        if axes == 3 and mode != "bicubic" and chosen_target.device == "cpu":
            # Eager's kernel for volumes has other answers than the one for images.
            border = [last, first, last, first, last]
            want = {"zeros": [0.0] * 5, "border": border, "reflection": [last] * 3}
        x = torch.arange(1.0, 6.0).expand(1, 1, *[5] * axes)
        grid = torch.zeros(*[1] * axes, len(odd), axes)
        grid[..., 0] = odd
        for got, padding in zip(compiled(x, grid)[1::2], PADDINGS, strict=True):
            expected = torch.tensor(want[padding])
            torch.testing.assert_close(got.flatten()[: len(expected)], expected, equal_nan=True)


def test_a_nan_coordinate_shows_even_if_the_other_is_outside():
    grid = torch.tensor([[[[NAN, 9.0], [9.0, NAN]]]])
    assert_matches_eager(
        lambda x, g: F.grid_sample(x, g, align_corners=False), torch.ones(1, 1, 3, 3), grid
    )


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_other_floats_are_computed_in_at_least_float32(dtype):
    def program(x, grid):
        return [F.grid_sample(x, grid, mode, align_corners=False) for mode in MODES]

    x, grid = torch.randn(2, 3, 9, 13).to(dtype), random_grid(2, 7, 11, 2).to(dtype)
    wide = torch.promote_types(dtype, torch.float32)
    got = torch.compile(program, backend="spotweld", options={"strict": True})(x, grid)
    torch.testing.assert_close(got, [y.to(dtype) for y in program(x.to(wide), grid.to(wide))])


@pytest.mark.parametrize("channels", [3, 19])
def test_strided_operands(channels):
    x = torch.randn(2, 9, 13, channels).permute(0, 3, 1, 2)
    grid = random_grid(2, 2, 21, 40).permute(0, 2, 3, 1)[:, ::2]
    assert_matches_eager(lambda x, g: F.grid_sample(x, g, align_corners=True), x, grid)


@pytest.mark.parametrize("sizes", [(0, 2, 3), (2, 0, 3), (2, 2, 0)])
def test_empty_sizes(sizes):
    n, c, points = sizes
    assert_matches_eager(
        lambda x, g: F.grid_sample(x, g, "bicubic", align_corners=False),
        torch.randn(n, c, 4, 4),
        random_grid(n, points, 5, 2),
    )


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("size", [(2, 3, 9, 14), (1, 1, 1, 5), (2, 1, 3, 4, 7)])
@pytest.mark.filterwarnings("ignore:Since version 1.3.0")
def test_affine_grid(size, align):
    theta = torch.randn(size[0], len(size) - 1, len(size) - 2).mT
    assert_matches_eager(lambda theta: F.affine_grid(theta, size, align), theta, kernels=1)


def test_affine_grid_stays_float32_under_autocast():
    """As Dynamo traces it. Eager rounds the grid to 16 bits, in a matrix product of its own."""

    def program(theta):
        return F.affine_grid(theta * 2, (2, 1, 4, 5), False)

    theta = torch.randn(2, 2, 3)
    with torch.autocast("cpu"):
        got = torch.compile(program, backend="spotweld")(theta)
    torch.testing.assert_close(got, program(theta))


def test_a_warp_and_its_neighbours_are_one_kernel(chosen_target):
    def program(x, flow, target):
        warped = F.grid_sample(x, flow.tanh().permute(0, 2, 3, 1), align_corners=False)
        return (warped - target).relu()

    # More points than one block of tables, and not a whole number of them.
    args = torch.randn(2, 6, 5, 4), torch.randn(2, 2, 70, 61), torch.randn(2, 6, 70, 61)
    (kernel,) = assert_matches_eager(program, *args).kernels
    if chosen_target.is_gpu:
        assert kernel.schedule == "pointwise"
    else:
        assert kernel.schedule == "gather"
        assert "2 at once" in kernel.ir


def test_a_spatial_transformer_needs_no_grid_in_memory():
    def program(x, theta):
        return F.grid_sample(x, F.affine_grid(theta, (3, 5, 75, 60), False), align_corners=False)

    assert_matches_eager(program, torch.randn(3, 5, 8, 9), torch.randn(3, 2, 3), kernels=1)


@pytest.mark.parametrize(
    ("x", "grid"),
    [
        (torch.ones(2, 1, 3, 3), torch.zeros(1, 4, 4, 2)),
        (torch.ones(1, 1, 3, 3), torch.zeros(1, 4, 4, 3)),
        (torch.ones(1, 1, 3, 3), torch.zeros(1, 4, 4, 4, 2)),
        (torch.ones(1, 1, 0, 3), torch.zeros(1, 4, 4, 2)),
        (torch.ones(1, 1, 3, 3), torch.zeros(1, 4, 4, 2).double()),
        (torch.ones(1, 1, 3, 3).long(), torch.zeros(1, 4, 4, 2).long()),
    ],
)
def test_bad_operands_raise_as_in_eager(x, grid):
    def program(x, grid):
        return F.grid_sample(x, grid, align_corners=False) + 1

    for function in (program, torch.compile(program, backend="spotweld")):
        with pytest.raises(RuntimeError):
            function(x, grid)
