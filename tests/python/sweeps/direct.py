"""Hands ATen calls straight to the core as one region, with no graph and no fake tensors."""

import torch
from torch.utils._pytree import tree_map_only

from spotweld import _core
from spotweld._options import Options
from spotweld._torch import devices as _devices
from spotweld._torch.aten import MEMORY_FORMATS
from spotweld._torch.connection import HOST
from spotweld._torch.examples import CORE_DTYPES, tensors_in
from spotweld._torch.probe import operands_of


class Declined(Exception):
    """Spotweld leaves the program to PyTorch, or eager gives it no one meaning."""


def table_name(op):
    return op.__name__.removesuffix(".default")


class Direct:
    """In place of tensors, its calls take and return the core's names for them."""

    def __init__(self):
        self._builder = _core.ProgramBuilder()

    def argument(self):
        return self._builder.add_argument()

    def call(self, op, args, kwargs):
        operands = _for_core(list(operands_of(op, args, kwargs).values()))
        return self._builder.add_call(table_name(op), operands, len(op._schema.returns))

    def run(self, results, arguments, **options):
        program = self._builder.finish(results, CORE_DTYPES[torch.get_default_dtype()])
        program.residence = _devices.residence_on(torch.device("cpu"))
        region = _core.Region(HOST, program, Options(**options).for_core(), [], _decline)
        return list(tensors_in(region.run(*arguments)))


def call_directly(op, args, kwargs, **options):
    region, tensors = Direct(), list(tensors_in([args, list(kwargs.values())]))
    args, kwargs = tree_map_only(torch.Tensor, lambda _: region.argument(), (args, kwargs))
    try:
        return region.run(region.call(op, args, kwargs), tensors, strict=True, **options)
    except _core.UnsupportedError as error:
        raise Declined(str(error)) from error


def _for_core(value):
    if isinstance(value, list | tuple):
        return [_for_core(item) for item in value]
    if isinstance(value, torch.dtype | torch.memory_format):
        return (CORE_DTYPES | MEMORY_FORMATS).get(value, value)
    return None if isinstance(value, torch.device | torch.layout) else value


def _decline(reason, *arguments):
    raise Declined(reason)
