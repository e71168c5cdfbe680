"""What running regions need from PyTorch. src/bindings/torch_host.cpp reads these by name."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from spotweld._torch import aten, autograd
from spotweld._torch import devices as devices

Tensor = torch.Tensor
Parameter = torch.nn.Parameter
forward_ad = torch.autograd.forward_ad
view_as_real = torch.view_as_real
view_as_complex = torch.view_as_complex
get_num_threads = torch.get_num_threads
is_grad_enabled = torch.is_grad_enabled
increment_version = torch._C._increment_version
keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph
record = autograd.record
adapt_cotangents = autograd.adapt_cotangents
run_op = aten.run_op
is_anomaly_enabled = torch.is_anomaly_enabled
saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks
profiler = torch.autograd.profiler
profiler_range = torch._C._profiler._RecordFunctionFast

# As under `python -X perf`, from Python 3.12 on.
PYTHON_HAS_PERF_MAP = getattr(sys, "is_stack_trampoline_active", lambda: False)()

# Skips the dispatcher: several times cheaper than torch.empty_strided, and deaf to default devices.
empty_strided = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]

# Kernels run on the OpenMP runtime that this library links.
LIBRARY = torch._C.__file__

# In the order of spotweld::DType.
DTYPES = (
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
)

# Asked on every call. Only if one is true, or a dual level is open, is `interception` called.
INTERCEPTION_HINTS = (
    torch._C._is_torch_function_mode_enabled,
    torch._C._len_torch_dispatch_stack,
    torch._C._are_functorch_transforms_active,
    torch._C._is_tracing,
)

# Collects the seeds that regions draw, for `testing.check`.
seed_log: ContextVar[set[int] | None] = ContextVar("seed_log", default=None)


def fill_with_seeds(seeds: torch.Tensor) -> torch.Tensor:
    devices.draw_into(seeds)
    if (log := seed_log.get()) is not None:
        log.update(seeds.tolist())
    return seeds


class Pin(NamedTuple):
    """Holds a checkpoint's two passes to kernels, whatever else has changed between them."""

    may_be_replayed: bool


pin: ContextVar[Pin | None] = ContextVar("pin", default=None)


def may_be_replayed() -> bool:
    """Whether this may be one of a checkpoint's passes, of which PyTorch may run the other."""
    if pinned := pin.get():
        return pinned.may_be_replayed
    # A reentrant checkpoint runs in an autograd.Function, which alone switches this off.
    is_in_function = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
    is_in_backward = torch._C._current_graph_task_id() != -1
    return is_in_function or is_in_backward or saved_tensor_hooks(False) is not None


def _poisons_empty() -> bool:
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    return is_deterministic and torch._C._get_deterministic_fill_uninitialized_memory()


# In the order of spotweld::Mode.
MODES = (may_be_replayed, _poisons_empty)


def checkpoint_hook() -> Callable[[torch.Tensor], object] | None:
    """What takes the tensors that autograd saves, if that is another's checkpoint."""
    hooks = saved_tensor_hooks(False)
    if hooks is None or getattr(hooks[0], "__module__", None) != "torch.utils.checkpoint":
        return None
    return None if pin.get() else hooks[0]


def recording_interception() -> str | None:
    """Why PyTorch must record each op for its backward pass at this moment, if it must."""
    if checkpoint_hook():
        return "a checkpoint needs the tensors that PyTorch saves"
    if is_anomaly_enabled() and torch.is_anomaly_check_nan_enabled() and not pin.get():
        return "anomaly detection is on"
    return None


def interception() -> str | None:
    """Why PyTorch must see each op at this moment, if it must."""
    if pin.get():
        return None
    if forward_ad._current_level >= 0:
        return "forward-mode differentiation is active"
    if torch._C._are_functorch_transforms_active():
        return "a torch.func transform is active"
    if torch._C._is_tracing():
        return "torch.jit is tracing"
    if torch._C._len_torch_dispatch_stack():
        return "a dispatch mode is active"
    modes = _get_current_function_mode_stack()
    if not all(isinstance(mode, DeviceContext) for mode in modes):
        return "a torch function mode is active"
    return None
