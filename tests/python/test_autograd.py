"""Compiled code inside PyTorch's autograd: what is saved, hooks, modes and transforms."""

import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad, grad
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from harness.agreement import counting
from harness.gradients import assert_gradients_match, compiled, leaf
from harness.scripting import jit


def chain(x):
    return (x * 2 + 1).sin()


def slope(x):
    return 2 * (x.detach() * 2 + 1).cos()


def saved_by(function, *args):
    """The dtype and sizes of each tensor that is saved for the backward pass."""
    saved = []

    def pack(x):
        saved.append((x.dtype, tuple(x.shape)))
        return x.detach()

    program = compiled(function)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x):
        program(*args)
    return sorted(saved, key=str)


def test_cheap_values_are_recomputed():
    x = leaf(300, 200)
    assert saved_by(lambda x: (x + 1).sin().cos().sin() * 2, x) == [(x.dtype, x.shape)]
    # The user could edit x, so it serves the derivatives that read it, and a copy serves the rest.
    assert saved_by(lambda x: x.sin().cos().sin() * x, x) == [(x.dtype, x.shape)] * 2


def test_a_norm_saves_its_input_and_statistics_and_dropout_a_mask():
    def f(x, w):
        return F.dropout(F.layer_norm(x, (500,), w), 0.1)

    x, w = leaf(3000, 500, dtype=torch.float32), leaf(500, dtype=torch.float32)
    # Under saved-tensor hooks PyTorch would draw the mask, so this asks the node.
    saved = compiled(f)(x, w).grad_fn.saved_tensors
    large = sorted((each.dtype for each in saved if each.shape == x.shape), key=str)
    assert large == [torch.bool, torch.float32]


@pytest.mark.parametrize("size", [4, 100_000])
def test_what_eager_does_not_save_may_be_changed(size):
    def f(x, labels):
        return chain(x), x.exp() / 3, F.cross_entropy(x.view(2, -1), labels)

    def run(program):
        torch.manual_seed(0)
        start = leaf(size)
        x = start * 1
        outputs = program(x, torch.tensor([0, 1]))
        for changed in (x, *outputs):
            changed.mul_(3)
        return grad(sum(y.sum() for y in outputs), start)

    assert_close(run(compiled(f, strict=True)), run(f))


