"""Finds the op at which a program starts to differ, by comparing beginnings of its graphs."""

import bisect
import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from spotweld._dynamo.host_graph import location_of
from spotweld._dynamo.survey import name_of
from spotweld._explain.explainer import Explainer, compile_apart
from spotweld._torch.examples import tensors_in
from spotweld.testing._compare import first_difference
from spotweld.testing._copies import Copier
from spotweld.testing._observe import Call, observe
from spotweld.testing._subjects import Subject

# Each graph that a program runs, with the arguments that it gets in eager.
Graphs = list[tuple[fx.GraphModule, Call]]


def describe_culprit(subject: Subject, call: Call) -> str:
    graphs: Graphs = []
    record = _record_python if subject.is_python else _record_script
    with contextlib.suppress(Exception):  # That may be the very difference.
        observe(record(subject.eager, call, graphs), call, call.highest_order())
    for module, inputs in graphs:
        if found := _search(module, inputs):
            node, difference = found
            place = f", at {location_of(node)}" if subject.is_python and location_of(node) else ""
            return f"The first op that diverges is {name_of(node)}{place}: {difference}"
    return "No op diverges when its graph is compiled again, so look at how it is traced or called"


def _record_python(program: Callable[..., Any], call: Call, graphs: Graphs) -> Callable[..., Any]:
    def backend(module: fx.GraphModule, examples: Sequence[object]) -> Callable[..., Any]:
        def run(*inputs: object) -> Any:
            graphs.append((module, Call(Copier().copy(inputs), {}, {})))
            return module(*inputs)

        return run

    return compile_apart(program, backend)


def _record_script(program: Callable[..., Any], call: Call, graphs: Graphs) -> Callable[..., Any]:
    """Dynamo cannot see into a script, so this traces the ATen calls that it makes."""

    def run(*args: Any, **kwargs: Any) -> None:
        leaves, structure = tree_flatten((args, kwargs))

        def flat(*inputs: Any) -> list[torch.Tensor]:
            args, kwargs = tree_unflatten(inputs, structure)
            return list(tensors_in(tree_leaves(program(*args, **kwargs))))

        before = Call(Copier().copy(tuple(leaves)), {}, call.state)
        graphs.append((make_fx(flat)(*leaves), before))

    return run


def _search(module: fx.GraphModule, call: Call) -> tuple[fx.Node, str] | None:
    ops = [node for node in module.graph.nodes if node.op.startswith("call") and _is_op(node)]

    @functools.cache
    def difference_after(position: int) -> str | None:
        beginning = _beginning(module, ops[position])
        try:
            return first_difference(beginning, compile_apart(beginning, Explainer()), call)
        except Exception:  # It raises in eager too.
            return None

    last = len(ops) - 1
    if not ops or not difference_after(last):
        return None
    first = bisect.bisect(range(last), False, key=lambda at: bool(difference_after(at)))
    return ops[first], str(difference_after(first))


def _has_tensors(node: fx.Node) -> bool:
    return any(True for _ in tensors_in(node.meta.get("example_value", node.meta.get("val"))))


def _is_op(node: fx.Node) -> bool:
    return any(map(_has_tensors, (node, *node.all_input_nodes)))


def _beginning(module: fx.GraphModule, last: fx.Node) -> Callable[..., Any]:
    """Stops after `last`, and returns only what the rest needs, so that it fuses alike."""
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for node in module.graph.nodes:
        # Later nodes that touch no tensor put grad mode and autocast back.
        restores = not _is_op(node) and all(x in copies for x in node.all_input_nodes)
        if node.op != "output" and (node <= last or restores or node.op == "placeholder"):
            copies[node] = graph.node_copy(node, copies.__getitem__)
    needed = {
        node.name: copy
        for node, copy in copies.items()
        if node.op.startswith("call") and _has_tensors(node)
        if node is last or any(user not in copies for user in node.users)
    }
    graph.output(needed)
    return fx.GraphModule(module, graph).forward
