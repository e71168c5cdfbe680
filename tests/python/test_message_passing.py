"""Gathers, arithmetic and scatters on lists of edges."""

import pytest
import torch
from torch.testing import assert_close

import spotweld
from harness.agreement import assert_matches_eager
from harness.gradients import assert_gradients_match, derivatives, leaf

pytestmark = pytest.mark.own_target
NODES, EDGES = 700, 20_000


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduction", ["sum", "mean", "amax", "amin", "prod"])
def test_scatter_reduce(reduction, include_self):
    def f(x, i, j):
        index = i[:, None].expand(-1, x.shape[1])
        return x.scatter_reduce(0, index, (x[j] * 2).round(), reduction, include_self=include_self)

    def with_ties(x, i, y):
        return x.scatter_reduce(1, i, y, reduction, include_self=include_self)

    x = torch.randn(50, 19)
    x[3, 4] = torch.nan
    assert_matches_eager(f, x, torch.randint(45, (200,)), torch.randint(50, (200,)))
    if reduction != "prod":
        x, y = (leaf(3, n).detach().round().requires_grad_() for n in (6, 12))
        assert_gradients_match(
            with_ties, x, torch.randint(5, (3, 10)), y[:, :10].detach().requires_grad_()
        )


def skewed(*sizes):
    """A few nodes have most of the edges, and the last have none."""
    return (torch.rand(sizes) ** 4 * (NODES - 5)).long()


def reduced(reduction, include_self):
    def f(x, i, j):
        index = i[:, None].expand(-1, x.shape[1])
        messages = 1 + (x[j] * 4).round() / 1024
        return x.scatter_reduce(0, index, messages, reduction, include_self=include_self).sin()

    return f


def attention(x, i, j):
    heads = x.view(NODES, 2, -1)
    scores = (heads[i] * heads[j]).mean(-1).exp()
    weights = scores / scores.new_zeros(NODES, 2).index_add(0, i, scores)[i]
    return torch.zeros_like(heads).index_add(0, i, weights[..., None] * heads[j])


def summed(x, i, j):
    return torch.zeros_like(x).index_add(0, i, x[j].sin())


PROGRAMS = {
    "attention": attention,
    "mean": reduced("mean", False),
    "amax": reduced("amax", False),
    "amin": reduced("amin", True),
    "in place": lambda x, i, j: x.cos().index_add_(0, i, x[j] - x[i], alpha=0.5),
    "by columns": lambda x, i, j: x.t().index_add(1, i, x[j].t()),
    "from columns": lambda x, i, j: summed(x.view(18, NODES).t(), i, j),
    "in a batch": lambda x, i, j: (y := x.view(NODES, 3, 6).transpose(0, 1)).index_add(
        1, i, y[:, j]
    ),
    "edges in rows": lambda x, i, j: x.index_put((i.view(50, -1),), x[j.view(50, -1)], True),
    "then softmax": lambda x, i, j: summed(x, i, j).softmax(1),
    "then sums": lambda x, i, j: ((y := summed(x, i, j)).sum(0), y.amax(1), y.square().mean()),
    "then a product": lambda x, i, j: summed(x, i, j) @ x[:18] + summed(x, j, i),
    "then padding": lambda x, i, j: torch.nn.functional.pad(
        summed(x, i, j), (1, 2, 3, 4)
    ).flatten(),
    "beside small products": lambda x, i, j: summed(x[:, :1] @ x[:1] + x[0] @ x[1], i, j),
    "two hops": lambda x, i, j: summed(summed(x, i, j) / 64, j, i),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_rows_are_reduced_by_segments(name):
    f, x, (i, j) = PROGRAMS[name], leaf(NODES, 18), skewed(2, EDGES)
    sides = spotweld.compile(f, options={"strict": True}), f
    got, want = (derivatives(lambda x, side=side: side(x, i, j), [x], 1) for side in sides)
    assert_close(got, want, rtol=1e-7, atol=1e-6)
    kernels = spotweld.explain(f, x.detach(), i, j).kernels
    assert "counting sort" in [kernel.schedule for kernel in kernels]
    assert "scatter" not in [x.schedule for x in kernels] or name == "attention"


def test_integers_and_products():
    i, j = skewed(2, EDGES)
    assert_matches_eager(reduced("prod", False), torch.randn(NODES, 16).double(), i, j)
    assert_matches_eager(lambda x: x.index_add(0, i, x[j]), torch.randint(99, (NODES, 16)))


def test_the_bits_do_not_depend_on_the_threads():
    compiled, args = spotweld.compile(attention), (torch.randn(NODES, 64), *skewed(2, 4 * EDGES))
    before, results = torch.get_num_threads(), []
    try:
        for threads in 1, 2, 7:
            torch.set_num_threads(threads)
            results.append(compiled(*args))
    finally:
        torch.set_num_threads(before)
    assert all(torch.equal(results[0], each) for each in results)


@pytest.mark.parametrize("bad", [NODES, -1, 2**40])
def test_a_bad_index_is_named(bad):
    i, j = skewed(2, EDGES)
    i[777] = bad
    with pytest.raises((RuntimeError, IndexError), match=f"index {bad} is out of range"):
        spotweld.compile(summed)(torch.randn(NODES, 32), i, j)


def test_entries_along_the_last_dimension_are_not_sorted():
    args = torch.randn(32, NODES), skewed(EDGES), torch.randn(32, EDGES)
    kernels = spotweld.explain(lambda x, i, y: x.index_add(1, i, y), *args).kernels
    assert "scatter" in [kernel.schedule for kernel in kernels]
