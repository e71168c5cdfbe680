"""Rewrites the ops on torchao's quantised tensors as those that torchao runs on their parts."""

from collections.abc import Callable
from typing import Any

from torch import fx
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from spotweld._dynamo.host_graph import is_weight
from spotweld._dynamo.inlining import Inliner, copy_of, walk
from spotweld._dynamo.symbols import Symbols
from spotweld._torch.examples import example_of, is_dense

Function = Callable[..., Any]
Parts = list[tuple[int, str]]  # Each is an attribute of the argument at a position.


def take_apart(module: fx.GraphModule) -> tuple[fx.GraphModule, Parts]:
    """The new graph takes these parts after the old one's arguments."""
    if not any(_is_quantized(example_of(x)) for x in module.graph.find_nodes(op="placeholder")):
        return module, []
    graph, parts = copy_of(module.graph), []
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
    symbols = Symbols()
    for node in walk(graph, symbols):
        result = example_of(node)
        is_used = node.op == "call_function" and not whole.isdisjoint(node.all_input_nodes)
        if is_used and callable(node.target) and is_dense(result) and not result.requires_grad:
            Inliner(node, nodes, symbols).run(node.target)
    return fx.GraphModule(module, graph), parts


def passing(parts: Parts, function: Function) -> Function:
    if not parts:
        return function
    return lambda *args: function(*args, *(getattr(args[at], name) for at, name in parts))


def _is_quantized(example: object) -> bool:
    return type(example).__module__.startswith("torchao.") and is_traceable_wrapper_subclass(
        example
    )
