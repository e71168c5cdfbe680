"""Runs one call of the op table in PyTorch, when kernels refuse it."""

import functools
from typing import Any

import torch
from torch._ops import OpOverload

from spotweld import _core
from spotweld._torch import devices

MEMORY_FORMATS = {
    torch.contiguous_format: _core.MemoryFormat.CONTIGUOUS,
    torch.preserve_format: _core.MemoryFormat.PRESERVE,
    torch.channels_last: _core.MemoryFormat.CHANNELS_LAST,
    torch.channels_last_3d: _core.MemoryFormat.CHANNELS_LAST_3D,
}
_FORMAT_OF = {ours: theirs for theirs, ours in MEMORY_FORMATS.items()}


def run_op(name: str, operands: list[Any], device: int) -> list[torch.Tensor]:
    """`operands` are all of the schema's. Gives the tensors among the results."""
    op, positional, keywords, places = _find(name)
    for place in places:
        operand = operands[place]
        is_format = isinstance(operand, _core.MemoryFormat)
        operands[place] = _FORMAT_OF[operand] if is_format else _in_place_of(op, place, device)
    named = dict(zip(keywords, operands[positional:], strict=True))
    with torch._C._DisableAutocast():  # Its casts are calls of their own.
        results = op(*operands[:positional], **named)
    return [
        x for x in (results if isinstance(results, tuple | list) else [results]) if x is not None
    ]


def _in_place_of(op: OpOverload, place: int, device: int) -> object:
    is_device = "Device" in str(op._schema.arguments[place].real_type)
    return devices.device_with(device) if is_device else None


@functools.cache
def _find(name: str) -> tuple[OpOverload, int, list[str], list[int]]:
    """The op, how many operands go by position, the others' names, and those to convert."""
    namespace, _, short = name.rpartition("::")
    packet, _, overload = short.partition(".")
    op = getattr(getattr(getattr(torch.ops, namespace or "aten"), packet), overload or "default")
    parameters = op._schema.arguments
    keywords = [x.name for x in parameters if x.kwarg_only]
    kinds = (str(x.real_type) for x in parameters)
    places = [i for i, kind in enumerate(kinds) if "Device" in kind or "MemoryFormat" in kind]
    return op, len(parameters) - len(keywords), keywords, places
