"""Finds the graphs that take derivatives themselves, and says when their traces stand for them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.exc import SkipFrame
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

from spotweld._dynamo.aten_trace import AtenTrace, trace_to_aten
from spotweld._dynamo.survey import name_of

Function = Callable[..., Any]

_TRANSFORMS = {"_grad_increment_nesting", "_jvp_increment_nesting", "_vmap_increment_nesting"}


def spelled_out(module: fx.GraphModule) -> AtenTrace | None:
    """The graph with its `autograd.grad` calls and torch.func transforms as plain ATen ops."""
    names = {name_of(node) for node in module.graph.nodes}
    if names & _TRANSFORMS and "autograd_function_apply" in names:
        raise SkipFrame("Dynamo's form of an autograd.Function is wrong under nested transforms")
    return trace_to_aten(module) if names & _TRANSFORMS or _grad_calls(module) else None


class Differentiating:
    """Runs a trace, unless autograd would do more for these arguments than it did for the trace."""

    def __init__(self, module: fx.GraphModule, trace: AtenTrace, compiled: Function) -> None:
        self._compiled, self._records = compiled, trace.records_gradients
        self._original = module.forward
        self._sources, self._marked = _sources_of(module), trace.marked

    def __call__(self, *args: Any) -> Any:
        for position in self._marked:
            args[position].requires_grad_()
        if forward_ad._current_level >= 0 or (self._sources and self._is_entangled(args)):
            return self._original(*args)
        with torch._C._DisableAutocast(), torch.set_grad_enabled(self._records):
            return self._compiled(*args)

    def _is_entangled(self, args: Sequence[Any]) -> bool:
        """Whether a tensor that is differentiated by has hooks, or is in an argument's history."""
        sources = [args[i] for i in self._sources]
        if any(x._backward_hooks or x.retains_grad for x in sources):
            return True
        nodes = {node for x in args if (node := getattr(x, "grad_fn", None))}
        if not nodes:
            return False
        edges = {tuple(torch.autograd.graph.get_gradient_edge(x))[:2] for x in sources}
        return not edges.isdisjoint(_history_of(nodes))


def _history_of(nodes: set[Any]) -> Iterator[tuple[Any, int]]:
    pending = list(nodes)
    while pending:
        for edge in pending.pop().next_functions:
            yield edge
            if edge[0] is not None and edge[0] not in nodes:
                nodes.add(edge[0])
                pending.append(edge[0])


def _grad_calls(module: fx.GraphModule) -> list[fx.Node]:
    return [x for x in module.graph.nodes if x.target is torch.autograd.grad]


def _sources_of(module: fx.GraphModule) -> list[int]:
    """The positions of the graph's arguments that its `grad` calls differentiate by."""
    calls = _grad_calls(module)
    sources = tree_leaves([x.args[1] if len(x.args) > 1 else x.kwargs["inputs"] for x in calls])
    return [i for i, x in enumerate(module.graph.find_nodes(op="placeholder")) if x in sources]
