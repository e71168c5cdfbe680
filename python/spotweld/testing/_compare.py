"""Runs a program in eager, in float64 and compiled, and compares the three."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from spotweld._torch.examples import tensors_in
from spotweld.testing._draws import Draw, Drawing, Replaying, logging_seeds
from spotweld.testing._judge import Judge, tolerance_of
from spotweld.testing._observe import Call, Observation, observe


class _Watching(TorchDispatchMode):
    """Finds whether a program is random, and the coarsest float that it computes."""

    def __init__(self) -> None:
        super().__init__()
        self.may_draw = False
        self.tolerance = 0.0

    def __torch_dispatch__(
        self, op: OpOverload, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = op(*args, **(kwargs or {}))
        self.may_draw |= torch.Tag.nondeterministic_seeded in op.tags
        for x in tensors_in(result):
            self.tolerance = max(self.tolerance, tolerance_of(x.dtype))
        return result


def first_difference(
    eager: Callable[..., Any], compiled: Callable[..., Any], call: Call
) -> str | None:
    """Raises whatever the program raises in eager."""
    try:
        observe(eager, call, 0)
    except RuntimeError:
        call = dataclasses.replace(call, differentiates=True)
    watch = _Watching()
    with contextlib.suppress(Exception):  # Some higher-order ops refuse a mode.
        observe(eager, call, 0, mode=lambda: watch)
    for order in sorted({0, call.highest_order()}):
        seeds: set[int] = set()
        try:
            with logging_seeds(seeds):
                # The second call runs from the caches.
                runs = [observe(compiled, call, order) for _ in range(2)]
        except Exception as error:
            observe(eager, call, order)
            return f"the compiled program raises {type(error).__name__}: {error}"
        is_random = watch.may_draw or bool(seeds)
        references = references_for(eager, call, order, seeds if is_random else None)
        judge = Judge(*references, watch.tolerance)
        for when, run in zip(("", "on the second call, "), runs, strict=True):
            if difference := next(judge.differences(run), None):
                return when + difference
    return None


def references_for(
    program: Callable[..., Any], call: Call, order: int, seeds: set[int] | None
) -> tuple[Observation, Observation | None]:
    """In eager and in float64. `seeds` is None for a program that is not random."""
    draws: list[Draw | None] = []
    drawing: Any = contextlib.nullcontext if seeds is None else lambda: Drawing(seeds, draws)
    replaying: Any = contextlib.nullcontext if seeds is None else lambda: Replaying(draws)
    eager = observe(program, call, order, mode=drawing)
    try:
        return eager, observe(program, call, order, widen=True, mode=replaying)
    except Exception:  # It may meet a float32 tensor of its own.
        return eager, None
