import math

import pytest
import torch
from torch import special

from harness.agreement import assert_matches_eager
from harness.gradients import assert_gradients_match
from harness.older_torch import skip_if_older

EDGES = [0.0, -0.0, 1.0, -1.0, -2.0, 0.5, math.inf, -math.inf, math.nan]


def spread(dtype, lowest, highest):
    """Magnitudes between two powers of ten with both signs, and the edge cases."""
    sizes = torch.logspace(lowest, highest, 997, dtype=torch.float64)
    return torch.cat([sizes, -sizes, torch.tensor(EDGES)]).to(dtype)


def bessels(x):
    return x.i0(), special.i0e(x), special.i1(x), special.i1e(x)


def tails(x):
    return special.erfcx(x), special.log_ndtr(x)


def inverses(p):
    return special.ndtri(p), p.erfinv(), (p - 1).erfinv()


def polygammas(x):
    return x.digamma(), x.polygamma(2), x.polygamma(5), x.abs().polygamma(1), x.abs().polygamma(16)


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_special_functions_have_a_small_relative_error_and_eagers_limits(dtype, rtol):
    def f(wide, moderate, p):
        return bessels(wide), tails(moderate), tails(wide.abs() + 30), inverses(p)

    arguments = spread(dtype, -20, 20), spread(dtype, -3, 0.9), spread(dtype, -37, 0)
    assert_matches_eager(f, *arguments, rtol=rtol, atol=1e-37)


def test_polygamma_on_both_sides_of_zero():
    x = spread(torch.float64, -3, 2.2)
    # Eager's polygamma(1) has only ten digits.
    assert_matches_eager(polygammas, x, rtol=1e-9, atol=1e-12, eager_on_cpu=True)
    poles = -torch.arange(5.0)
    assert_matches_eager(lambda x: (x.polygamma(1), x.digamma()), poles, eager_on_cpu=True)


def test_special_functions_have_eagers_derivatives():
    def f(x, p):
        return bessels(x), tails(x), x.digamma(), special.ndtri(p), p.erfinv()

    x = torch.linspace(-4.3, 24.2, 20, dtype=torch.float64, requires_grad=True)
    p = torch.linspace(0.01, 0.99, 20, dtype=torch.float64, requires_grad=True)
    assert_gradients_match(f, x, p)


@skip_if_older("an ldexp whose power cannot overflow")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_the_parts_of_floats_are_exact(dtype):
    def f(x, y, n):
        return x.frexp(), x.ldexp(n), x.nextafter(y), y.nextafter(x), x.nextafter(x * 0)

    reach = 320 if dtype == torch.float64 else 44
    x = spread(dtype, -reach, reach)
    n = torch.randint(-7 * reach, 7 * reach, x.shape)
    assert_matches_eager(f, x, x.roll(1), n, rtol=0, atol=0, eager_on_cpu=True)
