"""Runs Dynamo's graph on fake tensors, and writes down the ATen ops that autograd and torch.func
turn it into. The result has no derivative left in it, so forward and derivative fuse, and it can be
differentiated like any other graph.
"""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._C import _functorch
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload, OpOverloadPacket
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from spotweld._dynamo.survey import METADATA_OPS, name_of
from spotweld._dynamo.symbols import Symbols
from spotweld._torch.dispatch_state import DispatchState
from spotweld._torch.examples import (
    SYMBOLIC,
    example_of,
    is_dense,
    sizes_of,
    storage_of,
    tensors_in,
)
from spotweld._torch.probe import fake_mode_of, operands_of

aten = torch.ops.aten

_library = torch.library.Library("spotweld", "FRAGMENT")
_library.define("detached_copy(Tensor self) -> Tensor")
_library.impl("detached_copy", lambda x: x.detach().clone(), "CompositeImplicitAutograd")

# What a graph may call without returning a tensor, since all of its effect shows in the trace.
_SWITCHES = frozenset(
    "_enter_autocast _exit_autocast _enter_dual_level _exit_dual_level _log_api_usage_once"
    " _maybe_load_decompositions _saved_tensors_hooks_disable _saved_tensors_hooks_enable"
    " _set_fwd_grad_enabled _set_grad_enabled set_autocast_cache_enabled".split()
)
_ALIASES = (aten.detach.default, aten.lift_fresh.default)
_PRODUCTS = frozenset("bmm mm mul mv".split())
_LINEAR_IN_FIRST = frozenset("clone neg sigmoid_backward tanh_backward".split())
_RESHAPES_IN_PLACE = frozenset("squeeze_ t_ transpose_ unsqueeze_".split())
# PyTorch's kernels differ in which unwanted gradients they give. Ours leave out what is not used.
_GIVE_ALL = frozenset(
    "convolution_backward grid_sampler_2d_backward grid_sampler_3d_backward".split()
)
_LONGEST_ATTENTION = 512  # Past this, its saved scores would outweigh all else.


class AtenTrace(NamedTuple):
    module: fx.GraphModule
    records_gradients: bool  # Otherwise it must run without them.
    marked: list[int]  # The arguments on which `requires_grad_` must be called first.


class _Untraceable(Exception):
    pass


def trace_to_aten(module: fx.GraphModule) -> AtenTrace | None:
    """None if the graph does anything that a list of ATen ops cannot."""
    if not all(map(_is_traceable, module.graph.nodes)):
        return None
    # Only PyTorch's Python forms of some ops take symbolic sizes. They are slower to run.
    is_symbolic = any(isinstance(example_of(x), torch.SymInt) for x in module.graph.nodes)
    try:
        with (
            fake_mode_of(module.graph),
            enable_python_dispatcher() if is_symbolic else contextlib.nullcontext(),
            DispatchState(),
            torch.set_grad_enabled(torch.is_grad_enabled()),
        ):
            return _Tracer(module).run()
    except Exception:  # Fake tensors raise every kind.
        return None


def _is_traceable(node: fx.Node) -> bool:
    example, name = example_of(node), name_of(node)
    if node.op == "placeholder":
        return isinstance(example, SYMBOLIC) or is_dense(example)
    if node.op == "call_method":
        return "hook" not in name and name not in ("retain_grad", "detach_")
    if node.op == "output" or name in _SWITCHES or node.target is torch.autograd.grad:
        return True
    owner = getattr(node.target, "__objclass__", node.target)
    package = getattr(owner, "__module__", None) or ""
    if "_functorch" in package or package in ("_operator", "builtins", "math", forward_ad.__name__):
        return True
    is_op = isinstance(node.target, OpOverload | OpOverloadPacket) or (
        package.split(".")[0] == "torch" and not package.startswith(("torch._dynamo", "torch.ops"))
    )
    has_value = isinstance(example, SYMBOLIC) or any(True for _ in tensors_in(example))
    return node.op == "call_function" and is_op and has_value


