"""Rewrites products of a sparse matrix as gathers and scatters on its entries, which fuse."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher

from spotweld._dynamo.inlining import Inliner
from spotweld._dynamo.survey import name_of
from spotweld._dynamo.symbols import Symbols
from spotweld._torch.dispatch_state import DispatchState
from spotweld._torch.examples import example_of, is_dense
from spotweld._torch.probe import fake_mode_of

Entries = tuple[Tensor, Tensor, Tensor]  # Rows, columns and values.

_PRODUCTS = frozenset("matmul __matmul__ mm _sparse_mm spmm mv".split())
_LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)


def is_sparse(x: object) -> bool:
    return isinstance(x, Tensor) and x.layout in (*_LAYOUTS, torch.sparse_bsr, torch.sparse_bsc)


def example_for(name: str, args: Sequence[Any]) -> Tensor | None:
    """The result of a call on fake tensors, or None if it is not one that Dynamo may capture."""
    if len(args) != 2 or not all(isinstance(x, Tensor) for x in args):
        return None
    matrix, dense = args if name in _PRODUCTS or is_sparse(args[0]) else args[::-1]
    if (
        matrix.layout not in _LAYOUTS
        or (matrix.dim(), matrix.dense_dim()) != (2, 0)
        or not (is_dense(dense) and matrix.is_cpu and dense.is_cpu)
        or not matrix.dtype == dense.dtype in (torch.float32, torch.float64)
        or torch.is_autocast_enabled("cpu")
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
    ):
        return None
    ranks = (1, 2) if "matmul" in name else (1,) if name == "mv" else (2,)
    if name in _PRODUCTS and dense.dim() in ranks and dense.shape[0] == matrix.shape[1]:
        history: Tensor = dense.new_zeros((), requires_grad=matrix.requires_grad)
        return _multiply(_fake_entries(dense), matrix, dense) + history
    is_tracked = (dense.requires_grad or matrix.requires_grad) and torch.is_grad_enabled()
    if name == "mul" and matrix.is_sparse and dense.shape == matrix.shape and not is_tracked:
        rows, _, values = _fake_entries(dense, 0)
        return torch.sparse_coo_tensor(
            rows.view(2, 0), values, matrix.shape, check_invariants=False
        )
    return None


def take_apart(module: fx.GraphModule) -> fx.GraphModule:
    if not any(is_sparse(example_of(x)) for x in module.graph.find_nodes(op="placeholder")):
        return module
    graph, symbols = fx.Graph(), Symbols()
    graph.output(graph.graph_copy(module.graph, {}))
    with fake_mode_of(graph), enable_python_dispatcher(), DispatchState() as dispatch_state:
        for node in list(graph.nodes):
            result = example_of(node)
            symbols.note(result, node)
            matrices = [x for x in node.all_input_nodes if is_sparse(example_of(x))]
            if matrices and name_of(node) in (*_PRODUCTS, "mul"):
                _rewrite(node, matrices[0], symbols)
            elif result is None and node.op.startswith("call"):
                dispatch_state.follow(node)
    return fx.GraphModule(module, graph)


def _rewrite(node: fx.Node, matrix: fx.Node, symbols: Symbols) -> None:
    graph, result = node.graph, example_of(node)
    # PyTorch's own product is the faster for compressed rows, but its gradient is slow.
    if example_of(matrix).layout == torch.sparse_csr and not result.requires_grad:
        return
    if example_of(matrix).requires_grad and result.requires_grad:
        return  # Eager gives it a sparse gradient or a dense one, depending on the spelling.
    dense = next(x for x in node.all_input_nodes if x is not matrix)
    entries, parts = _fake_entries(example_of(dense)), {}
    with graph.inserting_before(node):
        whole = graph.call_function(entries_of, (matrix,))
        whole.meta |= {"example_value": entries, "only_reads": True}
        for position, part in enumerate(entries):
            parts[id(part)] = graph.call_function(operator.getitem, (whole, position))
            parts[id(part)].meta["example_value"] = part
    if name_of(node) in _PRODUCTS:
        Inliner(node, parts, symbols).run(functools.partial(_multiply, entries))
        return
    with graph.inserting_before(node):
        values = graph.call_function(_scale, (dense,))
        values.meta |= node.meta
    Inliner(values, parts, symbols).run(functools.partial(_scale, entries))
    node.op, node.target, node.args = "call_function", with_values, (matrix, node.prev)


def _fake_entries(like: Tensor, count: int = 1024) -> Entries:
    """No op is given their number, so a region serves any."""
    rows, columns = (like.new_empty(count, dtype=torch.long) for _ in range(2))
    return rows, columns, like.new_empty(count)


def _multiply(entries: Entries, matrix: Tensor, dense: Tensor) -> Tensor:
    rows, columns, values = entries
    terms = dense.index_select(0, columns) * (values.unsqueeze(1) if dense.dim() > 1 else values)
    return dense.new_zeros(matrix.shape[0], *dense.shape[1:]).index_add(0, rows, terms)


def _scale(entries: Entries, dense: Tensor) -> Tensor:
    rows, columns, values = entries
    # Indexing alone would let a negative index count from the end.
    rows, columns = (
        torch.arange(size, device="cpu").index_select(0, x)
        for size, x in zip(dense.shape, (rows, columns), strict=True)
    )
    return values * dense[rows, columns]


def entries_of(matrix: Tensor) -> Entries:
    """Found again in each call, since indices can change without a trace."""
    if matrix.is_sparse:
        rows, columns = matrix._indices()
        return rows, columns, matrix._values().detach()
    values = matrix.values().detach()
    if matrix.layout == torch.sparse_csr:
        return _expanded(matrix.crow_indices(), len(values), "row"), matrix.col_indices(), values
    return matrix.row_indices(), _expanded(matrix.ccol_indices(), len(values), "column"), values


def _expanded(pointers: Tensor, count: int, kind: str) -> Tensor:
    lengths = pointers.diff(prepend=pointers.new_zeros(1))
    if pointers[0] != 0 or pointers[-1] != count or lengths.min() < 0:
        is_wrong = lengths < 0
        is_wrong[0] |= pointers[0] != 0
        is_wrong[-1] |= pointers[-1] != count
        at = int(is_wrong.nonzero()[0])
        raise RuntimeError(
            f"{kind} pointer {at} is {int(pointers[at])}, but they must rise from 0 to {count}"
        )
    return torch.repeat_interleave(lengths[1:].long(), output_size=count)


def with_values(matrix: Tensor, values: Tensor) -> Tensor:
    indices, is_coalesced = matrix._indices().clone(), matrix.is_coalesced()
    return torch.sparse_coo_tensor(
        indices, values, matrix.shape, is_coalesced=is_coalesced, check_invariants=False
    )
