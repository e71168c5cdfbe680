"""Sparse products on the emulated GPU, or with `--target cuda` on a real one.

Few dtypes and shapes, since each is compiled. `--target emulated` runs the other files there too.
"""

import math
import re
import subprocess
from pathlib import Path

import pytest
import torch

import spotweld
from harness import emulator
from harness.sparse_reference import assert_is_product, bits, coo, entries, random_coo, random_dense
from spotweld import _core, sparse

pytestmark = pytest.mark.own_target

HUGE = (2**31, 2**31)


@pytest.fixture
def emulated_gpus(request):
    if request.config.getoption("--target") == "cuda":
        pytest.skip("needs the emulator's controls")
    from harness import emulated

    with emulated.cuda(device=2) as gpus:  # The small one, so that threads take several entries.
        yield gpus


@pytest.fixture
def device(request):
    if request.config.getoption("--target") == "cuda":
        with spotweld.config(cuda=True):
            yield "cuda"
    else:
        request.getfixturevalue("emulated_gpus")
        yield "cpu"


def moved(x, device):
    """`to` could check the indices."""
    if not isinstance(x, torch.Tensor):
        return x
    if not x.is_sparse:
        return x.to(device)
    return coo(x._indices().to(device), x._values().to(device), x.shape, None, x.is_coalesced())


@pytest.fixture
def mul(device):
    return lambda a, b: moved(sparse.mul(moved(a, device), moved(b, device)), "cpu")


def drawn(sizes, counts, pool):
    """Operands whose indices come from one pool, with whole values."""
    indices = random_coo(sizes, (), pool)._indices()
    return [
        coo(indices[:, torch.randint(pool, (count,))], random_dense((count,), torch.float32), sizes)
        for count in counts
    ]


def launches_of(function, *arguments):
    before = spotweld.stats()["launched"]
    function(*arguments)
    return spotweld.stats()["launched"] - before


@pytest.mark.parametrize(
    ("sizes", "counts", "pool", "kinds"),
    [
        pytest.param((9, 11), (70, 33), 60, "CC CU UC UU", id="one block, keys as slots"),
        pytest.param(HUGE, (70, 33), 60, "CC CU UC UU", id="one block, a list"),
        pytest.param((3,) * 39, (1, 65), 2, "CC UU", id="many dimensions"),
        pytest.param(HUGE, (0, 5), 5, "CC UC UU", id="an empty operand"),
        pytest.param((300, 333), (8000, 300), 9000, "UU", id="grids, keys as slots"),
        pytest.param(HUGE, (300, 8000), 9000, "CU", id="grids, a coalesced list"),
        pytest.param(HUGE, (4500, 4300), 9000, "UU", id="grids, a sieved list"),
        pytest.param(HUGE, (9000, 40_000), 20_000, "UU", id="merged", marks=pytest.mark.long),
        pytest.param(HUGE, (20_000,) * 2, 9000, "CC UU", id="large", marks=pytest.mark.long),
    ],
)
def test_each_way_to_match(mul, sizes, counts, pool, kinds):
    a, b = ({"U": x, "C": x.coalesce()} for x in drawn(sizes, counts, pool))
    expected = entries(a["C"] * b["C"])
    for left, right in kinds.split():
        result = mul(a[left], b[right])
        assert result.is_coalesced() and entries(result) == expected


@pytest.mark.parametrize("count", [50, 8300])
def test_coalesce(device, count):
    (x,) = drawn(HUGE, [count], count)
    once = sparse.coalesce(moved(x, device))
    assert entries(once) == entries(x.coalesce())
    assert bits(sparse.coalesce(once)) == bits(once)


def test_small_operands_take_few_launches(mul):
    a, b = (x.coalesce() for x in drawn(HUGE, (70, 33), 60))
    assert launches_of(mul, a, b) == 3  # To match, to place and to multiply.
    assert launches_of(mul, a, random_coo(HUGE, (), 9)) == 1


OPERANDS = {
    "hybrid": lambda: (
        random_coo((7,), (3, 1), 12, torch.float16),
        random_coo((7,), (1, 2), 5, torch.complex64, coalesced=True),
    ),
    "bools": lambda: (random_coo((4, 4), (), 20, torch.bool), 2),
    "strided": lambda: (
        random_coo((4, 5), (3,), 9, coalesced=True),
        random_dense((3, 5), torch.int8).T,
    ),
    "widened": lambda: (random_coo((1, 5), (), 7), random_dense((2, 3, 5), torch.float32)),
    "complex number": lambda: (random_coo((9,), (), 5, coalesced=True), 1 + 2j),
    "sparse scalar": lambda: (random_coo((9,), (), 5, coalesced=True), random_coo((), (), 3)),
    "empty scalar": lambda: (random_coo((9,), (), 5), random_coo((), (), 0)),
}


@pytest.mark.parametrize("case", OPERANDS)
def test_operands_of_each_kind(mul, case):
    a, b = OPERANDS[case]()
    assert_is_product(mul(a, b), a, b)


