"""Short forward programs that mix ops, after the cases of nvFuser's TorchScript suite."""

import pytest
import torch
import torch.nn.functional as F

from harness.agreement import assert_matches_eager


def shared_operand(x, y, z):
    a = x + 12
    return (a + y) + (a + z), (a + y).sum() + (a + z).sum()


def value_and_its_sum(x, y, z):
    a = x * y * 0.5 * z
    return a, a.sum(2)


def write_after_view(x, bias):
    v = x.view(-1, 4, 5)
    x += bias
    return v.relu()


def across_a_chunk(x, y):
    a, b = (x + 1).chunk(2)
    return ((a + b + y) * y).relu()


def writes_to_a_temporary(x):
    o = x.softmax(0)
    o += x
    return o.relu_()


def norm_of_softmax(x, y):
    return F.batch_norm((x + y).softmax(0) + y, None, None, training=True)


PROGRAMS = {
    "scalar_tensor": (lambda x: (x + 1).relu(), ()),
    "category_rule": (lambda x, z: (x + z.double()).abs(), (4, 8), ()),
    "type_as": (lambda x, y: (x < 0.5).type_as(y), (4, 8), (2,)),
    "to_dtype": (lambda x: (3 * (2 * x).half(), 3 * (2 * x).bfloat16().float()), (8, 4)),
    "broadcasting": (lambda x, y: x + y + 2.0, (4, 1, 5, 6), (8, 5, 6)),
    "broadcasting_partition": (shared_operand, (3, 6, 2), (4, 3, 6, 2), (4, 1, 6, 2)),
    "reduction_multiple_output": (value_and_its_sum, (3, 4, 5), (3, 4, 5), (5,)),
    "reduction_broadcast": (lambda x, y, z: (x + y + z).sum(0), (7, 4, 8), (4, 8), (1, 4, 8)),
    "trivial_reduction": (lambda x: (x + 1).sum(0).sum(0), (1, 4, 8)),
    "sum_to_size": (lambda x, y: (x + y).sum_to_size(4, 1), (2, 4, 4), (2, 4, 4)),
    "sum_broadcast_back": (lambda x, y: (x + y).sum(0) + y, (2, 2, 2), (2, 2, 2)),
    "siblings": (lambda x, y: (x + 1, 0.5 * x, x.sum(0), (x * y).sum(0)), (2, 5), (2, 5)),
    "view": (lambda x, b: (x + b).view(-1, 4, 5).relu(), (2, 3, 4, 5), (5,)),
    "view_sees_write": (write_after_view, (2, 3, 4, 5), (5,)),
    "squeeze": (lambda x: (2 * (x + 1).squeeze(-2), x.relu().squeeze(1) + 1), (4, 2, 1, 3)),
    "chunk": (across_a_chunk, (4, 8), (2, 8)),
    "inplace_removal": (writes_to_a_temporary, (4, 2)),
    "layer_norm": (lambda x, w: F.layer_norm(x.relu(), (4, 2), w, w), (4, 4, 2), (4, 2)),
    "normalization_partition": (norm_of_softmax, (3, 8, 5), (3, 8, 5)),
    "idle_dropout": (lambda x: F.dropout(F.dropout(x, 0.15, False), 0.0, True) + 1, (10, 4)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    program, *shapes = PROGRAMS[name]
    assert_matches_eager(program, *(torch.randn(shape) for shape in shapes))
