"""What `jit` returns."""

import copy
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.jit._recursive import wrap_cpp_module
from torch.jit._script import RecursiveScriptModule

from spotweld import _core, _options
from spotweld._options import Options, current_options
from spotweld._torch.connection import HOST
from spotweld._torchscript import exported, files, host, torchscript

Overrides = Mapping[str, object]
_current_block = _options._block.get
_CALLABLES = torch._C.ScriptFunction, torch._C.ScriptMethod


def jit(program: Any, *, options: Overrides | None = None) -> Any:
    """A twin of a scripted, traced or exported program, or of a saved one, that runs fused.

    It shares the program's parameters and attributes. `options` override `spotweld.config`.
    """
    overrides = dict(options or {})
    Options().updated(overrides)  # Reports a mistake now.
    if isinstance(program, str | os.PathLike):
        program = files.load(program)
    if isinstance(program, Function):
        return Function(program._source, program._overrides | overrides, program._original)
    if isinstance(program, _core.Source):
        return Function(program, overrides)
    if isinstance(program, _CALLABLES):
        return Function(torchscript.read(program), overrides, program)
    if isinstance(program, torch.jit.ScriptModule):
        return Module.like(program, overrides)
    if isinstance(program, ExportedProgram):
        module = program.module()
        exported.replace_body(module, lambda source: Function(source, overrides))
        module.meta["spotweld"] = True
        return module
    raise TypeError(
        "spotweld.jit takes a scripted, traced or exported program, or the path of a saved one, "
        f"but got {type(program).__name__}. For Python code, use "
        'torch.compile(..., backend="spotweld").'
    )


def as_jitted(program: Any) -> Any:
    """What `jit` makes of a program or has made already, or None if it is not for `jit`."""
    is_exported = isinstance(program, torch.fx.GraphModule) and "spotweld" in program.meta
    if is_exported or isinstance(program, Function | Module):
        return program
    kinds = (*_CALLABLES, torch.jit.ScriptModule, ExportedProgram, str, os.PathLike)
    return jit(program) if isinstance(program, kinds) else None


def state_of(jitted: Any) -> object:
    """The module whose buffers a call may change, if there is one."""
    is_method = isinstance(jitted, Function) and jitted._self
    return wrap_cpp_module(jitted._self[0]) if is_method else jitted


class Function:
    """Runs under the options of each call's moment, with one executor for each set of them."""

    def __init__(self, source: _core.Source, overrides: Overrides, original: Any = None) -> None:
        self._original = original
        self._source, self._overrides = source, dict(overrides)
        self._self = (original.owner,) if isinstance(original, torch._C.ScriptMethod) else ()
        self._scripts: dict[Options, _core.Script] = {}
        self._choose()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Any change of the options replaces one of these two. Comparing them costs the least.
        process, block, run = self._latest
        if process is not _options._process or block is not _current_block():
            run = self._choose()
        return run(self._self + args, kwargs)

    def __getattr__(self, name: str) -> Any:
        """`graph`, `code`, `schema`, `save` and the like are TorchScript's."""
        if name.startswith("_") or self._original is None:
            raise AttributeError(f"a jitted function has no attribute {name!r}")
        return getattr(self._original, name)

    def __deepcopy__(self, memo: object) -> "Function":
        return self

    def _choose(self) -> Any:
        process, block = _options._process, _current_block()
        options = current_options().updated(self._overrides)
        if options not in self._scripts:
            self._scripts[options] = _core.Script(self._source, HOST, host, options)
        run = self._scripts[options].run
        self._latest = process, block, run
        return run


class Module(RecursiveScriptModule):
    """Another Python face of one TorchScript module, whose methods run fused."""

    @classmethod
    def like(cls, module: Any, overrides: Overrides) -> "Module":
        # A traced module wraps a scripted one, but keeps its own hooks.
        hooks = {name: copy.copy(value) for name, value in vars(module).items() if "hook" in name}
        face = vars(module).get("_modules", {})
        if "_actual_script_module" in vars(module) or "_actual_script_module" in face:
            module = module._actual_script_module
        twin = object.__new__(cls)
        for name, value in vars(module).items():
            if not isinstance(value, torch._C.ScriptMethod | Function):
                vars(twin)[name] = hooks.get(name, value)
        vars(twin)["_overrides"] = {**vars(module).get("_overrides", {}), **overrides}
        if module._c._has_method("forward"):
            twin.__getattr__("forward")  # Reports a program that cannot run now.
        return twin

    def __getattr__(self, name: str) -> Any:
        value = super().__getattr__(name)
        if isinstance(value, torch._C.ScriptMethod):
            value = vars(self)[name] = Function(torchscript.read(value), self._overrides, value)
        return value

    def __copy__(self) -> "Module":
        return Module.like(super().__copy__(), self._overrides)

    def __deepcopy__(self, memo: dict[int, Any] | None) -> "Module":
        return Module.like(super().__deepcopy__(memo), self._overrides)
