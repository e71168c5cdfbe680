"""Makes eager runs use the random numbers that the compiled run used.

A kernel's random op depends on its seed alone, so that op can be run alone. An eager op is one of
those if the generator's next seed is one that the compiled run drew.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from spotweld import _core
from spotweld._options import Options
from spotweld._torch import devices, host
from spotweld._torch.connection import HOST
from spotweld._torch.examples import tensors_in
from spotweld._torch.fragment import Fragment, FragmentBuilder
from spotweld._torch.probe import operands_of

# What a random op returned, and what it left in the operands that it writes to.
Draw = tuple[Any, list[torch.Tensor]]


@contextlib.contextmanager
def logging_seeds(seeds: set[int]) -> Iterator[None]:
    token = host.seed_log.set(seeds)
    try:
        yield
    finally:
        host.seed_log.reset(token)


class Drawing(TorchDispatchMode):
    """Draws as Spotweld does wherever one of `seeds` is next, and appends every draw to `draws`."""

    def __init__(self, seeds: set[int], draws: list[Draw | None]) -> None:
        super().__init__()
        self._seeds, self._draws = seeds, draws

    def __torch_dispatch__(
        self, op: OpOverload, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **kwargs)
        operands = operands_of(op, args, kwargs)
        generator = devices.generator_on(_device_of(operands))
        before = generator.get_state()
        result = op(*args, **kwargs)
        after = generator.get_state()
        generator.set_state(before)
        seed = torch.empty((), dtype=torch.int64, device=generator.device).random_()
        is_ours = int(seed) in self._seeds
        generator.set_state(before)
        if not (is_ours and _redraw(op, operands, result)):
            generator.set_state(after)
        draw = tree_map_only(torch.Tensor, torch.clone, (result, _written(op, operands)))
        # Attention is marked as random even without dropout.
        self._draws.append(None if torch.equal(before, generator.get_state()) else draw)
        return result


class Replaying(TorchDispatchMode):
    """Overwrites each random op's results with those of `draws`, whatever their dtypes were."""

    def __init__(self, draws: list[Draw | None]) -> None:
        super().__init__()
        self._draws = iter(draws)

    def __torch_dispatch__(
        self, op: OpOverload, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in op.tags and (draw := next(self._draws)):
            _overwrite((result, _written(op, operands_of(op, args, kwargs))), draw)
        return result


def _device_of(operands: dict[str, Any]) -> torch.device:
    """Where a call draws. A tensor on the CPU may be only a number to it."""
    places = (x.device for x in tensors_in(list(operands.values())) if not x.is_cpu)
    return operands.get("device") or next(places, torch.device("cpu"))


def _written(op: OpOverload, operands: dict[str, Any]) -> list[torch.Tensor]:
    parameters = (x for x in op._schema.arguments if x.alias_info and x.alias_info.is_write)
    return list(tensors_in([operands[parameter.name] for parameter in parameters]))


def _overwrite(targets: object, sources: object) -> None:
    for target, source in zip(tensors_in(targets), tensors_in(sources), strict=True):
        target.copy_(source)


def _redraw(op: OpOverload, operands: dict[str, Any], result: object) -> bool:
    """Replaces the elements of `result` by Spotweld's, if the op table has the call."""
    name = op.__name__.removesuffix(".default")
    inputs = [x.detach() if isinstance(x, torch.Tensor) else x for x in operands.values()]
    builder, results = FragmentBuilder(inputs), [x.detach() for x in tensors_in(result)]
    if not _core.is_known_op(name) or builder.add_call(name, inputs, results):
        return False
    fragment = builder.finish(results, results)
    if not isinstance(fragment, Fragment):
        return False
    region = _core.Region(HOST, fragment.program, Options().for_core(), [], _refuse)
    with _disable_current_modes():
        drawn = region.run(*(inputs[x] for x in fragment.sources if isinstance(x, int)))
        _overwrite(results, drawn)
    return True


def _refuse(reason: str, *arguments: object) -> None:
    raise _core.UnsupportedError(f"check cannot repeat a random op in eager: {reason}")
