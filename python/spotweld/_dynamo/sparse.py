"""Rewrites the ops on sparse matrices in a graph as ops on their dense parts."""

import operator
from collections.abc import Container
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from spotweld._dynamo.inlining import Inliner, copy_of, walk
from spotweld._dynamo.sparse_examples import CONSTRUCTORS, construction, fake_parts, op_name
from spotweld._dynamo.survey import name_of
from spotweld._dynamo.symbols import Symbols
from spotweld._torch import sparse_ops
from spotweld._torch.examples import example_of, tensors_in
from spotweld._torch.sparse_matrix import Matrix, is_matrix, is_sparse, parts_of, with_values
from spotweld._torch.sparse_ops import Totals

_MASKED = sparse_ops.OPS.keys() - sparse_ops.WITH_DENSE_GRADIENT.keys()
_WRITERS = frozenset("setitem iadd isub imul itruediv ifloordiv imod ipow iand ior ixor".split())


class _Known(NamedTuple):
    """What a sparse node is made of."""

    value: Matrix | Totals
    pattern: fx.Node  # It gives a sparse tensor with those entries.
    is_learned: bool  # The user can see that tensor's gradient, which may be dense.
    is_distinct: bool  # It is coalesced.
    is_given: bool = True  # Its values are that tensor's own, and show later writes.


def take_apart(module: fx.GraphModule) -> fx.GraphModule:
    if not any(is_sparse(example_of(x)) for x in module.graph.nodes):
        return module
    written = (x for node in filter(_writes, module.graph.nodes) for x in node.all_input_nodes[:1])
    if not all(x.is_floating_point() for node in written for x in tensors_in(example_of(node))):
        return module  # Indices may change between two ops.
    graph = copy_of(module.graph)
    _Rewriter(graph).run()
    return fx.GraphModule(module, graph)


def _writes(node: fx.Node) -> bool:
    name = name_of(node) if node.op.startswith("call") else ""
    is_in_place = name.endswith("_") != name.endswith("__") or node.kwargs.get("inplace")
    return name in _WRITERS or bool(is_in_place) or "out" in node.kwargs


def _may_change_things(node: fx.Node) -> bool:
    """It may write to a tensor, or switch gradients on or off."""
    result = example_of(node)
    gives_its_operand = any(result is example_of(x) for x in node.all_input_nodes)
    return _writes(node) or (node.op.startswith("call") and (result is None or gives_its_operand))


def _is_used_only_by(node: fx.Node, names: Container[str | None]) -> bool:
    return all(
        op_name(user) in names
        and (not is_sparse(example_of(user)) or _is_used_only_by(user, names))
        for user in node.users
    )


def _is_observed(node: fx.Node) -> bool:
    """Whether autograd must see each use of it."""
    return example_of(node).requires_grad and not _is_used_only_by(node, sparse_ops.OPS)


def _needs_distinct_entries(node: fx.Node) -> bool:
    """Whether each use coalesces it, so that nothing could tell if that came earlier."""

    def coalesces(user: fx.Node) -> bool:
        result = example_of(user)
        if not is_sparse(result) or example_of(node).requires_grad > result.requires_grad:
            return False
        return op_name(user) in sparse_ops.ON_DISTINCT_ENTRIES or _needs_distinct_entries(user)

    return bool(node.users) and all(map(coalesces, node.users))


