"""Describes the tensors of one call to src/spotweld/explain, which connects and draws its steps."""

from collections.abc import Mapping, Sequence

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from spotweld import _core
from spotweld._torch.examples import CORE_DTYPES


def dtype_name(dtype: torch.dtype) -> str:
    """As graphs spell it, if kernels have it."""
    return CORE_DTYPES[dtype].name if dtype in CORE_DTYPES else str(dtype).removeprefix("torch.")


def type_of(x: torch.Tensor) -> str:
    """As in `f32[8, 128]`."""
    return f"{dtype_name(x.dtype)}{'[nested]' if x.is_nested else list(x.shape)}"


class FlowRecorder:
    """Keeps no tensor alive."""

    def __init__(
        self, inputs: Mapping[str, object], weights: Sequence[torch.Tensor], is_python: bool
    ) -> None:
        # While a weak reference lasts, no other storage gets the same address.
        self._storages: dict[int, StorageWeakRef] = {}
        self._without_storage = WeakIdKeyDictionary()
        self._unstored = 0
        self._weights = set(map(self._storage_of, weights))
        self._flow = _core.Flow([self._describe(x, name) for name, x in inputs.items()], is_python)

    def begin_graph(self) -> None:
        self._flow.begin_graph()

    def add_region(
        self, kernels: Sequence[_core.KernelReport], arguments: object, results: object
    ) -> None:
        self._flow.add_region(kernels, self._describe_all(arguments), self._describe_all(results))

    def add_host_op(self, ops: list[str], reason: str, operands: object, results: object) -> None:
        self._flow.add_host_op(
            ops, reason, self._describe_all(operands), self._describe_all(results)
        )

    def draw(self, outputs: object) -> str:
        self._flow.finish(self._describe_all(outputs))
        return self._flow.draw()

    def _describe_all(self, values: object) -> list[_core.HostTensor | None]:
        return [self._describe(x) for x in tree_leaves(values)]

    def _describe(self, x: object, name: str = "") -> _core.HostTensor | None:
        if not isinstance(x, torch.Tensor):
            return None
        storage = self._storage_of(x)
        is_weight = storage in self._weights or isinstance(x, torch.nn.Parameter)
        name = name.encode(errors="replace").decode()
        return _core.HostTensor(storage, type_of(x), x.numel() * x.element_size(), is_weight, name)

    def _storage_of(self, x: torch.Tensor) -> int:
        try:
            reference = StorageWeakRef(x.untyped_storage())
        except RuntimeError:  # It is sparse, or belongs to a transform.
            self._unstored -= 1
            return int(self._without_storage.setdefault(x, self._unstored))
        self._storages.setdefault(reference.cdata, reference)
        return int(reference.cdata)
