"""The thread's state as each node of a graph will find it."""

from typing import Any

import torch
from torch import fx

# By type of device: whether it is on, and its dtype.
Autocast = dict[str, tuple[bool, torch.dtype]]


def current_autocast() -> Autocast:
    return {x: (torch.is_autocast_enabled(x), torch.get_autocast_dtype(x)) for x in ("cpu", "cuda")}


def _set_autocast(state: Autocast) -> None:
    for device, (enabled, dtype) in state.items():
        torch.set_autocast_enabled(device, enabled)
        torch.set_autocast_dtype(device, dtype)


class DispatchState:
    """Follows the nodes that switch grad mode, autocast, the default dtype and forward mode."""

    def __init__(self) -> None:
        self.grad = torch.is_grad_enabled()
        self.dual_levels = 0
        self._inference: list[bool] = []
        self._autocasts: list[Autocast] = []

    def __enter__(self) -> "DispatchState":
        # A cached cast would be missing from the second probe that needs it.
        self._saved = current_autocast()
        self._default_dtype = torch.get_default_dtype()
        self._cache = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)
        return self

    def __exit__(self, *exception: object) -> None:
        _set_autocast(self._saved)
        if torch.get_default_dtype() != self._default_dtype:
            torch.set_default_dtype(self._default_dtype)
        torch.set_autocast_cache_enabled(self._cache)

    @property
    def records_gradients(self) -> bool:
        return self.grad and not any(self._inference)

    def follow(self, node: fx.Node) -> None:
        args: Any = node.args
        autocast = current_autocast()
        match getattr(node.target, "__name__", None):
            case "_set_grad_enabled":
                self.grad = args[0]
            case "set_default_dtype" | "_set_default_dtype":
                torch.set_default_dtype(*args, **node.kwargs)
            case "_enter_inference_mode":
                self._inference.append(args[0])
            case "_exit_inference_mode":
                self._inference.pop()
            case "_enter_dual_level":
                self.dual_levels += 1
            case "_exit_dual_level":
                self.dual_levels -= 1
            case "_enter_autocast":
                self._autocasts.append(autocast)
                if args[0] in autocast:
                    block = torch.autocast(*args)
                    _set_autocast({args[0]: (block._enabled, block.fast_dtype)})
            case "_exit_autocast":
                _set_autocast(self._autocasts.pop())
            case "set_autocast_enabled" if len(args) == 1:  # The form from before other devices.
                torch.set_autocast_enabled("cuda", args[0])
            case "set_autocast_enabled" if args[0] in autocast:
                torch.set_autocast_enabled(*args)
            case "set_autocast_dtype" if args[0] in autocast:
                torch.set_autocast_dtype(*args)
