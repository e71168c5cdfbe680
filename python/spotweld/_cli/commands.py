"""What each command does, and its report."""

import argparse
import contextlib
import dataclasses
import importlib
import itertools
import math
import os
import pathlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves_with_path, tree_map_only

from spotweld import _core
from spotweld._cli import programs, tensor_files, timing
from spotweld._cli.errors import RunError, UsageError, describe
from spotweld._cli.inputs import Input, bind
from spotweld._cli.report import Report
from spotweld._cli.whole_file import require_place_for, write_whole
from spotweld._explain.explainer import Kernel, copy_tensors
from spotweld._explain.flow import dtype_name, type_of
from spotweld._options import Options, config
from spotweld._progress import Progress

_GUARD = "Guard failed: "
_MOST_SHOWN_ELEMENTS = 16
_INTEGERS = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64


class _Job(NamedTuple):
    request: argparse.Namespace
    program: programs.Program
    values: programs.Values
    progress: Progress


def perform(request: argparse.Namespace, progress: Progress) -> Report:
    _require_destinations(request)
    for module in request.modules:
        progress.begin(f"importing {module}")
        try:
            source = getattr(importlib.import_module(module), "__file__", None)
        except Exception as error:
            raise UsageError(f"cannot import {module}: {describe(error)}") from error
        _require_apart(request, [source] if source else [], "an imported module")
    with _settings_of(request):
        progress.begin(f"loading {request.program}")
        program = programs.load(pathlib.Path(request.program), request.grad)
        progress.begin("reading the inputs")
        torch.manual_seed(request.seed)
        inputs, files = bind(program.parameters, request.inputs)
        _require_apart(request, files, "an input")
        values = copy_tensors({name: given.value for name, given in inputs.items()})
        values = tree_map_only(torch.Tensor, lambda x: _tracked(x, request.grad), values)
        try:
            with torch.set_grad_enabled(request.grad):
                report = _COMMANDS[request.command](_Job(request, program, values, progress))
        except (RunError, BrokenPipeError, _core.InternalError):
            raise
        except Exception as error:
            raise _failure(request.program, error, inputs) from error
    described = [{"name": k, **_kind_of(x.value), "source": x.source} for k, x in inputs.items()]
    return Report(
        "\n".join([*_input_lines(inputs), report.text]),
        {"program": request.program, "inputs": described, **report.data},
        report.passed,
    )


def _failure(program: str, error: Exception, inputs: dict[str, Input]) -> Exception:
    # An exported program begins by checking the bounds of its sizes, and the ties between them.
    if isinstance(error, AssertionError) and str(error).startswith(_GUARD):
        cause = f"the inputs do not fit {program}, which needs {str(error).removeprefix(_GUARD)}"
        return UsageError("\n".join([cause, *_input_lines(inputs)]))
    return RunError("\n".join([f"{program} failed: {describe(error)}", *_input_lines(inputs)]))


def _require_destinations(request: argparse.Namespace) -> None:
    output = vars(request).get("output")
    if output is not None and pathlib.Path(output).suffix.lower() not in tensor_files.WRITERS:
        raise UsageError(f"the output's name must end in .safetensors or .npy, unlike {output!r}")
    for path in _destinations(request):
        require_place_for(path)
    _require_apart(request, [request.program], "the program")


def _destinations(request: argparse.Namespace) -> list[pathlib.Path]:
    names = (vars(request).get(option) for option in ("output", "svg"))
    return [pathlib.Path(name) for name in names if name is not None]


def _require_apart(request: argparse.Namespace, sources: list[str], role: str) -> None:
    """Compares the files themselves, so that no other spelling or link hides one."""
    for path, source in itertools.product(_destinations(request), sources):
        if path.is_file() and os.path.exists(source) and path.samefile(source):
            raise UsageError(f"cannot write {path}: it is {role}, {source}")


@contextlib.contextmanager
def _settings_of(request: argparse.Namespace) -> Iterator[None]:
    try:
        Options().updated(dict(request.option))
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from error
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(request.threads or threads)
        with config(**dict(request.option)):
            yield
    finally:
        torch.set_num_threads(threads)


def _input_lines(inputs: dict[str, Input]) -> list[str]:
    def text_of(value: object) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(text_of, value))}]"
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key!r}: {text_of(x)}" for key, x in value.items()) + "}"
        return type_of(value) if isinstance(value, torch.Tensor) else repr(value)

    return [f"Input {name}: {text_of(x.value)}, from {x.source}" for name, x in inputs.items()]


def _plain(value: Any) -> Any:
    """What JSON has no spelling for, such as NaN, becomes a string."""
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, torch.Tensor):
        return _kind_of(value)
    is_finite = isinstance(value, float) and math.isfinite(value)
    return value if is_finite or isinstance(value, int | str | None) else str(value)


def _kind_of(value: object) -> dict[str, Any]:
    if isinstance(value, torch.Tensor):
        return {"dtype": dtype_name(value.dtype), "shape": list(value.shape)}
    return {"value": _plain(value)}


def _tracked(x: torch.Tensor, with_gradient: bool) -> torch.Tensor:
    """No leaf, since the program may write to it."""
    if not (with_gradient and x.is_floating_point()):
        return x.detach_()
    with torch.enable_grad():
        return x.detach_().requires_grad_().clone()


