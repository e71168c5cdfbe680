"""Walks and builds TorchScript's own graphs."""

from collections.abc import Callable, Iterator
from typing import Any

import torch


def all_nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from all_nodes(inner)


def add_node(graph: Any, kind: str, inputs: list[Any], result: Any) -> Any:
    """Returns the node's one output, of the type `result`."""
    return graph.insertNode(graph.create(kind, inputs, 1)).output().setType(result)


def pack(graph: Any, values: list[Any]) -> Any:
    of = torch.TupleType([value.type() for value in values])
    return add_node(graph, "prim::TupleConstruct", values, of)


def function_of(graph: Any, result: Any) -> Callable[..., Any]:
    graph.registerOutput(result)
    function: Callable[..., Any] = torch._C._create_function_from_graph("node", graph)
    return function