class _Tracer(TorchDispatchMode):
    """A detached tensor shares its node with the original, since autograd detaches what it saves
    and gives the history back later. A gradient is cut where a tensor without one is used.
    """

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__()
        self._module, self._graph, self._symbols = module, fx.Graph(), Symbols()
        self._meta: dict[str, Any] = {}  # Of the node that is running.
        # Keyed by identity, so the tensors are kept alive too.
        self._nodes: dict[int, tuple[torch.Tensor, fx.Node]] = {}
        self._inputs: dict[int, torch.Tensor] = {}
        self._detached: set[int] = set()  # Autograd may give these a history.
        self._cut_off: set[int] = set()  # Views that have no part in their base's history.
        # By storage.
        self._tracked: dict[int, list[torch.Tensor]] = {}  # What may have got a history.
        self._written: set[int] = set()
        self._zeros: set[int] = set()
        self._views: list[tuple[fx.Node, int]] = []
        self._cuts: list[fx.Node] = []
        self._has_untracked_writes = False
        self._just_made: object = None  # By a factory, which detaches it on its way out.
        self._outer_grad_mode = torch.is_grad_enabled()

    def run(self) -> AtenTrace:
        inputs = self._module.graph.find_nodes(op="placeholder")
        values = {x: self._add_input(x) for x in inputs}
        try:
            self._interpret(values)
        finally:
            _leave_transforms()
        results = fx.map_arg(self._module.graph.output_node().args[0], values.__getitem__)
        observed = [x for x in tree_leaves(results) if isinstance(x, torch.Tensor)]
        observed += self._inputs.values()
        if any(map(self._is_inner_leaf, observed)):
            raise _Untraceable
        records = not all(x.is_leaf for x in observed)
        if torch.is_grad_enabled() != self._outer_grad_mode:
            raise _Untraceable
        if records and self._has_untracked_writes:
            raise _Untraceable
        output = self._graph.output(tree_map(self._result, results))
        self._tidy(records)
        with torch._C._DisableAutocast(), torch.set_grad_enabled(records):
            _add_examples(self._graph)
        # A result's only history may be a leaf that the graph makes, which the trace has cut off.
        for ours, theirs in zip(tree_leaves(output.args[0]), tree_leaves(results), strict=True):
            if (
                isinstance(theirs, torch.Tensor)
                and theirs.requires_grad > example_of(ours).requires_grad
            ):
                raise _Untraceable
        marked = [i for i, x in enumerate(inputs) if _is_marked(x)]
        return AtenTrace(fx.GraphModule(self._module, self._graph), records, marked)

    def _add_input(self, original: fx.Node) -> Any:
        node, example = self._graph.node_copy(original), example_of(original)
        self._symbols.note(example, node)
        if not isinstance(example, torch.Tensor):
            return example
        is_tracked = original.meta["grapharg"].example.requires_grad or _is_marked(original)
        tensor = example.detach().requires_grad_(is_tracked)
        node.meta["example_value"] = example.detach().requires_grad_(is_tracked)
        self._nodes[id(tensor)], self._inputs[id(tensor)] = (tensor, node), tensor
        if tensor.requires_grad:
            self._tracked.setdefault(storage_of(tensor), []).append(tensor)
        return tensor

    def _interpret(self, values: dict[fx.Node, Any]) -> None:
        calls = (x for x in self._module.graph.nodes if x.op.startswith("call"))
        with self, torch.autograd.set_multithreading_enabled(False):
            for node in calls:
                self._meta = {x: node.meta.get(x) for x in ("stack_trace", "nn_module_stack")}
                with _attention_route(node):
                    values[node] = _call(node, values)

    def __torch_dispatch__(
        self, op: OpOverload, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        if op in _ALIASES:
            return self._alias(op, args[0])
        if "output_mask" in (operands := operands_of(op, args, kwargs)) and op.namespace == "aten":
            mask = [i == 0 or x or name in _GIVE_ALL for i, x in enumerate(operands["output_mask"])]
            args = (*args[:-1], mask)
            if op is aten.convolution_backward.default:
                args = (*args[:3], [args[0].shape[1]], *args[4:])  # The sizes of a bias.
        result = op(*args, **kwargs)
        results = list(tensors_in(result))
        if any(x.is_meta for x in results) or not (results or op._schema.is_mutable):
            if torch.Tag.data_dependent_output in op.tags or "assert" in name:
                raise _Untraceable
            return result  # A question about sizes.
        if not all(map(is_dense, results)) or free_unbacked_symbols(results):
            raise _Untraceable
        if name in METADATA_OPS:
            if name not in _RESHAPES_IN_PLACE or id(args[0]) in self._inputs:
                raise _Untraceable
            op = getattr(
                getattr(aten, name[:-1]), "int" if name == "transpose_" else op._overloadname
            )
        self._add_call(op, args, kwargs, result)
        self._just_made = (
            result if "pin_memory" in operands and "to" not in name.split("_") else None
        )
        return result

    def _alias(self, op: OpOverload, x: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = op(x)
        if id(x) in self._nodes:
            self._nodes[id(result)] = result, self._nodes[id(x)][1]
            if x is not self._just_made:
                (self._cut_off if id(x) in self._cut_off else self._detached).add(id(result))
            return result
        # A literal, such as torch.tensor([1, 2]).
        name = f"spotweld_literal_{len(self._nodes)}"
        setattr(self._module, name, x)
        constant = self._graph.get_attr(name)
        constant.meta["example_value"] = result.detach()
        self._nodes[id(result)] = result, self._node(aten.clone.default, (constant,))
        return result

    def _add_call(self, op: OpOverload, args: Any, kwargs: Any, result: object) -> None:
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        is_tracked = any(
            self._passes_gradient(x) and storage_of(x) in self._tracked for x in tensors
        )
        written = list(_written_by(op, args, kwargs))
        is_view = op.is_view or op is aten._unsafe_view.default

        def operand(x: Any) -> Any:
            if not isinstance(x, torch.Tensor):
                return self._number(x)
            node = self._nodes[id(x)][1]
            if is_view or any(x is each for each in written) or not self._needs_cut(x):
                return node
            self._cuts.append(self._node(torch.ops.spotweld.detached_copy.default, (node,)))
            return self._cuts[-1]

        for x in written:
            self._has_untracked_writes |= not self._passes_gradient(x) and (
                is_tracked or self._shares_history(x)
            )
            self._written.add(storage_of(x))
            self._zeros.discard(storage_of(x))
        if isinstance(result, torch.Tensor) and self._gives_zeros(op, args):
            sizes = tree_map(self._number, list(result.shape))
            like = {"dtype": result.dtype, "device": result.device}
            self._nodes[id(result)] = result, self._node(aten.zeros.default, (sizes,), like)
            self._zeros.add(storage_of(result))
            return
        node = self._node(op, *tree_map(operand, (args, kwargs)))
        if op in (aten.view.default, aten._unsafe_view.default):
            self._views.append((node, storage_of(args[0])))
        parts: Any = result if isinstance(result, tuple | list) else [result]
        for position, x in enumerate(parts):
            if x is None:
                continue
            part = self._node(operator.getitem, (node, position)) if parts is result else node
            self._nodes[id(x)] = x, part
            if is_tracked:
                self._tracked.setdefault(storage_of(x), []).append(x)
            if is_view and not self._passes_gradient(args[0]):
                self._cut_off.add(id(x))

    def _gives_zeros(self, op: OpOverload, args: Any) -> bool:
        """Forward mode gives each weight a tangent of zeros, which must not cost a product."""
        name = op.overloadpacket.__name__
        factors = args[: 2 if name in _PRODUCTS else int(name in _LINEAR_IN_FIRST)]
        return op is aten._efficientzerotensor.default or any(
            storage_of(x) in self._zeros for x in tensors_in(factors)
        )

    def _passes_gradient(self, x: torch.Tensor) -> bool:
        is_cut = id(x) in self._cut_off or (id(x) in self._detached and x.grad_fn is None)
        return torch.is_grad_enabled() and not is_cut

    def _is_inner_leaf(self, x: torch.Tensor) -> bool:
        """Its gradient is of use only inside the graph."""
        return x.requires_grad and x.is_leaf and id(x) not in self._inputs

    def _needs_cut(self, x: torch.Tensor) -> bool:
        return not self._passes_gradient(x) and self._shares_history(x)

    def _shares_history(self, x: torch.Tensor) -> bool:
        return any(each.requires_grad for each in self._tracked.get(storage_of(x), ()))

    def _number(self, x: Any) -> Any:
        if not isinstance(x, SYMBOLIC):
            return x
        expr = x.node.expr
        return self._symbols.node_for(expr, self._graph) if expr.free_symbols else x.node.hint

    def _result(self, x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return self._number(x)
        node = self._nodes[id(x)][1]
        if not x.requires_grad and self._shares_history(x):
            is_alias = any(storage_of(x) == storage_of(each) for each in self._inputs.values())
            node = self._node(aten.detach.default, (node,))
            self._cuts += [] if is_alias else [node]
        return node

    def _node(self, target: Any, args: Any, kwargs: Any = None) -> fx.Node:
        node = self._graph.call_function(target, tuple(args), kwargs)
        node.meta |= self._meta
        return node

    def _tidy(self, records: bool) -> None:
        # Real strides may not be the fake ones, and only a write can tell a copy from a view.
        for node, storage in self._views:
            if storage not in self._written:
                node.target = aten.reshape.default
        for cut in () if records else self._cuts:
            cut.replace_all_uses_with(cut.all_input_nodes[0])
        self._graph.eliminate_dead_code()


def _attention_route(node: fx.Node) -> contextlib.AbstractContextManager[object]:
    """Short attention is traced as products, which have kernels and derivatives of any order."""
    examples = (x for input in node.all_input_nodes for x in tensors_in(example_of(input)))
    is_short = "attention" in name_of(node) and all(
        size <= _LONGEST_ATTENTION for x in examples if x.dim() > 2 for size in sizes_of(x)[:-1]
    )
    return sdpa_kernel(SDPBackend.MATH) if is_short else contextlib.nullcontext()


def _is_marked(input: fx.Node) -> bool:
    """Whether the graph makes it require a gradient. It must do so before any other use."""
    users = (x for x in sorted(input.users) if name_of(x) not in ("size", "stride"))
    marks = [name_of(x) == "requires_grad_" for x in users]
    if any(marks) and not marks[0]:
        raise _Untraceable
    return any(marks)


def _call(node: fx.Node, values: dict[fx.Node, Any]) -> Any:
    args: Any
    args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
    if isinstance(node.target, str):
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)


def _leave_transforms() -> None:
    """After a failure inside some."""
    if _functorch.peek_interpreter_stack() is None:
        return
    _functorch.pop_dynamic_layer_stack_and_undo_to_depth(0)
    _functorch.set_inplace_requires_grad_allowed(False)
    torch._C._autograd._saved_tensors_hooks_enable()
    while forward_ad._current_level >= 0:
        forward_ad.exit_dual_level()


def _written_by(op: OpOverload, args: Any, kwargs: Any) -> Iterator[torch.Tensor]:
    operands = operands_of(op, args, kwargs)
    for parameter in op._schema.arguments:
        is_statistic = parameter.name.startswith("running_") and operands.get("training")
        if is_statistic or (parameter.alias_info and parameter.alias_info.is_write):
            yield from tensors_in(operands[parameter.name])


def _add_examples(graph: fx.Graph) -> None:
    values = {x: example_of(x) for x in graph.nodes if not x.op.startswith("call")}
    for node in graph.nodes:
        if node.op.startswith("call"):
            node.meta["example_value"] = values[node] = _call(node, values)
