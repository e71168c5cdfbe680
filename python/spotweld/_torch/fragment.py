"""Turns the ATen calls of one node into a piece of a program, and tries it on the example sizes."""

from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor

from spotweld import _core
from spotweld._torch import conventions, devices
from spotweld._torch.aten import MEMORY_FORMATS
from spotweld._torch.examples import (
    CORE_DTYPES,
    PART_DTYPES,
    SYMBOLIC,
    Expr,
    hint_of,
    is_number,
    sizes_of,
    tensors_in,
)

# Where an argument comes from: the node's input at a position, a constant, or a symbolic number.
Source = int | torch.Tensor | Expr


class Fragment(NamedTuple):
    program: _core.Program
    sources: list[Source]  # One for each argument.
    facts: _core.OpFacts  # It has a refusal only if PyTorch's library runs the op.


class Refusal(NamedTuple):
    """Why a node stays in PyTorch."""

    op: str | None  # None: the node's own name will do.
    reason: str
    supported: bool = False  # The op is in the table, so `strict` objects.


_MIXED = Refusal(None, "its tensors are on several devices")


def _memory_of(tensor: torch.Tensor) -> tuple[list[int], list[int]]:
    """The sizes and the strides of the real numbers that it is made of."""
    sizes, strides = sizes_of(tensor), [hint_of(stride) for stride in tensor.stride()]
    return (
        ([*sizes, 2], [*(2 * x for x in strides), 1]) if tensor.is_complex() else (sizes, strides)
    )


class FragmentBuilder:
    def __init__(self, inputs: list[Any], options: _core.Options | None = None) -> None:
        self._options = options or _core.Options()
        self._builder = _core.ProgramBuilder()
        self._sources: list[Source] = []
        self._examples: list[object] = []
        self._numbers: dict[Expr, _core.Ref] = {}
        # Keyed by identity, so the tensors are kept alive too.
        self._tensors: dict[int, tuple[torch.Tensor, _core.Ref]] = {}
        self._names_current_device = False
        for position, value in enumerate(inputs):
            if isinstance(value, torch.Tensor) and value.dtype in PART_DTYPES:
                self._add_tensor(value, position)

    def constant(self, tensor: torch.Tensor) -> torch.Tensor:
        """Makes a literal such as torch.tensor([1, 2]) an argument."""
        if not isinstance(tensor, FakeTensor) and tensor.is_cpu and tensor.dtype in PART_DTYPES:
            self._add_tensor(tensor, tensor)
        return tensor

    def add_call(
        self, op: str, operands: list[Any], result: object, functional: str = ""
    ) -> Refusal | None:
        """An `out=` form comes with the op of the table that gives its values."""
        results = list(tensors_in(result))
        try:
            refs = self._builder.add_call(op, self._operand(operands), len(results), functional)
        except _core.UnsupportedError as error:
            return Refusal(None, str(error))
        self._tensors.update({id(x): (x, ref) for x, ref in zip(results, refs, strict=True)})
        return None

    def finish(
        self, results: list[torch.Tensor], expected: list[torch.Tensor]
    ) -> Fragment | Refusal:
        tensors = [x for x, _ in self._tensors.values()]
        # As in eager, a GPU's op may read one number from a tensor on the CPU.
        places = {x.device for x in tensors if not (x.is_cpu and is_number(x))}
        places.update(x.device for x in expected)
        if len(places) > 1:
            return _MIXED
        device = places.pop() if places else torch.device("cpu")
        try:
            refs = self._operand(results)
            program = self._builder.finish(refs, CORE_DTYPES[torch.get_default_dtype()])
            facts = self._classify(program, device)
        except _core.UnsupportedError as error:
            return Refusal(None, str(error), supported=True)
        if facts.refusal and not facts.is_library:
            return Refusal(None, facts.refusal, facts.is_supported)
        wanted = [(PART_DTYPES.get(x.dtype), _memory_of(x)[0], x.is_complex()) for x in expected]
        # A fake op gives an empty tensor where the real one gives None.
        given = [
            (*x[:2], form.is_complex) if x else like
            for x, form, like in zip(facts.results, facts.forms, wanted, strict=False)
        ]
        if given != wanted or len(facts.results) != len(wanted):
            reason = f"its decomposition gives {given}, and PyTorch {wanted}"
            return Refusal(None, facts.refusal or reason, supported=not facts.refusal)
        return Fragment(program, self._sources, facts)

    def _classify(self, program: _core.Program, device: torch.device) -> _core.OpFacts:
        """In a preview, the op is judged as it would be on a GPU, and then runs where it is."""
        residence, examples = (
            devices.residence_on(device, self._names_current_device),
            self._examples,
        )
        program.residence = residence
        if devices.is_previewing.get():
            program.residence = _core.Residence(0, False, conventions.conventions_on(device))
            examples = [(*x[:3], 0, x[4]) if isinstance(x, tuple) else x for x in examples]
        facts = program.classify(examples, self._options)
        program.residence = residence
        return facts

    def _add_argument(self, source: Source, example: object) -> _core.Ref:
        self._sources.append(source)
        self._examples.append(example)
        return self._builder.add_argument()

    def _add_tensor(self, tensor: torch.Tensor, source: Source) -> None:
        device = devices.number_of(tensor.device)
        place = devices.CPU if device is None else device
        form = _core.Form(tensor.is_complex(), tensor.is_conj(), tensor.is_neg())
        example = (PART_DTYPES[tensor.dtype], *_memory_of(tensor), place, form)
        self._tensors[id(tensor)] = tensor, self._add_argument(source, example)

    def _number(self, number: Any) -> object:
        expr, hint = number.node.expr, hint_of(number)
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
            if value.is_complex and value in PART_DTYPES:
                return _core.ComplexDType(PART_DTYPES[value])
            return CORE_DTYPES.get(value, value)
        if isinstance(value, torch.memory_format):
            return MEMORY_FORMATS[value]
        if isinstance(value, torch.device):  # `finish` sees where the results are.
            self._names_current_device |= value.type != "cpu" and value.index is None
            return None
        return None if value is torch.strided else value
