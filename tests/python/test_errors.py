"""Bad input raises what eager raises, and the next call works."""

import pytest
import torch
import torch.nn.functional as F
from torch import randn, tensor

from harness.agreement import assert_same_call, counting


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


def test_shapes_that_do_not_broadcast():
    def f(a, b):
        return (a + b).relu()

    compiled = torch.compile(f, backend="spotweld", dynamic=True)
    compiled(randn(8, 128), randn(8, 128))
    with pytest.raises(RuntimeError, match=r"(?s)add.*128.*64"):
        compiled(randn(8, 128), randn(8, 64))
    assert_same_call(compiled, f, randn(8, 64), randn(8, 64))


def test_a_failed_call_writes_nothing():
    compiled = torch.compile(lambda x, i: x.add_(x[i] * 2), backend="spotweld")
    x = torch.ones(3)
    with pytest.raises(IndexError):
        compiled(x, tensor([0, 1, 3]))
    assert x.tolist() == [1, 1, 1]
