"""Gradients of the ops that read or add at positions that come from data."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from harness.agreement import counting
from harness.gradients import assert_gradients_match, compiled, leaf
from harness.older_torch import skip_if_older

MODES = ("bilinear", "nearest", "bicubic")
PADDINGS = ("zeros", "border", "reflection")


def grid_leaf(*sizes, dtype=torch.float64):
    return (torch.rand(sizes, dtype=dtype) * 4 - 2).requires_grad_()


def sampler(mode, padding="zeros", align=False):
    return lambda x, grid: F.grid_sample(x, grid, mode, padding, align)


def assert_finite_differences_agree(function, *args):
    program = compiled(function, strict=True)
    with counting() as forward:
        program(*args)
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        with counting() as grown:
            assert check(program, args, fast_mode=True)
        assert grown["fallbacks"] == 0
        assert grown["launched"] > forward["launched"] > 0
    torch.compiler.reset()


def sampling_cases():
    """Each filter and each padding is in the short list."""
    short = {
        (2, "bilinear", "reflection", False),
        (2, "nearest", "border", True),
        (2, "bicubic", "zeros", False),
        (3, "bilinear", "border", True),
    }
    for case in itertools.product((2, 3), MODES, PADDINGS, (False, True)):
        if case[:2] != (3, "bicubic") or "tricubic" in F.grid_sample.__doc__:
            yield pytest.param(*case, marks=() if case in short else pytest.mark.long)


@pytest.mark.parametrize(("axes", "mode", "padding", "align"), list(sampling_cases()))
def test_grid_sample_to_second_order(axes, mode, padding, align):
    x, grid = leaf(2, 2, *(6, 5, 7)[:axes]), grid_leaf(2, *(5, 6, 1)[:axes], axes)
    assert_finite_differences_agree(sampler(mode, padding, align), x, grid)


def test_grid_sample_to_third_order():
    warp = compiled(sampler("bicubic", "border"), strict=True)

    def gradients(x, grid):
        return torch.autograd.grad(warp(x, grid).square().sum(), (x, grid), create_graph=True)

    with counting() as grown:
        args = leaf(1, 1, 5, 6), grid_leaf(1, 9, 1, 2)
        assert torch.autograd.gradgradcheck(gradients, args, fast_mode=True)
    assert grown["launched"] > 0
    assert grown["fallbacks"] == 0


@pytest.mark.parametrize(
    ("mode", "padding"),
    [("bilinear", padding) for padding in PADDINGS] + [("nearest", "zeros"), ("bicubic", "border")],
)
def test_grid_gradients_on_pixels_and_edges_are_eagers(mode, padding):
    """Zero on a clamped edge, one-sided on a pixel, and zeros rather than None for nearest."""
    line = torch.arange(-14, 15, dtype=torch.float64) / 4
    grid = torch.cartesian_prod(line, line)[None, None].requires_grad_()
    assert_gradients_match(sampler(mode, padding, True), leaf(1, 2, 5, 5), grid, order=1)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_many_channels_are_added_as_rows(memory_format):
    x = torch.randn(2, 20, 9, 8).to(memory_format=memory_format).requires_grad_()
    grid = grid_leaf(2, 19, 7, 2, dtype=torch.float32)
    assert_gradients_match(sampler("bilinear"), x, grid, order=1, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("padding", PADDINGS)
def test_a_point_that_is_not_finite_spoils_no_other(padding):
    """Eager's backward can crash on these."""
    x, grid = leaf(1, 2, 5, 5), grid_leaf(1, 1, 9, 2)
    wild = torch.tensor([float("nan"), float("inf"), -float("inf"), 1e30, -1e30])
    both = torch.cat([grid, torch.cartesian_prod(wild, wild)[None, None]], dim=2)
    warp = sampler("bilinear", padding)
    (got,) = torch.autograd.grad(compiled(warp, strict=True)(x, both).sum(), grid)
    torch.testing.assert_close(got, torch.autograd.grad(warp(x, grid).sum(), grid)[0])


def test_empty_samples_have_zero_gradients():
    assert_gradients_match(
        lambda x, grid: (sampler("bilinear")(x, grid), x * 2),
        leaf(2, 2, 3, 3),
        grid_leaf(2, 0, 4, 2),
        order=1,
    )


