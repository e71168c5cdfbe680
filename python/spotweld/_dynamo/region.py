"""Joins nodes into one callable, which runs kernels or else the nodes themselves."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from spotweld import _core
from spotweld._dynamo.host_graph import HostGraph
from spotweld._dynamo.survey import name_of
from spotweld._options import Options
from spotweld._torch.connection import HOST
from spotweld._torch.examples import (
    CORE_DTYPES,
    depends_on_data,
    example_of,
    hint_of,
    sizes_of,
    tensors_in,
)


class Region:
    """Its arguments are the values of `inputs`, then `extras`. It returns those of `outputs`."""

    def __init__(self, graph: HostGraph, step: _core.HostStep, options: Options) -> None:
        arguments = [graph.values[slot] for slot in step.inputs]
        self.nodes = [graph.nodes[number] for number in step.nodes]
        self.inputs = [x for x in arguments if isinstance(x, fx.Node)]
        self.extras = arguments[len(self.inputs) :]
        self.outputs: list[Any] = [graph.values[slot] for slot in step.outputs]
        self.program = step.program
        assert self.program is not None
        fallback = _Fallback(self.nodes, self.inputs, self.outputs)
        self.core = _core.Region(HOST, self.program, options.for_core(), step.donated, fallback)
        examples = tensors_in([*map(example_of, (*self.inputs, *self.nodes)), *self.extras])
        has_forms = any(x.is_complex() or x.is_neg() for x in examples)
        self.core.looks_closely = has_forms or any(map(_views_wider_elements, self.nodes))

    def anticipate(self, records: bool) -> None:
        """Has the first call's kernels compiled while Dynamo is still making its guards."""

        def described(example: object) -> object:
            if not isinstance(example, torch.Tensor):
                return hint_of(example)
            layout = sizes_of(example), [hint_of(stride) for stride in example.stride()]
            return CORE_DTYPES[example.dtype], *layout, records and example.requires_grad

        examples = [*map(example_of, self.inputs), *self.extras]
        numbers = (n for x in examples for n in (x.shape if isinstance(x, torch.Tensor) else [x]))
        if not self.core.looks_closely and not any(map(depends_on_data, numbers)):
            self.core.anticipate([*map(described, examples)])


def _views_wider_elements(node: fx.Node) -> bool:
    if name_of(node) != "view":
        return False
    return bool(example_of(node).itemsize > example_of(node.all_input_nodes[0]).itemsize)


class _Fallback:
    """Runs a region's own nodes in PyTorch, for a call that kernels cannot take."""

    def __init__(self, nodes: list[fx.Node], inputs: list[fx.Node], outputs: list[fx.Node]) -> None:
        self._nodes, self._inputs, self._outputs = nodes, inputs, outputs

    def __call__(self, reason: str, *arguments: object) -> Any:
        return self._function(*arguments[: len(self._inputs)])

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        graph = fx.Graph()
        copies = {input: graph.placeholder(input.name) for input in self._inputs}
        for node in self._nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        results = tuple(copies[node] for node in self._outputs)
        graph.output(results[0] if len(results) == 1 else results)
        return fx.GraphModule({}, graph).forward
