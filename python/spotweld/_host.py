"""What running regions need from PyTorch. src/bindings/torch_host.cpp reads these by name."""

import sys
from contextvars import ContextVar

import torch
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from spotweld import _autograd, _devices

devices = _devices
Tensor = torch.Tensor
Parameter = torch.nn.Parameter
forward_ad = torch.autograd.forward_ad
get_num_threads = torch.get_num_threads
is_grad_enabled = torch.is_grad_enabled
increment_version = torch._C._increment_version
keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph
record = _autograd.record
adapt_cotangents = _autograd.adapt_cotangents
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
    _devices.draw_into(seeds)
    if (log := seed_log.get()) is not None:
        log.update(seeds.tolist())
    return seeds


def interception() -> str | None:
    """Why PyTorch must see each op at this moment, if it must."""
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
