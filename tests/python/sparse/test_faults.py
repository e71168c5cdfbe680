"""Inputs on which PyTorch's own sparse product crashes or is wrong, and other bad input."""

import math

import pytest
import torch

import spotweld
from harness.sparse_reference import assert_is_product, bits, coo, entries, random_coo
from spotweld import sparse


@pytest.fixture(params=["mul", "operator", "dispatcher"])
def mul(request):
    if request.param == "mul":
        yield sparse.mul
        return
    sparse.install()
    yield torch.mul if request.param == "dispatcher" else lambda a, b: a * b
    sparse.uninstall()


def test_sizes_whose_product_is_a_multiple_of_two_to_the_32(mul):
    indices, shape = [[65535, 1, 65535], [65535, 2, 65535]], (65536, 65536)
    x = coo(indices, [1.0, 2.0, 3.0], shape)
    assert entries(mul(x, x)) == ([[1, 65535], [2, 65535]], [4, 16])
    a = coo([[7], [9]], [[2.0]], (*shape, 1), coalesced=True)
    b = coo([[7], [9]], [[3.0, 4.0]], (*shape, 2), coalesced=True)
    assert entries(mul(a, b)) == ([[7], [9]], [[6, 8]])


def test_a_sparse_size_of_zero_with_a_broadcast(mul):
    result = mul(random_coo((0, 3), (1,), 0), random_coo((0, 3), (2,), 0))
    assert (result.shape, result._nnz()) == ((0, 3, 2), 0)


def test_different_sparse_dims(mul):
    a, b = random_coo((), (3, 3), 1, coalesced=True), random_coo((3, 3), (), 4, coalesced=True)
    with pytest.raises(RuntimeError, match="left has 0 sparse dimensions and the right has 2"):
        mul(a, b)


def test_a_dense_operand_widens_a_sparse_dimension(mul):
    result = mul(coo([[0], [1]], [2.0], (1, 2)), torch.tensor([[1.0, 2.0], [3.0, 4.0]]))
    assert entries(result) == ([[0, 1], [1, 1]], [4, 8])


def test_an_empty_sparse_scalar(mul):
    nothing, x = random_coo((), (), 0), random_coo((3, 3), (), 4)
    for result in mul(nothing, x), mul(x, nothing):
        assert (result.shape, result._nnz()) == ((3, 3), 0)


@pytest.mark.parametrize("rank", [8, 9])
def test_many_sparse_dims(mul, rank):
    a, b = random_coo((2,) * rank, (), 200), random_coo((2,) * rank, (), 200)
    assert_is_product(mul(a, b), a, b)


def test_a_dense_out():
    x = random_coo((3, 3), (), 4)
    with pytest.raises(RuntimeError, match="`out` must be a sparse COO tensor"):
        sparse.mul(x, x, out=torch.zeros(3, 3))


def test_coalesced_bools(mul):
    a = coo([[0, 1, 2]], [True, True, False], (3,), coalesced=True)
    b = coo([[0, 1, 2]], [True, False, True], (3,), coalesced=True)
    assert entries(mul(a, b)) == ([[0, 1, 2]], [True, False, False])


@pytest.mark.parametrize(
    ("duplicates", "dtype", "other", "other_dtype", "expected"),
    [
        ([True, True], torch.bool, 3.0, torch.float32, 3),
        ([True] * 256, torch.bool, 3.0, torch.float32, 3),
        ([100, 100], torch.int8, 1, torch.int32, -56),
        ([2, -1], torch.float32, math.inf, torch.float32, math.inf),
        ([3e38, -3e38], torch.float32, 10, torch.float32, 0),
        ([1] * 4096, torch.float16, 1, torch.float16, 4096),
    ],
)
def test_duplicates_are_summed_first(mul, duplicates, dtype, other, other_dtype, expected):
    x = coo([[1] * len(duplicates)], duplicates, (3,), dtype)
    others = coo([[1]], [other], (3,), other_dtype), torch.full((3,), other, dtype=other_dtype)
    for y in (*others, other):
        assert entries(mul(x, y)) == ([[1]], [expected])


