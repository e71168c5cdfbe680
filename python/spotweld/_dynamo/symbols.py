"""Computes Dynamo's symbolic numbers at run time, from the nodes that define their symbols."""

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._sympy.printers import PythonPrinter

from spotweld._torch.examples import SYMBOLIC, Expr, example_of, tensors_in


class Symbols:
    """The nodes of a graph that hold symbolic numbers, by expression."""

    def __init__(self) -> None:
        self._nodes: dict[Expr, fx.Node] = {}

    def note(self, example: object, node: fx.Node) -> None:
        if isinstance(example, SYMBOLIC):
            self._nodes.setdefault(example.node.expr, node)

    def can_compute(self, expr: Expr) -> bool:
        return all(symbol in self._nodes for symbol in expr.free_symbols)

    def node_for(self, expr: Expr, graph: fx.Graph) -> fx.Node:
        """A node with this value, added at the graph's insertion point if none is known."""
        if expr not in self._nodes:
            symbols = sorted(expr.free_symbols, key=str)
            operands = tuple(self._nodes[symbol] for symbol in symbols)
            self._nodes[expr] = graph.call_function(_formula(expr, symbols), operands)
        return self._nodes[expr]


def _formula(expr: Expr, symbols: list[Expr]) -> Callable[..., Any]:
    source = f"lambda {', '.join(map(str, symbols))}: {PythonPrinter().doprint(expr)}"
    formula: Callable[..., Any] = eval(source, {"math": math, "torch": torch, "__name__": __name__})
    formula.__name__ = "formula"
    return formula


def detach_size_queries(graph: fx.Graph) -> None:
    """Computes `y.shape` from the graph's inputs, so that asking does not force `y` to exist."""
    symbols = Symbols()
    for placeholder in graph.find_nodes(op="placeholder"):
        symbols.note(example_of(placeholder), placeholder)

    def computed(size: Any) -> Any:
        if not isinstance(size, torch.SymInt):
            return size
        node = symbols.node_for(size.node.expr, graph)
        node.meta.setdefault("example_value", size)
        return node

    queries = [node for node in graph.nodes if _asks_size(node)]
    for query in queries:
        example = example_of(query)
        whole = isinstance(example, torch.Size)
        sizes = example if whole else [example]
        symbolic: list[Any] = [size.node for size in sizes if isinstance(size, torch.SymInt)]
        # Dynamo replaces a size that depends on data by what the program is about to check it for.
        if example is None or any(free_unbacked_symbols(size._expr) for size in symbolic):
            continue
        if not all(symbols.can_compute(size.expr) for size in symbolic):
            continue
        with graph.inserting_before(query):
            answer = tuple(map(computed, sizes)) if whole else computed(example)
        for user in list(query.users):
            if not whole or _takes_a_tuple_for_a_size(user):
                _substitute(user, query, answer)
    for query in reversed(queries):
        if not query.users:
            graph.erase_node(query)


def _takes_a_tuple_for_a_size(node: fx.Node) -> bool:
    """ATen's ops do. Constructors such as `FloatTensor` and `new` take a tuple for data."""
    if not list(tensors_in(example_of(node))):
        return False
    if node.op == "call_method":
        return node.target != "new"
    owner = getattr(node.target, "__module__", None) or ""
    is_op = owner in ("torch", "torch._C._nn", "torch.functional", "torch.nn.functional")
    return (is_op and inspect.isroutine(node.target)) or owner.startswith("torch._ops")


def _substitute(user: fx.Node, old: fx.Node, new: Any) -> None:
    operands = user.args, user.kwargs
    user.args, user.kwargs = fx.map_arg(operands, lambda node: new if node is old else node)


def _asks_size(node: fx.Node) -> bool:
    if node.op == "call_method":
        return node.target in ("size", "numel")
    if node.target in (torch.Size, torch.numel, torch.ops.aten.sym_size.int):
        return True
    whole = node.args[0] if node.args else None
    return (
        node.target is operator.getitem
        and isinstance(whole, fx.Node)
        and isinstance(example_of(whole), torch.Size)
    )
