"""Gradients of windows that overlap, and the ops that are left to PyTorch for being faster."""

import pytest
import torch
import torch.nn.functional as F

import spotweld
from harness.agreement import assert_matches_eager, counting
from harness.gradients import assert_gradients_match, compiled, derivatives, leaf

FORMATS = [torch.contiguous_format, torch.channels_last]


@pytest.mark.parametrize("memory_format", FORMATS)
def test_average_pooling_gradients(memory_format):
    def program(x):
        return (
            F.avg_pool2d(x, 3, 1, 1),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, (5, 4), (3, 1), (2, 0), count_include_pad=False),
            F.avg_pool2d(x, (9, 7), (1, 2)),
        )

    x = torch.randn(2, 9, 10, 11).double().contiguous(memory_format=memory_format)
    assert_gradients_match(program, x.requires_grad_())


def test_unfold_gradients():
    def program(x):
        return (
            x.unfold(1, 7, 3) * 2,
            x.unfold(1, 20, 1) * 2,
            x.unfold(0, 2, 1).unfold(1, 4, 2) * 2,
            x[:, 1::2].unfold(1, 5, 2).transpose(1, 2) * 2,
            (x * 2).as_strided((4, 5), (3, 2)) * 2,
        )

    assert_gradients_match(program, leaf(3, 23))


@pytest.mark.parametrize("memory_format", FORMATS)
def test_wide_windows_are_reduced_a_dimension_at_a_time(memory_format):
    def program(x):
        return F.max_pool2d(x, (5, 9), 1, (2, 4)), F.avg_pool2d(x, (8, 3), 2, 1, ceil_mode=True)

    x = torch.randn(2, 9, 17, 19)
    x[0, 0, 3, 3] = torch.nan
    assert_matches_eager(program, x.contiguous(memory_format=memory_format))


def images(channels):
    return torch.randn(2, channels, 64, 64).contiguous(memory_format=torch.channels_last)


def table():
    return torch.randn(2048, 64).bfloat16()


ROWS = torch.tensor([5, 7, 5, 2000])
SLOWER_IN_TRAINING = {
    "max_pool2d": (lambda x: F.max_pool2d(x, 3, 2, 1), lambda: images(8)),
    "adaptive_avg_pool2d": (lambda x: F.adaptive_avg_pool2d(x, 5), lambda: images(8)),
    "embedding": (lambda x: F.embedding(ROWS, x), table),
    "index_select": (lambda x: x.index_select(0, ROWS), table),
    "index": (lambda x: x[ROWS], table),
}


@pytest.mark.own_target
@pytest.mark.parametrize("name", SLOWER_IN_TRAINING)
def test_what_has_a_costly_gradient_is_generated_only_without_one(name):
    op, make = SLOWER_IN_TRAINING[name]
    assert_matches_eager(op, make(), kernels=1)

    x = make().requires_grad_()
    with counting() as counts:
        got = derivatives(compiled(op), [x], order=1)
    assert not counts["launched"]
    torch.testing.assert_close(got, derivatives(op, [x], order=1))


@pytest.mark.own_target
def test_strided_averages_of_a_few_interleaved_channels_are_left_to_pytorch():
    def program(x):
        return F.avg_pool2d(x, 2)

    with spotweld.config(single_ops=True):
        assert [x.op for x in spotweld.explain(program, images(3)).fallbacks] == ["avg_pool2d"]
    assert_matches_eager(program, images(8), kernels=1)
