"""Turns the ATen calls of one node into a piece of a program, and tries it on the example sizes."""

from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor

from spotweld import _core, _devices
from spotweld._aten import MEMORY_FORMATS
from spotweld._examples import CORE_DTYPES, SYMBOLIC, hint_of, sizes_of, tensors_in
from spotweld._symbols import Expr

# Where an argument comes from: the node's input at a position, a constant, or a symbolic number.
Source = int | torch.Tensor | Expr


class Fragment(NamedTuple):
    program: _core.Program
    sources: list[Source]  # One for each argument.
    trial: _core.Trial


class Refusal(NamedTuple):
    """Why a node stays in PyTorch."""

    op: str | None  # None: the node's own name will do.
    reason: str
    supported: bool = False  # The op is in the table, so `strict` objects.


_MIXED = Refusal(None, "its tensors are on several devices")


class FragmentBuilder:
    def __init__(self, inputs: list[Any]) -> None:
        self._builder = _core.ProgramBuilder()
        self._sources: list[Source] = []
        self._examples: list[object] = []
        self._devices: dict[int, torch.device] = {}  # By argument.
        self._numbers: dict[Expr, _core.Ref] = {}
        # Keyed by identity, so the tensors are kept alive too.
        self._tensors: dict[int, tuple[torch.Tensor, _core.Ref]] = {}
        self._names_current_device = False
        for position, value in enumerate(inputs):
            if isinstance(value, torch.Tensor) and value.dtype in CORE_DTYPES:
                self._add_tensor(value, position)

    def constant(self, tensor: torch.Tensor) -> torch.Tensor:
        """Makes a literal such as torch.tensor([1, 2]) an argument."""
        if not isinstance(tensor, FakeTensor) and tensor.is_cpu and tensor.dtype in CORE_DTYPES:
            self._add_tensor(tensor, tensor)
        return tensor

    def add_call(self, op: str, operands: list[Any], result: object) -> Refusal | None:
        results = list(tensors_in(result))
        try:
            refs = self._builder.add_call(op, self._operand(operands), len(results))
        except _core.UnsupportedError as error:
            return Refusal(None, str(error))
        self._tensors.update({id(x): (x, ref) for x, ref in zip(results, refs, strict=True)})
        return None

    def finish(
        self, results: list[torch.Tensor], expected: list[torch.Tensor]
    ) -> Fragment | Refusal:
        tensors = [x for x, _ in self._tensors.values()]
        # As in eager, a GPU's op may read one number from a tensor on the CPU.
        devices = {x.device for x in tensors if x.dim() or not x.is_cpu}
        devices.update(x.device for x in expected)
        if len(devices) > 1:
            return _MIXED
        device = devices.pop() if devices else torch.device("cpu")
        try:
            refs = self._operand(results)
            program = self._builder.finish(refs, CORE_DTYPES[torch.get_default_dtype()])
            program.residence = _devices.residence_on(device, self._names_current_device)
            trial = program.trial(self._examples)
        except (_core.UnsupportedError, _core.InternalError) as error:
            return Refusal(None, str(error), supported=True)
        except (RuntimeError, IndexError, ValueError) as error:
            return Refusal(None, str(error))  # Bad input, which PyTorch will report.
        strays = {i for i, x in self._devices.items() if x != device}
        if strays and (not trial.computes or strays.intersection(trial.written)):
            return _MIXED
        wanted = [(CORE_DTYPES.get(x.dtype), sizes_of(x)) for x in expected]
        if trial.results != wanted:
            reason = f"its decomposition gives {trial.results}, and PyTorch {wanted}"
            return Refusal(None, reason, supported=True)
        return Fragment(program, self._sources, trial)

    def _add_argument(self, source: Source, example: object) -> _core.Ref:
        self._sources.append(source)
        self._examples.append(example)
        return self._builder.add_argument()

    def _add_tensor(self, tensor: torch.Tensor, source: Source) -> None:
        strides = [hint_of(stride) for stride in tensor.stride()]
        example = (CORE_DTYPES[tensor.dtype], sizes_of(tensor), strides)
        self._devices[len(self._sources)] = tensor.device
        self._tensors[id(tensor)] = tensor, self._add_argument(source, example)

    def _number(self, number: Any) -> object:
        expr, hint = number.node.expr, hint_of(number)
        if hint is None:
            raise _core.UnsupportedError("a number depends on data")
        if not expr.free_symbols:
            return hint
        if expr not in self._numbers:
            self._numbers[expr] = self._add_argument(expr, hint)
        return self._numbers[expr]

    def _operand(self, value: Any) -> Any:
        """The core refuses what passes through here unchanged and is no number or string."""
        if isinstance(value, torch.Tensor):
            if id(value) not in self._tensors:
                raise _core.UnsupportedError("it reads a tensor that is not in the graph")
            return self._tensors[id(value)][1]
        if isinstance(value, list | tuple):
            return [self._operand(item) for item in value]
        if isinstance(value, SYMBOLIC):
            return self._number(value)
        if isinstance(value, torch.dtype):
            return CORE_DTYPES.get(value, value)
        if isinstance(value, torch.memory_format):
            return MEMORY_FORMATS[value]
        if isinstance(value, torch.device):  # `finish` sees where the results are.
            self._names_current_device |= value.type != "cpu" and value.index is None
            return None
        return None if value is torch.strided else value
