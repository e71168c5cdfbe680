"""Replaces the higher-order ops that give wrong gradients unless AOTAutograd traces them."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._dynamo.exc import SkipFrame
from torch._ops import HigherOrderOperator

from spotweld._dynamo import functions
from spotweld._dynamo.checkpoints import inner_checkpoint
from spotweld._torch.dispatch_state import DispatchState
from spotweld._torch.examples import example_of, tensors_in
from spotweld._torch.probe import Prober

Function = Callable[..., Any]
Compile = Callable[[fx.GraphModule], Function]

# Programs call these in eager too, so they do in a graph just what they would do there.
_AS_IN_EAGER = frozenset(
    "cond while_loop map_impl scan associative_scan flex_attention wrap wrap_with_autocast"
    " wrap_with_set_grad_enabled hints_wrapper".split()
)


class Traced:
    """Runs a graph in PyTorch as it is now, whatever later happens to its nodes."""

    def __init__(self, module: fx.GraphModule) -> None:
        self._module, self._graph = module, fx.Graph()
        self._graph.output(self._graph.graph_copy(module.graph, {}))
        self._bodies = {
            body: Traced(body) for node in module.graph.nodes for body in _bodies_of(module, node)
        }

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)

    @functools.cached_property
    def _function(self) -> Function:
        for node in self._graph.nodes:
            bodies = _bodies_of(self._module, node)
            if target := bodies and _replacement(node, bodies, lambda x: (self._bodies[x],) * 2):
                node.target = target
        return fx.GraphModule(self._module, self._graph).forward


def replacements(module: fx.GraphModule, compile: Compile) -> dict[fx.Node, Function]:
    """What to call in place of each such node's target.

    Leaves the whole frame to eager, which has no such op, rather than guess what one does.
    """
    targets: dict[fx.Node, Function] = {}

    @functools.cache  # Compiling changes a body, which several nodes may share.
    def both_ways(body: fx.GraphModule) -> tuple[Function, Function]:
        traced = Traced(body)
        with torch.set_grad_enabled(dispatch_state.records_gradients):
            return compile(body), traced

    with DispatchState() as dispatch_state:
        for node in module.graph.nodes:
            dispatch_state.follow(node)
            if not (bodies := _bodies_of(module, node)):
                continue
            if target := _replacement(node, bodies, both_ways):
                targets[node] = target
            elif dispatch_state.records_gradients and _may_go_wrong(node, bodies):
                raise SkipFrame(f"Spotweld does not know how {node.target} is differentiated")
    return targets


def _bodies_of(module: fx.GraphModule, node: fx.Node) -> list[fx.GraphModule]:
    if not isinstance(node.target, HigherOrderOperator):
        return []
    names = (str(x.target) for x in node.all_input_nodes if x.op == "get_attr")
    attributes = (operator.attrgetter(name)(module) for name in names)
    return [x for x in attributes if isinstance(x, fx.GraphModule)]


def _replacement(
    node: fx.Node,
    bodies: list[fx.GraphModule],
    both_ways: Callable[[fx.GraphModule], tuple[Function, ...]],
) -> Function | None:
    """`both_ways` gives a body compiled, and as it was traced."""
    op: Any = node.target
    match op.__name__:
        case "tag_activation_checkpoint":
            return inner_checkpoint(*both_ways(bodies[0]))
        case "autograd_function_apply" if functions.can_replace(node):
            return functions.function_call(op, *bodies)
        case "invoke_subgraph":
            return _inlined(both_ways(bodies[0])[0])
        case "register_hook":
            return _register_hook
    return None


def _register_hook(tensor: torch.Tensor, body: fx.GraphModule, *free: Any) -> torch.Tensor:
    """Autograd passes None for an unused result of a region, which no traced body expects."""
    tensor.register_hook(lambda gradient: None if gradient is None else body(gradient, *free))
    return tensor


def _inlined(function: Function) -> Function:
    """The op's backward pass would run the body again, with other random numbers."""

    def nested_region(body: fx.GraphModule, identifier: str | None, *args: Any) -> Any:
        return function(*args)

    return nested_region


def _may_go_wrong(node: fx.Node, bodies: list[fx.GraphModule]) -> bool:
    """It might recompute with other random numbers, or be a Function with no second derivative."""
    name = getattr(node.target, "__name__", None)
    if name in _AS_IN_EAGER or not any(x.requires_grad for x in tensors_in(example_of(node))):
        return False
    graphs = (x.graph for body in bodies for x in body.modules() if isinstance(x, fx.GraphModule))
    return name == "autograd_function_apply" or any(map(_may_draw, graphs))


def _may_draw(graph: fx.Graph) -> bool:
    prober = Prober(graph)
    ops = (
        x
        for x in graph.nodes
        if x.op.startswith("call") and any(True for _ in tensors_in(example_of(x)))
    )
    try:
        return any(prober.probe(node).may_draw for node in ops)
    except Exception:  # Fake tensors raise every kind.
        return True
