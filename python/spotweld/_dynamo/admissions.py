"""Lets Dynamo capture sparse matrices and recurrent layers, where Spotweld has a use for them.

Any other op on a sparse tensor breaks the graph, so PyTorch's fake sparse tensors run nothing.
"""

import functools
from contextvars import ContextVar
from typing import Any

from torch._dynamo import utils
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, CallFunctionNoArgsSource
from torch._dynamo.variables import builder, tensor
from torch.utils._pytree import tree_leaves

from spotweld._dynamo import sparse
from spotweld._dynamo.survey import name_of
from spotweld._torch import recurrences

is_on = ContextVar("admissions", default=False)


@functools.cache
def install() -> None:
    break_graph, run_node = builder.unimplemented, utils.run_node  # type: ignore[attr-defined]
    wrap_tensor = builder.VariableBuilder.wrap_tensor

    def leave(reason: str) -> None:
        break_graph(gb_type="Left to PyTorch", context="", explanation=reason, hints=[])

    def refuse(*args: Any, **kwargs: Any) -> None:
        is_sparse = kwargs.get("gb_type", "").startswith("Attempted to wrap sparse Tensor")
        if not (is_sparse and is_on.get()):
            break_graph(*args, **kwargs)

    def wrap(self: Any, value: Any) -> Any:
        if not (is_on.get() and (sparse.is_sparse(value) or sparse.is_sparse(value._base))):
            return wrap_tensor(self, value)
        if value._is_view() or not value.is_leaf:
            leave("Dynamo takes no view of a sparse tensor, and none that has a history")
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
        name = name_of(node)
        result: object
        is_ours = node.op == "call_method" or _is_built_in(node.target)
        if any(map(sparse.is_sparse, tree_leaves((args, kwargs)))):
            result = sparse.example_for(name, args) if is_ours and not kwargs else None
        elif is_ours and name in recurrences.NAMES:
            result = recurrences.example_for(args)
        else:
            result = run_node(tracer, node, args, kwargs, module)
            if not any(map(sparse.is_sparse, tree_leaves(result))):
                return result
            result = None
        if result is None:
            leave(f"PyTorch runs this call of {name}, on sparse tensors or a recurrent layer")
        return result

    builder.unimplemented = tensor.unimplemented = refuse  # type: ignore[attr-defined, assignment]
    builder.VariableBuilder.wrap_tensor = wrap  # type: ignore[method-assign]
    utils.run_node = run  # type: ignore[assignment]


def _is_built_in(function: object) -> bool:
    """A user's own op may have any name."""
    return isinstance(function, type(len))
