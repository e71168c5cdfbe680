import contextlib
import functools

import pytest
import torch
import torch.nn.functional as F

from harness.agreement import assert_matches_eager
from harness.samples import cases
from spotweld._explain.explainer import copy_tensors
from sweeps.direct import Declined, call_directly


def test_in_place_forms_return_their_argument():
    def program(x, y, counts):
        x.add_(y, alpha=2).mul_(0.5).clamp_(-1, 1).lerp_(y.float(), 0.1).pow_(2).sigmoid_()
        x.masked_fill_(y > 0, 3).addcmul_(x, x).tril_()
        counts <<= 1
        counts //= 3
        counts |= 8
        return F.silu(x, inplace=True), y.gt_(0)

    y = torch.randn(4, 5, dtype=torch.float64)
    assert_matches_eager(program, torch.randn(5, 4).t(), y, torch.arange(-5, 5))


@pytest.mark.parametrize("temporary", [False, True])
@pytest.mark.parametrize(
    "part",
    [
        pytest.param(lambda x: x[1:3, 2:], id="box"),
        pytest.param(lambda x: x[2], id="row"),
        pytest.param(lambda x: x[1, 1], id="element"),
        pytest.param(lambda x: x.t()[::2], id="strided"),
        pytest.param(lambda x: x.diagonal(), id="diagonal"),
        pytest.param(lambda x: x.view(-1)[4:15], id="across_rows"),
        pytest.param(lambda x: x.view(6, 4), id="reshaped"),
    ],
)
def test_a_write_shows_through_every_view(part, temporary):
    def program(x):
        x = x + 1 if temporary else x
        before, column = x * 2, x[:, 3]
        part(x).mul_(10)
        return before, x + 1, column + 1, part(x) + 1, x

    assert_matches_eager(program, torch.randn(4, 6))


def test_later_writes_win():
    def program(x, y):
        z = torch.zeros(4, 6)
        z[:, :4] = x[:, 2:]
        z[1:, 3:] += y
        z[:, ::2] = 5
        x[0] = 1
        x[:, 0] = 2
        x[0, :2].zero_()
        x[z > 4] = -1
        return z, x.sum(0)

    assert_matches_eager(program, torch.randn(4, 6), torch.randn(3))


@pytest.mark.also_emulated
def test_an_argument_is_read_in_full_before_it_is_overwritten():
    def program(x, v):
        x.copy_(x.t() * 2 + 1)
        v.add_(v.flip(0) * 3)
        return x.amax(1), v - 1

    assert_matches_eager(program, torch.randn(33, 33), torch.randn(75))


def test_a_write_shows_through_arguments_that_overlap():
    def program(low, high):
        before = high * 2
        low.mul_(3).sub_(1)
        high[0] += 1
        return before, low + 1, high + 1, high[1]

    whole = torch.randn(7, 5)
    assert_matches_eager(program, whole[:5], whole[3:, 1:])


def test_interleaved_views_are_independent():
    def program(x):
        x[:, ::2].add_(x[:, 1::2])
        return x[:, 1::2] * 2

    assert_matches_eager(program, torch.randn(3, 8))


def expanded(x, *others):
    return x[..., :1].expand_as(x), *others


def overlapping(x, *others):
    """Each operand like the first lies one element further on in the same memory."""
    memory = torch.cat([x.flatten(), x.flatten()[:1]])

    def moved(y):
        is_alike = torch.is_tensor(y) and y.dtype == x.dtype and y.numel() <= x.numel()
        return memory[1 : 1 + y.numel()].view(y.shape) if is_alike else y

    return memory[:-1].view(x.shape), *map(moved, others)


@pytest.mark.own_target
@pytest.mark.parametrize("share", [expanded, overlapping])
def test_a_write_to_shared_elements_raises_just_where_eager_does(share):
    def raises(call, case):
        try:
            call(case.op, share(*copy_tensors(case.args)), case.kwargs)
        except RuntimeError:
            return True
        return False

    eagerly = lambda op, args, kwargs: op(*args, **kwargs)  # noqa: E731
    wrong, refused = set(), 0
    for case in cases(torch.float32):
        if case.writes and case.entry and torch.is_tensor(case.args[0]):
            with torch.no_grad(), contextlib.suppress(Declined):
                ours = raises(functools.partial(call_directly, interpret=True), case)
                wrong |= {(case.entry, ours)} if ours != raises(eagerly, case) else set()
                refused += ours
    assert not wrong, f"with whether Spotweld raises: {sorted(wrong)}"
    assert refused > 20