def test_changing_what_eager_saves_raises():
    x = leaf(100_000) * 1
    y = compiled(lambda x: x.sin() + 1)(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_an_output_that_depends_on_no_gradient_needs_none():
    outputs = compiled(lambda x, k: (x * k, k + 1, x > 0, x.detach().sin()))(leaf(3), torch.ones(3))
    assert [y.requires_grad for y in outputs] == [True, False, False, False]


def test_an_input_of_unused_outputs_gets_none():
    x, w = leaf(3), leaf(3)
    first, _ = compiled(lambda x, w: (x.sin(), x.cos() * w))(x, w)
    first.sum().backward()
    assert w.grad is None
    assert_close(x.grad, x.cos())


@pytest.mark.parametrize("through_products", [False, True])
def test_outputs_can_go_backward_one_by_one(through_products):
    def f(x, w):
        a, b = (x + 1).sin(), (x + 1).cos()
        return (a @ w, b @ w) if through_products else (a, b)

    def run(program):
        torch.manual_seed(0)
        x, w = leaf(3, 3), leaf(3, 3)
        for y in program(x, w):
            y.sum().backward()
        return x.grad, w.grad

    assert_close(run(compiled(f)), run(f))


def test_a_later_backward_pass_notices_a_changed_tensor():
    x, w = leaf(3, 3), torch.randn(3, 3, dtype=torch.float64)
    first, second = compiled(lambda x: (x.sin() @ w.T, x.cos() @ w.T))(x)
    first.sum().backward()
    with torch.no_grad():
        x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        second.sum().backward()


@pytest.mark.parametrize(
    "view",
    [lambda x: x, lambda x: x.view(1, 5), lambda x: x.chunk(2)[0]],
    ids=["no", "view", "chunk"],
)
def test_a_hook_on_an_output_sees_every_path_through_it(view):
    def f(x):
        hidden = view(x.sin())
        return hidden, hidden.exp() * x[0]

    def run(program):
        torch.manual_seed(0)
        x = leaf(5)
        hidden, y = program(x)
        hidden.retain_grad()
        hidden.register_hook(lambda gradient: gradient * 10)
        y.sum().backward()
        return hidden.grad, x.grad

    assert_close(run(compiled(f, strict=True)), run(f))


@pytest.mark.parametrize("is_view", [False, True])
def test_a_hook_on_an_overwritten_argument_sees_its_later_uses(is_view):
    def f(x):
        before = x * 3
        x.mul_(2).add_(1)
        return x.sin() + before

    def run(program):
        torch.manual_seed(0)
        start = leaf(6)
        x = start.clone()[1:] if is_view else start.clone()
        y = program(x)
        (direct,) = grad(y.sum(), x, retain_graph=True, allow_unused=True)
        x.register_hook(lambda gradient: gradient * 10)
        return direct, grad(y.sum() + x.sum(), start)

    assert_close(run(compiled(f, strict=True)), run(f))


def test_a_write_to_one_argument_spares_what_is_saved_of_its_neighbour():
    def f(a, b):
        a.mul_(2)
        return b.sin() + a

    def run(program):
        torch.manual_seed(0)
        start = leaf(6)
        whole = start.clone()
        return grad(program(whole[:3], whole[3:]).sum() + whole.sum(), start)

    assert_close(run(compiled(f, strict=True)), run(f))


def test_unsafe_pieces_are_not_views_to_autograd():
    def f(x):
        return (x * 2).unsafe_chunk(2)[0], x.unsafe_split(2)[1]

    x, program = leaf(4), compiled(f, strict=True)
    assert [y._base for y in program(x)] == [None, None]
    with torch.no_grad():
        assert not any(y.requires_grad for y in program(x))


@pytest.mark.parametrize("wrap", [compiled, lambda f: jit(f, single_ops=True)])
def test_unsafe_pieces_can_be_overwritten_in_training(wrap):
    def f(x):
        y = (x * 2).sin()
        flat = torch.ops.aten._unsafe_view(x.cos() + 1, [2, 2])
        return y.unsafe_chunk(2)[0], (x + 1).unsafe_split(2)[1], flat

    def run(program):
        pieces = program(x)
        assert [y._base for y in pieces] == [None] * 3
        return grad(sum(y.sigmoid_().sum() for y in pieces), x)

    x = leaf(4)
    assert_close(run(wrap(f)), run(f))


def test_hooks_inside_a_program():
    def f(x):
        hidden = chain(x)
        hidden.register_hook(lambda gradient: gradient * 10)
        return hidden.exp()

    x = leaf(5)
    with counting() as grown:
        assert_close(grad(compiled(f)(x).sum(), x), grad(f(x).sum(), x))
    assert grown["launched"] >= 2


def test_retain_graph():
    x = leaf(100_000)
    y = compiled(chain)(x).sum()
    assert_close([grad(y, x, retain_graph=keep)[0] for keep in (True, False)], [slope(x)] * 2)
    with pytest.raises(RuntimeError, match="a second time"):
        grad(y, x)


def test_a_graph_of_the_backward_pass_outlives_the_last_backward_pass():
    def run(program):
        torch.manual_seed(0)
        x, w = leaf(300, 300), leaf(300, 300)
        y = program(x, w).sum()
        (first,) = grad(y, w, create_graph=True)
        y.backward()
        return grad(first.sum(), x)

    def f(x, w):
        return (x @ w).sin() @ w

    with pytest.raises(RuntimeError, match="a second time"):
        run(f)
    with pytest.raises(RuntimeError, match="a second time"):
        run(compiled(f))


def test_the_last_backward_pass_overwrites_what_only_it_has():
    x = leaf(100_000)
    y = compiled(chain)(x)
    addresses = [saved.data_ptr() for saved in y.grad_fn.saved_tensors]
    (gradient,) = grad(y.sum(), x)
    assert addresses == [gradient.data_ptr()] and not gradient.requires_grad
    assert_close(gradient, slope(x))


def test_what_a_saved_tensor_hook_hands_back_is_not_overwritten():
    x, program, pool = leaf(100_000), compiled(chain), []
    program(x)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda saved: pool.append(saved.detach()), lambda _: pool[0]
    ):
        y = program(x) + program(x)
    assert len(pool) == 2
    assert_close(grad(y.sum(), x)[0], 2 * slope(x))


