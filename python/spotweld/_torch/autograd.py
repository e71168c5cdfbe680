"""The node that regions put into the autograd graph. Its logic is in src/bindings/autograd.cpp."""

import threading
from collections.abc import Callable, Sequence

import torch
from torch._C import _functorch
from torch.autograd import forward_ad

from spotweld import _core

Gradients = tuple[torch.Tensor | None, ...]


class Spotweld(torch.autograd.Function):
    forward = staticmethod(_core.record_forward)
    backward = staticmethod(_core.record_backward)


# Skips the wrapper for torch.func's transforms, under which no region runs.
record = super(torch.autograd.Function, Spotweld).apply


def adapt_cotangents(backward: Callable[..., Gradients], cotangents: Gradients) -> Gradients:
    given = [x for x in cotangents if x is not None]
    if any(_functorch.is_batchedtensor(x) or _functorch.is_legacy_batchedtensor(x) for x in given):
        return _for_each_in_batch(backward, cotangents)
    if any(map(_functorch.is_functorch_wrapped_tensor, given)):
        raise _core.UnsupportedError(
            "the backward pass of compiled code cannot run under a torch.func transform that its"
            " forward pass did not run under, except for vmap"
        )
    if any(torch._C._dispatch_keys(x).has(torch._C.DispatchKey.Python) for x in given):
        return _through_subclass(backward, cotangents)
    duals = [forward_ad.unpack_dual(x) if x is not None else (None, None) for x in cotangents]
    gradients = backward(*(_plain(primal) for primal, _ in duals))
    if all(tangent is None for _, tangent in duals):
        return gradients
    # A backward pass is linear in its cotangents.
    tangents = backward(*(_plain(tangent) for _, tangent in duals))
    return tuple(
        x if x is None or tangent is None else forward_ad.make_dual(x, tangent)
        for x, tangent in zip(gradients, tangents, strict=True)
    )


def _plain(x: torch.Tensor | None) -> torch.Tensor | None:
    if x is None:
        return None
    dense = x.as_subclass(torch.Tensor) if x.layout == torch.strided else x.to_dense()
    return dense.clone() if dense.is_neg() or dense._is_zerotensor() else dense


# vmap loops over an op that has no batching rule, so one op on flat tensors serves every batch.
_pending = threading.local()
_library = torch.library.Library("spotweld", "FRAGMENT")
_library.define("backward(Tensor cotangents) -> Tensor")
_library.impl("backward", lambda flat: _pending.function(flat), "CompositeImplicitAutograd")


def _for_each_in_batch(backward: Callable[..., Gradients], cotangents: Gradients) -> Gradients:
    examples: list[Gradients] = []

    def function(flat: torch.Tensor) -> torch.Tensor:
        examples[:] = [backward(*_split(flat, cotangents))]
        return _join(examples[0])

    _pending.function = function
    try:
        joined = torch.ops.spotweld.backward(_join(cotangents))
    finally:
        del _pending.function
    return _split(joined, examples[0])


# A wrapper subclass calls an op that it knows nothing of on what it wraps.
_library.define("backward_of_all(Tensor[] cotangents) -> Tensor[]")
_library.impl(
    "backward_of_all", lambda given: _pending.function(given), "CompositeExplicitAutograd"
)


def _through_subclass(backward: Callable[..., Gradients], cotangents: Gradients) -> Gradients:
    if torch.is_grad_enabled():
        raise _core.UnsupportedError(
            "the backward pass of compiled code cannot create a graph from a gradient that is of a"
            " tensor subclass"
        )
    examples: list[Gradients] = []

    def function(given: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        examples[:] = [backward(*map(_plain, _in_places_of(cotangents, given)))]
        return [x.clone() for x in examples[0] if x is not None]  # An op's results alias nothing.

    _pending.function = function
    try:
        gradients = torch.ops.spotweld.backward_of_all([x for x in cotangents if x is not None])
    finally:
        del _pending.function
    return _in_places_of(examples[0], gradients)


def _in_places_of(like: Gradients, tensors: Sequence[torch.Tensor]) -> Gradients:
    rest = iter(tensors)
    return tuple(None if x is None else next(rest) for x in like)


def _join(tensors: Gradients) -> torch.Tensor:
    return torch.cat([x.reshape(-1) for x in tensors if x is not None])


def _split(flat: torch.Tensor, like: Sequence[torch.Tensor | None]) -> Gradients:
    pieces = iter(flat.split([x.numel() for x in like if x is not None]))
    return tuple(None if x is None else next(pieces).reshape(x.shape).to(x.dtype) for x in like)
