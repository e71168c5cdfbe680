"""Reads the fake values that Dynamo leaves on its nodes, without adding a guard."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor

from spotweld import _core
from spotweld._torch import devices, host

CORE_DTYPES = dict(zip(host.DTYPES, _core.DType, strict=True))
# The dtype of the numbers in a tensor's memory. Kernels see a complex number as two.
PART_DTYPES = CORE_DTYPES | {torch.complex64: _core.DType.f32, torch.complex128: _core.DType.f64}
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
NUMBER = (*SYMBOLIC, int, float)
Expr = Any  # SymPy has no type annotations.
_LIKELY_SIZE = 24


def example_of(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)


def hint_of(number: Any) -> Any:
    """The number's value on the example inputs. What depends on data gets a likely value, which
    serves to judge an op: a region is planned again for the sizes that it meets.
    """
    if not isinstance(number, SYMBOLIC):
        return number
    if (node := number.node).hint is not None:
        return node.hint
    values = {symbol: _likely_value(symbol, node.shape_env) for symbol in node.expr.free_symbols}
    return node.pytype(node.expr.subs(values))


def _likely_value(symbol: Expr, env: Any) -> Any:
    known = env.backed_var_to_val if hasattr(env, "backed_var_to_val") else env.var_to_val
    bounds = env.var_to_range[symbol]
    return known[symbol] if symbol in known else min(max(_LIKELY_SIZE, bounds.lower), bounds.upper)


def depends_on_data(number: Any) -> bool:
    return isinstance(number, SYMBOLIC) and number.node.hint is None


def sizes_of(tensor: torch.Tensor) -> list[Any]:
    return [hint_of(size) for size in tensor.shape]


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether an example stands for an ordinary strided tensor, on any device."""
    return type(tensor) is FakeTensor and tensor.layout == torch.strided and not tensor.is_nested


def storage_of(tensor: torch.Tensor) -> int:
    """Equal for dense examples that share memory."""
    return int(tensor.untyped_storage()._cdata)


def bytes_of(tensor: torch.Tensor) -> int:
    return int(hint_of(tensor.numel()) if is_dense(tensor) else 1) * tensor.element_size()


def is_number(tensor: torch.Tensor) -> bool:
    """Whether a GPU's kernel can take it from the CPU."""
    return tensor.dim() == 0 and not tensor.is_complex()


def objection_to(
    tensor: torch.Tensor, fuses_gpus: bool = False, beside: Sequence[torch.Tensor] = ()
) -> str | None:
    """Why no kernel can read or write such a tensor, if none can. `beside` are its op's others."""
    if not is_dense(tensor):
        kind = type(tensor).__name__ if tensor.layout == torch.strided else tensor.layout
        return f"a tensor is not plain and dense ({kind})"
    device = tensor.device
    if tensor.is_cpu and is_number(tensor):
        device = next((x.device for x in beside if not x.is_cpu), device)
    if objection := devices.objection_to(device, fuses_gpus):
        return objection
    if tensor.dtype not in PART_DTYPES:
        return f"kernels have no {tensor.dtype}"
    return None
