"""The ops after one whose result has a size that depends on data."""

import pytest
import torch
from torch.testing import assert_close

import spotweld
from harness.agreement import counting
from harness.older_torch import skip_if_older


def chain(y):
    return (y * 2 + 1).tanh()


def masked(x):
    y = x[x > 0]
    return chain(y - y.mean()) / y.shape[0] + torch.arange(y.shape[0])


def by_positions(x):
    return chain(x[(x > 0).nonzero()[:, 0]])


def selected(x):
    return chain(x.masked_select(x > 0)).sum(0, keepdim=True)


def distinct(x):
    values, places, counts = x.relu().unique(return_inverse=True, return_counts=True)
    return chain(values * counts)[places]


def with_positives(count):
    x = -0.1 - torch.rand(200)
    x[::2][:count] = 0.1 + torch.rand(count)
    return x


def plain_compile(function):
    return torch.compile(function, backend="spotweld")


@pytest.mark.parametrize(
    ("program", "way_in"),
    [(x, spotweld.compile) for x in (masked, by_positions, selected)]
    + [pytest.param(distinct, spotweld.compile, marks=skip_if_older("a fake torch.unique"))]
    + [(masked, plain_compile)],
)
def test_kernels_run_at_any_count_and_new_counts_reuse_their_code(program, way_in):
    ours, traces = way_in(program), torch._dynamo.utils.counters["stats"]

    def growth_at(count):
        x, before = with_positives(count), traces["unique_graphs"]
        with counting() as grown:
            assert_close(ours(x), program(x))
        # One kernel makes the mask, unless Dynamo has left that op in a graph of its own.
        assert grown["launched"] >= (way_in is spotweld.compile) + (count > 0)
        assert not grown["fallbacks"]
        return grown["compiled"], traces["unique_graphs"] - before

    _, *later = map(growth_at, (30, 31, 0, 1))
    assert way_in is plain_compile or not any(graphs for _, graphs in later)
    kernels, graphs = map(sum, zip(*map(growth_at, range(17, 100, 2)), strict=True))
    assert kernels <= 1 and not graphs  # Longer rows may suit another schedule.


@pytest.mark.also_emulated
def test_gradients_at_any_count():
    ours = spotweld.compile(selected, fullgraph=True)
    for count in 5, 1, 0:
        x = with_positives(count).requires_grad_()
        with counting() as grown:
            got = torch.autograd.grad(ours(x), x)
        assert_close(got, torch.autograd.grad(selected(x), x))
        assert grown["launched"] > 1 and not grown["fallbacks"]


@pytest.mark.filterwarnings("ignore:Spotweld cannot")
def test_indexing_by_two_tensors_with_no_dimensions():
    x, index = torch.randn(3, 4), torch.tensor([2, 1])
    assert spotweld.compile(lambda x, i: x[i[0], i[1]] * 2)(x, index) == x[2, 1] * 2
