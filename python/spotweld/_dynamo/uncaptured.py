"""Reports the code that Dynamo leaves to eager, or traces over and over. No backend is told of it."""

import contextlib
import os
import re
import sys
import types
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import torch
import torch._dynamo
from torch._dynamo.exc import Unsupported
from torch._dynamo.utils import get_compilation_metrics

from spotweld import _core
from spotweld._options import current_options

Backend = TypeVar("Backend")

_LIBRARIES = tuple(os.path.dirname(x) + os.sep for x in (torch.__file__, os.path.dirname(__file__)))
_GRAD_IS_OFF = "trace_autograd_ops"
_said: set[tuple[str, int, str]] = set()
_listed: ContextVar[list["Uncaptured"] | None] = ContextVar("listed", default=None)


class Uncaptured(NamedTuple):
    """A function whose own ops PyTorch ran, all of them or some."""

    function: str
    location: str
    reason: str

    def __str__(self) -> str:
        return f"{self.function} ({self.location}): {self.reason}"


def watched(backend: Backend) -> Backend:
    """Marks one of our backends. torch.compile calls that attribute whenever it is given it."""
    vars(backend)["_dynamo_backend_init"] = watch
    watch()
    return backend


def watch() -> None:
    """Must be repeated after torch.compiler.reset(), which forgets every callback."""
    handler = torch._dynamo.callback_handler
    if _after_tracing not in handler.end_callbacks:
        handler.register_end_callback(_after_tracing)


@contextlib.contextmanager
def listing(frames: list[Uncaptured], breaks: list[Uncaptured]) -> Iterator[None]:
    """Within the block, what was not captured is added to the lists, and gives no warning."""
    earlier = {id(x): x for x in get_compilation_metrics()}
    token = _listed.set(frames)
    try:
        yield
    finally:
        _listed.reset(token)
    for x in get_compilation_metrics():
        for reason in sorted(x.restart_reasons or ()) if id(x) not in earlier else ():
            place = f"{os.path.basename(x.co_filename or '')}:{x.co_firstlineno}"
            found = Uncaptured(_plain_name(x.co_name or ""), place, _summary(reason))
            if "Explanation:" in reason and found.reason not in (y.reason for y in frames + breaks):
                breaks.append(found)


def _after_tracing(event: Any) -> None:
    tracing = _tracing_state()
    backend = tracing.get("compiler_fn")
    while hasattr(backend, "_torchdynamo_orig_backend"):
        backend = backend._torchdynamo_orig_backend
    ours = getattr(backend, "compiler_fn", backend)
    if getattr(ours, "_dynamo_backend_init", None) is not watch or tracing.get("one_graph"):
        return
    code: types.CodeType = tracing["code"]
    strict = current_options().updated(getattr(backend, "kwargs", {}).get("options", {})).strict
    error, traces = sys.exc_info()[1], int(event.compile_id.rpartition("/")[2] or 0) + 1
    if isinstance(error, Unsupported):
        _report_uncaptured(code, error, strict)
    elif error is None and traces == torch._dynamo.config.recompile_limit:
        reason = tracing.get("recompile_reason") or "its arguments keep changing"
        _say(
            (code.co_filename, code.co_firstlineno, "again"),
            f"Dynamo has traced {_plain_name(code.co_name)} {traces} times, and will soon leave it to"
            f" PyTorch. The last cause was: {reason}. Pass a value that changes as a tensor, or"
            " compile with dynamic=True.",
        )


def _report_uncaptured(code: types.CodeType, error: Unsupported, strict: bool) -> None:
    own = [x for x in error.real_stack or () if not x.filename.startswith(_LIBRARIES)]
    file, line = (own[-1].filename, own[-1].lineno or 0) if own else (code.co_filename, 0)
    if file.startswith(_LIBRARIES):
        return
    name = _plain_name(own[-1].name if own else code.co_name)
    line = line or code.co_firstlineno
    found = Uncaptured(name, f"{os.path.basename(file)}:{line}", _summary(str(error)))
    if _GRAD_IS_OFF in str(error):
        found = found._replace(reason="it takes a gradient, which torch.compile does not capture")
        remedy = "Use spotweld.compile instead."
    else:
        hint = re.search(r"Hint: (.*)", str(error))
        remedy = hint[1] if hint else "Move that code out of the compiled function."
    if not getattr(error, "apply_to_code", True):
        remedy = f"Dynamo tries again on every call, which is slow. {remedy}"
    if strict:
        raise _core.UnsupportedError(f"strict forbids leaving to PyTorch {found}. {remedy}")
    if (listed := _listed.get()) is None:
        _say((file, line, found.reason), f"Spotweld cannot compile {found}. {remedy}")
    elif found not in listed:
        listed.append(found)


def _say(key: tuple[str, int, str], message: str) -> None:
    if key not in _said:
        _said.add(key)
        warnings.warn_explicit(message, RuntimeWarning, *key[:2])


def _tracing_state() -> dict[str, Any]:
    """A callback is told neither the code nor the backend, but its caller has them."""
    frame: types.FrameType | None = sys._getframe()
    while frame and (frame.f_code.co_name != "_compile" or "compiler_fn" not in frame.f_locals):
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}


def _plain_name(name: str) -> str:
    return re.sub(r"^torch_dynamo_resume_in_(.*?)(_at_\d+)+$", r"\1", name)


def _summary(message: str) -> str:
    """Dynamo's message begins with the kind of the problem, and then explains it."""
    explanation = re.search(r"Explanation: (.*)", message)
    text = explanation[1] if explanation else message.strip().partition("\n")[0]
    return text.partition(". ")[0].rstrip(".")
