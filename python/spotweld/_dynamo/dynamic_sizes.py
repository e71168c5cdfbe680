"""Has Dynamo trace batches and lengths as symbols from the first call, so that it traces once."""

import functools
import inspect
import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
import torch.fx.experimental._config as shape_config
from torch import fx
from torch._dynamo import convert_frame
from torch._dynamo.exc import RestartAnalysis, TensorifyScalarRestartAnalysis, TorchRuntimeError
from torch._dynamo.variables import builder
from torch.fx.experimental.symbolic_shapes import DimDynamic
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from spotweld._dynamo.survey import name_of
from spotweld._torch.examples import example_of
from spotweld._torch.sparse_matrix import is_sparse

_MARKS = "_dynamo_weak_dynamic_indices"
_IS_SEQUENCE = re.compile("key|value|cache|past|kv", re.IGNORECASE)
_is_on = ContextVar("dynamic_sizes", default=False)
# Without it, a size of 1 gets a graph of its own. With it, tracing fails on some broadcasts, and
# takes a squeeze to do nothing. Such a function is traced again without it.
_treat_ones_alike = shape_config._make_closure_patcher(backed_size_oblivious=True)  # type: ignore[attr-defined]
# A server's kinds of request can take more traces than Dynamo allows by default.
_USUAL_LIMIT = 8
_raise_limit = torch._dynamo.config._make_closure_patcher(recompile_limit=32)


class _OnesDiffer(TensorifyScalarRestartAnalysis):
    """Dynamo lets only this kind of restart come from a backend."""


def _are_ones_alike() -> bool:
    return _is_on.get() and shape_config.backed_size_oblivious


def turn_on() -> Callable[[], None]:
    """For the calling thread. Gives the function that undoes it."""
    token, restore = _is_on.set(True), _treat_ones_alike()
    lower_limit = _raise_limit() if torch._dynamo.config.recompile_limit == _USUAL_LIMIT else None

    def turn_off() -> None:
        if lower_limit:
            lower_limit()
        restore()
        _is_on.reset(token)

    return turn_off


@functools.cache
def install() -> None:
    choose_symbols, trace_frame = builder._automatic_dynamic, convert_frame.trace_frame

    def choose(
        tensor: Any, tx: Any, source: Any, is_static: bool, *args: Any, **kwargs: Any
    ) -> Any:
        is_marked = any(name.startswith("_dynamo_") for name in vars(tensor))
        if _are_ones_alike() and 0 in tensor.shape:
            raise _OnesDiffer
        if is_sparse(tensor):
            # A fake one with compressed indices has no symbolic sizes. Dynamo asks any for strides.
            is_static = is_static or not tensor.is_sparse or type(tensor) is not torch.Tensor
            tensor = torch.empty_strided(tensor.shape, [0] * tensor.dim(), device="meta")
        if not _is_on.get() or is_static or is_marked or type(tensor) is not torch.Tensor:
            return choose_symbols(tensor, tx, source, is_static, *args, **kwargs)
        name = source.name() if callable(source.name) else source.name
        is_cache = tensor.dim() > 3 and _IS_SEQUENCE.search(name) is not None
        setattr(tensor, _MARKS, _likely_to_change(tensor, is_cache))
        try:
            context: Any = choose_symbols(tensor, tx, source, is_static, *args, **kwargs)
        finally:
            delattr(tensor, _MARKS)
        # All layers' caches have one length, and are traced much faster if they share its symbol.
        if is_cache and len({tensor.shape[0], *tensor.shape[-2:]}) == 3:
            kinds = context.dynamic_sizes
            kinds[:] = [DimDynamic.DUCK if x == DimDynamic.DYNAMIC else x for x in kinds]
        return context

    def trace(*args: Any, **kwargs: Any) -> Any:
        if not _are_ones_alike():
            return trace_frame(*args, **kwargs)
        try:
            traced: Any = trace_frame(*args, **kwargs)
        except (TorchRuntimeError, _OnesDiffer) as error:
            shape_config.backed_size_oblivious = False  # Until `turn_off`.
            inspect.signature(trace_frame).bind(*args, **kwargs).arguments[
                "speculation_log"
            ].clear()
            raise RestartAnalysis(restart_reason="sizes of 1 need graphs of their own") from error
        _guard_against_zeros(traced.output_graph.shape_env)
        return traced

    builder._automatic_dynamic, convert_frame.trace_frame = choose, trace  # type: ignore[assignment]


def _guard_against_zeros(shape_env: Any) -> None:
    """Tracing takes each size to be positive, but its guards would let 0 pass."""
    for symbol in shape_env.var_to_sources:
        if symbol.is_positive:
            shape_env.var_to_range[symbol] &= ValueRanges(1, int_oo)


def _likely_to_change(tensor: torch.Tensor, is_cache: bool) -> set[int]:
    """Each symbol slows tracing down, so an image keeps its height and width until they change."""
    if tensor.dim() > 3:
        return {0, tensor.dim() - 2} if is_cache else {0}
    return {dim for dim, size in enumerate(tensor.shape) if dim == 0 or size > 1}


def require_sound(graph: fx.Graph) -> None:
    """Has Dynamo trace again with sizes of 1 apart, if the graph squeezes a symbolic size."""
    if _are_ones_alike() and any(map(_may_squeeze, graph.nodes)):
        raise _OnesDiffer


def _may_squeeze(node: fx.Node) -> bool:
    if not node.op.startswith("call") or not name_of(node).startswith("squeeze"):
        return False
    sizes = example_of(node.all_input_nodes[0]).shape
    dim = node.args[1] if len(node.args) > 1 else node.kwargs.get("dim")
    chosen = [sizes[dim]] if isinstance(dim, int) and sizes else sizes
    return any(isinstance(size, torch.SymInt) for size in chosen)
