import pytest
import torch

from harness.agreement import assert_matches_eager


def every_scatter(x, index, source):
    rows = index[:, 0]
    return (
        x.scatter_add(0, index, source),
        x.scatter_add(-1, index[:4] % 3, source),
        x.index_add(0, rows, source[:, :5]),
        x.t().index_add(1, rows, source[:, :5].t()),
        x.index_put((rows - 3,), source[0, :5], accumulate=True),
        x.index_put((index, index[0] % 5), source[:, :4], accumulate=True),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int16, torch.bool])
def test_scatters(dtype):
    x, source = (torch.randn(5, 7).t() * 9).to(dtype), (torch.randn(30, 6) * 9).to(dtype)
    # CUDA eager adds in any order, so its rounding changes from run to run.
    assert_matches_eager(every_scatter, x, torch.randint(7, (30, 4)), source, eager_on_cpu=True)


@pytest.mark.also_emulated
def test_in_place_forms_add_without_a_copy():
    def program(x, y, z, rows, source):
        x.index_add_(0, rows, source * 2, alpha=-0.5)
        y[1:].scatter_add_(0, rows[:, None].expand(-1, 19), source)
        z.index_put_((rows,), source, accumulate=True)

    tables = [torch.randn(9, 19) for _ in range(3)]
    rows = torch.randint(8, (40,))
    explanation = assert_matches_eager(program, *tables, rows, torch.randn(40, 19))
    assert sum(" = " in kernel.ir.splitlines()[-1] for kernel in explanation.kernels) == 0


def test_indexed_dimensions_that_are_not_neighbours():
    def program(x, i, j, values):
        return torch.ops.aten.index_put(x, [i, None, j], values, True)

    i, j = torch.randint(3, (6, 1), dtype=torch.int32), torch.randint(-5, 5, (2,))
    assert_matches_eager(program, torch.randn(3, 4, 5), i, j, torch.randn(6, 2, 4))


def test_one_value_under_a_mask():
    def program(x, mask, value):
        return x.index_put((mask,), value), x.index_put((mask,), value, accumulate=True)

    assert_matches_eager(program, torch.randn(4, 3), torch.rand(4) < 0.5, torch.tensor(2.0))


def test_scalars_and_empty_indices():
    def program(x, scalar, nothing, zeros):
        return (
            x.index_add(0, nothing, x[:0]),
            x.scatter_add(0, nothing, x),
            x.index_put((nothing,), scalar, accumulate=True),
            scalar.scatter_add(0, zeros, x),
            scalar.index_add(0, zeros[:1], scalar),
        )

    indices = torch.zeros(0, dtype=torch.long), torch.zeros(3, dtype=torch.long)
    assert_matches_eager(program, torch.randn(4), torch.tensor(2.0), *indices)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.bool])
@pytest.mark.also_emulated
def test_many_duplicates_neither_stall_nor_wrap(dtype):
    def histogram(bins, index, ones):
        return bins.scatter_add(0, index, ones)

    index = torch.zeros(4096, dtype=torch.long)
    bins, ones = torch.zeros(2).to(dtype), torch.ones(4096).to(dtype)
    # CUDA eager adds by 16-bit atomics, and so it does stall.
    assert_matches_eager(histogram, bins, index, ones, eager_on_cpu=True)


def add_rows(x, rows, source):
    return x.index_add(0, rows, source)


@pytest.mark.on_gpu
def test_a_gpu_adds_duplicates_exactly_in_any_order_and_rounds_once():
    x, rows, source = torch.randn(3, 20), torch.randint(3, (3000,)), torch.randn(3000, 20)
    compiled = torch.compile(add_rows, backend="spotweld", options={"single_ops": True})
    want = add_rows(x.double(), rows, source.double()).float()
    for _ in range(3):
        order = torch.randperm(3000)
        assert torch.equal(compiled(x, rows[order], source[order]), want)


def test_float32_duplicates_are_added_in_eagers_order_on_any_thread_count(chosen_target):
    if chosen_target.is_gpu:
        pytest.skip("only the CPU keeps eager's order")
    args = torch.randn(3, 200), torch.randint(3, (3000,)), torch.randn(3000, 200)
    threads = torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert_matches_eager(add_rows, *args, rtol=0, atol=0)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(
    "add",
    [
        lambda x, i, v: x.scatter_add_(0, i[:, None], v),
        lambda x, i, v: x.index_add_(0, i, v),
        lambda x, i, v: x.index_add_(0, i, v, alpha=2),
        lambda x, i, v: x.index_put_((i,), v, accumulate=True),
    ],
)
def test_a_bad_index_raises_eagers_error_and_adds_nothing(add):
    x, index, values = torch.zeros(4, 3), torch.tensor([0, 1, 4]), torch.ones(3, 3)
    with pytest.raises((IndexError, RuntimeError)) as eager:
        add(x.cpu().clone(), index.cpu(), values.cpu())  # On a GPU, eager would ruin the context.
    compiled = torch.compile(add, backend="spotweld", options={"strict": True, "synchronize": True})
    with pytest.raises(eager.type, match="index 4 is out of range for dimension 0"):
        compiled(x, index, values)
    assert not x.any()


def test_a_source_that_overlaps_the_destination_is_refused():
    def program(x, index):
        return x.index_add_(0, index, x)

    with pytest.raises(RuntimeError):
        torch.compile(program, backend="spotweld")(torch.ones(4), torch.arange(4))
