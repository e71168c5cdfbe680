"""The ops that only an exported program has whole."""

import pytest
import torch
import torch.nn.functional as F
from torch import special

from harness.deployed import Loaded, save, tensors_in

pytestmark = pytest.mark.own_target


def views(x, m, v):
    return [
        *(x.movedim(0, -1), x.moveaxis((0, 2), (1, 0)), x.mT, x.mH, m.T, m.H, x.swapaxes(0, 1)),
        *(+x, x.real, torch.atleast_3d(v, m, v[0]), torch.atleast_2d(v), (x * 1).unsqueeze_(1)),
        *(x.tensor_split(3, 2), x.tensor_split([1, 9], 1), torch.broadcast_tensors(x, v)),
        *(torch.meshgrid(v, m[:, 0], v[0], indexing=order) for order in ("ij", "xy")),
        torch.linalg.diagonal(x),
    ]


def copies(x, m, v):
    joins = torch.hstack, torch.vstack, torch.dstack, torch.column_stack
    index = (m * 9).long() % 4 - 1
    return [
        *(join([y, y * 2]) for join in joins for y in (m, v)),
        *(m.tile(2), v.tile(2, 3), x.repeat_interleave(2, 1), m.repeat_interleave(3)),
        *(m.flipud(), m.fliplr(), v.diag(1), m.diag(-1)),
        *(x.take_along_dim(index[None], 2), m.take_along_dim(index + 1)),
        *(F.unfold(x[None], (2, 3), (2, 1), (1, 2), (1, 2)), F.unfold(x, 2)),
    ]


def arithmetic(x, m, v):
    return [
        *(x.diff(2), m.diff(1, 0, m, m * 2), (m > 0).diff(), torch.cross(x, x.cos(), 1)),
        *(torch.linalg.norm(x), torch.linalg.norm(x, 1, 2, True), torch.linalg.norm(m, "fro")),
        *(torch.linalg.vecdot(x, v), torch.cdist(x, m), torch.cdist(m, x, 1.0)),
        *(F.pairwise_distance(x, m), F.prelu(x, v[:3]), F.prelu(v, v[:1]), (x.log()).isfinite()),
        *(special.ndtr(x), special.expit(x), special.softmax(x, 1), special.erf(x)),
        *(x.subtract(v, alpha=2), x.divide(v), x.multiply(3), x.greater(0), x.less_equal(v)),
        *(F.l1_loss(m, x[0], reduction=kind) for kind in ("none", "mean", "sum")),
    ]


def products(x, m, v):
    return [
        torch.einsum("bij,kj->bik", x, m).view(6, 3),
        torch.einsum("...j, j", x, v),
        torch.einsum("...ij,...kj->...ki", x, m[None]),
        torch.einsum("ii", m[:, :3]),
        torch.einsum("bii->ib", x[..., :3]),
        torch.einsum("bij,ij,j,Zk->Zb", x, m, v, m),
        torch.einsum("ij,ij->ij", m[:1], m),
        torch.einsum("ij,jk", m[:, :1], m),
        *(torch.tensordot(x, m, 2), torch.tensordot(x, m, ([-1], [1])), v.outer(m[:, 0])),
        *(x.inner(m), v[0].inner(m), v.vdot(v), F.bilinear(m[:, :3], m, x, v[:2])),
    ]


@pytest.mark.parametrize("function", [views, copies, arithmetic, products])
def test_they_agree_with_eager(function, tmp_path):
    inputs = torch.randn(2, 3, 4), torch.randn(3, 4), torch.randn(4)
    got = Loaded(save(function, tmp_path / "model.pt2", inputs))(*inputs)
    torch.testing.assert_close(got, tensors_in(function(*inputs)))