def test_a_node_that_saves_nothing_can_run_twice():
    x = leaf(5)
    y = compiled(lambda x: (x * 2 + 1).sum())(x)
    assert y.grad_fn.name() == "SpotweldBackward"
    y.backward()
    y.backward()
    assert x.grad.tolist() == [4] * 5


def test_equal_gradients_can_be_changed_apart():
    def cell(x, a, b):
        return (x + a + b).tanh()

    x, a, b = leaf(4, 5), leaf(5), leaf(5)
    got = grad(compiled(cell)(x, a, b).sum(), (a, b))
    for gradient in got:
        gradient.mul_(0.5)
    assert_close(got, grad(cell(x, a, b).sum() * 0.5, (a, b)))
    assert_gradients_match(cell, x, a, b, order=3)


def test_a_graph_is_freed_without_the_collector():
    program = compiled(lambda x: (x + 1).exp())
    program(leaf(5))
    gc.disable()
    try:
        x = leaf(5)
        reference = weakref.ref(x)
        program(x)
        del x
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "make",
    [
        lambda g: g.to_sparse(),
        lambda g: torch.complex(g, -g).conj().imag,
        lambda g: g[:1].expand(4),
        lambda g: torch.nn.Parameter(g),
    ],
    ids=["sparse", "negated", "expanded", "parameter"],
)
def test_unusual_cotangents(make):
    x = leaf(4)
    cotangent = make(torch.randn(4, dtype=torch.float64))
    (got,) = grad(compiled(chain)(x), x, cotangent)
    assert_close(got, slope(x) * cotangent.to_dense())


def test_batches_of_cotangents():
    x, basis = leaf(4), torch.eye(4, dtype=torch.float64)
    y = compiled(chain)(x)
    assert_close(grad(y, x, basis, is_grads_batched=True, retain_graph=True)[0], slope(x).diag())
    assert_close(torch.vmap(lambda v: grad(y, x, v)[0])(basis), slope(x).diag())


def test_a_dual_cotangent():
    x, tangent = leaf(4), torch.randn(4, dtype=torch.float64)
    y = compiled(chain)(x)
    with forward_ad.dual_level():
        (got,) = grad(y, x, forward_ad.make_dual(torch.ones_like(y), tangent))
        assert_close(tuple(forward_ad.unpack_dual(got)), (slope(x), slope(x) * tangent))


def test_a_backward_pass_under_a_dispatch_mode():
    x = leaf(4)
    y = compiled(chain)(x).sum()
    with FlopCounterMode(display=False):
        assert_close(grad(y, x)[0], slope(x))


@pytest.mark.parametrize(
    "transform",
    [
        torch.func.jacrev,
        torch.func.jacfwd,
        torch.func.hessian,
        lambda f: torch.vmap(torch.func.grad(f)),
    ],
)
@pytest.mark.parametrize("inside", [False, True])
def test_torch_func(transform, inside):
    x = leaf(3)
    program = compiled(transform(chain)) if inside else transform(compiled(chain))
    got, want = program(x), transform(chain)(x)
    assert_close(got, want)
    assert_close(grad(got.sum(), x), grad(want.sum(), x))


def test_grad_mode_is_followed_inside_a_program():
    def f(x):
        with torch.no_grad():
            scale = chain(x)
        return chain(x) * scale

    assert_gradients_match(f, leaf(5))


def test_autocast():
    model = torch.nn.Sequential(
        torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.LayerNorm(16), torch.nn.Linear(16, 4)
    )
    x, labels = torch.randn(32, 8), torch.randint(4, (32,))

    def loss(x):
        with torch.autocast("cpu", torch.bfloat16):
            return F.cross_entropy(model(x), labels)

    with counting() as grown:
        got = grad(compiled(loss, strict=True)(x), list(model.parameters()))
    assert_close(got, grad(loss(x), list(model.parameters())), rtol=0.02, atol=2e-3)
    assert grown["launched"] >= 4
