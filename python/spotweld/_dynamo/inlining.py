"""Replaces a node with the ATen ops that a function runs on its examples."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass
from torch.utils._pytree import tree_map

from spotweld._dynamo.symbols import Symbols
from spotweld._torch.dispatch_state import DispatchState
from spotweld._torch.examples import SYMBOLIC, example_of, tensors_in
from spotweld._torch.probe import fake_mode_of

Result = TypeVar("Result")


def copy_of(graph: fx.Graph) -> fx.Graph:
    copy = fx.Graph()
    copy.output(copy.graph_copy(graph, {}))
    return copy


def walk(graph: fx.Graph, symbols: Symbols) -> Iterator[fx.Node]:
    """The nodes, each in the state that it runs in, so that an Inliner can replace it."""
    with fake_mode_of(graph), enable_python_dispatcher(), DispatchState() as dispatch_state:
        for node in list(graph.nodes):
            symbols.note(example_of(node), node)
            if example_of(node) is None and node.op.startswith("call"):
                dispatch_state.follow(node)
            yield node


class Inliner(TorchDispatchMode):
    """`parts` has more nodes that the ops may read, by the identity of their examples."""

    def __init__(self, node: fx.Node, parts: dict[int, fx.Node], symbols: Symbols) -> None:
        super().__init__()
        self._node, self._graph, self._symbols = node, node.graph, symbols
        self.nodes = parts | {id(example_of(x)): x for x in node.all_input_nodes}
        self.made: list[fx.Node] = []

    def trace(self, function: Callable[[], Result]) -> Result | None:
        """Adds the ops before the node, unless it does anything that a list of ops cannot."""
        known = dict(self.nodes)
        try:
            with self._graph.inserting_before(self._node), self:
                return function()
        except Exception:  # Fake tensors raise every kind.
            while self.made:
                self._graph.erase_node(self.made.pop())
            self.nodes = known
            return None

    def run(self, function: Callable[..., Any]) -> None:
        """Replaces the node by `function` of its operands, if that can be traced."""
        node: Any = self._node
        args, kwargs = fx.map_arg((node.args, node.kwargs), example_of)
        if last := self.trace(lambda: self.nodes[id(function(*args, **kwargs))]):
            node.replace_all_uses_with(last)
            self._graph.erase_node(node)

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(map(is_traceable_wrapper_subclass, tensors_in((args, tuple(kwargs.values()))))):
            return NotImplemented  # The subclass then calls ops on its parts.
        result = op(*args, **kwargs)
        if not list(tensors_in(result)):
            return result  # A question about sizes.
        # Real strides may not be the fake ones.
        target = torch.ops.aten.reshape.default if op is torch.ops.aten.view.default else op
        node = self._add(result, target, *tree_map(self._operand, (args, kwargs)))
        for position, part in enumerate(result if isinstance(result, tuple | list) else ()):
            self._add(part, operator.getitem, (node, position))
        return result

    def _add(self, result: object, target: Any, args: Any, kwargs: Any = None) -> fx.Node:
        node = self.nodes[id(result)] = self._graph.call_function(target, tuple(args), kwargs)
        node.meta |= self._node.meta | {"example_value": result}
        self.made.append(node)
        return node

    def _operand(self, x: Any) -> Any:
        if not isinstance(x, SYMBOLIC):
            return self.nodes[id(x)] if isinstance(x, torch.Tensor) else x
        if not x.node.expr.free_symbols:
            return x.node.hint
        node = self._symbols.node_for(x.node.expr, self._graph)
        node.meta.setdefault("example_value", x)
        return node
