import math

import pytest
import torch

from harness.agreement import assert_matches_eager
from harness.gradients import assert_gradients_match, leaf

pytestmark = pytest.mark.own_target


def scans_in(explanation):
    return [kernel.schedule for kernel in explanation.kernels].count("scan")


@pytest.mark.parametrize("sizes", [(3, 700, 1), (2, 40, 301), (1, 100_000, 1), (900, 1, 2)])
def test_every_scan_at_any_length(sizes):
    def f(x):
        return (
            x.cumsum(1),
            (1 + x / 1000).cumprod(1),
            x.mT.logcumsumexp(2),
            *x.round().cummax(1),
            *x.mT.cummin(-1),
        )

    assert scans_in(assert_matches_eager(f, torch.randn(sizes))) >= 8


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.int64])
def test_integers_wrap(dtype):
    def f(x):
        y = x.to(torch.int8)
        return x.cumsum(0), (x | True).cumprod(0), y.cumsum_(0), *x.cummax(0)

    assert scans_in(assert_matches_eager(f, torch.randint(100, (5000,)).to(dtype))) >= 4


def test_values_that_are_not_finite():
    inf, nan = math.inf, math.nan
    x = torch.tensor([[-inf, -inf, 1, 1e30, -1e30], [0, inf, 1, inf, -inf], [1, nan, 3, nan, 0]])
    assert_matches_eager(lambda x: (x.logcumsumexp(1), x.cumprod(1), *x.cummax(1), *x.cummin(1)), x)


def test_logcumsumexp_does_not_drift_while_its_maximum_creeps():
    x = torch.linspace(0, 3, 300_000)
    assert_matches_eager(lambda x: x.logcumsumexp(0), x, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("op", ["cumsum", "cumprod", "logcumsumexp", "cummax"])
def test_gradients(op, dim):
    def f(x):
        y = getattr(x.sin(), op)(dim)
        return y[0] if op == "cummax" else y

    x = leaf(20, 30)
    x.data[3, 4] = 0
    assert_gradients_match(f, x)
