"""Assignments at positions and to slices: eager's values, at the cost of what they touch."""

import resource

import pytest
import torch
from torch import randint, randn

import spotweld
from harness import targets
from harness.agreement import assert_matches_eager
from harness.gradients import assert_gradients_match, leaf


@pytest.fixture
def on_cpu():
    if targets.current.is_gpu:
        pytest.skip("kernels for a GPU assign only to slices")


def assign(x, where, values):
    x[where] = values
    return x


ASSIGNMENTS = {
    "index_put_": lambda x, i, v: assign(x, i, v),
    "index_put_ by two": lambda x, i, v: assign(x, (i - 9, i), v[:, 0]),
    "index_put_ through a view": lambda x, i, v: assign(x.t()[2:], (slice(None), i), v.t()[2:]),
    "index_put": lambda x, i, v: x.index_put([i], v[0]),
    "index_copy_": lambda x, i, v: x.index_copy_(0, i, v),
    "index_copy": lambda x, i, v: x[:, :9].index_copy(1, i, v[:, :9].t()),
    "index_fill_": lambda x, i, v: x.index_fill_(1, i - 9, 1),
    "scatter_": lambda x, i, v: x.scatter_(0, i[:, None].expand(v.shape), v),
    "scatter": lambda x, i, v: x.scatter(1, i[None], 1),
    "masked_scatter_": lambda x, i, v: x.masked_scatter_(x.new_ones(9, 21).bool().tril(-1), v),
    "masked_scatter of rows": lambda x, i, v: x.masked_scatter(
        torch.arange(9)[:, None] % 3 == 1, v
    ),
}
each_assignment = pytest.mark.parametrize("f", ASSIGNMENTS.values(), ids=ASSIGNMENTS)


@each_assignment
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int16, torch.bool])
def test_values(f, dtype, on_cpu):
    x, v = (randint(-2, 3, sizes).to(dtype) for sizes in ((9, 21), (4, 21)))
    assert_matches_eager(f, x, torch.tensor([7, 0, 3, 8]), v)


@each_assignment
def test_gradients(f, on_cpu):
    i = torch.tensor([7, 0, 3, 8])
    assert_gradients_match(lambda x, v: f(x * 2, i, v.sin()).sin(), leaf(9, 21), leaf(4, 21))


def test_the_last_of_repeated_positions_stays(on_cpu):
    index = randint(5, (300, 21))
    assert_matches_eager(lambda x, i, v: x.scatter_(0, i, v), randn(5, 21), index, randn(300, 21))
    # With more elements eager shares them among threads, and any value may stay.
    assert_matches_eager(assign, randn(5, 21), index[:100, 0], randn(100, 21))


def test_a_bad_index_stops_its_own_write_and_keeps_an_earlier_one(on_cpu):
    def f(x, i, j):
        x[i] = 1
        return x[j] * 2

    x, program = torch.zeros(5000, 4), torch.compile(f, backend="spotweld")
    for i, j, written in ([0, 5000], [1], 0), ([0, 1], [5000], 2):
        with pytest.raises(IndexError, match="5000 is out of range"):
            program(x, torch.tensor(i), torch.tensor(j))
        assert x[:written].all() and not x[written:].any()


def test_a_source_that_is_too_short_raises(on_cpu):
    f = torch.compile(lambda x, v: x.masked_scatter_(x > 0, v), backend="spotweld")
    with pytest.raises(RuntimeError, match="selects 6 elements"):
        f(torch.ones(2, 3), torch.ones(5))


def add_then_read(table, rows, values):
    table.index_add_(0, rows, values)
    return table[rows] * 2


def read_write_read(table, rows, values):
    before = table[rows] + 1
    table[rows] = before * values
    table[5] = table[6] + table[rows[:1]][0]
    table.index_add_(0, rows, table[:3] * 2)
    return before + table[rows] + table[5]


def through_views(table, rows, values):
    halves = table.view(2, -1, 40)
    halves[0].index_copy_(0, rows, values)
    halves[1].index_add_(0, rows, halves[0][rows])
    table.view(-1)[3:90:7] += 1
    table.view(-1).index_add_(0, rows, values[:, 0])
    table.view(-1, 8)[rows] = values[:, :8]
    return halves[:, :9].sum(0)


def swap(table, rows, values):
    kept = table[3].clone()
    table[3] = table[11]
    table[11] = kept
    return table[:16] * kept


def into_empty(table, rows, values):
    cache = torch.empty_like(table)
    cache[:3] = values * 2
    cache[rows] = values
    return cache[:3] + 1


@pytest.mark.parametrize("f", [add_then_read, read_write_read, through_views, swap, into_empty])
def test_a_write_costs_what_it_touches(f, on_cpu):
    args = randn(2000, 40), torch.tensor([700, 6, 5]), randn(3, 40)
    assert_matches_eager(f, *args)
    program = torch.compile(f, backend="spotweld", dynamic=False)
    rows = 1 << 22  # Of 640 MiB, which is over 300 faults even in huge pages.
    program(torch.empty(rows, 40), *args[1:])
    table, before = torch.empty(rows, 40), page_faults()
    program(table, *args[1:])
    assert page_faults() - before < 100


def page_faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


@pytest.mark.also_emulated
def test_many_writes_to_slices_are_linear():
    def recurrence(x):
        y = torch.zeros_like(x)
        for i in range(1, len(x)):
            y[i] = y[i - 1] * 0.9 + x[i]
        y[::2, ::3] = 0
        y[1::3] *= 2
        return y

    explanation = assert_matches_eager(recurrence, randn(40, 300))
    assert sum(kernel.ir.count("\n") for kernel in explanation.kernels) < 40 * 60
    assert_gradients_match(recurrence, leaf(12, 400))


def test_a_small_write_in_training_is_left_to_pytorch_alone(on_cpu):
    def f(x, v):
        x[3] = v.sin()
        return x[:5].cos()

    explanation = spotweld.explain(f, leaf(900, 40).clone(), leaf(40))
    assert [x.op for x in explanation.fallbacks] == ["copy_"]
    assert len(explanation.kernels) == 2
