"""The thread's state as each node of a graph will find it."""

from typing import Any

import torch
from torch import fx


class Ambience:
    """Follows the nodes that switch grad mode, autocast and forward-mode differentiation."""

    def __init__(self) -> None:
        self.grad = torch.is_grad_enabled()
        self.dual_levels = 0
        self._inference: list[bool] = []
        self._autocasts: list[Any] = []

    def __enter__(self) -> "Ambience":
        # A cached cast would be missing from the second probe that needs it.
        self._saved = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
        self._cache = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)
        return self

    def __exit__(self, *exception: object) -> None:
        self._set_autocast(*self._saved)
        torch.set_autocast_cache_enabled(self._cache)

    @property
    def records_gradients(self) -> bool:
        return self.grad and not any(self._inference)

    def follow(self, node: fx.Node) -> None:
        args: Any = node.args
        enabled, dtype = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
        match getattr(node.target, "__name__", None):
            case "_set_grad_enabled":
                self.grad = args[0]
            case "_enter_inference_mode":
                self._inference.append(args[0])
            case "_exit_inference_mode":
                self._inference.pop()
            case "_enter_dual_level":
                self.dual_levels += 1
            case "_exit_dual_level":
                self.dual_levels -= 1
            case "_enter_autocast":
                self._autocasts.append((enabled, dtype))
                if args[0] == "cpu":
                    autocast = torch.autocast(*args)
                    self._set_autocast(autocast._enabled, autocast.fast_dtype)
            case "_exit_autocast":
                self._set_autocast(*self._autocasts.pop())
            case "set_autocast_enabled" if args[0] == "cpu":
                self._set_autocast(args[1], dtype)
            case "set_autocast_dtype" if args[0] == "cpu":
                self._set_autocast(enabled, args[1])

    @staticmethod
    def _set_autocast(enabled: bool, dtype: torch.dtype) -> None:
        torch.set_autocast_enabled("cpu", enabled)
        torch.set_autocast_dtype("cpu", dtype)