def test_sums_keep_zeros_signs_and_infinities(mul):
    values = [-0.0, -0.0, 0.0, -0.0, 2.0, -1.0, math.nan, math.nan]
    a = coo([[0, 0, 1, 1, 2, 2, 3, 3]], values, (4,))
    result = mul(a, coo([[0, 1, 2]], [1.0, 1.0, math.inf], (4,), coalesced=True))
    assert entries(result) == ([[0, 1, 2]], [0, 0, math.inf])
    assert result._values().signbit().tolist() == [True, False, False]


def test_the_same_bits_in_any_order_of_threads(mul):
    """The emulator takes another order at each launch."""
    a, b = (coo(x._indices(), torch.randn(200), HUGE) for x in drawn(HUGE, (200, 200), 9))
    results = [mul(a, b) for _ in range(4)]
    assert len({bits(result) for result in results}) == 1
    torch.testing.assert_close(results[0], a.coalesce() * b.coalesce(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("size", "count"), [(40, 40), (2**40, 40), (2**40, 8200)])
def test_a_bad_entry_is_named_and_nothing_is_written(device, size, count):
    def along(indices, coalesced):
        return moved(coo(indices[None], torch.ones(count), (size,), None, coalesced), device)

    indices = torch.arange(count)
    good, out = along(indices, True), along(indices, False)
    before = bits(out)
    for index, coalesced, message in [
        (size, False, rf"entry 33 of the right operand has index \[{size}\]"),
        (-1, True, r"entry 33 of the right operand has index \[-1\]"),
        (32, True, "the right operand is marked as coalesced, but its entry 33"),
    ]:
        bad = along(indices.index_fill(0, torch.tensor(33), index), coalesced)
        if device == "cpu":
            # The indices are copied to the host's memory, where a freed tensor may have lain.
            emulator.forget_lent()
        with pytest.raises(RuntimeError, match=message):
            sparse.mul(good, bad, out=out)
    assert bits(out) == before


def test_gradients_outside_the_block_that_opted_in(device):
    a, b = (moved(random_coo((4, 5), (), 15), device).requires_grad_() for _ in range(2))
    weights = random_dense((4, 5), torch.float32).to(device)
    result = sparse.mul(a, b)
    with spotweld.config(cuda=False):
        gradients = torch.autograd.grad(result, (a, b), weights)
    for gradient, own, other in zip(gradients, (a, b), (b, a), strict=True):
        indices = own.detach().coalesce().indices()
        expected = (weights * other.detach().to_dense())[tuple(indices)]
        assert entries(gradient) == (indices.tolist(), expected.tolist())


def test_only_when_the_user_opts_in(device):
    x = moved(random_coo((9,), (), 5, coalesced=True), device)
    sparse.install()
    try:
        assert launches_of(torch.mul, x, x) == launches_of(lambda: x * x) == 3
        with spotweld.config(cuda=False):
            assert launches_of(torch.mul, x, x) == launches_of(lambda: x * x) == 0
            with pytest.raises(spotweld.UnsupportedError, match="the option cuda is off"):
                sparse.mul(x, x)
    finally:
        sparse.uninstall()


def test_the_current_stream_and_one_wait(emulated_gpus):
    a, b = drawn(HUGE, (70, 33), 60)
    emulated_gpus.streams[2] = 0x2000
    emulator.take_launches()
    with emulated_gpus.holding():
        result = sparse.mul(a, b)
        assert len(emulator.take_launches()) == 1  # The values are still to come.
    assert {(x.device, x.stream) for x in emulator.take_launches()} == {(2, 0x2000)}
    assert entries(result) == entries(a.coalesce() * b.coalesce())
    with emulated_gpus.capturing(), pytest.raises(RuntimeError, match="cannot be captured"):
        sparse.mul(a, b)


def test_only_a_scalar_may_be_on_another_device(emulated_gpus):
    x = random_coo((9,), (), 5, coalesced=True)
    scalar, row = (emulated_gpus.place(torch.full(shape, 2.0), -1) for shape in [(), (9,)])
    assert_is_product(sparse.mul(x, scalar), x, scalar)
    with pytest.raises(RuntimeError, match="one operand is on cuda:2 and the other on the CPU"):
        sparse.mul(x, row)


@pytest.mark.parametrize("architecture", [80, 90])
def test_the_index_kernels_compile_and_use_no_local_memory(architecture, tmp_path):
    tools = Path(pytest.importorskip("triton").__file__).parent / "backends/nvidia/bin"
    source, cubin = _core.Sparse.index_source(), tmp_path / "index.cubin"
    cubin.write_bytes(_core.cubin_of(source, architecture))
    usage = subprocess.check_output([tools / "cuobjdump", "-res-usage", cubin], text=True)
    assert re.findall(r"STACK:(\d+)", usage) == ["0"] * source.count("__global__")
