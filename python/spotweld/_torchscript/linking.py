"""Finds the function behind each op that a program names, and what is known of it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode

from spotweld import _core
from spotweld._torch import devices, host, probe
from spotweld._torch.fragment import Refusal
from spotweld._torchscript import casts

# Their schemas show a result and no write.
_HIDDEN_EFFECTS = frozenset(["aten::grad", "aten::wait", "prim::IgnoredPythonOp"])
# Composites that only autograd notices, and that would look like no work at all.
_AUTOGRAD_ONLY = frozenset(["aten::requires_grad_", "aten::data"])
# These take the same operands, and cost less to call.
_BINDINGS: dict[OpOverload, Callable[..., Any]] = {
    torch.ops.aten.linear.default: torch._C._nn.linear,
    torch.ops.aten.matmul.default: torch.matmul,
    torch.ops.aten.mm.default: torch.mm,
    torch.ops.aten.bmm.default: torch.bmm,
    torch.ops.aten.select.int: torch.select,
}


def overloads(name: str) -> list[str]:
    if name.count("::") != 1 or not all(map(str.isidentifier, name.split("::"))):
        return []
    return [str(schema) for schema in torch._C._jit_get_schemas_for_operator(name)]


class Whole(NamedTuple):
    """As a node's callee, a program that only TorchScript can run."""

    function: Callable[..., Any]
    reason: str


class Linked(NamedTuple):
    """See HostOp in src/spotweld/torchscript/host.h."""

    function: Callable[..., Any]
    reason: str
    is_pure: bool = False
    is_composite: bool = False
    is_autocast: bool = False
    op: OpOverload | None = None
    is_autocast_on_gpus: bool = False
    is_pointwise: bool = False

    @staticmethod
    def fake(dtype: _core.DType, sizes: list[int], strides: list[int], device: int) -> Tensor:
        with probe.apart_from_modes(), _fake_mode():
            return torch.empty_strided(
                sizes, strides, dtype=host.DTYPES[dtype.value], device=devices.device_with(device)
            )

    def expand(self, operands: tuple[object, ...], tensors: list[Tensor]) -> _core.Program | str:
        assert self.op is not None
        args, kwargs = _arguments(self.op, operands)
        try:
            outcome = probe.probe_call(_fake_mode(), self.op, args, kwargs, tensors)
        except Exception as error:  # Fake tensors raise every kind.
            return f"it fails on fake tensors: {error}"
        if isinstance(outcome, Refusal):
            return outcome.reason
        if len(outcome.sources) != len(tensors):
            return "it reads a tensor that is not in the graph"
        return outcome.program

    def hides_casts(self, operands: tuple[object, ...], tensors: list[Tensor]) -> bool:
        assert self.op is not None
        args, kwargs = _arguments(self.op, operands)
        try:
            with probe.apart_from_modes(), _fake_mode(), torch.no_grad():
                return casts.are_hidden_in(self.op, tuple(args), kwargs)
        except Exception:  # Fake tensors raise every kind. PyTorch's own run is right in any case.
            return True


def _arguments(op: OpOverload, operands: tuple[object, ...]) -> tuple[list[Any], dict[str, Any]]:
    pairs = list(zip(operands, op._schema.arguments, strict=True))
    return [x for x, p in pairs if not p.kwarg_only], {p.name: x for x, p in pairs if p.kwarg_only}


@functools.cache
def _fake_mode() -> Any:
    return FakeTensorMode()


def is_dispatched(name: str, overload: str) -> bool:
    """Otherwise only TorchScript has the op."""
    return torch._C._dispatch_has_kernel(f"{name}.{overload}" if overload else name)


def link(name: str, overload: str, callee: Callable[..., Any] | Whole | None) -> Linked:
    if isinstance(callee, Whole):
        return Linked(*callee)
    if not name:
        is_pure = getattr(callee, "__module__", None) in ("_operator", "math")
        return Linked(callee or _refuse, "it is not one of PyTorch's ops", is_pure)
    schema = torch._C._get_schema(name, overload)
    namespace, _, short = name.partition("::")
    reason = f"{name.replace('::', '.')} is not in the op table"
    is_pure = (
        namespace in ("aten", "prim")
        and (bool(schema.returns) or schema.is_mutable)  # The rest run only for their effects.
        and name not in _HIDDEN_EFFECTS
        and not any(_is_written_tensor(p) or p.name == "running_mean" for p in schema.arguments)
    )
    if not is_dispatched(name, overload):
        if callee is None:
            callee = _refuse if schema.is_mutable else _builtin(name, overload)
        return Linked(callee, reason, is_pure)
    op = getattr(getattr(getattr(torch.ops, namespace), short), overload or "default")
    is_composite = namespace == "aten" and probe.is_composite(op) and name not in _AUTOGRAD_ONLY
    return Linked(
        _BINDINGS.get(op, op._op),
        reason,
        is_pure and torch.Tag.nondeterministic_seeded not in op.tags,
        is_composite,
        probe.is_autocast(op, "cpu"),
        op,
        probe.is_autocast(op, devices.GPU_TYPE),
        torch.Tag.pointwise in op.tags,
    )


def _is_written_tensor(parameter: torch.Argument) -> bool:
    is_written = parameter.alias_info is not None and parameter.alias_info.is_write
    return is_written and "Tensor" in str(parameter.type)


def _builtin(name: str, overload: str) -> Callable[..., Any]:
    function: Callable[..., Any] = torch._C._get_operation_overload(name, overload)[0]
    return function


def _refuse(*operands: object, **keywords: object) -> None:
    raise _core.UnsupportedError("this call needs TorchScript's own graph, and not its text")
