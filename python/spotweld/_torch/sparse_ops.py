"""PyTorch's ops on sparse matrices, spelled as gathers and scatters on the entries, which fuse.

Each takes the layouts that eager's does, and raises Declined for anything else.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from spotweld._torch.sparse_matrix import LAYOUTS, Matrix

COO, CSR, CSC = LAYOUTS


class Declined(Exception):
    pass


class Totals(NamedTuple):
    """Sums along a dimension. Eager gives them as a sparse tensor."""

    dense: Tensor
    layout: torch.layout


def _require(holds: object) -> None:
    if not holds:
        raise Declined


def _is_number(x: object) -> bool:
    return isinstance(x, int | float | torch.SymInt | torch.SymFloat)


def _terms(a: Matrix, x: Tensor) -> Tensor:
    _require(isinstance(a, Matrix) and isinstance(x, Tensor) and x.dim() in (1, 2))
    _require(x.shape[0] == a.shape[1])
    return x.index_select(0, a.columns) * (a.values.unsqueeze(1) if x.dim() > 1 else a.values)


def _row_sums(a: Matrix, terms: Tensor) -> Tensor:
    return terms.new_zeros(a.shape[0], *terms.shape[1:]).index_add(0, a.rows, terms)


def _row_extremes(a: Matrix, terms: Tensor, reduction: str) -> Tensor:
    """An empty row gives 0."""
    rows = a.rows.long().unsqueeze(1).expand(-1, terms.shape[1]) if terms.dim() > 1 else a.rows
    zeros = terms.new_zeros(a.shape[0], *terms.shape[1:])
    return zeros.scatter_reduce(0, rows.long(), terms, reduction, include_self=False)


def _from_the_left(x: Tensor, a: Matrix, is_by_column: bool) -> Tensor:
    _require(isinstance(x, Tensor) and x.dim() in (1, 2))
    product = _row_sums(a.t(), _terms(a.t(), x.t())).t()
    return product.clone(memory_format=None if is_by_column else torch.contiguous_format)


def matmul(a: Any, b: Any) -> Tensor:
    if isinstance(b, Matrix):
        return _from_the_left(a, b, b.layout == COO)
    return _row_sums(a, _terms(a, b))


def mm(a: Any, b: Any) -> Tensor:
    _require(len(a.shape) == len(b.shape) == 2)
    return matmul(a, b)


def mv(a: Matrix, x: Tensor) -> Tensor:
    _require(isinstance(a, Matrix) and len(x.shape) == 1)
    return matmul(a, x)


def linear(x: Tensor, a: Matrix, bias: None = None) -> Tensor:
    _require(isinstance(a, Matrix) and bias is None)
    return mm(x, a.t())


def sparse_mm(a: Any, b: Any, reduce: str | None = None) -> Tensor:
    _require(len(a.shape) == len(b.shape) == 2)
    if reduce is None:
        return _from_the_left(a, b, True) if isinstance(b, Matrix) else matmul(a, b)
    terms = _terms(a, b)
    _require(a.layout == CSR and reduce in ("sum", "mean", "amax", "max", "amin", "min"))
    if reduce == "sum":
        return _row_sums(a, terms)
    if reduce == "mean":
        counts = _row_sums(a, torch.ones_like(a.values))
        return _row_sums(a, terms) / counts.clamp_min(1).unsqueeze(1)
    extremes = _row_extremes(a, terms, "a" + reduce[-3:])
    if not terms.requires_grad:
        return extremes
    # As in eager, the first of equal extremes has all the gradient.
    is_extreme = (terms == extremes.index_select(0, a.rows)) | terms.isnan()
    numbers = torch.ones_like(a.rows, dtype=torch.long).cumsum(0).unsqueeze(1)
    first = _row_extremes(a, numbers.where(is_extreme, torch.iinfo(torch.long).max), "amin")
    wins = numbers == first.index_select(0, a.rows)
    factors = b.index_select(0, a.columns).where(wins, 0), a.values.unsqueeze(1).where(wins, 0)
    return _row_sums(a, factors[0] * factors[1])


def _scaled_sum(base: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    """With a beta of 0, not even a NaN is read from the base."""
    _require(isinstance(base, Tensor) and _is_number(beta) and _is_number(alpha))
    _require(base.dim() <= product.dim())
    _require(torch.broadcast_shapes(base.shape, product.shape) == product.shape)
    if beta == 0:
        base = base.where(torch.zeros_like(base, dtype=torch.bool), 0)
    total: Tensor = product * alpha + base * beta
    return total


def addmm(base: Tensor, a: Any, b: Any, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    _require(not isinstance(b, Matrix) or b.layout != COO)
    return _scaled_sum(base, mm(a, b), beta, alpha)


def addmv(base: Tensor, a: Matrix, x: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    _require(a.layout != COO)
    return _scaled_sum(base, mv(a, x), beta, alpha)


def _at_entries(a: Matrix, x: Tensor) -> Tensor:
    # Indexing alone would let a negative index count from the end.
    rows, columns = (
        torch.arange(size, device="cpu").index_select(0, indices)
        for size, indices in zip(a.shape, (a.rows, a.columns), strict=True)
    )
    return (x if x.shape == a.shape else x.expand(a.shape))[rows, columns]


def mul(left: Any, right: Any) -> Matrix:
    a: Matrix
    a, x = (left, right) if isinstance(left, Matrix) else (right, left)
    if _is_number(x) or (isinstance(x, Tensor) and x.dim() == 0):
        return a.holding(a.values * x)
    _require(isinstance(x, Tensor) and (a.layout == COO or (a.layout, x.shape) == (CSR, a.shape)))
    _require(x.dim() <= 2 and torch.broadcast_shapes(x.shape, a.shape) == a.shape)
    return a.holding(a.values * _at_entries(a, x))


def div(a: Matrix, x: Any) -> Matrix:
    _require(isinstance(a, Matrix) and a.layout == COO and _is_number(x))
    return a.holding(a.values / x)


def sampled_addmm(a: Matrix, u: Tensor, v: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Matrix:
    _require(isinstance(a, Matrix) and isinstance(u, Tensor) and isinstance(v, Tensor))
    _require(a.layout == CSR and u.dim() == v.dim() == 2 and u.shape[1] == v.shape[0])
    _require((u.shape[0], v.shape[1]) == a.shape and _is_number(beta) and _is_number(alpha))
    dots = (u.index_select(0, a.rows) * v.t().index_select(0, a.columns)).sum(1)
    return a.holding(dots * alpha + a.values * beta)


def _by_row(a: Matrix, dim: Any) -> Matrix:
    """The matrix whose rows are the lines along `dim`."""
    dim = dim[0] if isinstance(dim, tuple | list) and len(dim) == 1 else dim
    _require(type(dim) is int and -2 <= dim < 2)
    return a if dim % 2 else a.t()


def softmax(a: Matrix, dim: int, is_log: bool = False) -> Matrix:
    """The entries must be distinct."""
    _require(a.layout == COO)
    lines = _by_row(a, dim)
    lowest = a.values.new_full((lines.shape[0],), -math.inf)
    fixed = a.values.detach() if a.values.requires_grad else a.values
    tops = lowest.scatter_reduce(0, lines.rows.long(), fixed, "amax")
    shifted = a.values - tops.index_select(0, lines.rows)
    totals = _row_sums(lines, shifted.exp()).index_select(0, lines.rows)
    return a.holding(shifted - totals.log() if is_log else shifted.exp() / totals)


def total(a: Matrix, dim: Any = None, keepdim: bool = False) -> Tensor | Totals:
    if dim is None:
        _require(not keepdim)
        return a.values.sum()
    _require(a.layout == COO or (a.layout == CSR and keepdim))
    lines = _by_row(a, dim)
    sums = _row_sums(lines, a.values)
    return Totals(sums.unsqueeze(int(lines is a)) if keepdim else sums, a.layout)


def sparse_sum(input: Matrix, dim: Any = None) -> Tensor | Totals:
    _require(input.layout == COO)
    return total(input, dim)


def to_dense(x: Totals) -> Tensor:
    _require(isinstance(x, Totals))
    return x.dense.clone()


def transpose(a: Matrix, dim0: int, dim1: int) -> Matrix:
    _require({dim0, dim1} in ({0, 1}, {-2, -1}, {0, -1}, {-2, 1}))
    return a.t()


def reversed_dims(a: Matrix) -> Matrix:
    _require(a.layout == COO)
    return a.t()


def coalesce(a: Matrix) -> Matrix:
    """The entries must be distinct."""
    _require(a.layout == COO)
    return a


Op = Callable[..., Tensor | Matrix | Totals]

# Eager gives a matrix a gradient at every element through these, and not just at its entries.
WITH_DENSE_GRADIENT: dict[str, Op] = {
    "matmul": matmul,
    "__matmul__": matmul,
    "mm": mm,
    "spmm": mm,
    "mv": mv,
    "linear": linear,
    "addmm": addmm,
    "addmv": addmv,
    "sum": total,
}
ON_DISTINCT_ENTRIES: dict[str, Op] = {
    "_sparse_softmax": lambda a, dim: softmax(a, dim),
    "_sparse_log_softmax": lambda a, dim: softmax(a, dim, is_log=True),
    "coalesce": coalesce,
}
OPS: dict[str, Op] = {
    **WITH_DENSE_GRADIENT,
    **ON_DISTINCT_ENTRIES,
    "_sparse_mm": sparse_mm,
    "_sparse_addmm": addmm,
    "sparse_sampled_addmm": sampled_addmm,
    "mul": mul,
    "div": div,
    "truediv": div,
    "neg": lambda a: a.holding(-a.values),
    "sparse_sum": sparse_sum,
    "to_dense": to_dense,
    "t": Matrix.t,
    "transpose": transpose,
    "mT": Matrix.t,
    "numpy_T": reversed_dims,
}
