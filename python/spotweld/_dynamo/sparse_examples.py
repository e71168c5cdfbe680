"""The results of ops on Dynamo's fake sparse tensors, on which PyTorch itself can run little."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves, tree_map

from spotweld._dynamo.survey import name_of
from spotweld._torch import sparse_ops
from spotweld._torch.examples import is_dense
from spotweld._torch.sparse_matrix import Matrix, Parts, is_matrix, is_sparse
from spotweld._torch.sparse_ops import Declined, Totals

CONSTRUCTORS = {
    "sparse_coo_tensor": torch.sparse_coo,
    "sparse_csr_tensor": torch.sparse_csr,
    "sparse_csc_tensor": torch.sparse_csc,
}
_HARMLESS = {"check_invariants": (None, False), "is_coalesced": (None, False, True)}


def op_name(node: fx.Node) -> str | None:
    """None for a user's own function, which may have any name."""
    if node.target is torch.sparse.sum:
        return "sparse_sum"
    is_op = isinstance(node.target, type(len))
    is_op |= node.target in (torch.ops.aten.numpy_T, torch.ops.aten.mT)
    return name_of(node) if node.op == "call_method" or is_op else None


def example_for(name: str | None, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tensor | None:
    """None if the call is not one that Dynamo may capture."""
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
    if (
        torch.is_autocast_enabled("cpu")
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or not all(x.is_cpu and (is_dense(x) or is_sparse(x)) for x in tensors)
    ):
        return None
    try:
        return _run(name, args, kwargs, tensors)
    except (Declined, TypeError, AttributeError, RuntimeError):
        return None


def _run(
    name: str | None, args: Sequence[Any], kwargs: Mapping[str, Any], tensors: list[Tensor]
) -> Tensor | None:
    if name in CONSTRUCTORS:
        made = construction(name, args, kwargs)
        return _fake(*made[1:], made[0][-1]) if made else None
    matrices = [x for x in tensors if is_sparse(x)]
    if name not in sparse_ops.OPS or len(matrices) != 1 or len({x.dtype for x in tensors}) != 1:
        return None
    if name == "to_dense":
        is_plain = len(args) == 1 and not kwargs and hasattr(args[0], "_holds_totals")
        return (
            _history_of(args[0]).new_zeros(args[0].shape) + _history_of(args[0])
            if is_plain
            else None
        )
    if not is_matrix(whole := matrices[0]):
        return None
    rows, columns, values = fake_parts(whole)
    matrix = Matrix(rows, columns, values, tuple(whole.shape), whole.layout)  # type: ignore[arg-type]
    args, kwargs = tree_map(lambda x: matrix if x is whole else x, (args, dict(kwargs)))
    result = sparse_ops.OPS[name](*args, **kwargs)
    if isinstance(result, Totals):
        example = _fake(result.dense.shape, result.layout, result.dense)
        vars(example)["_holds_totals"] = True
        return example
    return (
        result if isinstance(result, Tensor) else _fake(result.shape, result.layout, result.values)
    )


def construction(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Tensor], Sequence[int], torch.layout] | None:
    """The tensors, the sizes and the layout of a matrix that a call makes without converting."""
    layout, rest = CONSTRUCTORS[name], dict(kwargs)
    *tensors, shape = (*args, rest.pop("size")) if "size" in rest else (*args,) or (None,)
    ranks = [2, 1] if layout == torch.sparse_coo else [1, 1, 1]
    if [x.dim() if isinstance(x, Tensor) else None for x in tensors] != ranks:
        return None
    *indices, values = tensors
    harmless = {**_HARMLESS, "dtype": (None, values.dtype), "device": (None, "cpu", values.device)}
    fits = (
        isinstance(shape, tuple | list)
        and [isinstance(x, int | torch.SymInt) for x in shape] == [True, True]
        and all(value in harmless.get(key, ()) for key, value in rest.items())
        and values.dtype in (torch.float32, torch.float64)
        and {x.dtype for x in indices} in ({torch.int64}, {torch.int32})
        and indices[-1].shape[-1] == values.shape[0]
        and len(indices[0]) == (2 if len(ranks) == 2 else shape[layout == torch.sparse_csc] + 1)
    )
    # A fake compressed tensor would fix its sizes, and Dynamo would trace again for each.
    is_fixed = fits and all(isinstance(x, int) for x in shape)
    return (tensors, shape, layout) if fits and (is_fixed or len(ranks) == 2) else None


def fake_parts(matrix: Tensor, count: int = 1024) -> Parts:
    history = _history_of(matrix)
    first, second = (history.new_empty(count, dtype=torch.long) for _ in range(2))
    return first, second, history.new_zeros(count) + history


def _history_of(x: Tensor) -> Tensor:
    with x.fake_mode:  # type: ignore[attr-defined]
        return torch.zeros((), dtype=x.dtype, device="cpu", requires_grad=x.requires_grad)


def _fake(shape: Sequence[int], layout: torch.layout, source: Tensor) -> Tensor:
    values, none = source.new_zeros(0) + source.sum(), source.new_zeros(0, dtype=torch.long)
    if layout == torch.sparse_coo:
        return torch.ops.aten._sparse_coo_tensor_unsafe(none.view(len(shape), 0), values, shape)  # type: ignore[no-any-return]
    pointers = none.new_zeros(shape[layout == torch.sparse_csc] + 1)
    return torch.sparse_compressed_tensor(
        pointers, none, values, tuple(shape), layout=layout, check_invariants=False
    )
