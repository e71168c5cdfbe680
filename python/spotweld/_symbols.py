"""Computes Dynamo's symbolic numbers at run time, from the nodes that define their symbols."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.utils._sympy.printers import PythonPrinter

from spotweld._examples import SYMBOLIC, example_of

Expr = Any  # SymPy has no type annotations.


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
    """Computes `y.size(0)` from the graph's inputs, so that asking does not force `y` to exist."""
    symbols = Symbols()
    for node in list(graph.nodes):
        example = example_of(node)
        if node.op == "placeholder":
            symbols.note(example, node)
        elif (
            isinstance(example, torch.SymInt)
            and _asks_size(node)
            and symbols.can_compute(example.node.expr)
        ):
            with graph.inserting_before(node):
                computed = symbols.node_for(example.node.expr, graph)
            computed.meta.setdefault("example_value", example)
            node.replace_all_uses_with(computed)
    for node in reversed(graph.nodes):
        if not node.users and _asks_size(node):
            graph.erase_node(node)


def _asks_size(node: fx.Node) -> bool:
    if node.op == "call_method":
        return node.target in ("size", "numel")
    if node.target in (torch.numel, torch.ops.aten.sym_size.int):
        return True
    whole = node.args[0] if node.args else None
    return (
        node.target is operator.getitem
        and isinstance(whole, fx.Node)
        and isinstance(example_of(whole), torch.Size)
    )
