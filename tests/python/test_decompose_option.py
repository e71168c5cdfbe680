"""The user's choice of which ops stay whole. tests/cpp/runtime has targets that keep them."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import spotweld
from harness.agreement import assert_matches_eager, assert_same_values, counting


def between_neighbours(x, weight):
    return F.layer_norm(x.sin() + 1, (8,), weight).tanh() * 2


def test_a_whole_op_runs_in_pytorch_while_its_neighbours_fuse():
    args = between_neighbours, randn(5, 8), randn(8)
    options = {"decompose": {"layer_norm": False, "tanh": True}, "strict": True}
    kept = assert_matches_eager(*args, options=options, fallbacks=["layer_norm"])
    assert [kernel.ops for kernel in kept.kernels] == [["sin", "add"], ["tanh", "mul"]]
    assert "layer_norm: the option decompose keeps layer_norm whole" in str(kept)

    (kernel,) = assert_matches_eager(*args, options={"decompose": {"layer_norm": True}}).kernels
    assert "layer_norm" in kernel.ops


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_jit_follows_the_choice_of_each_call():
    args = randn(5, 8), randn(8)
    program = spotweld.jit(torch.jit._trace.trace(between_neighbours, args))
    for decompose, launches in (True, 1), (False, 2), (True, 1):
        with spotweld.config(decompose={"layer_norm": decompose}, strict=True), counting() as grown:
            got = program(*args)
        assert_same_values(got, between_neighbours(*args))
        assert (grown["launched"], grown["fallbacks"]) == (launches, 0)


def test_each_choice_has_its_own_compiled_code():
    args = randn(5, 8), randn(8)
    for decompose, launches in (True, 1), (False, 2), (True, 1):
        options = {"decompose": {"layer_norm": decompose}}
        with counting() as grown:
            torch.compile(between_neighbours, backend="spotweld", options=options)(*args)
        assert (grown["launched"], grown["fallbacks"]) == (launches, 0)


@pytest.mark.parametrize("decompose", [True, False])
def test_both_routes_train_as_eager_does(decompose):
    model = nn.Sequential(nn.Tanh(), nn.BatchNorm2d(4), nn.SiLU(), nn.LayerNorm(6), nn.Softplus())
    x = randn(3, 4, 5, 6).to(memory_format=torch.channels_last)
    options = {"decompose": dict.fromkeys(["batch_norm", "layer_norm"], decompose), "strict": True}

    def step(wrap):
        own, leaf = copy.deepcopy(model), x.clone().requires_grad_()
        y = wrap(own)(leaf)
        gradients = torch.autograd.grad((y * x).sum(), [leaf, *own.parameters()])
        return y, gradients, list(own.buffers())

    got = step(lambda own: torch.compile(own, backend="spotweld", options=options))
    assert_same_values(got, step(lambda own: own), atol=1e-4, rtol=1e-4)
    with spotweld.config(**options):
        left = {fallback.op for fallback in spotweld.explain(model, x).fallbacks}
    assert left == (set() if decompose else {"batch_norm", "layer_norm"})


def test_the_config_keeps_a_copy_of_the_choices():
    choices = {"softmax": False}
    with spotweld.config(decompose=choices):
        choices.clear()
        assert spotweld.config.decompose == {"softmax": False}
    assert spotweld.config.decompose == {}


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (False, TypeError, "True or False for each op"),
        (["layer_norm"], TypeError, "True or False for each op"),
        ({"layer_norm": 0}, TypeError, "True or False for each op"),
        ({"layernorm": False}, ValueError, "'layernorm', which is not in the op table"),
        ({"add.Tensor": False}, ValueError, "as explain lists it"),
        ({F.layer_norm: False}, ValueError, "as explain lists it"),
    ],
)
def test_a_mistaken_choice_is_named(value, error, message):
    with pytest.raises(error, match=message):
        spotweld.config.decompose = value
