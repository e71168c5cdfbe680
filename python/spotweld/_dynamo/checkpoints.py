"""Activation checkpointing, inside a compiled function and around one.

A checkpoint matches the tensors that its recomputation saves to those of its forward pass by their
order. Kernels save other tensors than PyTorch does, so both passes must take the same route.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd.graph import saved_tensors_hooks
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils.checkpoint import checkpoint

from spotweld._torch import host

Function = Callable[..., Any]
_CHANGED = "a tensor that a checkpoint needs has been modified by an inplace operation"


def inner_checkpoint(compiled: Function, traced: Function) -> Function:
    """Takes the place of Dynamo's op, which would recompute with other random numbers."""

    def activation_checkpoint(body: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        if context := body.meta.get("_checkpoint_context_fn"):
            kwargs["context_fn"] = context
        kwargs["use_reentrant"] = False
        is_watched = "context_fn" in kwargs or kwargs.get("debug") or _is_intercepted()
        function = traced if is_watched else _pinned(compiled)
        return checkpoint(_Closure(function, args), *filter(_is_tracked, args), **kwargs)

    return activation_checkpoint


def _is_intercepted() -> bool:
    return bool(host.interception() or host.recording_interception())


def _pinned(function: Function) -> Function:
    pin = host.Pin(host.may_be_replayed())

    def run(*args: Any) -> Any:
        token = host.pin.set(pin)
        try:
            with torch._C._DisableFuncTorch():
                return function(*args)
        finally:
            host.pin.reset(token)

    return run


def _is_tracked(x: object) -> bool:
    return isinstance(x, torch.Tensor) and x.requires_grad


def _has_version(x: object) -> bool:
    return isinstance(x, torch.Tensor) and not x.is_inference()


class _Closure:
    """Holds a body's arguments that need no gradient.

    Dynamo passes buffers as arguments, and `checkpoint` forbids changing an argument. Here the
    body may change one, as batch norm does its counter, but nothing else may change the rest.
    """

    def __init__(self, function: Function, args: tuple[Any, ...]) -> None:
        self._function = function
        self._count = len(args)
        self._held = {i: x for i, x in enumerate(args) if not _is_tracked(x)}
        self._only_read: list[tuple[torch.Tensor, int]] | None = None

    def __call__(self, *tracked: torch.Tensor) -> Any:
        if any(x._version != version for x, version in self._only_read or ()):
            raise RuntimeError(_CHANGED)
        before = [(x, x._version) for x in self._held.values() if _has_version(x)]
        given = iter(tracked)
        args = (self._held[i] if i in self._held else next(given) for i in range(self._count))
        results = self._function(*args)
        if self._only_read is None:
            self._only_read = [(x, version) for x, version in before if x._version == version]
        return results


class Checkpointable:
    """A compiled graph, which may be called inside a checkpoint that Dynamo knows nothing of.

    Dynamo may leave either of that checkpoint's passes to eager, so what the graph saves there must
    be what eager would. In the forward pass it only reserves as many places, and runs its kernels
    in a checkpoint of its own. The outer one then recomputes nothing, unless other code has saved
    tensors in it. If it does, PyTorch runs the graph from then on, or all would be done twice.
    """

    def __init__(self, compiled: Function, traced: Function) -> None:
        self._compiled, self._traced = compiled, traced
        self._fuses = True
        self._places: int | None = None
        self._arguments_last = False  # A backward pass has found them unchanged.

    def __call__(self, *args: Any) -> Any:
        pack = host.checkpoint_hook()
        if pack is None:
            return self._compiled(*args)
        if host.interception() or host.is_anomaly_enabled():
            return self._traced(*args)
        self._fuses &= getattr(pack, "__qualname__", "").startswith("_checkpoint_hook.")
        if self._fuses and self._places is None:
            self._places = _count_saved(self._traced, args)
            self._fuses = self._places is not None
        if not self._fuses:
            return self._traced(*args)
        nothing = torch.empty(0, device="cpu")
        for _ in range(self._places or 0):
            pack(nothing)
        function = self._repeatable(args)
        with saved_tensors_hooks(lambda x: x, lambda x: x):
            tensors = (x for x in args if isinstance(x, torch.Tensor))
            return checkpoint(function, *tensors, use_reentrant=False)

    def _repeatable(self, args: Sequence[Any]) -> Function:
        """The outer checkpoint would make the arguments afresh, so its code may overwrite them."""
        function = _pinned(self._compiled)
        made = (i for i, x in enumerate(args) if not isinstance(x, torch.nn.Parameter))
        versions = {i: args[i]._version for i in made if _has_version(args[i])}
        copies = {} if self._arguments_last else {i: args[i].clone() for i in versions}
        has_run = False

        def run(*tensors: torch.Tensor) -> Any:
            nonlocal has_run
            changed = {i for i, version in versions.items() if args[i]._version != version}
            self._fuses &= not changed
            self._arguments_last |= has_run and not changed
            has_run = True
            if not changed.issubset(copies):
                raise RuntimeError(_CHANGED)
            return function(*(copies[i] if i in changed else x for i, x in enumerate(args)))

        return run


def _count_saved(function: Function, args: Sequence[Any]) -> int | None:
    """How many tensors autograd saves in a call. None if that is unknown, or the call writes."""
    saved: list[None] = []
    mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)
    try:
        fakes = [mode.from_tensor(x) if isinstance(x, torch.Tensor) else x for x in args]
        versions = [x._version for x in filter(_has_version, fakes)]
        with (
            _apart_from_the_call(),
            mode,
            saved_tensors_hooks(lambda x: saved.append(None), lambda x: x),
        ):
            function(*fakes)
    except Exception:  # Fake tensors raise every kind.
        return None
    return len(saved) if versions == [x._version for x in filter(_has_version, fakes)] else None


@contextlib.contextmanager
def _apart_from_the_call() -> Iterator[None]:
    """Restores grad mode, and keeps fake tensors out of autocast's cache."""
    caches = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            yield
    finally:
        torch.set_autocast_cache_enabled(caches)
