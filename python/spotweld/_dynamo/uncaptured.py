"""Reports the code that Dynamo leaves to eager, traces over and over, or takes long to trace."""

import contextlib
import os
import re
import sys
import traceback
import types
import warnings
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import torch
import torch._dynamo
from torch._dynamo.callback import callback_handler
from torch._dynamo.exc import Unsupported
from torch._dynamo.utils import graph_break_reasons

from spotweld import _core
from spotweld._options import current_options
from spotweld._progress import Progress

Backend = TypeVar("Backend")

_LIBRARIES = tuple(os.path.dirname(x) + os.sep for x in (torch.__file__, os.path.dirname(__file__)))
_GRAD_IS_OFF = "trace_autograd_ops"
_NO_CAUSE = re.compile("Unable to find recompilation reasons|Unexpected recompilation")
_said: set[tuple[str, int, str]] = set()
_listed: ContextVar[list["Uncaptured"] | None] = ContextVar("listed", default=None)


class Uncaptured(NamedTuple):
    """A function whose own ops PyTorch ran, all of them or some."""

    function: str
    location: str
    reason: str

    def __str__(self) -> str:
        return f"{self.function} ({self.location}): {self.reason}"


class _Forbidden(_core.UnsupportedError, AssertionError):
    """Dynamo passes on an AssertionError, and would call any other an internal error."""


def watched(backend: Backend) -> Backend:
    """Marks one of our backends. torch.compile calls that attribute whenever it is given it."""
    vars(backend)["_dynamo_backend_init"] = watch
    watch()
    return backend


def is_ours(backend: Any) -> bool:
    """For a backend as Dynamo has wrapped it."""
    backend = _innermost(backend)
    return getattr(getattr(backend, "compiler_fn", backend), "_dynamo_backend_init", None) is watch


def _innermost(backend: Any) -> Any:
    while hasattr(backend, "_torchdynamo_orig_backend"):
        backend = backend._torchdynamo_orig_backend
    return backend


def watch() -> None:
    """Must be repeated after torch.compiler.reset(), which forgets every callback."""
    if _after_tracing not in callback_handler.end_callbacks:
        callback_handler.register_start_callback(_before_tracing)
        callback_handler.register_end_callback(_after_tracing)


@contextlib.contextmanager
def listing(frames: list[Uncaptured], breaks: list[Uncaptured]) -> Iterator[None]:
    """Within the block, what was not captured is added to the lists, and gives no warning."""
    earlier = len(graph_break_reasons)
    token = _listed.set(frames)
    try:
        yield
    finally:
        _listed.reset(token)
    found = (_located(x.user_stack, x.reason) for x in graph_break_reasons[earlier:])
    breaks += dict.fromkeys(filter(None, found))


def _before_tracing(event: Any) -> None:
    tracing = _tracing_state()
    is_terminal = getattr(sys.stderr, "isatty", bool)()
    if is_terminal and is_ours(tracing.get("compiler_fn")):
        progress = tracing["stack"].enter_context(Progress(quiet=False))
        progress.begin(f"compiling {_plain_name(tracing['code'].co_name)}")


def _after_tracing(event: Any) -> None:
    tracing = _tracing_state()
    backend = _innermost(tracing.get("compiler_fn"))
    if not is_ours(backend) or tracing["one_graph"]:
        return
    code: types.CodeType = tracing["code"]
    options = getattr(backend, "kwargs", {}).get("options", {})
    strict = options.get("strict", current_options().strict) is True
    error = sys.exc_info()[1]
    # Dynamo would not recover from an exception in a callback, and a warning can be one.
    later = tracing["stack"].callback
    if isinstance(error, Unsupported):
        later(_report_uncaptured, code, error, strict)
    elif error is None and (traces := _traces_at_limit(event, tracing)):
        later(_report_retracing, code, traces, tracing.get("recompile_reason"), strict)


def _traces_at_limit(event: Any, tracing: dict[str, Any]) -> int | None:
    """The number of traces, if changing arguments have just used up one of Dynamo's two limits."""
    config = torch._dynamo.config
    in_all = int(event.compile_id.rpartition("/")[2] or 0) + 1
    if in_all == config.accumulated_recompile_limit:
        return in_all
    # Threads that miss the cache together each trace, although no guard has failed.
    cause = tracing.get("recompile_reason")
    has_cause = cause is not None and not _NO_CAUSE.search(cause)
    alike: int = tracing["cache_size"].num_cache_entries_with_same_id_matched_objs + 1
    return alike if has_cause and alike == config.recompile_limit else None


def _report_retracing(code: types.CodeType, traces: int, reason: str | None, strict: bool) -> None:
    message = (
        f"Dynamo has traced {_plain_name(code.co_name)} {traces} times, and will soon leave it to"
        f" PyTorch. The last cause was: {reason or 'its arguments changed'}. Pass a value that"
        " changes as a tensor, or compile with dynamic=True."
    )
    if strict:
        raise _Forbidden(f"strict forbids this: {message}")
    _say(code, "again", message)


def _report_uncaptured(code: types.CodeType, error: Unsupported, strict: bool) -> None:
    start = traceback.FrameSummary(code.co_filename, code.co_firstlineno, code.co_name)
    if (found := _located([start, *(error.real_stack or ())], str(error))) is None:
        return
    if _GRAD_IS_OFF in str(error):
        found = found._replace(reason="it takes a gradient, which torch.compile does not capture")
        remedy = "Use spotweld.compile instead."
    else:
        hint = re.search(r"Hint: (.*)", str(error))
        remedy = hint[1] if hint else "Move that code out of the compiled function."
    if not getattr(error, "apply_to_code", True):
        remedy = f"Dynamo tries again on every call, which is slow. {remedy}"
    if strict:
        raise _Forbidden(f"strict forbids leaving to PyTorch {found}. {remedy}")
    if (listed := _listed.get()) is None:
        _say(code, found.reason, f"Spotweld cannot compile {found}. {remedy}")
    elif found not in listed:
        listed.append(found)


def _located(stack: Sequence[traceback.FrameSummary], message: str) -> Uncaptured | None:
    """At the innermost line of the user's own, if there is one."""
    for frame in reversed(stack):
        is_standard = os.path.dirname(frame.filename) == os.path.dirname(os.__file__)
        if not is_standard and not frame.filename.startswith(_LIBRARIES):
            place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
            return Uncaptured(_plain_name(frame.name), place, _summary(message))
    return None


def _say(code: types.CodeType, cause: str, message: str) -> None:
    if (key := (code.co_filename, code.co_firstlineno, cause)) not in _said:
        _said.add(key)
        warnings.warn_explicit(message, RuntimeWarning, *key[:2])


def _tracing_state() -> dict[str, Any]:
    """A callback is told neither the code nor the backend, but its caller has them."""
    state: dict[str, Any] = {}
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name in ("compile_inner", "_compile"):
            state |= frame.f_locals
        if frame.f_code.co_name == "_compile":
            break
    return state


def _plain_name(name: str) -> str:
    return re.sub(r"^torch_dynamo_resume_in_(.*?)(_at_\d+)+$", r"\1", name)


def _summary(message: str) -> str:
    """Dynamo's message begins with the kind of the problem, and then explains it."""
    explanation = re.search(r"Explanation: (.*?)(\. |\.?$)", message, re.MULTILINE)
    if explanation and not explanation[1].endswith(":"):
        return explanation[1]
    return message.strip().partition("\n")[0]
