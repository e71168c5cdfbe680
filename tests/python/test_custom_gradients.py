"""Ops whose gradient is not that of their parts, and gradients of unusual kinds."""

import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import grad
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

import spotweld
from harness.gradients import compiled, leaf
from harness.ways_in import assert_compiles_alike, assert_observes_the_same, each_way_in, program_of


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, cotangent):
        return cotangent * 3 * context.saved_tensors[0] ** 2


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(y := x.exp())
        return y

    @staticmethod
    def backward(context, cotangent):
        return cotangent * context.saved_tensors[0]


class Sin(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x.cos())
        return x.sin()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context, cotangent):
        return cotangent * context.saved_tensors[0]


def two_derivatives(f):
    x = leaf(4)
    (first,) = grad(f(x), x, create_graph=True)
    return first, grad(first.square().sum(), x), grad(f(x), x)[0].requires_grad


@pytest.mark.parametrize("function", [Cube, Exp])
def test_a_custom_function_has_eagers_second_derivative(function):
    assert_compiles_alike(two_derivatives, lambda x: (function.apply(x * 2) + 1).sin().sum())


def test_a_function_that_saves_an_intermediate_refuses_a_second_derivative():
    f, x = compiled(lambda x: (Sin.apply(x) * x).sum()), leaf(4)
    (first,) = grad(f(x), x, create_graph=True)
    assert_close(first, x.sin() + x * x.cos())
    with pytest.raises(spotweld.UnsupportedError, match="saves an intermediate"):
        grad(first.sum(), x)


def test_a_custom_function_notices_a_change_to_what_it_saved():
    x = leaf(4).clone()
    y = compiled(lambda x: Cube.apply(x) * 2 + 1)(x)
    x.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_custom_function_frees_what_it_saved():
    x = leaf(4).clone()
    storage = weakref.ref(x.untyped_storage())
    loss = compiled(lambda x: (Cube.apply(x) * 2).sum())(x)
    loss.backward()
    del x
    gc.collect()
    assert storage() is None


def no_grad_inside(x):
    with torch.no_grad():
        scale = x.abs() + 1
    return x / scale


@pytest.mark.parametrize(
    "body",
    [lambda x: x + (x.round() - x).detach(), no_grad_inside, lambda x: Cube.apply(x.data) * x],
)
def test_a_composite_keeps_its_own_gradient(body):
    with torch.library._scoped_library("composites", "FRAGMENT") as library:
        library.define("own(Tensor x) -> Tensor")
        library.impl("own", body, "CompositeImplicitAutograd")
        assert_compiles_alike(
            lambda f: grad(f(x := leaf(8)), x), lambda x: (torch.ops.composites.own(x) * 2).sum()
        )


def test_a_hard_gumbel_softmax_passes_its_gradient_straight_through():
    with spotweld.config(eager_random=True):
        assert_compiles_alike(
            lambda f: grad(f(x := leaf(3, 5)), x),
            lambda x: (F.gumbel_softmax(x * 2, hard=True) * x).sum(),
        )


@each_way_in
def test_cosine_similarity_below_eps_has_eagers_gradient(way):
    def observe(f):
        a = torch.tensor([[9e-9, 0.0], [3.0, 4.0]], requires_grad=True)
        return grad(f(a, torch.tensor([[1.0, 0.0]])).sum(), a)

    source = "def f(a, b):\n  return torch.cosine_similarity(a, b)\n"
    assert_observes_the_same(
        observe, program_of(source), program_of(source, way), rtol=1e-3, atol=0
    )


@pytest.mark.parametrize("rows", [1, 8])
def test_edits_through_data_reach_only_what_eager_reads_late(rows):
    def observe(f):
        w, x = leaf(rows, 6400), leaf(8, 6400)
        real = w.data.clone()
        w.data.sign_()
        loss = f(x, w)
        w.data.copy_(real)
        x.data.mul_(2)
        return grad(loss, (x, w))

    assert_compiles_alike(observe, lambda x, w: (x * w).tanh().sum())


@pytest.mark.parametrize("is_made", [False, True])
def test_a_detached_operand_survives_a_data_assignment(is_made):
    def f(x, t):
        t = t + 1 if is_made else t
        return (x * t.detach()).sum(), t

    def observe(f):
        loss, t = f(x := leaf(8), torch.randn(8, dtype=torch.float64))
        t.data = t * 2
        return grad(loss, x)

    assert_compiles_alike(observe, f)


def test_running_statistics_change_behind_autograds_back():
    def observe(f):
        norm, x = nn.BatchNorm1d(4).double(), leaf(8, 4)
        (norm(x).square().sum() + f(norm, x).sum()).backward()
        return x.grad, list(norm.buffers())

    assert_compiles_alike(observe, lambda norm, x: norm(x).relu())


def test_a_wrapper_subclass_may_be_a_cotangent():
    def observe(f):
        y = f(x := leaf(4))
        (slope,) = grad((y * TwoTensor(y.detach() + 1, y.detach() * 3)).sum(), x)
        return slope.a, slope.b

    assert_compiles_alike(observe, lambda x: (x * 2).sin())


def test_compiled_autograd_runs_a_regions_backward_pass():
    model = nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.LayerNorm(4))

    def observe(f):
        model.zero_grad()
        f(torch.randn(3, 4))
        return [x.grad for x in model.parameters()]

    with torch._dynamo.config.patch(compiled_autograd=True):
        assert_compiles_alike(observe, lambda x: model(x).sin().sum().backward())


def two_heads(x, w):
    hidden = F.layer_norm(x @ w, (16,))
    return (hidden.tanh() @ w).mean(), (hidden.relu() @ w).mean()


def test_activations_last_only_while_a_result_could_need_them():
    x, w, storages = torch.randn(512, 16, dtype=torch.float64), leaf(16, 16), []

    def pack(tensor):
        if tensor.numel() >= x.numel() and tensor is not x:
            storages.append(weakref.ref(tensor.untyped_storage()))
        return tensor.detach()

    f = compiled(two_heads)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        first, second = f(x, w)
    first.backward()
    assert any(ref() is not None for ref in storages)
    del second
    assert not [ref for ref in storages if ref() not in (None, x.untyped_storage())]
