"""Runs an autograd.Function that Dynamo has traced, with eager's saving and higher derivatives."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx

from spotweld import _core

_SETTINGS = {"non_differentiable_idx", "saved_for_backward_idx", "dirty_idx", "output_grad_dtypes"}


def can_replace(node: fx.Node) -> bool:
    """Whether the call has the form that this module knows."""
    return "saved_for_backward_idx" in node.kwargs and _SETTINGS.issuperset(node.kwargs)


def function_call(
    theirs: Callable[..., Any], forward: fx.GraphModule, backward: fx.GraphModule
) -> Callable[..., Any]:
    """Dynamo's op keeps what it saves past the backward pass, and never looks for changes to it."""
    traced = _Traced(forward, backward)

    def autograd_function(*args: Any, **settings: Any) -> Any:
        if not torch.is_grad_enabled() or torch._C._are_functorch_transforms_active():
            return theirs(*args, **settings)
        # It leads to the inputs, and keeps none of them alive.
        history = None if traced.has_second_derivative else _Refusal.apply(torch.empty(0), *args)
        return _Function.apply((traced, settings, history), *args[2:])

    return autograd_function


class _Traced:
    def __init__(self, forward: fx.GraphModule, backward: fx.GraphModule) -> None:
        self.forward = forward
        graph = fx.Graph()
        graph.output(graph.graph_copy(backward.graph, {}))
        # Dynamo traces it without gradients, and then switches them back on.
        switches = graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        for switch in dict.fromkeys(switches[:1] + switches[-1:]):
            graph.erase_node(switch)
        self.backward = fx.GraphModule(backward, graph)
        self.has_second_derivative = len(switches) <= 2 and not _reads_intermediates(forward, graph)


def _reads_intermediates(forward: fx.GraphModule, backward: fx.Graph) -> bool:
    """Whether the backward pass reads a float that is neither an input nor a result.

    That has no history. A backward pass that is written to be differentiated takes another path
    then, which Dynamo has not traced.
    """
    returned: Any = forward.graph.output_node().args[0]
    outputs, saved = returned
    outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
    cotangents = backward.find_nodes(op="placeholder")
    results = {x for x, cotangent in zip(outputs, cotangents, strict=False) if cotangent.users}
    examples = (
        x.meta.get("example_value") for x in saved if x.op != "placeholder" and x not in results
    )
    return any(
        isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex()) for x in examples
    )


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: tuple[_Traced, Mapping[str, Any], object], *args: Any) -> Any:
        traced, settings, context.history = call
        output, saved = traced.forward(*args)
        outputs = output if isinstance(output, tuple | list) else [output]
        # A result that its own node held directly would never be freed.
        watched = [
            i
            for i, x in enumerate(saved)
            if i in settings["saved_for_backward_idx"]
            or (isinstance(x, torch.Tensor) and any(x is result for result in outputs))
        ]
        context.save_for_backward(*(saved[i] for i in watched))
        context.traced, context.watched = traced, watched
        context.others = [None if i in watched else x for i, x in enumerate(saved)]
        context.mark_dirty(*(outputs[i] for i in settings.get("dirty_idx", ())))
        context.mark_non_differentiable(*(outputs[i] for i in settings["non_differentiable_idx"]))
        if (dtypes := settings.get("output_grad_dtypes")) is not None:
            context.set_output_grad_dtype(*dtypes)
        return output

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> Any:
        saved = list(context.others)
        for i, x in zip(context.watched, context.saved_tensors, strict=True):
            saved[i] = x
        creates_graph = torch.is_grad_enabled()
        with torch.set_grad_enabled(creates_graph and context.traced.has_second_derivative):
            gradients = context.traced.backward(*cotangents, *saved)
        gradients = gradients if isinstance(gradients, tuple | list) else [gradients]
        if creates_graph and not context.traced.has_second_derivative:
            history = (context.history, *cotangents)
            gradients = [x if x is None else _Refusal.apply(x, *history) for x in gradients]
        return None, *gradients


class _Refusal(torch.autograd.Function):
    """A copy of its first input, which depends on all of them but cannot be differentiated."""

    @staticmethod
    def forward(context: Any, value: torch.Tensor, *history: Any) -> torch.Tensor:
        return value.clone()

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> None:
        raise _core.UnsupportedError(
            "this autograd.Function saves an intermediate result, which has no history, so its"
            " second derivative would lack terms. Save only inputs and results, or call it under"
            " torch.compiler.disable"
        )
