"""Gives each run tensors of its own, in their dtypes or in float64."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_leaves_with_path, tree_map_only

Named = dict[str, torch.Tensor]


class Copier:
    """Copies keep their strides, the memory that they share, and their need for a gradient."""

    def __init__(self, widen: bool = False) -> None:
        self._widen = widen
        self._storages: dict[tuple[int, torch.dtype | None], torch.UntypedStorage] = {}
        self._copies: dict[int, torch.Tensor] = {}
        self._leaves: dict[int, torch.Tensor] = {}

    def copy(self, values: Any) -> Any:
        return tree_map_only(torch.Tensor, self._copy, values)

    def leaf_of(self, copy: torch.Tensor) -> torch.Tensor:
        """What stands for a copy's first value in autograd, though the copy be overwritten."""
        return self._leaves.get(id(copy), copy)

    @contextlib.contextmanager
    def standing_in(self, state: Named) -> Iterator[None]:
        """Puts copies inside tensors that the program finds by itself, such as parameters."""
        originals = [(x, x.data, x.grad) for x in state.values()]
        try:
            for x, data, _ in originals:
                x.grad, x.data = None, self._data_of(data)
            yield
        finally:
            for x, data, grad in originals:
                x.grad, x.data = None, data
                x.grad = grad

    def _copy(self, x: torch.Tensor) -> torch.Tensor:
        if id(x) not in self._copies:
            copy = self._data_of(x.detach())
            if x.requires_grad and not x.is_leaf:
                leaf = copy.clone().requires_grad_()
                with torch.enable_grad():
                    copy = _Attach.apply(leaf, [copy])
                self._leaves[id(copy)] = leaf
            self._copies[id(x)] = copy.requires_grad_() if x.requires_grad else copy
        return self._copies[id(x)]

    def _data_of(self, x: torch.Tensor) -> torch.Tensor:
        dtype = torch.float64 if self._widen and x.is_floating_point() else x.dtype
        if not is_plain(x):
            return x.to(dtype, copy=True)
        key = x.untyped_storage()._cdata, x.dtype if self._widen else None
        if key not in self._storages:
            self._storages[key] = memory_of(x).to(dtype, copy=True).untyped_storage()
        empty = x.new_empty(0, dtype=dtype)
        return empty.set_(self._storages[key], x.storage_offset(), x.shape, x.stride())


class _Attach(torch.autograd.Function):
    """Makes a tensor the descendant of an equal one. Unlike `clone`, it keeps any layout."""

    @staticmethod
    def forward(context: Any, leaf: torch.Tensor, hidden: list[torch.Tensor]) -> torch.Tensor:
        return hidden[0]

    @staticmethod
    def backward(context: Any, *grads: torch.Tensor) -> tuple[torch.Tensor, None]:
        return grads[0], None


def is_plain(x: torch.Tensor) -> bool:
    special = x.is_quantized or x.is_nested or x.is_conj() or x.is_neg()
    is_ordinary = type(x) in (torch.Tensor, torch.nn.Parameter)
    return is_ordinary and x.layout == torch.strided and not special


def memory_of(x: torch.Tensor) -> torch.Tensor:
    """All of a plain tensor's storage, as a vector."""
    return x.detach().new_empty(0).set_(x.untyped_storage())


def named_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return {
        f"argument {key!r}{keystr(path)}": leaf
        for key, value in (*enumerate(args), *kwargs.items())
        for path, leaf in tree_leaves_with_path(value)
    }


def tensors_held_by(program: Any, arguments: dict[str, Any]) -> Named:
    """The tensors of modules among the arguments, of the program, and of what it names."""
    owners = {name: x for name, x in arguments.items() if isinstance(x, torch.nn.Module)}
    owners["self"] = getattr(program, "__self__", program)
    if inspect.isfunction(program):
        variables = inspect.getclosurevars(program)
        owners |= {**variables.globals, **variables.nonlocals}
    state: dict[int, tuple[str, torch.Tensor]] = {}
    for name, owner in owners.items():
        found: list[tuple[str, object]] = [(name, owner)]
        if isinstance(owner, torch.nn.Module):
            found = [*owner.named_parameters(name), *owner.named_buffers(name)]
        for label, x in found:
            if isinstance(x, torch.Tensor) and is_plain(x) and x.is_leaf:
                state.setdefault(id(x), (label, x))
    return dict(state.values())
