"""Finds the casts that autocast makes inside composite ops, by running them on fake tensors."""

from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from spotweld import _core
from spotweld._torch import probe
from spotweld._torch.examples import tensors_in

_KEYS = {"cpu": DispatchKey.AutocastCPU, "cuda": DispatchKey.AutocastCUDA}

_Call = tuple[OpOverload, tuple[Any, ...], dict[str, Any]]


def are_hidden_in(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether autocast changes the work of a composite that the op table takes whole.

    That may be this op, or one that it calls. A fake mode must be on.
    """
    devices = [device for device in _KEYS if torch.is_autocast_enabled(device)]
    return any(
        _Opener.of(call, devices).work != _Opener.of(call, []).work
        for call in _Opener.of((op, args, kwargs), devices).taken_whole
    )


class _Opener(TorchDispatchMode):
    """Runs composites as their parts, with autocast on for these types of device only."""

    def __init__(self, devices: list[str]) -> None:
        super().__init__()
        self._devices = devices
        self.taken_whole: list[_Call] = []
        self.work: list[tuple[OpOverload, list[torch.dtype]]] = []

    @classmethod
    def of(cls, call: _Call, devices: list[str]) -> "_Opener":
        opener = cls(devices)
        with torch._C._AutoDispatchBelowAutograd():
            opener._run(*call)
        return opener

    def __torch_dispatch__(
        self,
        op: OpOverload,
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        return self._run(op, args, kwargs or {})

    def _run(self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op.namespace != "aten":  # A fake tensor's answer about its device.
            return op(*args, **kwargs)
        # Autocast does not go on inside an op that it has a rule for.
        has_rule = any(probe.is_autocast(op, device) for device in self._devices)
        if has_rule or not probe.is_composite(op):
            result = op(*args, **kwargs)
            self.work.append((op, [x.dtype for x in tensors_in(result)]))
            return result
        if _core.is_known_op(op.__name__.removesuffix(".default")):
            self.taken_whole.append((op, args, kwargs))
        exclude = torch._C._SetExcludeDispatchKeyGuard
        with (
            exclude(_KEYS["cpu"], "cpu" not in self._devices),
            exclude(_KEYS["cuda"], "cuda" not in self._devices),
            self,
        ):
            return op.decompose(*args, **kwargs)
