"""Pairs each kind of program with its compiled twin."""

import os
import pathlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.jit._fuser import optimized_execution
from torch.jit._recursive import wrap_cpp_module

from spotweld import _core
from spotweld._explain.explainer import Explainer, compile_apart
from spotweld._torchscript import files
from spotweld._torchscript.programs import Function, Module, as_jitted, state_of


class Subject(NamedTuple):
    eager: Callable[..., Any]
    compiled: Callable[..., Any]
    owner: object  # What holds the parameters and buffers.
    is_python: bool


def subject_of(program: Any, explainer: Explainer) -> Subject:
    source = files.load(program) if isinstance(program, str | os.PathLike) else program
    jitted = as_jitted(source) if not isinstance(source, _core.Source) else as_jitted(program)
    if jitted is None:
        return Subject(program, compile_apart(program, explainer), program, is_python=True)
    if isinstance(source, _core.Source):
        graph = torch._C.parse_ir(pathlib.Path(program).read_text(encoding="utf-8-sig"))
        source = torch._C._create_function_from_graph("program", graph)
    original = _original_of(source) if source is jitted else source
    if isinstance(original, ExportedProgram):
        original = original.module()

    def eager(*args: Any, **kwargs: Any) -> Any:
        with optimized_execution(False):  # Or TorchScript would fuse it too.
            return original(*args, **kwargs)

    def compiled(*args: Any, **kwargs: Any) -> Any:
        results = []
        _core.observe(explainer, lambda: results.append(jitted(*args, **kwargs)))
        return results[0]

    return Subject(eager, compiled, state_of(jitted), is_python=False)


def _original_of(jitted: Any) -> Any:
    if isinstance(jitted, Module):
        return wrap_cpp_module(jitted._c)
    if isinstance(jitted, Function) and jitted._original is not None:
        return jitted._original
    raise TypeError(
        "check cannot run this jitted program in eager. Give it what spotweld.jit was given."
    )
