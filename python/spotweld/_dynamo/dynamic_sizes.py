"""Has Dynamo trace batches and lengths as symbols from the first call, so that it traces once."""

import functools
import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
import torch.fx.experimental._config as shape_config
from torch import fx
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.variables import builder

from spotweld._dynamo.survey import name_of
from spotweld._torch.examples import example_of

_MARKS = "_dynamo_weak_dynamic_indices"
_IS_SEQUENCE = re.compile("key|value|cache|past|kv|mask", re.IGNORECASE)
_is_on = ContextVar("dynamic_sizes", default=False)
# Without it, a size of 1 gets a graph of its own.
_treat_ones_alike = shape_config._make_closure_patcher(backed_size_oblivious=True)  # type: ignore[attr-defined]


def turn_on() -> Callable[[], None]:
    """For the calling thread. Gives the function that undoes it."""
    token, restore = _is_on.set(True), _treat_ones_alike()

    def turn_off() -> None:
        restore()
        _is_on.reset(token)

    return turn_off


@functools.cache
def install() -> None:
    choose_symbols = builder._automatic_dynamic

    def choose(
        tensor: Any, tx: Any, source: Any, is_static: bool, *args: Any, **kwargs: Any
    ) -> Any:
        is_marked = any(name.startswith("_dynamo_") for name in vars(tensor))
        if not _is_on.get() or is_static or is_marked or type(tensor) is not torch.Tensor:
            return choose_symbols(tensor, tx, source, is_static, *args, **kwargs)
        # An image keeps its height and width until they change, since those are slow to trace.
        name = source.name() if callable(source.name) else source.name
        is_image = tensor.dim() > 3 and not _IS_SEQUENCE.search(name)
        setattr(tensor, _MARKS, {0} if is_image else set(range(tensor.dim())))
        try:
            return choose_symbols(tensor, tx, source, is_static, *args, **kwargs)
        finally:
            delattr(tensor, _MARKS)

    builder._automatic_dynamic = choose  # type: ignore[assignment]


def require_sound(graph: fx.Graph) -> None:
    """Has Dynamo trace again with sizes of 1 apart, if the graph squeezes a symbolic size."""
    if _is_on.get() and shape_config.backed_size_oblivious and any(map(_may_squeeze, graph.nodes)):
        shape_config.backed_size_oblivious = False  # Until `turn_off`.
        raise TensorifyScalarRestartAnalysis(restart_reason="a size may be squeezed")


def _may_squeeze(node: fx.Node) -> bool:
    if not node.op.startswith("call") or not name_of(node).startswith("squeeze"):
        return False
    sizes = example_of(node.all_input_nodes[0]).shape
    dim = node.args[1] if len(node.args) > 1 else node.kwargs.get("dim")
    chosen = [sizes[dim]] if isinstance(dim, int) and sizes else sizes
    return any(isinstance(size, torch.SymInt) for size in chosen)
