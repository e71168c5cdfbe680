"""PyTorch's devices as the core numbers them. src/bindings/torch_host.cpp reads some by name.

The tests replace names here to pass the CPU's tensors off as those of an emulated GPU, so other
modules look them up on each use.
"""

import atexit
import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextvars import ContextVar

import torch

from spotweld import _core
from spotweld._options import current_options
from spotweld._torch import conventions

CPU = -1
GPU_TYPE = "cuda"

EXCHANGE_API = torch.Tensor.__dlpack_c_exchange_api__
# Allocates on the current device, for its current stream.
empty_strided = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
enter_device = torch.cuda._exchange_device
# Starts no context on a device that has none.
leave_device = torch.cuda._maybe_exchange_device

is_previewing = ContextVar("is_previewing", default=False)
_one_warning = threading.Lock()  # Taken for good by the thread that gives it.

_core.search_for_nvrtc_in([os.path.dirname(os.path.dirname(torch.__file__)), *map(str, sys.path)])
# The last call's failed check has no later call to raise it.
atexit.register(_core.raise_gpu_failures)
if hasattr(os, "register_at_fork"):
    # The records are in the driver's pinned memory, which is the parent's.
    os.register_at_fork(after_in_child=lambda: atexit.unregister(_core.raise_gpu_failures))


def current_device() -> int:
    """Without starting CUDA, before which it can only be the first."""
    return torch._C._cuda_getDevice() if torch.cuda.is_initialized() else 0


def draw_into(seeds: torch.Tensor) -> None:
    """On a GPU the draw is a kernel, so a captured graph makes it afresh on each replay."""
    # A GPU's generator numbers elements within a call, so drawing together would give other seeds.
    for piece in (seeds,) if seeds.is_cpu or len(seeds) == 1 else seeds.unbind():
        piece.random_()


def generator_on(device: torch.device) -> torch.Generator:
    """The default one of a GPU, and otherwise the CPU's."""
    if device.type != "cuda":
        return torch.default_generator
    torch.cuda.init()
    return torch.cuda.default_generators[current_device() if device.index is None else device.index]


def started_gpus() -> list[int]:
    return list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []


def number_of(device: torch.device) -> int | None:
    """None for a kind of device that has no target."""
    if device.type == GPU_TYPE and not torch.version.hip:
        return current_device() if device.index is None else device.index
    return CPU if device.type == "cpu" else None


def device_with(number: int) -> torch.device:
    return torch.device("cpu") if number == CPU else torch.device(GPU_TYPE, number)


def objection_to(device: torch.device, fuses_gpus: bool) -> str | None:
    """Why no kernel runs there, if none does."""
    number = number_of(device)
    if number is None:
        return f"a tensor is on {device}"
    if number != CPU and not fuses_gpus:
        return f"a tensor is on {device}, and the option cuda is off"
    return _objection_to_cpu() if number == CPU else None


def _objection_to_cpu() -> str | None:
    objection = _core.objection_to_cpu()
    # Neither a preview nor the interpreter needs the CPU's kernels.
    if objection is None or is_previewing.get() or current_options().interpret:
        return None
    # A build without the target is what its user asked for.
    if _core.HAS_CPU_TARGET and _one_warning.acquire(blocking=False):
        message = f"Spotweld leaves every op on the CPU to PyTorch: {objection}."
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return objection


@contextlib.contextmanager
def previewing() -> Iterator[None]:
    """In the block, the CPU's tensors stand for those of a GPU whose kernels are only shown."""
    token = is_previewing.set(True)
    try:
        yield
    finally:
        is_previewing.reset(token)


def residence_on(device: torch.device, is_current: bool = False) -> _core.Residence:
    number = number_of(device)
    place = CPU if number is None else number
    return _core.Residence(place, is_current, conventions.conventions_on(device))
