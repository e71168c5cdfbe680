"""What the executor needs from PyTorch. src/bindings/script_*.cpp read these by name."""

import enum
import functools
import numbers
import types
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.jit._state import _get_script_class

from spotweld import _core
from spotweld._options import Options
from spotweld._torch import devices, host
from spotweld._torch.connection import HOST
from spotweld._torchscript import linking, sharing

Tensor = torch.Tensor
Device = torch.device
ScriptObject = torch._C.ScriptObject
Error = torch.jit.Error
get_default_dtype = torch.get_default_dtype
is_any_autocast_enabled = torch._C._is_any_autocast_enabled
is_grad_enabled = torch.is_grad_enabled
is_inference_mode = torch.is_inference_mode_enabled
is_passed_by_reference = sharing.is_passed_by_reference
refill = sharing.refill
link = linking.link
overloads = linking.overloads

_ENUMS: dict[object, int] = {
    torch.strided: 0,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
}


def autocast_dtype(device: int) -> torch.dtype | None:
    kind = devices.device_with(device).type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def forbids_writes(x: torch.Tensor) -> bool:
    """Whether autograd may refuse to record a write to this tensor."""
    if x._base is None:
        return x.requires_grad and x.is_leaf
    autograd: Any = torch._C._autograd
    is_plain_view = autograd._get_creation_meta(x) == autograd.CreationMeta.DEFAULT
    return not is_plain_view or (x.requires_grad and (x._base.is_leaf or x.is_leaf))


def name_of(device: int) -> str:
    return str(devices.device_with(device))


def locate(name: str, fuses_gpus: bool) -> _core.Residence | str:
    device = Device(name)
    return devices.objection_to(device, fuses_gpus) or devices.residence_on(device)


def code_of(value: object) -> object:
    """A script's int for a dtype, a layout or a memory format. Anything else is unchanged."""
    if isinstance(value, torch.dtype):
        return _dtype_code(value)
    return (
        _ENUMS.get(value, value) if isinstance(value, torch.layout | torch.memory_format) else value
    )


@functools.cache
def _dtype_code(dtype: torch.dtype) -> int:
    with torch.utils._python_dispatch._disable_current_modes():
        return int(torch.ops.prim.dtype(torch.empty(0, dtype=dtype, device="cpu")))


def dtype_with(code: int) -> torch.dtype:
    return next(dtype for dtype in host.DTYPES if _dtype_code(dtype) == code)


def convert(value: Any, wanted: str) -> object:
    """An argument as TorchScript would convert it, or None."""
    if wanted.startswith(("List[", "Tuple[", "Dict[")):
        return _container_of(value, wanted)
    value = code_of(value)
    is_numpy = type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0
    if is_numpy or (isinstance(value, Tensor) and value.numel() == 1):
        value = value.item()
    match wanted:
        case "bool" if isinstance(value, numbers.Real):
            return bool(value)
        case "int" if isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**63:
            return int(value)
        case "float" if isinstance(value, numbers.Real):
            return float(value)
        case "Scalar" if isinstance(value, numbers.Number):
            return value
        case "str" if isinstance(value, str):
            return str.__str__(value)
        case "Device" if isinstance(value, str):
            return Device(value)
    return None


def _container_of(value: Any, wanted: str) -> object:
    if wanted.startswith("Dict["):
        return dict(value.items()) if hasattr(value, "items") else None
    has_items = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    return list(value) if has_items else None


def fields_of(value: object) -> dict[str, object] | None:
    """The attributes of an instance of a scripted class."""
    is_instance = _get_script_class(type(value)) is not None and not isinstance(value, enum.Enum)
    return vars(value) if is_instance else None


def make_object(of: type[object] | None, fields: dict[str, object]) -> object:
    """A loaded program may have a class that this process lacks."""
    instance = types.SimpleNamespace() if of is None else object.__new__(of)
    vars(instance).update(fields)
    return instance


def make_region(
    program: _core.Program, options: Options, donated: list[int], replay: Callable[..., Any]
) -> _core.Region:
    return _core.Region(HOST, program, options.for_core(), donated, replay)