class _Rewriter:
    def __init__(self, graph: fx.Graph) -> None:
        self._graph, self._symbols = graph, Symbols()
        self._known: dict[fx.Node, _Known] = {}
        sparse = [x for x in graph.nodes if is_sparse(example_of(x))]
        self._distinct = set(filter(_needs_distinct_entries, sparse))
        self._observed = set(filter(_is_observed, sparse))
        self._fresh: set[fx.Node] = set()  # Made here, from tensors that cannot have changed since.
        self._nodes: dict[int, fx.Node] = {}  # By the identity of their examples.

    def run(self) -> None:
        for node in walk(self._graph, self._symbols):
            matrices = [x for x in node.all_input_nodes if is_sparse(example_of(x))]
            if _may_change_things(node):
                self._known = {k: x for k, x in self._known.items() if not x.is_given}
                self._fresh.clear()
            elif (name := op_name(node)) in CONSTRUCTORS:
                self._fresh.add(node)
            elif len(matrices) == 1 and name in sparse_ops.OPS:
                self._rewrite(node, name, matrices[0])
        for node in reversed(self._graph.nodes):
            is_pure = node.target in (with_values, parts_of) or op_name(node) in CONSTRUCTORS
            is_pure |= is_sparse(example_of(node)) and op_name(node) in sparse_ops.OPS
            if not node.users and (is_pure or node.meta.get("is_sparse_part")):
                self._graph.erase_node(node)

    def _rewrite(self, node: fx.Node, name: str, source: fx.Node) -> None:
        known = self._known.get(source)
        if name in sparse_ops.ON_DISTINCT_ENTRIES and not (known and known.is_distinct):
            known = self._take_apart(source, node, coalesces=True)
        elif known is None and (known := self._take_apart(source, node, source in self._distinct)):
            self._known[source] = known
        if known is None:
            return
        goes_on = is_sparse(example_of(node))
        if known.is_learned and not (
            name in _MASKED and (not goes_on or _is_used_only_by(node, _MASKED))
        ):
            return
        operands: dict[fx.Node, Any] = {x: example_of(x) for x in node.all_input_nodes}
        operands[source] = known.value
        args, kwargs = fx.map_arg((node.args, node.kwargs), operands.__getitem__)
        inliner = Inliner(node, self._nodes, self._symbols)
        result = inliner.trace(lambda: sparse_ops.OPS[name](*args, **kwargs))
        self._keep(inliner)
        if isinstance(result, Tensor):
            node.replace_all_uses_with(self._nodes[id(result)])
            self._graph.erase_node(node)
        elif result is not None:
            is_new = isinstance(result, Totals) or result.values is not operands[source].values
            is_cut_off = (
                not is_new and not torch.is_grad_enabled() and example_of(source).requires_grad
            )
            if node not in self._observed and not is_cut_off:
                self._known[node] = known._replace(
                    value=result, is_given=known.is_given and not is_new
                )
            if is_new and isinstance(result, Matrix):
                values = self._nodes[id(result.values)]
                node.op, node.target, node.kwargs = "call_function", with_values, {}
                node.args = known.pattern, values, result.is_transposed, known.is_distinct

    def _keep(self, inliner: Inliner) -> None:
        self._nodes = inliner.nodes
        for made in inliner.made:
            made.meta["is_sparse_part"] = True

    def _take_apart(self, source: fx.Node, user: fx.Node, coalesces: bool) -> _Known | None:
        whole, name = example_of(source), op_name(source) or ""
        if not is_matrix(whole):
            return None
        is_made = name in CONSTRUCTORS and source not in self._observed
        parts: Any
        if is_made and source in self._fresh and not coalesces:
            made = construction(name, *fx.map_arg((source.args, source.kwargs), example_of))
            if made is None:
                return None
            parts, pattern = made[0], source
            self._nodes |= {id(example_of(x)): x for x in source.all_input_nodes}
        else:
            parts = fake_parts(whole)
            pattern = self._read(source, coalesces, (*parts, whole), user)
        inliner = Inliner(user, self._nodes, self._symbols)
        matrix = inliner.trace(
            lambda: Matrix.of(
                parts if len(parts) == 3 else (*parts[0].unbind(), parts[1]),
                whole.shape,
                whole.layout,
            )
        )
        self._keep(inliner)
        if matrix is None:
            return None
        is_learned = whole.requires_grad and torch.is_grad_enabled() and not is_made
        return _Known(matrix, pattern, is_learned, coalesces)

    def _read(self, source: fx.Node, coalesces: bool, examples: Any, user: fx.Node) -> fx.Node:
        """Adds nodes for the parts, and gives the one for their pattern."""
        with self._graph.inserting_before(user):
            read = self._graph.call_function(parts_of, (source, coalesces))
            read.meta |= {"example_value": examples, "only_reads": True}
            for position, example in enumerate(examples):
                node = self._graph.call_function(operator.getitem, (read, position))
                node.meta |= {"example_value": example, "is_sparse_part": True}
                self._nodes[id(example)] = node
        return node
