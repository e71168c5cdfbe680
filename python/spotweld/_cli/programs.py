"""One face for each kind of program that a file can hold."""

import abc
import contextlib
import logging
import pathlib
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils._pytree import keystr, tree_leaves, tree_leaves_with_path, tree_unflatten

from spotweld import _core
from spotweld._cli.errors import UsageError, describe
from spotweld._cli.inputs import Input, Parameter
from spotweld._explain.explainer import (
    ARCHITECTURES,
    Explainer,
    Explanation,
    described_gpu,
    explain,
)
from spotweld._explain.flow import FlowRecorder
from spotweld._options import config, current_options
from spotweld._torch import host
from spotweld._torch.connection import HOST
from spotweld._torchscript import files
from spotweld._torchscript.programs import Function, jit
from spotweld.testing import check
from spotweld.testing._judge import Judge, tolerance_of
from spotweld.testing._observe import Observation
from spotweld.testing._subjects import subject_of

Values = Mapping[str, Any]
Call = Callable[[], Any]


class Program(abc.ABC):
    parameters: list[Parameter]
    reference: str  # What `check` compares with.

    @abc.abstractmethod
    def explain(self, values: Values, target: str, measure: bool) -> Explanation: ...

    @abc.abstractmethod
    def check(self, values: Values) -> Explanation:
        """Raises AssertionError at a difference."""

    @abc.abstractmethod
    def fused(self, values: Values) -> Call: ...

    def eager(self, values: Values) -> Call | None:
        return None


class _TorchProgram(Program):
    reference = "eager PyTorch"

    def __init__(self, original: Any) -> None:
        """`original` is what `jit` takes."""
        self._original, self._jitted = original, jit(original)

    @abc.abstractmethod
    def _arguments(self, values: Values) -> tuple[Any, Any]: ...

    def explain(self, values: Values, target: str, measure: bool) -> Explanation:
        args, kwargs = self._arguments(values)
        return explain(self._jitted, *args, target=target, measure=measure, **kwargs)

    def check(self, values: Values) -> Explanation:
        args, kwargs = self._arguments(values)
        return check(self._original, *args, **kwargs)

    def fused(self, values: Values) -> Call:
        args, kwargs = self._arguments(values)
        return lambda: self._jitted(*args, **kwargs)

    def eager(self, values: Values) -> Call:
        args, kwargs = self._arguments(values)
        function = subject_of(self._original, Explainer()).eager
        return lambda: function(*args, **kwargs)


class _Scripted(_TorchProgram):
    def __init__(self, original: Any) -> None:
        super().__init__(original)
        function = self._jitted if isinstance(self._jitted, Function) else self._jitted.forward
        self.parameters = []
        for name, type, has_default in function._source.parameters():
            is_taken = any(name == other.name for other in self.parameters)  # As %x.1 and %x.2.
            unique = f"{name}_{len(self.parameters)}" if is_taken else name
            self.parameters.append(Parameter(unique, type, is_optional=has_default))

    def _arguments(self, values: Values) -> tuple[Any, Any]:
        """By name only after one that keeps its default."""
        args, kwargs = [], dict(values)
        for parameter in self.parameters:
            if parameter.name not in kwargs:
                break
            args.append(kwargs.pop(parameter.name))
        return tuple(args), kwargs


class _Exported(_TorchProgram):
    """Its parameters are the leaves of its nested arguments, as torch.export named them."""

    def __init__(self, original: ExportedProgram) -> None:
        super().__init__(original)
        specs = original.graph_signature.input_specs
        leaves = [spec.arg for spec in specs if spec.kind == InputKind.USER_INPUT]
        traced = {node.name: node.meta.get("val") for node in original.graph.nodes}
        self.parameters = [
            _parameter_like(x.name, x.value if isinstance(x, ConstantArgument) else traced[x.name])
            for x in leaves
        ]
        if original.example_inputs is not None:
            args, kwargs = original.example_inputs
            examples = tree_leaves((args, kwargs))
            for parameter, example in zip(self.parameters, examples, strict=True):
                parameter.example = Input(example, "the program's example")

    def _arguments(self, values: Values) -> tuple[Any, Any]:
        args, kwargs = tree_unflatten(values.values(), self._original.call_spec.in_spec)
        return args, kwargs


def _parameter_like(name: str, traced: object) -> Parameter:
    if isinstance(traced, torch.Tensor):
        sizes = [size if isinstance(size, int) else None for size in traced.shape]
        return Parameter(name, dtype=traced.dtype, sizes=sizes)
    kind = type(traced).__name__
    if isinstance(traced, torch.SymInt | torch.SymFloat | torch.SymBool):
        return Parameter(name, kind.removeprefix("Sym").lower())
    return Parameter(name, kind, example=Input(traced, "the program's constant"))