@pytest.mark.parametrize("size", [2, 100, 10**6])
def test_zeros_keep_their_sign(mul, size):
    a = coo([[0, 1, 1]], [-1.0, -0.0, -0.0], (size,))
    b = coo([[0, 0, 1]], [0.0, -0.0, 1.0], (size,))
    assert mul(a, b)._values().signbit().tolist() == [True, True]


@pytest.mark.parametrize("index", [3, -1, 2**62, -(2**63)])
def test_an_index_out_of_range(mul, index):
    bad, good = coo([[1, 0], [0, index]], [1.0, 2.0], (3, 3)), random_coo((3, 3), (), 4)
    message = rf"entry 1 of the {{}} operand has index \[0, {index}\].* dimension 1 of size 3"
    for a, b, name in (bad, good, "left"), (good, bad, "right"), (bad, 2.0, "sparse"):
        with pytest.raises(RuntimeError, match=message.format(name)):
            mul(a, b)


@pytest.mark.parametrize("indices", [[0, 2, 1], [0, 1, 1]])
def test_a_false_coalesced_flag(mul, indices):
    bad = coo([indices], [1.0, 2.0, 3.0], (3,), coalesced=True)
    with pytest.raises(RuntimeError, match="marked as coalesced, but its entry 2"):
        mul(bad, random_coo((3,), (), 0))


def test_backward_through_a_broadcast():
    a = coo([[0, 2]], [[1.0], [2.0]], (3, 1)).requires_grad_()
    b = coo([[1, 2]], [[1.0, 1.0], [3.0, 4.0]], (3, 2)).requires_grad_()
    da, db = torch.autograd.grad(sparse.mul(a, b), (a, b), torch.ones(3, 2))
    assert entries(da) == ([[0, 2]], [[0], [7]])
    assert entries(db) == ([[1, 2]], [[0, 0], [2, 2]])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (random_coo((3, 1), (2,), 2), "sparse dimension 1 is 3 on the left and 1 on the right"),
        (random_coo((3, 3), (), 2), "left has 3 dimensions and the right has 2"),
        (random_coo((3, 3), (3,), 2), "dimension 2 is 2 on the left and 3 on the right"),
        (torch.ones(4, 1), "dimension 1 is 3 on the left and 4 on the right"),
        (torch.ones(1, 1, 1, 1).expand(2**62, 1, 1, 1), "overflows int64 at dimension 1"),
        (torch.ones(1, 1, 1, 1).expand(2**40, 1, 1, 1), "the limit is 2147483647 entries"),
        (coo([[0], [3]], [[1.0, 2.0]], (3, 3, 2)), "out of range"),
        (1j, "can't be cast to torch.float32"),
    ],
)
def test_a_refused_call_changes_nothing(other, message):
    x, out = random_coo((3, 3), (2,), 5), random_coo((4,), (), 2)
    before = [(bits(t), t.shape, t._version) for t in (x, out)]
    with pytest.raises(RuntimeError, match=message):
        sparse.mul(x, other, out=out)
    with pytest.raises(RuntimeError, match=message):
        sparse.mul_(x, other)
    assert [(bits(t), t.shape, t._version) for t in (x, out)] == before


def test_a_refused_operand_leaves_views_tracked():
    x = random_coo((3,), (), 4)
    with pytest.raises(spotweld.UnsupportedError, match="dtype"):
        sparse.mul(x, coo([[1]], [3], (3,), torch.uint16))
    assert torch.ones(3)[1:]._is_view()


def test_operands_of_the_wrong_kind():
    x = random_coo((3, 3), (), 4)
    with pytest.raises(TypeError, match="one operand must be a sparse COO tensor"):
        sparse.mul(torch.ones(3), 2)
    with pytest.raises(TypeError, match="a tensor or a number, not str"):
        sparse.mul(x, "2")
    with pytest.raises(TypeError, match="coalesce takes a sparse COO tensor"):
        sparse.coalesce(torch.ones(3))
    with pytest.raises(NotImplementedError, match=r"not on the CPU|no strided memory"):
        sparse.mul(x, torch.ones(3, device="meta"))
