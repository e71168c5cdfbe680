"""Reads the graphs of torch.export."""

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from spotweld import _core
from spotweld._dynamo.host_graph import location_of
from spotweld._torch.sparse_matrix import is_sparse
from spotweld._torchscript import host, sparse_products
from spotweld._torchscript.graph import Block, Builder, Parameter
from spotweld._torchscript.shortcut import add_shortcut

# Python's operators that the executor knows. It calls them itself for what it cannot do exactly.
_OPERATORS: dict[object, str] = {
    operator.getitem: "aten::__getitem__",
    bool: "aten::Bool",
    torch.sym_min: "prim::min",
    torch.sym_max: "prim::max",
} | {
    getattr(operator, name): f"operator::{name}"
    for name in "add sub mul truediv floordiv mod neg eq ne lt le gt ge".split()
}


def replace_body(
    module: fx.GraphModule, caller: Callable[[_core.Source], Callable[..., Any]]
) -> None:
    """Leaves the module to check and flatten its arguments and to read its parameters, as it did.

    All its ops become one call of `caller(source)`.
    """
    graph = module.graph
    ops = [node for node in graph.nodes if node.op == "call_function"]
    inputs = [node for node in graph.nodes if node.op in ("placeholder", "get_attr")]
    output = graph.output_node()
    builder = Builder()
    with builder.block(len(inputs)) as body:
        reader = _Reader(builder, module, dict(zip(inputs, body.parameters, strict=True)))
        body.results = [reader.run(ops, output)]
    parameters = [Parameter(node.name, is_weight=node.op == "get_attr") for node in inputs]
    run = caller(builder.finish("forward", parameters, body))

    def spotweld_call(*arguments: object) -> Any:
        return run(*arguments)

    with graph.inserting_before(output):
        call = graph.call_function(spotweld_call, tuple(inputs))
        results: Any = output.args[0]
        picks = [graph.call_function(operator.getitem, (call, i)) for i in range(len(results))]
    output.args = (tuple(picks),)
    for node in reversed(ops):
        graph.erase_node(node)
    module.recompile()
    add_shortcut(module, inputs, run)


class _Reader:
    def __init__(
        self, builder: Builder, module: fx.GraphModule, variables: dict[fx.Node, int]
    ) -> None:
        self._builder, self._module, self._variables = builder, module, variables

    def run(self, nodes: Sequence[fx.Node], output: fx.Node) -> int:
        for node in nodes:
            if node.op == "get_attr":
                self._variables[node] = self._builder.constant(self._attribute(node))
            elif node.op == "call_function":
                self._variables[node] = self._call(node)
        return self._value(output.args[0])

    def _attribute(self, node: Any) -> Any:
        return operator.attrgetter(node.target)(self._module)

    def _value(self, given: Any, encode: Callable[[object], object] = lambda x: x) -> int:
        if isinstance(given, fx.Node):
            return self._variables[given]
        if isinstance(given, list | tuple):
            kind = "prim::ListConstruct" if isinstance(given, list) else "prim::TupleConstruct"
            return self._builder.add(kind, [self._value(each, encode) for each in given])[0]
        if isinstance(given, dict):
            pairs = [self._value(each) for pair in given.items() for each in pair]
            return self._builder.add("prim::DictConstruct", pairs)[0]
        return self._builder.constant(encode(given))

    def _values(self, given: Sequence[Any]) -> list[int]:
        return [self._value(each) for each in given]

    def _inline(self, subgraph: Any, arguments: Sequence[int]) -> int:
        module = self._attribute(subgraph)
        parameters = module.graph.find_nodes(op="placeholder")
        reader = _Reader(self._builder, module, dict(zip(parameters, arguments, strict=True)))
        return reader.run(module.graph.nodes, module.graph.output_node())

    def _call(self, node: fx.Node) -> int:
        target: Any = node.target
        args: Any = node.args
        if isinstance(target, OpOverload):
            return self._op(node, target)
        if target is torch.ops.higher_order.cond:
            return self._cond(*args)
        if target is torch.ops.higher_order.while_loop and not node.kwargs:
            return self._while_loop(*args)
        if target is torch.ops.higher_order.wrap_with_set_grad_enabled:
            return self._within(torch.set_grad_enabled, args[:1], args[1], args[2:])
        if target is torch.ops.higher_order.wrap_with_autocast:
            return self._within(torch.autocast, args[:4], args[4], args[5:])
        if node.kwargs:
            operands = self._values([args, node.kwargs])
            callee = functools.partial(_apply, target)
            return self._builder.add(f"python::{target.__name__}", operands, callee=callee)[0]
        return self._python(target, self._values(args))

    def _python(self, function: Any, operands: list[int]) -> int:
        kind = _OPERATORS.get(function, f"python::{function.__name__}")
        return self._builder.add(kind, operands, callee=function)[0]

    def _op(self, node: fx.Node, op: OpOverload) -> int:
        schema = op._schema
        given = dict(zip((p.name for p in schema.arguments), node.args, strict=False))
        given |= node.kwargs
        operands = [
            self._value(given.get(p.name, p.default_value), host.code_of) for p in schema.arguments
        ]

        def plain() -> int:
            place = location_of(node)
            return self._builder.add(schema.name, operands, schema=str(schema), location=place)[0]

        at = sparse_products.position_of_matrix(str(schema), len(operands))
        first = None if at is None else given[schema.arguments[at].name]
        if isinstance(first, fx.Node) and is_sparse(first.meta.get("val")):
            return sparse_products.add(self._builder, str(schema), operands, plain)
        return plain()

    def _cond(self, predicate: Any, if_true: Any, if_false: Any, operands: Any) -> int:
        def branch(subgraph: Any) -> Block:
            with self._builder.block() as block:
                block.results = [self._inline(subgraph, self._values(operands))]
            return block

        holds = self._python(bool, [self._value(predicate)])
        blocks = [branch(if_true), branch(if_false)]
        return self._builder.add("prim::If", [holds], blocks=blocks)[0]

    def _while_loop(self, condition: Any, step: Any, carried: Any, additional: Any) -> int:
        builder, count = self._builder, len(carried)
        first, fixed = self._values(carried), self._values(additional)

        def goes_on(state: list[int]) -> int:
            return self._python(bool, [self._inline(condition, state + fixed)])

        with builder.block(1 + count) as body:
            stepped = self._inline(step, body.parameters[1:] + fixed)
            state = builder.add("prim::TupleUnpack", [stepped], count)
            body.results = [goes_on(state), *state]
        inputs = [builder.constant(sys.maxsize), goes_on(first), *first]
        last = builder.add("prim::Loop", inputs, count, blocks=[body])
        return builder.add("prim::TupleConstruct", last)[0]

    def _within(self, manager: Any, settings: Any, subgraph: Any, operands: Any) -> int:
        self._builder.enter(manager, *self._values(settings))
        result = self._inline(subgraph, self._values(operands))
        self._builder.add("prim::Exit", [], 0)
        return result


def _apply(function: Callable[..., Any], args: tuple[object, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)
