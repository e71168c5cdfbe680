"""Corrects how Dynamo traces `backward` and `requires_grad_`, for our backends alone."""

import functools
from typing import Any

from torch._dynamo import config
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.source import AttrSource
from torch._dynamo.variables import TensorVariable

from spotweld._dynamo.uncaptured import is_ours

_LEAK_CHECK = "_check_requires_grad_intermediate_outputs"


@functools.cache
def install() -> None:
    if not hasattr(OutputGraph, _LEAK_CHECK):  # An older Dynamo traces neither.
        return
    call_method, check_leaks = TensorVariable.call_method, getattr(OutputGraph, _LEAK_CHECK)

    def our_call_method(self: Any, tx: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name == "backward" and _applies(tx.output) and not _guard_leaves(tx, args, kwargs):
            with config.patch(trace_autograd_ops=False):  # It then breaks the graph.
                return call_method(self, tx, name, args, kwargs)
        marks_input = name == "requires_grad_" and self.source and not self.requires_grad
        if marks_input and _applies(tx.output) and _turns_on(args, kwargs):
            return _mark_input(self, tx)
        return call_method(self, tx, name, args, kwargs)

    def our_check_leaks(self: OutputGraph, *args: Any) -> None:
        if not _applies(self):
            check_leaks(self, *args)

    TensorVariable.call_method = our_call_method  # type: ignore[method-assign]
    setattr(OutputGraph, _LEAK_CHECK, our_check_leaks)


def _applies(graph: OutputGraph) -> bool:
    return config.trace_autograd_ops and is_ours(graph.compiler_fn)


def _turns_on(args: Any, kwargs: Any) -> bool:
    return all(x.as_python_constant() is True for x in (*args, *kwargs.values()))


def _guard_leaves(tx: Any, args: Any, kwargs: Any) -> bool:
    """Whether `backward` only fills the `.grad` of the graph's inputs, as Dynamo takes it to.

    It would stop at an input that has a history, as a loss has after a graph break. It would also
    ignore `create_graph`, and the hooks that wait for a `.grad`.
    """
    creates_graph = args[2] if len(args) > 2 else kwargs.get("create_graph")
    if creates_graph is not None and creates_graph.as_python_constant():
        return False
    inputs = tx.output.input_source_to_var.items()
    tracked = {at: x for at, x in inputs if isinstance(x, TensorVariable) and x.requires_grad}
    for variable in tracked.values():
        tensor = variable.as_proxy().node.meta["grapharg"].example
        if not tensor.is_leaf or tensor._post_accumulate_grad_hooks is not None:
            return False
    for source in tracked:
        install_guard(AttrSource(source, "is_leaf").make_guard(GuardBuilder.CONSTANT_MATCH))
        hooks = AttrSource(source, "_post_accumulate_grad_hooks")
        install_guard(hooks.make_guard(GuardBuilder.NONE_MATCH))
    return True


def _mark_input(variable: Any, tx: Any) -> Any:
    """Dynamo refuses to mark an input, or to return what depends on a tensor that it marked. That
    is for the sake of AOTAutograd, which would drop the mark. Our graphs keep it.
    """
    variable.as_proxy().node.meta["example_value"].requires_grad_()
    tx.output.create_proxy("call_method", "requires_grad_", (variable.as_proxy(),), {})
    variable.requires_grad = True
    return variable
