"""Runs the nodes inside `with torch.cuda.stream(...)` on that stream. Dynamo only labels them."""

import contextlib
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import fx

_entered: ContextVar[contextlib.ExitStack] = ContextVar("entered")


def add_stream_switches(graph: fx.Graph) -> bool:
    """Adds a barrier wherever the label changes. If any, the graph needs `switching_streams`."""
    calls = [node for node in graph.nodes if node.op.startswith("call")]
    if all(_stream_of(node) is None for node in calls):
        return False
    current = None
    for node in calls:
        if _stream_of(node) != current:
            current = _stream_of(node)
            with graph.inserting_before(node):
                graph.call_function(switch_stream, (current,))
    return True


def switching_streams(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: object) -> Any:
        token = _entered.set(contextlib.ExitStack())
        try:
            with _entered.get():
                return function(*arguments)
        finally:
            _entered.reset(token)

    return run


def switch_stream(number: int | None) -> None:
    """None stands for the caller's stream."""
    entered = _entered.get()
    entered.close()
    if number is not None:
        stream: Any = torch._dynamo.graph_bytecode_inputs.get_external_object_by_index(number)
        entered.enter_context(stream)


def _stream_of(node: fx.Node) -> int | None:
    number = node.meta.get("custom", {}).get("stream")
    # PyTorch 2.11 keeps no number for the caller's stream, and gives 0 to the first other one.
    callers = getattr(torch._dynamo.graph_bytecode_inputs, "CURRENT_STREAM_INDEX", None)
    # Users may put labels of their own under the same key.
    return number if isinstance(number, int) and number != callers else None
