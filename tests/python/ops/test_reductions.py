"""CUDA eager keeps running totals and variances in float32, so the CPU's judges the hard ones."""

import math

import pytest
import torch

from harness.agreement import assert_matches_eager
from harness.gradients import assert_gradients_match


@pytest.mark.parametrize(("dim", "keepdim"), [(0, True), (-1, False), ((0, 2), False)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_reductions_over_chosen_dimensions(dim, keepdim, dtype):
    def program(x):
        ops = (torch.sum, torch.mean, torch.amax, torch.amin, torch.logsumexp)
        spreads = (torch.var, torch.std_mean)
        return [op(x, dim, keepdim=keepdim) for op in ops + spreads]

    x = torch.randn(7, 19, 5).to(dtype).transpose(1, 2)
    tolerance = 1e-5 if dtype == torch.float32 else 2e-2
    assert_matches_eager(program, x, rtol=tolerance, atol=tolerance)


def test_reductions_to_one_number():
    def program(x):
        norms = [torch.linalg.vector_norm(x, order) for order in (0, 1, 2, 3, math.inf)]
        return x.sum(), x.prod(), x.max(), x.var(), x.aminmax(), x.count_nonzero(), norms

    assert_matches_eager(program, torch.randn(3, 4, 2, dtype=torch.float64))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32])
def test_reductions_of_integers(dtype):
    def program(x):
        wide = x.sum(0), x.prod(1), x.sum_to_size(1, 35), x.mean(1, dtype=torch.float64)
        return wide, x.sum(1, dtype=dtype), x.any(0), x.all(), x.min(0), x.max(1)

    assert_matches_eager(program, torch.randint(0, 3, (4, 35)).to(dtype))


@pytest.mark.also_emulated
def test_the_first_nan_or_the_first_of_a_tie_wins():
    def program(x):
        return x.argmax(1), x.argmin(1), x.max(1), x.min(0), x.t().argmax(), x.nansum(0)

    x = torch.randn(4, 37)
    x[0, 36] = x[1, 5] = x[1, 18] = math.nan
    x[2, 7] = x[2, 16] = 9
    x[3] = -math.inf
    assert_matches_eager(program, x)


@pytest.mark.parametrize("size", [7, 33, 512, 1100])
@pytest.mark.also_emulated
def test_running_totals(size):
    x = torch.randn(2, size)
    x[1, 5] = math.inf
    assert_matches_eager(lambda x: (x.cumsum(1), x.t().cumsum(0)), x, eager_on_cpu=True)
    assert_matches_eager(lambda x: (x > 0).cumsum(-1), x, eager_on_cpu=True)


def test_reductions_over_nothing():
    def program(x):
        identities = x.sum(1), x.prod(1), x.mean(1), (x > 0).all(1), (x > 0).any(1)
        return identities, x.logsumexp(1), x.amax(0), x.softmax(1)

    assert_matches_eager(program, torch.empty(6, 0))


def test_a_tensor_with_no_dimensions_takes_a_dim():
    def program(x):
        return x.softmax(-1), x.sum(0, keepdim=True), x.argmax(0), x.max(-1), x.var(correction=0)

    assert_matches_eager(program, torch.tensor(-1.75))


@pytest.mark.parametrize("dim", [0, 1])
def test_variance_of_data_far_from_zero(dim):
    x = (torch.randn(4099, 3) * 2 + 4e6).movedim(0, dim).contiguous()
    assert_matches_eager(
        lambda x: (torch.var_mean(x, dim), x.std(dim, correction=0)), x, eager_on_cpu=True
    )


def test_variance_with_an_outlier_or_an_infinity_first():
    x = torch.randn(500, 4)
    x[0] = torch.tensor([1e7, math.inf, math.nan, 0])
    assert_matches_eager(lambda x: x.var(0), x, eager_on_cpu=True)


@pytest.mark.parametrize("dim", [0, 1])
def test_softmax_with_infinite_rows(dim):
    def program(x):
        return x.softmax(dim), x.log_softmax(dim), x.logsumexp(dim)

    x = torch.randn(5, 29) * 1000
    x[0] = x[1, :24] = -math.inf
    x[2, 3], x[3, 4] = math.inf, math.nan
    assert_matches_eager(program, x if dim == 1 else x.t())


def test_softmax_widens_on_request():
    def program(x):
        return x.softmax(0, dtype=torch.float32), torch._softmax(x, 1, False)

    assert_matches_eager(program, torch.randn(4, 9).half())


@pytest.mark.parametrize("scale", [1e19, 1e-25])
def test_deviation_of_data_whose_squares_leave_float32(scale):
    x = torch.randn(3, 100) * scale
    assert_matches_eager(lambda x: x.std(1), x, eager_on_cpu=True, rtol=1e-6, atol=0)


def test_a_square_is_rounded_before_another_op_sums_it():
    def squared_distance(x, y):
        return x.square().sum(-1) + (y * y).sum(-1) - 2 * (x * y).sum(-1)

    x = torch.randn(64, 300)
    assert_matches_eager(squared_distance, x, x.clone(), rtol=0, atol=0)


def test_distances_between_rows():
    def program(x, y, z):
        return torch.pairwise_distance(x, y), torch.triplet_margin_loss(x, y, z)

    assert_matches_eager(program, *torch.randn(3, 5, 37))


def test_distances_of_every_order_with_ties_equal_rows_and_nans():
    def f(x):
        orders = 0, 1, 1.5, 2, math.inf
        return [(torch.cdist(x, x[:3], p), torch.pdist(x, p)) for p in orders]

    x = torch.tensor([[1.0, 2, 0], [2, 1, 0], [1, 2, 0], [-3, 0.5, 4]])
    assert_gradients_match(f, x.double().requires_grad_(), order=1)
    x[3, 1] = math.nan
    assert_matches_eager(f, x, eager_on_cpu=True)
