"""Runs a program once, and writes down all that its caller could notice."""

import contextlib
import dataclasses
import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_leaves_with_path

from spotweld._torch import devices
from spotweld.testing._copies import Copier, Named, is_plain, memory_of, named_arguments

Gradients = dict[str, torch.Tensor | None]


@dataclasses.dataclass
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    state: Named
    differentiates: bool = False  # The program does so itself, so it cannot run under no_grad.

    def highest_order(self) -> int:
        """Of the derivatives that are compared."""
        values = named_arguments(self.args, self.kwargs) | self.state
        return 2 if any(x.requires_grad for x in _tensors(values).values()) else 0


@dataclasses.dataclass
class Observation:
    values: dict[str, Any]  # The arguments and the state after the call, then the results.
    memory: Named  # Around the arguments.
    tracked: set[str]  # What requires a gradient.
    written: set[str]  # What autograd was told has changed.
    # By order, from the first. The list ends with the error of an order that raised.
    derivatives: list[Gradients | Exception] = dataclasses.field(default_factory=list)


def observe(
    program: Callable[..., Any],
    call: Call,
    order: int,
    widen: bool = False,
    mode: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
) -> Observation:
    """Takes derivatives up to `order`. Leaves the tensors and the random generator unchanged."""
    copier = Copier(widen)
    with (
        torch.random.fork_rng(devices.started_gpus(), device_type="cuda"),
        torch.set_grad_enabled(order > 0 or call.differentiates),
        copier.standing_in(call.state),
    ):
        args, kwargs = copier.copy((call.args, call.kwargs))
        inputs = _tensors(named_arguments(args, kwargs) | call.state)
        versions = {name: _version(x) for name, x in inputs.items()}
        leaves = {name: copier.leaf_of(x) for name, x in inputs.items() if x.requires_grad}
        with mode():
            results = program(*args, **kwargs)
            outputs = {f"result{keystr(path)}": x for path, x in tree_leaves_with_path(results)}
            values = {f"{name} after the call": x for name, x in inputs.items()} | outputs
            if call.differentiates:
                values |= {f"the .grad of {name}": x.grad for name, x in leaves.items()}
            tensors = _tensors(values)
            ends = {name: x for name, x in tensors.items() if x.requires_grad}
            ends = {name: x for name, x in ends.items() if name in outputs or not x.is_leaf}
            derivatives = _derivatives(ends, leaves, order) if order else []
        return Observation(
            values | {name: x.detach() for name, x in tensors.items()},
            {f"the memory of {name}": memory_of(x) for name, x in inputs.items() if is_plain(x)},
            {name for name, x in tensors.items() if x.requires_grad},
            {name for name, x in inputs.items() if _version(x) != versions[name]},
            derivatives,
        )


def _tensors(values: dict[str, Any]) -> Named:
    return {name: x for name, x in values.items() if isinstance(x, torch.Tensor)}


def _version(x: torch.Tensor) -> int:
    return 0 if x.is_inference() else x._version


def _derivatives(ends: Named, leaves: Named, order: int) -> list[Gradients | Exception]:
    """A plain backward pass, and then the backward pass of a differentiable one."""
    derivatives: list[Gradients | Exception] = []
    weights = _weights_for(ends)
    try:
        derivatives.append(_pull_back(ends, weights, leaves, create_graph=False))
        if order == 1:
            return derivatives
        first = _tensors(_pull_back(ends, weights, leaves, create_graph=True))
        first = {name: x for name, x in first.items() if x.requires_grad}
        leaves = leaves | {f"the gradient of {name}": x for name, x in weights.items()}
        derivatives.append(_pull_back(first, _weights_for(first, 1), leaves, create_graph=False))
    except RuntimeError as error:
        derivatives.append(error)
    return derivatives


def _weights_for(ends: Named, salt: int = 0) -> Named:
    """Uneven, since the gradient of a plain sum often vanishes. Exact in every dtype."""
    weights = {}
    for name, x in ends.items():
        generator = torch.Generator().manual_seed(zlib.crc32(name.encode(), salt))
        steps = torch.randint(-32, 32, x.shape, generator=generator, device="cpu")
        weights[name] = ((2 * steps + 1) / 64).to(x.device, x.dtype).requires_grad_()
    return weights


def _pull_back(ends: Named, weights: Named, leaves: Named, create_graph: bool) -> Gradients:
    if not ends or not leaves:
        return dict.fromkeys(leaves)
    gradients = torch.autograd.grad(
        list(ends.values()),
        list(leaves.values()),
        list(weights.values()),
        retain_graph=True,
        create_graph=create_graph,
        allow_unused=True,
    )
    return dict(zip(leaves, gradients, strict=True))
