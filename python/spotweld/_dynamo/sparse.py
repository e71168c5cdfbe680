"""Rewrites the ops on sparse matrices in a graph as ops on their dense parts."""

import operator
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

_WRITERS = frozenset("setitem iadd isub imul itruediv ifloordiv imod ipow iand ior ixor".split())


class _Known(NamedTuple):
    """What a sparse node is made of."""

    value: Matrix | Totals
    pattern: fx.Node  # It gives a sparse tensor with those entries.
    is_learned: bool  # That tensor's own gradient is needed.
    is_given: bool = False  # Its values are that tensor's own, and show later writes.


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
    return name in _WRITERS or name.endswith("_") != name.endswith("__") or "out" in node.kwargs


def _needs_distinct_entries(node: fx.Node) -> bool:
    return any(
        op_name(user) in sparse_ops.ON_DISTINCT_ENTRIES or _needs_distinct_entries(user)
        for user in node.users
        if is_sparse(example_of(user))
    )


class _Rewriter:
    def __init__(self, graph: fx.Graph) -> None:
        self._graph, self._symbols = graph, Symbols()
        self._known: dict[fx.Node, _Known] = {}
        sparse = (x for x in graph.nodes if is_sparse(example_of(x)))
        self._distinct = set(filter(_needs_distinct_entries, sparse))
        self._nodes: dict[int, fx.Node] = {}  # By the identity of their examples.

    def run(self) -> None:
        for node in walk(self._graph, self._symbols):
            matrices = [x for x in node.all_input_nodes if is_sparse(example_of(x))]
            if _writes(node) or example_of(node) is None:  # Or gradients are switched on or off.
                self._known = {k: x for k, x in self._known.items() if not x.is_given}
            elif len(matrices) == 1 and (name := op_name(node)) in sparse_ops.OPS:
                self._rewrite(node, name, matrices[0])
        for node in reversed(self._graph.nodes):
            is_pure = node.target in (with_values, parts_of) or op_name(node) in CONSTRUCTORS
            is_pure |= is_sparse(example_of(node)) and op_name(node) in sparse_ops.OPS
            if not node.users and (is_pure or node.meta.get("is_sparse_part")):
                self._graph.erase_node(node)

    def _rewrite(self, node: fx.Node, name: str, source: fx.Node) -> None:
        known = self._known.get(source) or self._take_apart(source, node)
        if known is None or (name in sparse_ops.WITH_DENSE_GRADIENT and known.is_learned):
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
            self._known[node] = known._replace(value=result, is_given=known.is_given and not is_new)
            if is_new and isinstance(result, Matrix):
                node.op, node.target, node.kwargs = "call_function", with_values, {}
                node.args = known.pattern, self._nodes[id(result.values)], result.is_transposed

    def _keep(self, inliner: Inliner) -> None:
        self._nodes = inliner.nodes
        for made in inliner.made:
            made.meta["is_sparse_part"] = True

    def _take_apart(self, source: fx.Node, user: fx.Node) -> _Known | None:
        whole, name = example_of(source), op_name(source) or ""
        if not is_matrix(whole):
            return None
        is_made = name in CONSTRUCTORS
        coalesces = source in self._distinct
        parts: Any
        if is_made and not coalesces:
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
        known = self._known[source] = _Known(matrix, pattern, is_learned, is_given=True)
        return known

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
