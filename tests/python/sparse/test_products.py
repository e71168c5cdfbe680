"""Products and sums of duplicates, against dense arrays."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import spotweld
from harness.sparse_reference import assert_is_product, bits, coo, entries, random_coo, random_dense
from spotweld import sparse

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")

DTYPES = [
    getattr(torch, name)
    for name in "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex32 "
    "complex64 complex128".split()
]


def examples(count):
    return settings(max_examples=count, deadline=None, derandomize=True, database=None)


@st.composite
def operands(draw, dtypes, widths):
    """A sparse tensor, and a sparse or dense one or a number that it can be multiplied by."""
    torch.manual_seed(draw(st.integers(0, 99)))
    sizes = draw(st.lists(st.sampled_from([2, 7, 40, 1, 0]), max_size=3))
    block = draw(st.lists(st.sampled_from(widths), max_size=2))

    def narrowed(shape):
        return [draw(st.sampled_from([size, 1])) for size in shape]

    def draw_coo(sizes, block):
        count = draw(st.sampled_from([12, 1, 70, 0]))
        return random_coo(sizes, block, count, draw(dtypes), draw(st.booleans()))

    kind = draw(st.sampled_from(["sparse", "sparse", "dense", "number", "sparse scalar"]))
    a = draw_coo(narrowed(sizes) if kind == "dense" else sizes, narrowed(block))
    if kind == "number":
        return a, draw(st.sampled_from([2, 0, -1.5, True, 2j]))
    if kind == "dense":
        shape = narrowed([2, *sizes, *block])[draw(st.integers(0, a.dim() + 1)) :]
        reverse = list(range(len(shape)))[::-1]
        return a, random_dense(shape[::-1], draw(dtypes)).permute(reverse)
    return a, draw_coo(sizes, narrowed(block)) if kind == "sparse" else draw_coo([], [])


def check(a, b):
    assert_is_product(sparse.mul(a, b), a, b)
    assert_is_product(sparse.mul(b, a), a, b)


@examples(150)
@given(operands(st.just(torch.float32), [3, 0]))
def test_any_shapes(pair):
    check(*pair)


@pytest.mark.long
@examples(1500)
@given(operands(st.sampled_from(DTYPES), [3, 0, 17]))
def test_any_shapes_and_dtypes(pair):
    check(*pair)


@pytest.mark.parametrize(
    "dtypes",
    [
        *zip(DTYPES, DTYPES[1:] + DTYPES[:1], strict=True),
        *(pytest.param(x, marks=pytest.mark.long) for x in itertools.product(DTYPES, DTYPES)),
    ],
    ids=str,
)
def test_dtypes(dtypes):
    a, b = random_coo((5, 6), (), 60, dtypes[0]), random_coo((5, 6), (), 20, dtypes[1], True)
    launched = spotweld.stats()["launched"]
    assert_is_product(sparse.mul(a, b), a, b)
    assert spotweld.stats()["launched"] > launched


@pytest.mark.parametrize(
    ("dtype", "scalar"),
    [
        (torch.int8, 300),
        (torch.int32, 0.5),
        (torch.float16, 1 / 3),
        (torch.float16, torch.tensor(3, dtype=torch.float64)),
        (torch.float64, 2j),
        (torch.int16, torch.tensor(3, dtype=torch.float64)),
        (torch.float32, np.float32(1.5)),
        (torch.float32, 2**63),
        (torch.int64, 2**64 - 3),
    ],
)
def test_scalars_promote_as_in_eager(dtype, scalar):
    a = random_coo((9,), (), 5, dtype, coalesced=True)
    assert_is_product(sparse.mul(a, scalar), a, scalar)


def test_what_is_absent_annihilates_and_zeros_stay():
    a = coo([[0, 1, 2]], [math.nan, 0.0, math.inf], (4,))
    assert entries(sparse.mul(a, coo([[1, 3]], [5.0, math.nan], (4,)))) == ([[1]], [0])
    x = coo([[1]], [2.0], (3,))
    assert entries(sparse.mul(x, math.inf)) == ([[1]], [math.inf])
    assert entries(sparse.mul(x, 0)) == ([[1]], [0])


def test_operands_with_any_strides():
    indices = torch.randint(6, (50, 4))[:, ::2].T
    a = coo(indices, random_dense((3, 2, 100), torch.float32).permute(2, 1, 0)[::2], (6, 6, 2, 3))
    b = coo(indices.flip(1), torch.tensor(2.0).expand(50, 2, 3), (6, 6, 2, 3))
    check(a, b)


def test_lazy_conjugates_and_negations():
    z = random_dense((4,), torch.complex64)
    for values in z.conj(), z.conj().imag:
        x = coo([[0, 1, 2, 3]], values, (4,))
        assert torch.equal(sparse.mul(x, values)._values(), values * values)


def test_a_default_device_does_not_move_the_result():
    x = random_coo((9,), (), 5)
    with torch.device("meta"):
        result = sparse.mul(x, x)
    assert_is_product(result, x, x)


@pytest.mark.own_target
def test_a_new_count_of_entries_compiles_nothing():
    def multiply(count):
        x = random_coo((1000, 1000), (), count, coalesced=True)
        assert torch.equal(sparse.mul(x, x)._values(), x._values() ** 2)

    multiply(1)
    before = spotweld.stats()
    for count in 63, 64, 65, 257, 2049, 30_000:
        multiply(count)
    assert all(spotweld.stats()[name] == before[name] for name in ("compiled", "reused", "loaded"))


@pytest.mark.own_target
@pytest.mark.parametrize("sizes", [(50, 50), (1000, 1000), (60_000, 60_000), (2**31, 2**31)])
def test_the_same_bits_on_any_number_of_threads(sizes):
    pool = random_coo(sizes, (), 30_000)._indices()
    a, b = (coo(pool[:, torch.randint(30_000, (n,))], torch.randn(n), sizes) for n in (50_000,) * 2)
    a.requires_grad_()

    def results():
        summed = sparse.coalesce(b)
        products = [sparse.mul(a, b), sparse.mul(a, summed), sparse.mul(summed, summed)]
        products += torch.autograd.grad(products[0], a, summed)
        return [bits(x.detach()) for x in products]

    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        expected = results()
        for count in 2, 5:
            torch.set_num_threads(count)
            assert results() == expected
    finally:
        torch.set_num_threads(threads)
    assert expected[0] == expected[1]  # Nor does it matter when duplicates are summed.
    torch.testing.assert_close(sparse.mul(a, b), a.coalesce() * b.coalesce())


def test_coalesce_copies():
    x = random_coo((7, 7), (3,), 40)
    once = sparse.coalesce(x)
    assert_is_product(once, x, 1)
    again = sparse.coalesce(once)
    assert bits(again) == bits(once)
    assert again._values().data_ptr() != once._values().data_ptr()


def test_in_place_replaces_the_pattern():
    a, b = random_coo((5, 5), (3,), 20), random_coo((5, 5), (1,), 9, torch.float64)
    expected, version = entries(sparse.mul(a, b)), a._version
    assert sparse.mul_(a, b) is a
    assert (entries(a), a.dtype, a.is_coalesced()) == (expected, torch.float32, True)
    assert a._version > version
    with pytest.raises(RuntimeError, match=r"cannot grow .* \[5, 5, 1\] to \[5, 5, 3\]"):
        sparse.mul_(b, a)
    with pytest.raises(RuntimeError, match=r"can't be cast to torch\.int32"):
        sparse.mul_(random_coo((5,), (), 3, torch.int32), 0.5)


def test_a_dense_tensor_stays_dense_in_place():
    dense = torch.tensor([math.inf, 2.0, -1.0])
    sparse.mul_(dense, coo([[1, 2]], [3.0, 0.0], (3,)))
    assert (dense.tolist(), dense.signbit().tolist()) == ([0, 6, 0], [False, False, True])


def test_out_may_be_an_operand_or_have_another_shape():
    a, b = random_coo((5, 5), (1,), 20), random_coo((5, 5), (3,), 20)
    expected = sparse.mul(a, b)
    for out in random_coo((9,), (), 4), a:
        assert sparse.mul(a, b, out=out) is out
        assert (entries(out), out.shape) == (entries(expected), expected.shape)
