"""Derivatives of whole programs. tests/python/ops has those of each op."""

import pytest
import torch
import torch.nn.functional as F

import spotweld
from harness.agreement import counting, in_pytorch
from harness.gradients import assert_gradients_match, compiled, leaf


def test_a_chain_to_fourth_order():
    assert_gradients_match(
        lambda x, w: (x * w).tanh().sum(0) / w.exp(), leaf(3, 5), leaf(5), order=4
    )


VIEWS = {
    "permute": lambda x: x.permute(2, 0, 1),
    "strided slice": lambda x: x[1:, ::2, 1::3],
    "flip": lambda x: x.flip(0, 2)[:, 1:],
    "select and expand": lambda x: x[1, :, None].expand(-1, 3, -1),
    "merge": lambda x: x.view(-1, 7)[2:9],
    "split": lambda x: x.view(3, 2, 3, 7)[:, :, 1:],
    "windows apart": lambda x: x.unfold(2, 2, 3),
    "overlapping windows": lambda x: x.unfold(2, 3, 2).unfold(1, 2, 1),
    "diagonal": lambda x: x.diagonal(1, 1, 2),
    "chunks": lambda x: torch.stack([part.sin() for part in x.chunk(3, 1)[::2]]),
    "overlapping slices": lambda x: x[:, 1:] * x[:, :-1],
    "padding": lambda x: F.pad(x, (2, -1, 0, 1)),
    "nothing": lambda x: torch.cat((x[:0], x[1:])) + x[:, :0].sum(),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views(view):
    assert_gradients_match(lambda x: (view(x).sin(), view(x.cos()) * 2), leaf(3, 6, 7), order=1)


def test_returned_views_share_memory_and_pass_gradients_on():
    def f(x):
        y = x.sin()
        return y.view(3, 2, 2).transpose(0, 1), y[1:], x.t()

    assert_gradients_match(f, leaf(3, 4))


def test_writes_inside_a_program():
    def f(x, w):
        y = x * w
        y[1:, ::2] = w[::2].exp()
        y[0].mul_(3)
        return y.relu_()

    assert_gradients_match(f, leaf(3, 4), leaf(4))


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_written_argument_gets_the_history_of_what_was_written(needs_gradient):
    def write(state, w):
        state[1:].add_(w.sin())
        return state * w

    def run(function):
        torch.manual_seed(0)
        x, w = leaf(3, 4), leaf(4)
        state = x * 2 if needs_gradient else x.detach()
        loss = function(state, w).sum() + state.square().sum()
        return state, torch.autograd.grad(loss, (x, w), allow_unused=True)

    with counting() as grown:
        torch.testing.assert_close(run(compiled(write)), run(write))
    assert grown["launched"] > 1 and grown["fallbacks"] == 0


def test_a_write_to_a_product_needs_no_copy(chosen_target):
    def f(x, w):
        return (x @ w).relu_() @ w

    assert_gradients_match(f, leaf(3, 4), leaf(4, 4), fallbacks=chosen_target.library("matmul"))
    x, w = leaf(3, 4), leaf(4, 4)
    with spotweld.config(**in_pytorch("matmul")):
        assert_gradients_match(f, x, w, fallbacks=["matmul"])
        node = compiled(f)(x, w).grad_fn.next_functions[0][0]
    assert type(node).__name__ == "SpotweldBackward"


def test_arguments_that_overlap_have_gradients_of_their_own():
    x = leaf(6)
    a, b = x[:4], x[2:]
    got, want = (
        torch.autograd.grad(program(a, b).sum(), (a, b))
        for f in [lambda a, b: (a * b).sin().mul_(2)]
        for program in (compiled(f, strict=True), f)
    )
    torch.testing.assert_close(got, want)


NORMS = {
    "layer": lambda x, w, b: F.layer_norm(x.transpose(1, 3), (6,), w, b),
    "rms": lambda x, w, b: F.rms_norm(x.transpose(1, 3), (6,), w) + b,
    "group": lambda x, w, b: F.group_norm(x, 2, w, b),
    "batch": lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True).relu(),
    "instance": lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
}


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)
def test_norms(norm, layout):
    x = torch.randn(5, 6, 9, 11, dtype=torch.float64).to(memory_format=layout).requires_grad_()
    assert_gradients_match(norm, x, leaf(6), leaf(6))


@pytest.mark.parametrize("norm", [F.batch_norm, F.instance_norm])
@pytest.mark.also_emulated
def test_running_statistics_move_once_and_carry_no_gradient(norm):
    def f(x, mean, variance):
        return norm(x, mean, variance, None, None, True)

    statistics = torch.zeros(3, dtype=torch.float64), torch.ones(3, dtype=torch.float64)
    assert_gradients_match(f, leaf(4, 3, 5), *statistics)


def test_saved_intermediates_have_second_derivatives():
    """Large enough that saving beats recomputing."""

    def f(x, labels):
        return F.cross_entropy((x + 1).softmax(0) * 3, labels, label_smoothing=0.1)

    assert_gradients_match(f, leaf(200, 300), torch.randint(300, (200,)), order=3)


@pytest.mark.also_emulated
def test_max_pooling_gives_a_tie_to_its_first_element():
    x = torch.randn(2, 3, 9, 8, dtype=torch.float64).round().requires_grad_()
    assert_gradients_match(lambda x: F.max_pool2d(x * 2, 3, 2, 1), x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_gradients_are_at_least_as_accurate_as_eagers(dtype):
    def f(x, w):
        return F.gelu(F.layer_norm(x * w, (96,))).softmax(-1)

    x, w, cotangent = (
        leaf(300, 96, dtype=dtype),
        leaf(96, dtype=dtype),
        torch.randn(300, 96).to(dtype),
    )
    wide = x.double(), w.double()
    exact = torch.autograd.grad(f(*wide), wide, cotangent.double())
    ours, eagers = (torch.autograd.grad(g(x, w), (x, w), cotangent) for g in (compiled(f), f))
    for got, peer, want in zip(ours, eagers, exact, strict=True):
        assert got.dtype == dtype
        assert (got - want).double().norm() <= 1.2 * (peer - want).double().norm()


@pytest.mark.parametrize("size", [50, 100_000], ids=["recomputed", "saved"])
def test_dropout_differentiates_with_the_mask_that_it_drew(size):
    x = torch.rand(size).add_(1).requires_grad_()
    y = compiled(lambda x: F.dropout(x * x, 0.25), strict=True)(x)
    (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), x)
    torch.testing.assert_close((first, second), (2 * y / x, 2 * y / x / x))
    assert 0 < y.count_nonzero() < size


def test_gradients_are_laid_out_like_their_tensors():
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last).requires_grad_()
    (gradient,) = torch.autograd.grad(compiled(lambda x: x.sin().sum())(x), x)
    assert gradient.stride() == x.stride()


def test_sizes_may_change():
    program = torch.compile(lambda x: F.layer_norm(x.sin(), (8,)), backend="spotweld", dynamic=True)
    inputs = [leaf(rows, 8) for rows in (3, 5, 3)]
    outputs = [program(x) for x in inputs]
    for x, y in zip(inputs, outputs, strict=True):
        got = torch.autograd.grad(y, x, x.detach())
        torch.testing.assert_close(
            got, torch.autograd.grad(F.layer_norm(x.sin(), (8,)), x, x.detach())
        )
        assert y.grad_fn.name() == "SpotweldBackward"
