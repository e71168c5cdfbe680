"""Mistakes that only the data shows. tests/cpp/ops_test.cpp has those that Dynamo reports first."""

import pytest
import torch
import torch.nn.functional as F

from agreement import assert_same_call, counting

TABLE = torch.arange(12.0).view(3, 4)


@pytest.mark.parametrize(
    ("program", "bad", "message"),
    [
        (lambda i: 7 // i, 0, "floor_divide: .*division by 0"),
        (lambda i: torch.remainder(i + 1, i), 0, "remainder: .*division by 0"),
        (lambda i: TABLE[i], -4, r"index: index -4 .* dimension 0 of f32\[3, 4\]"),
        (lambda i: TABLE[:, i], 4, "index: index 4 .* dimension 1"),
        (lambda i: F.embedding(i, TABLE), -1, "embedding: index -1"),
        (lambda i: TABLE.index_select(0, i), 3, "index_select: index 3"),
        (lambda i: TABLE.gather(1, i[None]), 9, "gather: index 9"),
        (lambda i: F.cross_entropy(TABLE, i), 4, "target 4 is out of range for 4 classes"),
        (lambda i: F.binary_cross_entropy(i / 2, i / 8), 3, "the input 1.5 is not between"),
    ],
)
def test_bad_data_raises_what_eager_raises_and_the_next_call_works(program, bad, message):
    good, bad = torch.tensor([1, 2, 1]), torch.tensor([1, bad, 2])
    with pytest.raises((IndexError, RuntimeError)) as eager:
        program(bad)
    options = {"single_ops": True, "strict": True}
    compiled = torch.compile(program, backend="spotweld", options=options)
    with pytest.raises(eager.type, match=message + r".*\n  at test_bad_input.py:\d+"):
        compiled(bad)
    with counting() as counts:
        assert_same_call(compiled, program, good)
    assert counts["launched"] > 0


def test_a_failed_call_writes_to_no_argument():
    def program(x, i):
        x.add_(TABLE[i].sum(1))

    x = torch.zeros(2)
    with pytest.raises(IndexError):
        torch.compile(program, backend="spotweld", options={"strict": True})(
            x, torch.tensor([0, 3])
        )
    assert not x.any()