@pytest.mark.also_emulated
def test_spatial_transformer():
    def transform(x, theta):
        return sampler("bilinear")(x, F.affine_grid(theta, (2, 3, 6, 7), False))

    assert_finite_differences_agree(transform, leaf(2, 3, 5, 5), leaf(2, 2, 3))


@skip_if_older("the second derivative of grid_sample")
def test_the_flaky_upstream_case_is_accurate_and_repeatable():
    """PyTorch skips its own test of this: the order of its additions changes from run to run."""

    def second_order(warp, x, grid):
        first = warp(x, grid).sum()
        gradients = torch.autograd.grad(first, (x, grid), create_graph=True)
        weighted = sum((i + 1) * each.sum() for i, each in enumerate(gradients))
        return torch.autograd.grad(weighted * first, (x, grid))

    args = [grid_leaf(*sizes, dtype=torch.float32) for sizes in ((2, 3, 5, 20), (2, 13, 10, 2))]
    warp = compiled(sampler("bicubic", "border"), strict=True)
    with counting() as grown:
        got = second_order(warp, *args)
    assert grown["launched"] > 0
    assert grown["fallbacks"] == 0

    wide = [each.detach().double().requires_grad_() for each in args]
    for found, want in zip(got, second_order(sampler("bicubic", "border"), *wide), strict=True):
        assert (found - want).abs().max() <= 1e-5 * want.abs().max()
    threads = torch.get_num_threads()
    try:
        for run in range(100):
            torch.set_num_threads(1 + run % 5)
            assert all(map(torch.equal, second_order(warp, *args), got))
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(("batch", "channels"), [(1, 7), (3, 16)])
def test_gradients_that_threads_share_have_the_same_bits(batch, channels):
    args = leaf(batch, channels, 6, 6, dtype=torch.float32), grid_leaf(batch, 90, 95, 2).float()
    warp = compiled(sampler("bilinear", "border"), strict=True)
    threads, found = torch.get_num_threads(), []
    try:
        for count in (1, 2, 5):
            torch.set_num_threads(count)
            result = warp(*args)
            found.append(torch.autograd.grad(result, args, result))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(found[1:], found[:-1], rtol=0, atol=0)


def test_indexing():
    def program(x, i):
        return x.gather(1, i), x[i[0] - 2, i], x[:, i], x.index_select(0, i[0]), F.embedding(i, x)

    args = leaf(4, 5), torch.randint(4, (3, 6))
    assert_gradients_match(program, *args)
    assert_finite_differences_agree(program, *args)


def test_scatters():
    def program(x, i, source):
        return (
            x.scatter_add(0, i, source[:, :3]),
            (x * 2).index_add_(0, i[:, 0], source, alpha=3),
            x.index_put((i[:, 0],), source[0], accumulate=True),
        )

    args = leaf(4, 5), torch.randint(4, (6, 3)), leaf(6, 5)
    assert_gradients_match(program, *args)
    assert_finite_differences_agree(program, *args)


def test_empty_indices_have_zero_gradients():
    def program(x, i):
        return x.gather(0, i.view(0, 1)), x[i], F.embedding(i, x), x.index_add(0, i, x[:0])

    assert_gradients_match(program, leaf(4, 5), torch.zeros(0, dtype=torch.long), order=1)


@pytest.mark.parametrize("options", [{"padding_idx": -2}, {"scale_grad_by_freq": True}])
@pytest.mark.also_emulated
def test_embedding_options(options):
    def program(table, tokens):
        return F.embedding(tokens, table, **options)

    assert_gradients_match(program, leaf(5, 9), torch.randint(5, (4, 7)), order=1)


def test_a_16_bit_table_adds_its_gradient_up_in_float32():
    table = leaf(2, 8, dtype=torch.bfloat16)
    rows = compiled(lambda *args: F.embedding(*args))(torch.zeros(1024, dtype=torch.long), table)
    assert torch.autograd.grad(rows.sum(), table)[0][:, 0].tolist() == [1024, 0]


@pytest.mark.parametrize(
    "read",
    [
        lambda x, i: F.embedding(i, x, sparse=True) * 2,
        lambda x, i: x.gather(0, i, sparse_grad=True) * 2,
    ],
)
def test_sparse_gradients_stay_sparse(read):
    x, index = leaf(5, 3), torch.randint(5, (4, 3))
    got, want = (torch.autograd.grad(f(x, index).sum(), x)[0] for f in (compiled(read), read))
    torch.testing.assert_close(got, want)
