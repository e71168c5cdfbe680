import math

import pytest
import torch

from harness.agreement import assert_matches_eager
from harness.gradients import assert_gradients_match, leaf
from harness.older_torch import skip_if_older

pytestmark = pytest.mark.own_target
DTYPES = torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8


def with_ties(dtype, *sizes):
    x = (torch.randn(sizes, dtype=torch.float64) * 30).round()
    if dtype.is_floating_point:
        for special in math.nan, -math.nan, math.inf, -math.inf, -0.0:
            x[torch.rand(sizes) < 0.01] = special
    return x.to(dtype) if dtype.is_floating_point else x.long().to(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_sorts_order_ties_as_eager_does_and_put_nans_last(dtype):
    def f(x):
        return *x.sort(stable=True), *x.T.sort(stable=True, descending=True), x.argsort(0)

    kernels = assert_matches_eager(f, with_ties(dtype, 37, 1000)).kernels
    assert [kernel.schedule for kernel in kernels].count("sort") == 3
    left = [] if dtype.is_floating_point else ["sort"]
    x = with_ties(dtype, 40000)
    assert_matches_eager(lambda x: (x.sort(), x.argsort(descending=True)), x, fallbacks=left)


@pytest.mark.parametrize("dtype", DTYPES)
def test_topk_orders_ties_as_eager_does(dtype):
    def f(x):
        return [x.topk(k, largest=k % 2 == 1) for k in (0, 1, 10, 101, 2999)], x.topk(2, 0)

    assert_matches_eager(f, with_ties(dtype, 5, 3000))


@pytest.mark.parametrize("order", ["random", "rising", "falling"])
def test_topk_of_long_rows(order):
    x = torch.randperm(60_000).view(3, -1) / 7
    x = x if order == "random" else x.sort(descending=order == "falling").values
    assert_matches_eager(lambda x: (x.topk(200), x.topk(1)), x)


def test_gradients_follow_the_elements():
    assert_gradients_match(lambda x: (x.sin().sort(0)[0], x.exp().topk(3)[0]), leaf(6, 50))


@pytest.mark.parametrize("length", [0, 1, 2, 7, 64, 1000])
def test_searches(length):
    def f(table, x):
        return (
            torch.searchsorted(table, x),
            torch.searchsorted(table[0], x, side="right", out_int32=True),
            torch.bucketize(x.nan_to_num(0, 0, 0).long(), table[1], right=True),
        )

    table = with_ties(torch.float32, 3, length).sort().values
    assert_matches_eager(f, table, with_ties(torch.float32, 3, 500))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_medians_name_the_element_that_eager_does(dtype):
    def f(x):
        return x.median(1), x.nanmedian(1), x.nanmedian(0, True), x.nanmedian(), x[1:3].median()

    x = with_ties(dtype, 30, 40)
    x[0] = math.nan if dtype.is_floating_point else 3
    assert_matches_eager(f, x)


@skip_if_older("a quantile that Dynamo can trace")
def test_quantiles_with_nans_and_ties():
    def f(x, q):
        modes = "linear", "nearest", "midpoint"
        return x.quantile(0.7, 0), [x.nanquantile(q, 1, True, interpolation=m) for m in modes]

    x, q = with_ties(torch.float32, 30, 41), torch.tensor([0, 0.1, 0.5, 1])
    x[0] = math.nan
    assert_matches_eager(f, x, q)
    tied = torch.randint(4, (5, 41)).float().requires_grad_()
    assert_gradients_match(lambda x: (x.quantile(0.3), x.median()), tied, fallbacks=["quantile"])


def test_searches_in_what_is_not_sorted():
    def f(x, pool):
        found = torch.searchsorted(pool[:99], x, sorter=pool[:99].argsort())
        return found, torch.isin(x, pool), torch.isin(x, pool[-9:], invert=True)

    pool = torch.cat([torch.randint(-60, 60, (99,)), torch.tensor([math.nan] * 120 + [math.inf])])
    assert_matches_eager(f, with_ties(torch.float32, 7, 100), pool)
