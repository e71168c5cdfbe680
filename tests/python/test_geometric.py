"""PyTorch Geometric's layers, as they are."""

import copy
import importlib
import warnings
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

import spotweld
from harness.contractions import aten_kernels
from harness.scripting import script

pytestmark = [pytest.mark.own_target, pytest.mark.filterwarnings("ignore")]
NODES = 500
PYTORCHS = {"index_select", "index_add", "index_add_", "scatter_reduce_", "addmm", "mm"}


@pytest.fixture(scope="module")
def layers():
    # Importing it calls torch.jit.script, which PyTorch 2.16 no longer exports.
    with mock.patch.object(torch.jit, "script", script, create=True), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return importlib.import_module("torch_geometric.nn")


def edges_of(count):
    return (torch.rand(2, count) ** 2 * NODES).long()


def train(model, run, x, graphs):
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
    for graph in graphs:
        optimizer.zero_grad()
        losses.append(run(x, graph).square().mean())
        losses[-1].backward()
        optimizer.step()
    return losses, list(model.parameters())


@pytest.mark.parametrize(
    ("kind", "settings", "is_matrix"),
    [
        ("GCN", {}, False),
        ("GraphSAGE", {"aggr": "max"}, False),
        ("GAT", {"heads": 2}, False),
        ("GraphSAGE", {}, True),
    ],
)
def test_training_agrees_with_eager(layers, kind, settings, is_matrix):
    model = getattr(layers, kind)(32, 32, 2, **settings).double()
    twin, x = copy.deepcopy(model), torch.randn(NODES, 32).double()
    graphs = [edges_of(count) for count in (9000, 9500, 9200)]
    if is_matrix:
        matrices = (torch.sparse_coo_tensor(e, x.new_ones(e.shape[1]), [NODES] * 2) for e in graphs)
        graphs = [a.coalesce().to_sparse_csr() for a in matrices]
    compiled = spotweld.compile(model)
    assert_close(train(model, compiled, x, graphs), train(twin, twin, x, graphs))
    ran = aten_kernels(lambda: compiled(x, graphs[0]).sum().backward())
    assert not ran & {*PYTORCHS, "_sparse_mm_reduce_impl"}