class _Primitives(Program):
    """A graph of Spotweld's own, which PyTorch cannot run."""

    reference = "the interpreter"

    def __init__(self, graph: _core.Graph) -> None:
        self._graph = graph
        self._shapes = {f"arg{i}": shape for i, shape in enumerate(graph.argument_shapes())}
        self.parameters = [
            Parameter(name, dtype=host.DTYPES[shape.dtype.value], sizes=shape.sizes)
            for name, shape in self._shapes.items()
            if shape
        ]

    def explain(self, values: Values, target: str, measure: bool) -> Explanation:
        if measure:
            raise UsageError("--measure is for PyTorch's programs, and this is a Spotweld graph")
        explainer = Explainer(preview=described_gpu(ARCHITECTURES[target]))
        explainer.launch(self._graph.report(explainer.preview, current_options().for_core()), [])
        arguments = self._arguments(values)
        outputs = [torch.empty(0) for _ in range(self._graph.output_count())]
        explainer.flow = FlowRecorder(dict(zip(self._shapes, arguments, strict=True)), [], False)
        explainer.flow.add_region(explainer.reports, arguments, outputs)
        explainer.explanation.svg = explainer.flow.draw(outputs)
        return explainer.explanation

    def check(self, values: Values) -> Explanation:
        def observe(interpret: bool) -> Observation:
            with config(interpret=interpret):
                results = tree_leaves_with_path(self.fused(values)())
            return Observation({f"result{keystr(at)}": x for at, x in results}, {}, set(), set())

        dtypes = [host.DTYPES[dtype.value] for dtype in self._graph.dtypes()]
        judge = Judge(observe(True), None, max(map(tolerance_of, dtypes), default=0))
        if difference := next(judge.differences(observe(False)), None):
            difference = difference.replace("in eager", "in the interpreter")
            raise AssertionError(f"Spotweld differs from its interpreter: {difference}.")
        return self.explain(values, "cpu", False)

    def fused(self, values: Values) -> Call:
        runner = _core.GraphRunner(HOST, self._graph, current_options().for_core())
        arguments = self._arguments(values)
        shapes = zip(self._shapes.items(), arguments, strict=True)
        written = {name: x for (name, shape), x in shapes if shape and shape.is_written}

        def call() -> Any:
            results = runner.run(*arguments)
            if not written:
                return results
            return {str(i): x for i, x in enumerate(tree_leaves(results))} | written

        return call

    def _arguments(self, values: Values) -> list[object]:
        """Copies, with the strides that the graph has."""
        return [
            values[name].new_empty_strided(x.sizes, x.strides).copy_(values[name].detach())
            if x
            else 0
            for name, x in self._shapes.items()
        ]


def load(path: pathlib.Path, with_gradients: bool) -> Program:
    try:
        with _raising_what_export_logs():
            return _load(path, with_gradients)
    except (UsageError, _core.InternalError):
        raise
    except Exception as error:  # A damaged archive raises every kind.
        message = str(error) if isinstance(error, ValueError) else describe(error)
        raise UsageError(
            message if str(path) in message else f"cannot load {path}: {message}"
        ) from error


def _load(path: pathlib.Path, with_gradients: bool) -> Program:
    if path.stat().st_size <= _core.MAX_TEXT_BYTES and not zipfile.is_zipfile(path):
        text = files.read_text(path)
        if text.startswith(b"\x93NUMPY") or text[4:9] == b"\0\0\0\0{":
            raise UsageError(f"{path} holds tensors, and no program. The program comes first.")
        if _core.Graph.is_text(text):
            if with_gradients:
                raise UsageError(
                    f"--grad is for PyTorch's programs, and {path} is a Spotweld graph"
                )
            return _Primitives(_core.Graph.parse(text))
    original = files.load(path)
    if isinstance(original, _core.Source):
        return _Scripted(path)
    if not with_gradients:
        for parameter in original.parameters():
            parameter.requires_grad_(False)
    if isinstance(original, ExportedProgram):
        return _Exported(original)
    if not original._c._has_method("forward"):
        raise UsageError(f"the module in {path} has no method forward")
    return _Scripted(original)


@contextlib.contextmanager
def _raising_what_export_logs() -> Iterator[None]:
    """torch.export.load logs the cause with its traceback, and then raises "check the warnings"."""
    causes: list[BaseException] = []

    def keep(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1]:
            causes.append(record.exc_info[1])
        return not record.exc_info

    logger = logging.getLogger("torch.export")
    logger.addFilter(keep)
    try:
        yield
    except RuntimeError as error:
        if "check the warnings above" not in str(error):
            raise
        raise (causes[0] if causes else ValueError("it holds no exported program")) from None
    finally:
        logger.removeFilter(keep)
