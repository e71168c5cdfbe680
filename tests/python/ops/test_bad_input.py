"""Mistakes that only the data shows. tests/cpp/ops_test.cpp has those that Dynamo reports first."""

import pytest
import torch
import torch.nn.functional as F

from harness.agreement import assert_same_call, counting

# Without it a GPU raises at the next call.
OPTIONS = {"single_ops": True, "strict": True, "synchronize": True}


def table():
    return torch.arange(12.0).view(3, 4)


@pytest.mark.parametrize(
    ("program", "bad", "message"),
    [
        (lambda x, i: 7 // i, 0, "floor_divide: .*division by 0"),
        (lambda x, i: torch.remainder(i + 1, i), 0, "remainder: .*division by 0"),
        (lambda x, i: x[i], -4, r"index: index -4 .* dimension 0 of f32\[3, 4\]"),
        (lambda x, i: x[:, i], 4, "index: index 4 .* dimension 1"),
        (lambda x, i: F.embedding(i, x), -1, "embedding: index -1"),
        (lambda x, i: x.index_select(0, i), 3, "index_select: index 3"),
        (lambda x, i: x.gather(1, i[None]), 9, "gather: index 9"),
        (lambda x, i: x.put(i, x[0, :3], True), 12, "put: index 12"),
        (lambda x, i: F.multi_margin_loss(x, i), 4, "multi_margin_loss: index 4"),
        (lambda x, i: torch.searchsorted(x[0, :3], x, sorter=i), 3, "searchsorted: index 3"),
        (lambda x, i: F.cross_entropy(x, i), 4, "target 4 is out of range for 4 classes"),
        (lambda x, i: F.binary_cross_entropy(i / 2, i / 8), 3, "the input 1.5 is not between"),
    ],
)
def test_bad_data_raises_what_eager_raises_and_the_next_call_works(program, bad, message):
    good, bad = torch.tensor([1, 2, 1]), torch.tensor([1, bad, 2])
    x = table()
    with pytest.raises((IndexError, RuntimeError)) as eager:
        program(x.cpu(), bad.cpu())  # On a GPU, eager would ruin the context.
    compiled = torch.compile(program, backend="spotweld", options=OPTIONS)
    with pytest.raises(eager.type, match=message + r".*\n  at test_bad_input.py:\d+"):
        compiled(x, bad)
    with counting() as counts:
        assert_same_call(compiled, program, x, good)
    assert counts["launched"] > 0


@pytest.mark.also_emulated
def test_a_failed_call_writes_to_no_argument():
    def program(x, rows, i):
        x.add_(rows[i].sum(1))

    x = torch.zeros(2)
    with pytest.raises(IndexError):
        torch.compile(program, backend="spotweld", options=OPTIONS)(
            x, table(), torch.tensor([0, 3])
        )
    assert not x.any()
