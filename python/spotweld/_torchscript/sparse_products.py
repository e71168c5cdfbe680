"""Gives a product a second branch, for a sparse first factor, whose gathers and scatters fuse."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from spotweld._torch.sparse_matrix import LAYOUTS, is_matrix, is_sparse, parts_of
from spotweld._torchscript.graph import Block, Builder

aten = torch.ops.aten

# For each: the position of the matrix, and the ranks that the other factor may have.
_PRODUCTS = {
    "aten::matmul": (0, (1, 2)),
    "aten::mm": (0, (2,)),
    "aten::mv": (0, (1,)),
    "aten::_sparse_mm": (0, (2,)),
    "aten::addmm": (1, (2,)),
    "aten::_sparse_addmm": (1, (2,)),
}


def position_of_matrix(schema: str, operand_count: int) -> int | None:
    """None unless the op is such a product."""
    name = schema.partition("(")[0]
    if name not in _PRODUCTS:
        return None
    position = _PRODUCTS[name][0]
    return position if operand_count == (5 if position else 2) else None


def add(builder: Builder, schema: str, operands: Sequence[int], plain: Callable[[], int]) -> int:
    """`plain` adds the op as it is."""
    name = schema.partition("(")[0]
    position, ranks = _PRODUCTS[name]

    def sparse_parts(*given: Any) -> tuple[Any, ...]:
        return _parts(given, position, ranks, name.startswith("aten::_sparse"))

    def take_apart() -> int:
        parts = builder.add("prim::TupleUnpack", [builder.call(sparse_parts, *operands)], 7)
        return _either(builder, parts[0], lambda: _product(builder, operands, *parts[1:]), plain)

    [layout] = builder.add(
        "prim::layout", [operands[position]], schema=str(torch._C._get_schema("prim::layout", ""))
    )
    [is_dense] = builder.add("operator::eq", [layout, builder.constant(0)], callee=operator.eq)
    return _either(builder, is_dense, plain, take_apart)


def _parts(given: Sequence[Any], at: int, ranks: Sequence[int], is_masked: bool) -> tuple[Any, ...]:
    """Whether kernels take the product, and then the operands of `_product`."""
    matrix, x = given[at : at + 2]
    dense = (x, *given[:at])
    if (
        not (is_sparse(matrix) and is_matrix(matrix))
        or not all(isinstance(each, Tensor) and each.layout == torch.strided for each in dense)
        or not all(each.is_cpu and each.dtype == matrix.dtype for each in dense)
        or not (x.dim() in ranks and len(x) == matrix.shape[1])
        or (at and (given[3] == 0 or given[0].shape not in _bases(len(matrix), x.shape[1])))
        # Eager gives a gradient at every element, and not just at the entries.
        or (matrix.requires_grad and torch.is_grad_enabled() and not is_masked)
        or torch.is_autocast_enabled("cpu")
    ):
        return (False,) * 7
    first, second, values, _ = parts_of(matrix)
    is_coo, _, is_csc = (matrix.layout == layout for layout in LAYOUTS)
    values = values.unsqueeze(1) if x.dim() > 1 else values
    return True, is_coo, is_csc, first, second, values, [len(matrix), *x.shape[1:]]


def _bases(rows: int, columns: int) -> list[tuple[int, ...]]:
    return [(rows, columns), (1, columns), (rows, 1), (columns,), (1,), ()]


def _product(builder: Builder, operands: Sequence[int], *parts: int) -> int:
    is_coo, is_csc, first, second, values, sizes = parts
    zero, one, none, no = map(builder.constant, (0, 1, None, False))

    def op(overload: Any, *inputs: int) -> int:
        return builder.add(overload._schema.name, inputs, schema=str(overload._schema))[0]

    def multiply(rows: int, columns: int) -> int:
        x = operands[1 if len(operands) == 2 else 2]
        terms = op(aten.mul.Tensor, op(aten.index_select.default, x, zero, columns), values)
        zeros = op(aten.new_zeros.default, x, sizes, none, none, none, none)
        return op(aten.index_add.default, zeros, zero, rows, terms, one)

    def expand_and_multiply() -> int:
        both = op(aten._convert_indices_from_csr_to_coo.default, first, second, no, is_csc)
        return multiply(*(op(aten.select.int, both, zero, row) for row in (zero, one)))

    product = _either(builder, is_coo, lambda: multiply(first, second), expand_and_multiply)
    if len(operands) == 2:
        return product
    base, _, _, beta, alpha = operands
    return op(aten.add.Tensor, op(aten.mul.Scalar, product, alpha), base, beta)


def _either(builder: Builder, holds: int, *branches: Callable[[], int]) -> int:
    blocks: list[Block] = []
    for branch in branches:
        with builder.block() as block:
            block.results = [branch()]
        blocks.append(block)
    return builder.add("prim::If", [holds], blocks=blocks)[0]
