"""`spotweld.compile`: torch.compile, with the settings under which Dynamo captures the most."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch._dynamo
from torch import fx

from spotweld._dynamo import admissions, dynamic_sizes, saving, uncaptured
from spotweld._dynamo.backend import backend
from spotweld._options import current_options

Function = Callable[..., Any]

_SETTINGS = (
    "allow_rnn",
    "trace_autograd_ops",
    "capture_scalar_outputs",
    "capture_dynamic_output_shape_ops",
)
_apply_settings = torch._dynamo.config._make_closure_patcher(
    **{name: True for name in _SETTINGS if hasattr(torch._dynamo.config, name)}
)

admissions.install()
dynamic_sizes.install()


def compile(
    program: Any = None, /, *, options: Mapping[str, object] | None = None, **settings: Any
) -> Any:
    """Compiles a function or a module, as `torch.compile(program, backend="spotweld")` does.

    It also captures calls of `torch.autograd.grad` and `backward`, and numbers and sizes that
    depend on data, recurrent layers, and products of sparse matrices. In inference, one trace
    serves every batch size and length, unless `dynamic` is False. `settings` are those of
    `torch.compile`. With no program it is a decorator.
    """
    if "backend" in settings:
        raise TypeError("spotweld.compile takes no backend. Use torch.compile for another.")
    # Reports a mistake here, and not from inside Dynamo.
    current_options().updated(options or {}).consistent()
    if program is None:
        return functools.partial(compile, options=options, **settings)
    given: Any = dict(options) if options else None
    compiled = torch.compile(program, backend=_backend, options=given, **settings)
    is_dynamic = settings.get("dynamic")
    if not isinstance(compiled, torch.nn.Module):
        function = capturing(compiled, is_dynamic)

        def aot_compile(inputs: Any) -> Any:
            chosen = {"guard_filter_fn": saving.can_be_saved, **(given or {})}
            whole: Any = settings | {"fullgraph": True}
            saveable: Any = torch.compile(program, backend=_backend, options=chosen, **whole)
            return saveable.aot_compile(inputs)

        vars(function)["aot_compile"] = capturing(aot_compile)
        return function
    if compiled is not program:
        compiled.forward = capturing(compiled.forward, is_dynamic)
    return compiled


@uncaptured.watched
def _backend(module: fx.GraphModule, inputs: list[object], **choices: Any) -> Function:
    """Dynamo keeps each backend's graphs apart, and these are traced under other settings."""
    return backend(module, inputs, **choices)


def capturing(compiled: Function, is_dynamic: bool | None = False) -> Function:
    """The settings hold only in the calling thread, and only during a call."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return compiled(*args, **kwargs)
        uncaptured.watch()
        restore, admitted = _apply_settings(), admissions.is_on.set(True)
        serves = is_dynamic is not False and not torch.is_grad_enabled()
        turn_off = dynamic_sizes.turn_on() if serves else None
        try:
            return compiled(*args, **kwargs)
        finally:
            if turn_off:
                turn_off()
            admissions.is_on.reset(admitted)
            restore()

    return functools.wraps(compiled, updated=())(call)