def _explain(job: _Job) -> Report:
    request = job.request
    job.progress.begin("compiling")
    explanation = job.program.explain(job.values, request.target, request.measure)
    text = str(explanation)
    if request.code:
        kernels = explanation.kernels + explanation.backward_kernels
        for kernel in {(x.ir, *x.ops): x for x in kernels}.values():
            text += f"\n\n{kernel.schedule}: {', '.join(kernel.ops)}\n{kernel.ir}\n{kernel.source}"
    if request.svg is not None:
        write_whole(pathlib.Path(request.svg), lambda file: file.write(explanation.svg.encode()))

    def fields_of(kernel: Kernel) -> dict[str, Any]:
        fields = dataclasses.asdict(kernel)
        return {k: x for k, x in fields.items() if request.code or k not in ("ir", "source")}

    data = {
        "kernels": [fields_of(kernel) for kernel in explanation.kernels],
        "backward_kernels": [fields_of(kernel) for kernel in explanation.backward_kernels],
        "fallbacks": [dataclasses.asdict(fallback) for fallback in explanation.fallbacks],
    }
    return Report(text, data)


def _run(job: _Job) -> Report:
    job.progress.begin("compiling and running")
    results = _named(job.program.fused(job.values)())
    if job.request.output is not None:
        job.progress.begin(f"writing {job.request.output}")
        tensor_files.write(pathlib.Path(job.request.output), results)
    lines, outputs = [], []
    for name, value in results.items():
        is_tensor = isinstance(value, torch.Tensor)
        summary = _summary_of(value) if is_tensor else {}
        outputs.append(
            {"name": name, **_kind_of(value), **{k: _plain(x) for k, x in summary.items()}}
        )
        parts = (f"{k} {_rounded(x)}" for k, x in summary.items())
        lines.append(f"{name}: {', '.join([type_of(value) if is_tensor else repr(value), *parts])}")
    return Report("\n".join(lines) or "No results", {"outputs": outputs})


def _named(results: object) -> dict[str, Any]:
    """As `output`, or by their places among nested results: `output.0` and `output.logits`."""
    named: dict[str, Any] = {}
    for path, value in tree_leaves_with_path(results):
        name = ".".join(["output", *(_key_of(step) for step in path)])
        while name in named:  # The key "a.b" is beside the key "b" inside "a".
            name += "_"
        named[name] = value
    return named


def _key_of(step: Any) -> str:
    return str(next((getattr(step, x) for x in ("idx", "key", "name") if hasattr(step, x)), step))


def _summary_of(x: torch.Tensor) -> dict[str, Any]:
    x = (x.dequantize() if x.is_quantized else x).detach().to_dense()
    if x.numel() <= _MOST_SHOWN_ELEMENTS:
        return {"values": x.tolist()} if x.numel() > 0 else {}
    if x.is_complex():
        return {"mean": x.mean().item()}
    wide = x.double()
    exact = x if x.dtype in _INTEGERS else wide
    return {"min": exact.min().item(), "mean": wide.mean().item(), "max": exact.max().item()}


def _rounded(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_rounded, value))}]"
    return f"{value:.6g}" if isinstance(value, float | complex) else str(value)


def _check(job: _Job) -> Report:
    reference = job.program.reference
    job.progress.begin(f"comparing with {reference}")
    try:
        explanation = job.program.check(job.values)
    except AssertionError as error:
        if not str(error).startswith("Spotweld differs"):  # It is the program's own.
            raise
        data = {"passed": False, "reference": reference, "difference": str(error)}
        return Report(f"Failed: {error}", data, passed=False)
    kernels, fallbacks = len(explanation.kernels), len(explanation.fallbacks)
    return Report(
        f"Passed: it agrees with {reference}. Kernel launches: {kernels}."
        f" Ops left to PyTorch: {fallbacks}.",
        {"passed": True, "reference": reference, "launches": kernels, "pytorch_ops": fallbacks},
    )


def _bench(job: _Job) -> Report:
    job.progress.begin("compiling and timing")
    calls = {"spotweld": job.program.fused(copy_tensors(job.values))}
    if eager := job.program.eager(copy_tensors(job.values)):
        calls["eager"] = eager
    times = timing.measure(calls, job.request.seconds)
    data: dict[str, Any] = {"threads": torch.get_num_threads(), **times}
    columns = "median", "fastest", "slowest", "first_call"
    lines = ["ms a call" + "".join(f"{column.replace('_', ' '):>12}" for column in columns)]
    for name, row in times.items():
        lines.append(f"{name:9}" + "".join(f"{row[column] * 1000:12.4f}" for column in columns))
    lines.append(f"Threads: {data['threads']}.")
    if eager:
        data["speedup"] = times["eager"]["median"] / times["spotweld"]["median"]
        lines[-1] += f" Spotweld runs at {data['speedup']:.2f} times the speed of eager."
    return Report("\n".join(lines), data)


_COMMANDS: dict[str, Callable[[_Job], Report]] = {
    "explain": _explain,
    "run": _run,
    "check": _check,
    "bench": _bench,
}
