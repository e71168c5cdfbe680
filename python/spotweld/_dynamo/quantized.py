"""Rewrites the ops on torchao's quantised tensors as those that torchao runs on their parts."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass
from torch.utils._pytree import tree_map

from spotweld._dynamo.host_graph import is_weight
from spotweld._dynamo.symbols import Symbols
from spotweld._torch.dispatch_state import DispatchState
from spotweld._torch.examples import SYMBOLIC, example_of, is_dense, tensors_in
from spotweld._torch.probe import fake_mode_of

Function = Callable[..., Any]
Parts = list[tuple[int, str]]  # Each is an attribute of the argument at a position.


def take_apart(module: fx.GraphModule) -> tuple[fx.GraphModule, Parts]:
    """The new graph takes these parts after the old one's arguments."""
    if not any(_is_quantized(example_of(x)) for x in module.graph.find_nodes(op="placeholder")):
        return module, []
    graph, parts = fx.Graph(), []
    graph.output(graph.graph_copy(module.graph, {}))
    inputs = graph.find_nodes(op="placeholder")
    whole = {x for x in inputs if _is_quantized(example_of(x))}
    nodes: dict[int, fx.Node] = {}  # By the identity of a part's example.
    with graph.inserting_before(inputs[-1].next):
        for position, input in enumerate(inputs):
            for name in example_of(input).__tensor_flatten__()[0] if input in whole else ():
                part = getattr(example_of(input), name)
                node = nodes[id(part)] = graph.placeholder(f"{input.name}_{name}")
                node.meta |= {"example_value": part, "is_weight": is_weight(input)}
                parts.append((position, name))
    symbols, mode = Symbols(), fake_mode_of(graph)
    for input in inputs:
        symbols.note(example_of(input), input)
    with mode, enable_python_dispatcher(), DispatchState() as dispatch_state:
        for node in list(graph.nodes):
            result = example_of(node)
            if not whole.isdisjoint(node.all_input_nodes) and node.op == "call_function":
                if is_dense(result) and not result.requires_grad:
                    _Inliner(node, nodes, symbols).run()
            elif result is None and node.op.startswith("call"):
                dispatch_state.follow(node)
    return fx.GraphModule(module, graph), parts


def passing(parts: Parts, function: Function) -> Function:
    if not parts:
        return function
    return lambda *args: function(*args, *(getattr(args[at], name) for at, name in parts))


def _is_quantized(example: object) -> bool:
    return type(example).__module__.startswith("torchao.") and is_traceable_wrapper_subclass(
        example
    )


class _Inliner(TorchDispatchMode):
    def __init__(self, node: fx.Node, parts: dict[int, fx.Node], symbols: Symbols) -> None:
        super().__init__()
        self._node, self._graph, self._symbols = node, node.graph, symbols
        self._nodes = parts | {id(example_of(x)): x for x in node.all_input_nodes}
        self._made: list[fx.Node] = []

    def run(self) -> None:
        """Leaves the node as it is, if it does anything that a list of ops cannot."""
        node: Any = self._node
        args, kwargs = fx.map_arg((node.args, node.kwargs), example_of)
        try:
            with self._graph.inserting_before(node), self:
                last = self._nodes[id(node.target(*args, **kwargs))]
        except Exception:  # Fake tensors raise every kind.
            for made in reversed(self._made):
                self._graph.erase_node(made)
            return
        node.replace_all_uses_with(last)
        self._graph.erase_node(node)

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(map(_is_quantized, tensors_in((args, tuple(kwargs.values()))))):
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
        node = self._nodes[id(result)] = self._graph.call_function(target, tuple(args), kwargs)
        node.meta |= self._node.meta | {"example_value": result}
        self._made.append(node)
        return node

    def _operand(self, x: Any) -> Any:
        if not isinstance(x, SYMBOLIC):
            return self._nodes[id(x)] if isinstance(x, torch.Tensor) else x
        if not x.node.expr.free_symbols:
            return x.node.hint
        node = self._symbols.node_for(x.node.expr, self._graph)
        node.meta.setdefault("example_value", x)
        return node
