"""The product itself, which autograd does not see, and how a result is stored."""

import numbers
from typing import TypeAlias

import torch
from torch import Tensor

from spotweld import _core
from spotweld._options import current_options
from spotweld._torch.connection import HOST
from spotweld.sparse import _host

Operand: TypeAlias = Tensor | complex


def _admit_gpu(number: int) -> None:
    if not current_options().cuda:
        raise _core.UnsupportedError(f"a tensor is on cuda:{number}, and the option cuda is off")


CORE = _core.Sparse(HOST, _host, _admit_gpu)
# For backward passes, which may run outside the block or the thread that set the option.
ADMITTED = _core.Sparse(HOST, _host, None)


def is_coo(x: object) -> bool:
    return isinstance(x, Tensor) and x.is_sparse


def describe(x: object) -> str:
    return f"a tensor of layout {x.layout}" if isinstance(x, Tensor) else type(x).__name__


def product(a: Operand, b: Operand) -> Tensor:
    if isinstance(a, Tensor) and a.is_sparse:
        if not isinstance(b, Tensor):
            return CORE.mul_number(a, _within_int64(as_number(b), a))
        if b.is_sparse:
            return CORE.mul_sparse(a, b)
        if b.layout is not torch.strided:
            raise _core.UnsupportedError(f"cannot multiply a sparse COO tensor by {describe(b)}")
        return CORE.mul_dense(a, b.resolve_conj().resolve_neg())
    if is_coo(b):
        return product(b, a)
    raise TypeError(f"one operand must be a sparse COO tensor: got {describe(a)} and {describe(b)}")


def as_number(x: object) -> complex:
    if isinstance(x, int | float | complex):
        return x
    # Such as NumPy's.
    if isinstance(x, numbers.Integral):
        return int(x)
    if isinstance(x, numbers.Real):
        return float(x)
    if isinstance(x, numbers.Complex):
        return complex(x)
    raise TypeError(f"an operand must be a tensor or a number, not {describe(x)}")


def _within_int64(number: complex, x: Tensor) -> complex:
    """Eager takes integers up to uint64."""
    if isinstance(number, int) and 2**63 <= number < 2**64:
        return float(number) if x.is_floating_point() or x.is_complex() else number - 2**64
    return number


def store(result: Tensor, out: Tensor) -> Tensor:
    """Replaces the shape, pattern and values of `out`, or raises and leaves it as it was."""
    if not is_coo(out):
        raise RuntimeError(
            f"the product is sparse, so `out` must be a sparse COO tensor, not {describe(out)}"
        )
    _check_storable(result, out)
    if out.shape != result.shape or out.sparse_dim() != result.sparse_dim():
        out.sparse_resize_and_clear_(result.shape, result.sparse_dim(), result.dense_dim())
    return out.copy_(result)


def check_in_place(result: Tensor, x: Tensor) -> None:
    _check_storable(result, x)
    if result.shape != x.shape:
        raise RuntimeError(
            f"a product in place cannot grow its operand from shape {list(x.shape)} to "
            f"{list(result.shape)}"
        )


def _check_storable(result: Tensor, out: Tensor) -> None:
    if not torch.can_cast(result.dtype, out.dtype):
        raise RuntimeError(f"the product is {result.dtype}, which can't be cast to {out.dtype}")
    if out.device != result.device:
        raise RuntimeError(
            f"the product is on {result.device}, and cannot be stored on {out.device}"
        )
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise RuntimeError("an inference tensor cannot be overwritten outside inference mode")
