"""A sparse matrix as its dense parts, and the way there and back."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
Parts = tuple[Tensor, Tensor, Tensor]  # Two lists of indices or pointers, and the values.


@dataclasses.dataclass(frozen=True)
class Matrix:
    """One row, column and value for each entry. No op is given their number, so any will do."""

    rows: Tensor
    columns: Tensor
    values: Tensor
    shape: tuple[int, int]
    layout: torch.layout
    is_transposed: bool = False  # Against the tensor that the entries come from.

    @classmethod
    def of(cls, parts: Parts, shape: Any, layout: torch.layout) -> "Matrix":
        first, second, values = parts
        if layout == torch.sparse_coo:
            return cls(first, second, values, tuple(shape), layout)
        is_csc = layout == torch.sparse_csc
        indices = torch._convert_indices_from_csr_to_coo(first, second, transpose=is_csc)
        runs = indices.select(0, int(is_csc))
        rows, columns = (second, runs) if is_csc else (runs, second)
        return cls(rows, columns, values, tuple(shape), layout)

    def t(self) -> "Matrix":
        layout = LAYOUTS[-LAYOUTS.index(self.layout)]
        shape = self.shape[1], self.shape[0]
        return Matrix(self.columns, self.rows, self.values, shape, layout, not self.is_transposed)

    def holding(self, values: Tensor) -> "Matrix":
        return dataclasses.replace(self, values=values)


def is_sparse(x: object) -> bool:
    return isinstance(x, Tensor) and x.layout in (*LAYOUTS, torch.sparse_bsr, torch.sparse_bsc)


def is_matrix(x: Tensor) -> bool:
    """Whether kernels can take this sparse tensor."""
    has_floats = x.dtype in (torch.float32, torch.float64)
    return x.layout in LAYOUTS and (x.dim(), x.dense_dim()) == (2, 0) and x.is_cpu and has_floats


def parts_of(matrix: Tensor, coalesces: bool = False) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """And then the matrix that has them. Indices can change unseen, so each call asks again."""
    if matrix.layout == torch.sparse_csr:
        return matrix.crow_indices(), matrix.col_indices(), matrix.values(), matrix
    if matrix.layout == torch.sparse_csc:
        return matrix.ccol_indices(), matrix.row_indices(), matrix.values(), matrix
    is_tracked = matrix.requires_grad and torch.is_grad_enabled()
    if coalesces or is_tracked:
        matrix = matrix.coalesce()
    rows, columns = matrix._indices()
    return rows, columns, matrix.values() if is_tracked else matrix._values(), matrix


def with_values(pattern: Tensor, values: Tensor, is_transposed: bool, coalesces: bool) -> Tensor:
    if pattern.is_sparse:
        indices, is_coalesced = pattern._indices().clone(), pattern.is_coalesced()
        matrix = torch.sparse_coo_tensor(
            indices, values, pattern.shape, is_coalesced=is_coalesced, check_invariants=False
        )
        matrix = matrix.t() if is_transposed else matrix
        return matrix.coalesce() if coalesces else matrix
    pointers, others = (x.clone() for x in parts_of(pattern.detach())[:2])
    matrix = torch.sparse_compressed_tensor(
        pointers, others, values, pattern.shape, layout=pattern.layout, check_invariants=False
    )
    return matrix.t() if is_transposed else matrix
