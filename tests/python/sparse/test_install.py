"""`install` reroutes PyTorch's own spellings of a sparse product, and nothing else."""

import operator

import pytest
import torch
from torch.testing import assert_close

import spotweld
from harness.scripting import jit, trace
from harness.sparse_reference import assert_is_product, coo, entries, random_coo
from spotweld import sparse

SPELLINGS = {
    "*": operator.mul,
    "reversed": lambda a, b: b * a,
    "*=": lambda a, b: operator.imul(a.clone(), b),
    "torch.mul": torch.mul,
    "torch.multiply": torch.multiply,
    "mul": lambda a, b: a.mul(b),
    "mul_": lambda a, b: a.clone().mul_(b),
    "out": lambda a, b: torch.mul(a, b, out=random_coo((2,), (), 1)),
}


@pytest.fixture(autouse=True)
def installed():
    sparse.install()
    yield
    sparse.uninstall()


def is_ours(function, *args):
    launched = spotweld.stats()["launched"]
    function(*args)
    return spotweld.stats()["launched"] > launched


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling(spelling):
    a = random_coo((4, 4), (), 20)
    for b in random_coo((4, 4), (), 20), torch.arange(4.0), 2.5:
        assert is_ours(SPELLINGS[spelling], a, b)
        assert_is_product(SPELLINGS[spelling](a, b), a, b)


def test_uninstall_restores_pytorch():
    sparse.uninstall()
    before = dict(vars(torch.Tensor))
    sparse.install()
    sparse.install()
    sparse.uninstall()
    sparse.uninstall()
    assert dict(vars(torch.Tensor)) == before
    x = random_coo((4, 4), (), 20)
    assert not any(is_ours(function, x, x) for function in SPELLINGS.values())


def test_other_tensors_are_left_to_pytorch():
    x = torch.arange(3.0)
    assert not is_ours(operator.mul, x, x)
    assert (2 * x * x).tolist() == [0, 2, 8]
    with pytest.raises(TypeError, match="unsupported operand"):
        random_coo((3,), (), 2) * None
    unsigned = coo([[1]], [3], (3,), torch.uint16, coalesced=True)
    assert entries(unsigned * torch.tensor(2.0)) == ([[1]], [6])


def test_a_dense_tensor_stays_dense_in_place():
    for spelling in "*=", "mul_":
        result = SPELLINGS[spelling](torch.arange(3.0), coo([[2, 2]], [1.0, 2.0], (3,)))
        assert result.tolist() == [0, 0, 6]


def test_the_operator_differentiates_through_a_broadcast():
    a = coo([[0, 2]], [[1.0], [2.0]], (3, 1)).requires_grad_()
    b = torch.tensor([3.0, 4.0], requires_grad=True)
    (a * b).to_dense().sum().backward()
    assert entries(a.grad) == ([[0, 2]], [[7], [7]])
    assert b.grad.tolist() == [3, 3]


def scaled_product(a, b, scale):
    return a * b * (scale.sin() + 2).sum()


@pytest.mark.parametrize("way", ["torch.mul", "jit", "traced", "torch.compile"])
def test_programs_use_it_with_autograd(way):
    values = torch.randn(2, 20, requires_grad=True)
    a, b = (coo(torch.randint(4, (2, 20)), row, (4, 4)) for row in values)
    scale = torch.randn(3)
    factor = (scale.sin() + 2).sum()
    program = {
        "torch.mul": lambda: lambda a, b, _: torch.mul(torch.mul(a, b), factor),
        "jit": lambda: jit(scaled_product),
        "traced": lambda: spotweld.jit(trace(scaled_product, (a, b, scale), check_trace=False)),
        "torch.compile": lambda: torch.compile(scaled_product, backend="spotweld"),
    }[way]()
    actual, expected = program(a, b, scale), sparse.mul(sparse.mul(a, b), factor)
    assert actual.is_coalesced()
    assert_close(actual, expected)
    losses = [x.to_dense().square().sum() for x in (actual, expected)]
    assert_close(*(torch.autograd.grad(loss, values, retain_graph=True) for loss in losses))
    with pytest.raises(RuntimeError, match="entry 0 of the right operand"):
        program(a, coo([[0], [4]], [1.0], (4, 4)), scale)
