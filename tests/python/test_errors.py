"""Bad input raises what eager raises, and the next call works."""

import pytest
import torch
import torch.nn.functional as F
from torch import randn, tensor

import spotweld
from harness.agreement import assert_same_call, counting
from harness.scripting import script


@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (lambda x, i: x[i] * 2, [1, 41, 2], "41"),
        (lambda x, i: F.embedding(i, x) + 1, [1, -3, 2], "-3"),
        (lambda x, i: x.gather(0, i[:, None]).exp(), [1, 77, 2], "77"),
        (lambda x, i: (x[:3, 0].long() + 1) // i, [1, 0, 2], "floor_divide"),
    ],
)
def test_bad_values(function, bad, message):
    compiled = torch.compile(function, backend="spotweld", options={"strict": True})
    x = randn(5, 4)
    with pytest.raises((RuntimeError, IndexError)) as eager:
        function(x, tensor(bad))
    with pytest.raises(eager.type, match=message):
        compiled(x, tensor(bad))
    with counting() as grown:
        assert_same_call(compiled, function, x, tensor([1, 3, 2]))
    assert grown["launched"] > 0


def add_relu(a, b):
    return (a + b).relu()


def without_dynamos_guards(function):
    """What the backend gives Dynamo. Dynamo itself would refuse bad shapes before Spotweld ran."""
    compiled = []

    def backend(graph, inputs):
        compiled.append(spotweld.backend(graph, inputs))
        return compiled[0]

    torch.compile(function, backend=backend, dynamic=False)(randn(8, 128), randn(8, 128))
    return lambda *args: compiled[0](*args)[0]


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (without_dynamos_guards, r"add: cannot broadcast \[8, 128\] with \[8, 64\]"),
        (lambda function: spotweld.jit(script(function)), "128.*64"),
    ],
    ids=["backend", "jit"],
)
def test_shapes_that_do_not_broadcast(wrap, message):
    def assert_runs_in_a_kernel(width):
        with counting() as grown:
            assert_same_call(compiled, add_relu, randn(8, width), randn(8, width))
        assert (grown["launched"], grown["fallbacks"]) == (1, 0)

    compiled = wrap(add_relu)
    assert_runs_in_a_kernel(128)
    with counting() as grown, pytest.raises(RuntimeError, match=message):
        compiled(randn(8, 128), randn(8, 64))
    assert grown["launched"] == 0  # The first call's kernel would read past the end of b.
    assert_runs_in_a_kernel(64)


def test_a_failed_call_writes_nothing():
    compiled = torch.compile(lambda x, i: x.add_(x[i] * 2), backend="spotweld")
    x = torch.ones(3)
    with pytest.raises(IndexError):
        compiled(x, tensor([0, 1, 3]))
    assert x.tolist() == [1, 1, 1]
