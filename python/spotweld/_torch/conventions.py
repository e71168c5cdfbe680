"""Finds out what the installed PyTorch does where versions and devices differ."""

import functools
import math
import threading

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import _disable_current_modes

from spotweld import _core


def conventions_on(device: torch.device) -> _core.Conventions:
    return _core.Conventions(
        **of_version(), **(of_cuda(device) if device.type == "cuda" else of_cpu())
    )


@functools.cache
def of_cpu() -> dict[str, bool]:
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return {"has_matrix_units": is_wide and torch.cpu._is_amx_tile_supported()}


@functools.cache
def of_version() -> dict[str, bool]:
    # A new thread is free of the caller's modes, hooks, transforms and grad mode.
    answers: dict[str, bool] = {}
    thread = threading.Thread(target=lambda: answers.update(_try_ties()))
    thread.start()
    thread.join()
    return answers


def _try_ties() -> dict[str, bool]:
    one = torch.ones((), dtype=torch.float32, device="cpu")
    x = one.clone().requires_grad_()

    def passes_all(y: torch.Tensor) -> bool:
        # Calling the node leaves autograd's engine unstarted.
        gradients = y.grad_fn(one)  # type: ignore[misc,operator]
        return bool((gradients[0] if isinstance(gradients, tuple) else gradients) == 1)

    return {
        "number_bounds_pass_ties": passes_all(x.clamp(min=1)),
        "tensor_bounds_pass_ties": passes_all(x.clamp(min=one)),
        "fmax_favours_first": passes_all(x.fmax(one)),
        "ignores_lone_nan_bound": bool(one.clamp(max=math.nan) == 1),
    }


@functools.cache
def of_cuda(device: torch.device) -> dict[str, bool]:
    # What group norm does depends on PyTorch's version. Even a fake tensor starts a context on its
    # device, so this one is on the device that the program uses.
    with _disable_current_modes(), torch._C.DisableTorchFunction(), FakeTensorMode():
        x = torch.empty(2, 4, 3, 3, device=device, memory_format=torch.channels_last)
        contiguous_group_norm = torch.group_norm(x, 2).is_contiguous()
    return {
        "wide_statistics": True,
        "wide_numbers": True,
        "contiguous_rearrangements": True,
        "contiguous_group_norm": contiguous_group_norm,
        "non_finite_points_are_outside": True,
        "full_dropout_gives_zeros": True,
    }
