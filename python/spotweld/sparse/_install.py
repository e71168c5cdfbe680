"""Reroutes PyTorch's own sparse products, at two levels.

The dispatcher's sparse kernels serve every caller, but they lie below autograd, whose formula for a
product cannot sum over a broadcast. Autograd's key is shared with dense tensors, which must not pay
for a detour through the dispatcher. So the operators, which come before both, are replaced too.
"""

import itertools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.eval_frame import skip_code

from spotweld._core import UnsupportedError
from spotweld._torch.host import interception
from spotweld.sparse._operations import mul, mul_, overwrite
from spotweld.sparse._product import Operand, is_coo, product, store

_TENSORS = frozenset({Tensor, torch.nn.Parameter})
_NUMBERS = frozenset({bool, int, float, complex})

_KEYS = ("SparseCPU", "SparseCUDA") if torch.version.cuda else ("SparseCPU",)
_OPERATORS: dict[str, Callable[..., Tensor]] = {"__mul__": mul, "__rmul__": mul, "__imul__": mul_}
_KERNELS: dict[str, Callable[..., Tensor]] = {
    "mul.Tensor": product,
    "mul_.Tensor": lambda a, b: overwrite(a, product(a, b)),
    "mul.out": lambda a, b, *, out: store(product(a, b), out),
}

_lock = threading.Lock()
_library: torch.library.Library | None = None
_displaced: dict[str, object] = {}  # What Tensor itself had under an operator's name.


def install() -> None:
    """Makes `a * b`, `torch.mul` and their like use `mul` on sparse COO tensors.

    It holds for the whole process, and does nothing if it holds already.
    """
    global _library
    with _lock, warnings.catch_warnings():
        if _library is not None:
            return
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        library = torch.library.Library("aten", "IMPL")
        for key, (name, ours) in itertools.product(_KEYS, _KERNELS.items()):
            theirs = torch.library.get_kernel(f"aten::{name}", key)
            library.impl(name, _kernel(ours, theirs), key, with_keyset=True)
        for name, ours in _OPERATORS.items():
            if name in vars(Tensor):
                _displaced[name] = vars(Tensor)[name]
            setattr(Tensor, name, _operator(ours, getattr(Tensor, name)))
        _library = library


def uninstall() -> None:
    """Gives sparse products back to PyTorch."""
    global _library
    with _lock:
        if _library is None:
            return
        for name in _OPERATORS:
            if name in _displaced:
                setattr(Tensor, name, _displaced.pop(name))
            else:
                delattr(Tensor, name)
        _library._destroy()
        _library = None


def _kernel(ours: Callable[..., Tensor], theirs: Any) -> Callable[..., Any]:
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def kernel(keys: torch.DispatchKeySet, a: Operand, b: Operand, **out: Tensor) -> Any:
        if is_coo(a) or is_coo(b):
            try:
                return ours(a, b, **out)
            except UnsupportedError:
                pass
        # The dispatcher unwrapped any number, and will not take it back.
        return theirs.call_boxed(keys, torch.as_tensor(a), torch.as_tensor(b), **out)

    return kernel  # type: ignore[no-any-return]


def _operator(ours: Callable[..., Tensor], theirs: Callable[..., Any]) -> Callable[..., Any]:
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def on_sparse(a: Tensor, b: Operand) -> Any:
        if interception() is None:
            try:
                return ours(a, b)
            except UnsupportedError:
                pass
        return theirs(a, b)

    def operator(a: Tensor, b: Any) -> Any:
        if type(a) in _TENSORS:
            if type(b) in _TENSORS:
                if a.is_sparse or b.is_sparse:
                    return on_sparse(a, b)
            elif type(b) in _NUMBERS and a.is_sparse:
                return on_sparse(a, b)
        return theirs(a, b)

    skip_code(operator.__code__)
    return operator
