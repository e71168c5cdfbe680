"""Views, copies, indexing and factories."""

import pytest
import torch
import torch.nn.functional as F

from harness import targets
from harness.agreement import assert_matches_eager


def views_of(x):
    return (
        x.view_as(x),
        x.permute(2, 0, 1)[1:, :, ::2],
        x.reshape(6, 4),
        x.reshape(4, 6)[1:3],
        x.transpose(0, 1).flatten(1),
        # Under a default device, Dynamo cannot trace the method.
        torch.unflatten(x, 2, (2, -1)) if targets.current.is_gpu else x.unflatten(2, (2, -1)),
        x[:, None, -1].expand(-1, 5, -1),
        x[:1].squeeze(),
        x.narrow(2, -3, 2),
        x.diagonal(1, 1, 2),
        x.unfold(2, 2, 1),
        *x.chunk(2, 1),
        *x.split([1, 3], 2),
        *x.unbind(),
        x[:, 3:],
    )


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)])
def test_views_of_a_temporary_share_its_memory(order):
    x = torch.empty_permuted((2, 3, 4), order).normal_()
    assert_matches_eager(lambda x: views_of(x + 1), x)


@pytest.mark.parametrize("temporary", [False, True])
def test_reading_through_views(temporary):
    def program(x):
        return [view * 2 for view in views_of(x + 1 if temporary else x)]

    assert_matches_eager(program, torch.randn(2, 4, 7)[:, :, 1::2].transpose(1, 2))


def test_as_strided_reads_storage_order():
    def program(x):
        y = x.tanh()
        return y.as_strided((y.numel(),), (1,)) * 2, y[:, 1:].as_strided((3, 4), (7, 2)) * 2

    x = torch.randn(2, 5, 3, 4).contiguous(memory_format=torch.channels_last)
    assert_matches_eager(program, x)


def test_only_what_eager_copies_is_copied():
    def program(x):
        same = x.contiguous(), x.float(), x.to(x), F.dropout(x, training=False), x.flatten()
        fresh = x * 1.0, x.clone(), x.t().contiguous(), x.to(copy=True), x.t().flatten()
        return same, fresh

    assert_matches_eager(program, torch.randn(3, 4))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_rearrangements(memory_format):
    def program(x):
        return (
            torch.cat([x, x[:, :1].double(), x[:, :0]], 1),
            torch.stack([x, -x], 2),
            torch.stack([x, -x], -1),
            F.pad(x, (1, 2, -1, 1), value=7),
            [F.pad(x, (2, 1, 0, 3), mode) for mode in ("reflect", "replicate", "circular")],
            [F.pad(x, (2, -1, -2, 1), mode) for mode in ("reflect", "replicate")],
            [x.rot90(turns, (3, 1)) for turns in range(4)],
            F.pixel_shuffle(F.pixel_unshuffle(x[..., 1:], 2), 2),
            F.channel_shuffle(torch.cat([x, -x], 1), 2),
            x.flip(0, 3),
            x.roll((1, -7), (1, 3)),
            x.roll(5),
            x.repeat(2, 1, 2, 1, 1),
            x.tril(1),
            x.triu(-1),
        )

    assert_matches_eager(program, torch.randn(2, 3, 4, 5).contiguous(memory_format=memory_format))


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_indexing_by_tensors(dtype):
    def program(x, i):
        return (
            x[i - 4],
            x[:, i, -1 - i[0]],
            x[i[:, :1], :, i],
            (x * 2)[..., i.t()],
            x.index_select(1, i[0]),
            x[0].gather(1, i.long()),
            F.embedding(i, x[1]),
        )

    x = torch.randn(4, 6, 5).transpose(1, 2)
    assert_matches_eager(program, x, torch.randint(4, (2, 3), dtype=dtype))


def test_factories():
    def program(x):
        made = (
            torch.arange(4),
            torch.arange(1, -1, -0.5),
            torch.arange(3, 11, 2, dtype=torch.float16),
            torch.linspace(-1, 2, 4),
            torch.full((3, 4), 7),
            torch.eye(3, 4),
            torch.ones(4, dtype=torch.bool),
            torch.zeros_like(x),
            torch.full_like(x, 2.5, dtype=torch.float64),
            x.new_ones(()),
        )
        return [(x * each, each) for each in made]

    assert_matches_eager(program, torch.randn(4, 3).t())


def test_the_positions_in_a_triangle():
    shapes = [(5, 3, -2), (3, 6, 1), (4, 4, 9), (4, 4, -9), (1, 7, 0), (700, 900, -3), (0, 2, 1)]

    def f(x):
        return x + 1, [g(*s) for s in shapes for g in (torch.tril_indices, torch.triu_indices)]

    assert_matches_eager(f, torch.ones(1))
