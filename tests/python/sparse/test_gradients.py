"""First and second derivatives, against those of dense arrays."""

import math

import pytest
import torch
from torch.autograd import forward_ad, grad
from torch.testing import assert_close

from harness.sparse_reference import coo, entries, random_coo, random_dense, spread
from spotweld import sparse

F, C = torch.float64, torch.complex128

CASES = {
    "plain": lambda: (random_coo((4, 5), (), 15, F), random_coo((4, 5), (), 15, F, True)),
    "hybrid": lambda: (random_coo((5,), (3, 1), 6, F), random_coo((5,), (1, 2), 6, F)),
    "complex": lambda: (random_coo((4, 5), (), 15, C), random_coo((4, 5), (), 15, C)),
    "real by complex": lambda: (random_coo((4, 5), (), 15, F), random_dense((5,), C)),
    "dense": lambda: (random_coo((4, 5), (3,), 15, F), random_dense((4, 1, 3), F)),
    "dense first": lambda: (random_dense((2,), F), random_coo((5,), (3, 2), 6, F)),
    "widened": lambda: (random_coo((1, 5), (), 4, F), random_dense((2, 3, 5), F)),
    "dense scalar": lambda: (random_coo((4, 5), (), 15, F), torch.tensor(2, dtype=F)),
    "sparse scalar": lambda: (random_coo((5,), (3,), 6, F), random_coo((), (), 2, F)),
    "no sparse dims": lambda: (random_coo((), (3,), 2, F), random_coo((), (1,), 2, F)),
    "empty": lambda: (random_coo((4, 5), (), 0, F), random_coo((4, 5), (), 15, F)),
}


def dense(x):
    return x.to_dense()


def two_orders(product, leaves, weights, masks):
    def loss(x, weight):
        x = dense(x)
        return (x * x.conj() * weight + x * (weight + (1j if x.is_complex() else 0))).real.sum()

    first = grad(loss(product(*leaves), weights[0]), leaves, create_graph=True)
    first = [x if mask is None else x * mask for x, mask in zip(first, masks, strict=True)]
    second = grad(sum(map(loss, first, weights[1:])), leaves)
    return *first, *(x if mask is None else x * mask for x, mask in zip(second, masks, strict=True))


@pytest.mark.parametrize("case", CASES)
def test_two_orders(case):
    operands = [x.requires_grad_() for x in CASES[case]()]
    arrays, masks = zip(*(spread(x.detach()) for x in operands), strict=True)
    shapes = [torch.broadcast_shapes(*(x.shape for x in arrays)), *(x.shape for x in arrays)]
    weights = [random_dense(shape, F) for shape in shapes]
    ours = two_orders(sparse.mul, operands, weights, [None, None])
    expected = two_orders(torch.mul, [x.clone().requires_grad_() for x in arrays], weights, masks)
    for x, actual, wanted in zip(operands * 2, ours, expected, strict=True):
        assert actual.layout == x.layout
        assert_close(dense(actual), wanted)
        if x.is_sparse:
            assert torch.equal(actual.coalesce()._indices(), sparse.coalesce(x)._indices())


@pytest.mark.parametrize("function", [lambda x: sparse.mul(x, 3), sparse.coalesce])
def test_each_duplicate_gets_the_whole_gradient(function):
    values = torch.ones(3, dtype=F, requires_grad=True)
    result = function(coo([[1, 0, 1]], values, (2,)))
    scale = result.values()[0].item()
    result.values().backward(torch.tensor([10.0, 20.0], dtype=F))
    assert values.grad.tolist() == [20 * scale, 10 * scale, 20 * scale]


def test_what_a_cotangent_lacks_sends_nothing_back():
    x = coo([[0, 1]], [1.0, 1.0], (3,), F).requires_grad_()
    y = coo([[0, 1, 2]], [math.inf, 2.0, 3.0], (3,), F)
    (dx,) = grad(sparse.mul(x, y), x, coo([[1, 2, 1]], [1.0, 1.0, 4.0], (3,), F))
    assert entries(dx) == ([[0, 1]], [0, 10])


def test_gradients_have_their_operands_dtypes():
    a = random_coo((5,), (), 6, torch.float32).requires_grad_()
    b = random_dense((5,), F).requires_grad_()
    dense(sparse.mul(a, b)).sum().backward()
    assert (a.grad.dtype, b.grad.dtype) == (torch.float32, F)
    assert_close(b.grad, dense(a).to(F))


@pytest.mark.parametrize("first", [0, 1])
def test_in_place(first):
    leaves = (
        random_coo((4, 5), (), 15, F).requires_grad_(),
        random_dense((4, 5), F).requires_grad_(),
    )
    a, b = leaves[first], leaves[1 - first]
    expected = grad(dense(sparse.mul(a, b)).square().sum(), leaves)
    actual = grad(dense(sparse.mul_(a.clone(), b)).square().sum(), leaves)
    assert_close([dense(x) for x in actual], [dense(x) for x in expected])
    with pytest.raises(RuntimeError, match="leaf Variable"):
        sparse.mul_(a, b)
    with pytest.raises(RuntimeError, match="cannot be differentiated"):
        sparse.mul(a, b, out=random_coo((4, 5), (), 1, F))


def test_a_saved_operand_must_not_change():
    a, b = random_coo((5,), (), 6, F).requires_grad_(), random_coo((5,), (), 6, F)
    result = sparse.mul(a, b)
    sparse.mul_(b, 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        dense(result).sum().backward()


def test_a_tangent_is_refused_and_not_dropped():
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        sparse.mul(random_coo((5,), (), 6), forward_ad.make_dual(torch.ones(5), torch.ones(5)))
