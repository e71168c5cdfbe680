"""Lets Dynamo capture sparse matrices and recurrent layers, where Spotweld has a use for them.

Any other op on a sparse tensor breaks the graph, so PyTorch's fake sparse tensors run nothing.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch._dynamo import utils
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, CallFunctionNoArgsSource
from torch._dynamo.variables import (
    TorchInGraphFunctionVariable,
    builder,
    builtin,
    functions,
    tensor,
)
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from spotweld._dynamo import sparse_examples
from spotweld._dynamo.survey import name_of
from spotweld._torch import recurrences
from spotweld._torch.sparse_matrix import is_sparse

is_on = ContextVar("admissions", default=False)


@functools.cache
def install() -> None:
    break_graph, run_node = builder.unimplemented, utils.run_node  # type: ignore[attr-defined]
    wrap_tensor = builder.VariableBuilder.wrap_tensor

    def leave(reason: str) -> None:
        break_graph(gb_type="Left to PyTorch", context="", explanation=reason, hints=[])

    def refuse(*args: Any, **kwargs: Any) -> None:
        is_admitted = kwargs.get("gb_type", "").startswith("Attempted to wrap sparse Tensor")
        if not (is_admitted and is_on.get()):
            break_graph(*args, **kwargs)

    def wrap(self: Any, value: Any) -> Any:
        if not (is_on.get() and (is_sparse(value) or is_sparse(value._base))):
            return wrap_tensor(self, value)
        if value._is_view():
            leave("Dynamo takes no view of a sparse tensor")
        variable = wrap_tensor(self, value)
        # Dynamo's own guard expects strides, and takes all the compressed layouts for one.
        guarded = self.tx.output.input_source_to_sizes_strides.get(self.source, {})
        guarded["stride"] = (None,) * value.dim()
        dense_dims = CallFunctionNoArgsSource(AttrSource(self.source, "dense_dim"))
        for source in AttrSource(self.source, "layout"), dense_dims:
            install_guard(source.make_guard(GuardBuilder.EQUALS_MATCH))
        return variable

    def run(tracer: Any, node: Any, args: Any, kwargs: Any, module: Any) -> Any:
        if not is_on.get():
            return run_node(tracer, node, args, kwargs, module)
        name = sparse_examples.op_name(node)
        result: object
        if name in sparse_examples.CONSTRUCTORS or any(map(is_sparse, tree_leaves((args, kwargs)))):
            result = sparse_examples.example_for(name, args, kwargs)
        elif name == "_pad_packed_sequence":  # Its sizes depend on data, and its fake may raise.
            result = None
        elif name == "getitem" and _picks_by_several_numbers(args[1]):
            leave("Dynamo cannot index by several tensors that have no dimensions")
        elif name in recurrences.NAMES:
            result = recurrences.example_for(args)
        else:
            result = run_node(tracer, node, args, kwargs, module)
            if not any(map(is_sparse, tree_leaves(result))):
                return result
            result = None
        if result is None:
            leave(f"PyTorch runs this call of {name_of(node)}, on sparse tensors or sequences")
        return result

    for module in builder, builtin, tensor:
        vars(module)["unimplemented"] = refuse
    builder.VariableBuilder.wrap_tensor = wrap  # type: ignore[method-assign]
    utils.run_node = run  # type: ignore[assignment]
    method: Any = functions.UserMethodVariable
    method.call_function = _checking_states(method.call_function)
    for name in "SkipFunctionVariable", "SparseTensorCreationSkipVariable":
        if skipped := getattr(functions, name, None):
            skipped.call_function = _constructing(skipped.call_function)


def _constructing(skip: Callable[..., Any]) -> Callable[..., Any]:
    constructors = [getattr(torch, name) for name in sparse_examples.CONSTRUCTORS]

    def call_function(self: Any, *call: Any) -> Any:
        if is_on.get() and any(self.value is each for each in constructors):
            return TorchInGraphFunctionVariable(self.value).call_function(*call)
        return skip(self, *call)

    return call_function


def _checking_states(inline: Callable[..., Any]) -> Callable[..., Any]:
    """The batch size of packed sequences is read from a tensor, so no guard can compare it."""

    def call_function(self: Any, tracer: Any, args: Any, kwargs: Any) -> Any:
        is_check = is_on.get() and getattr(self, "fn", None) is torch.nn.RNNBase.check_hidden_size
        if is_check and not kwargs and _is_read_from_data(args[1].unpack_var_sequence(tracer)[1]):
            check: Any = _check_state
            return functions.UserFunctionVariable(check).call_function(tracer, args[:2], {})
        return inline(self, tracer, args, kwargs)

    return call_function


def _is_read_from_data(size: Any) -> bool:
    return bool(free_unbacked_symbols(getattr(size, "sym_num", 0)))


def _check_state(state: torch.Tensor, expected: tuple[int, int, int]) -> None:
    torch._check(state.dim() == 3)
    for dim in range(3):
        torch._check(state.size(dim) == expected[dim])


def _picks_by_several_numbers(index: object) -> bool:
    parts = index if isinstance(index, tuple) else ()
    return sum(isinstance(x, torch.Tensor) and x.dim() == 0 for x in parts) > 1
