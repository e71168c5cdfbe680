"""Reads TorchScript's graphs.

It reads the objects and not their text, which lacks tensors, overloads, classes and Python's
functions.
"""

import collections
import functools
import operator
import os
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.jit._state import _get_python_class

from spotweld import _core
from spotweld._torchscript import host, linking, sparse_products
from spotweld._torchscript.graph import Block, Builder, Parameter
from spotweld._torchscript.nodes import function_of, pack
from spotweld._torchscript.sharing import Sharing

# The executor's own. They have no schema.
_STRUCTURAL = frozenset(
    f"prim::{name}"
    for name in "If Loop GetAttr SetAttr ListConstruct DictConstruct TupleConstruct CreateObject"
    " ListUnpack TupleUnpack RaiseException Uninitialized".split()
)
_MAY_BE_SPARSE = frozenset(
    "prim::Param prim::GetAttr prim::Constant prim::TupleUnpack prim::TupleIndex prim::ListUnpack"
    " prim::unchecked_cast aten::__getitem__ aten::coalesce aten::sparse_coo_tensor".split()
)
_SIMPLE_TYPES = {
    "TensorType": "Tensor",
    "IntType": "int",
    "FloatType": "float",
    "BoolType": "bool",
    "NumberType": "Scalar",
    "StringType": "str",
    "DeviceObjType": "Device",
    "NoneType": "NoneType",
}
_EXAMPLES = {
    "TensorType": torch.empty(0, device="cpu"),
    "IntType": 0,
    "FloatType": 0.0,
    "BoolType": False,
    "StringType": "",
    "NoneType": None,
}
# Scripted, and traced.
_PLACE = re.compile(r'\s*File "(.*)", line (\d+)|(.*)\((\d+)\): ')
_AUTOCAST = re.compile(r"__torch__\.torch\.(\w+\.)?amp\.autocast_mode\.(\w+\.)?autocast")


def read(function: Any) -> _core.Source:
    """`function` is a ScriptFunction or a ScriptMethod."""
    parameters = [
        Parameter(p.name, _type_text(p.type), (p.default_value,) if p.has_default_value() else ())
        for p in function.schema.arguments
    ]
    is_method = isinstance(function, torch._C.ScriptMethod)
    graph = _inlined(function.graph.copy())
    modules = _modules_in(function.owner) if is_method else []
    sharing = Sharing(graph, modules)
    reason = None
    if name := _missing_class(graph, modules):
        reason = f"it reads an instance of {name}, a class that this process has not scripted"
    elif name := sharing.out_of_reach():
        reason = f"it changes or stores a {name} that its module may hold in several places"
    builder = Builder()
    with builder.block(len(parameters)) as body:
        if reason:
            warnings.warn(f"TorchScript runs {function.name} unfused: {reason}", stacklevel=2)
            whole = linking.Whole(function, reason)
            inputs = body.parameters[is_method:]
            body.results = builder.add(f"python::{function.name}", inputs, callee=whole)
        else:
            body.results = _Reader(builder, sharing).read(graph, body.parameters)
    return builder.finish(function.name, parameters, body, bound=int(is_method))


def _inlined(graph: Any) -> Any:
    """A callee brings calls of its own, if TorchScript met it with its optimizer off."""
    kinds, left = ("prim::CallFunction", "prim::CallMethod", "prim::fork"), None
    while True:
        torch._C._jit_pass_inline_fork_wait(graph)
        torch._C._jit_pass_inline(graph)
        calls = {node.output().unique() for kind in kinds for node in graph.findAllNodes(kind)}
        if not calls or calls == left:  # Those through an interface stay.
            return graph
        left = calls


def _modules_in(module: Any) -> list[Any]:
    children = torch._C.ModuleDict(module).items()
    return [module, *(inner for _, child in children for inner in _modules_in(child))]


def _missing_class(graph: Any, modules: list[Any]) -> str | None:
    """A loaded program may hold enums and objects that PyTorch cannot hand to Python."""
    known = {module._type().annotation_str for module in modules}
    nodes = (
        node for kind in ("Constant", "GetAttr") for node in graph.findAllNodes(f"prim::{kind}")
    )
    types = [node.output().type() for node in nodes if node.hasUses()]
    while types:
        of = types.pop()
        if _is_container(of):
            types += of.containedTypes()
        elif of.kind() in ("ClassType", "EnumType") and (name := of.annotation_str) not in known:
            is_native = name.startswith("__torch__.torch.classes.")
            if not is_native and _get_python_class(name) is None:
                return str(name)
    return None


def _type_text(of: Any) -> str:
    inner = [_type_text(each) for each in of.containedTypes()] if _is_container(of) else []
    match of.kind():
        case "OptionalType":
            return f"{inner[0]}?"
        case "ListType":
            return f"{inner[0]}[]"
        case "TupleType":
            return f"({', '.join(inner)})"
        case "DictType":
            return f"Dict({', '.join(inner)})"
    return _SIMPLE_TYPES.get(of.kind(), "Any")


def _is_container(of: Any) -> bool:
    return of.kind() in ("OptionalType", "ListType", "TupleType", "DictType")


class _Reader:
    def __init__(self, builder: Builder, sharing: Sharing) -> None:
        self._builder, self._sharing = builder, sharing
        self._variables: dict[int, int] = {}

    def read(self, graph: Any, arguments: Sequence[int]) -> list[int]:
        return self._body(graph, graph, arguments)

    def _body(self, graph: Any, block: Any, arguments: Sequence[int]) -> list[int]:
        self._name(block.inputs(), arguments)
        for node in block.nodes():
            self._name(node.outputs(), self._node(graph, node))
        return self._uses(block.outputs())

    def _name(self, values: Any, variables: Sequence[int]) -> None:
        self._variables.update(zip((v.unique() for v in values), variables, strict=False))

    def _uses(self, values: Any) -> list[int]:
        return [self._variables[value.unique()] for value in values]

    def _block(self, graph: Any, given: Any) -> Block:
        with self._builder.block(len(list(given.inputs()))) as block:
            block.results = self._body(graph, given, block.parameters)
        return block

    def _node(self, graph: Any, node: Any) -> Sequence[int]:
        kind, builder = node.kind(), self._builder
        if kind == "prim::Constant":
            return [builder.constant(node.output().toIValue())] if node.hasUses() else []
        if kind == "prim::Exit":
            builder.add(kind, [], 0)
            return [builder.constant(None)]
        inputs = self._uses(node.inputs())
        if kind == "prim::Enter":
            return [self._enter(node.input().type(), inputs[0])]
        if kind == "prim::isinstance" and all(t.kind() in _EXAMPLES for t in node.tys("types")):
            examples = builder.constant([_EXAMPLES[t.kind()] for t in node.tys("types")])
            return builder.add(kind, [*inputs, examples])
        if kind in ("aten::sort", "aten::sorted") and _holds_objects(node.inputsAt(0).type()):
            return self._sort(node.inputsAt(0).type().getElementType(), *inputs)
        rest: dict[str, Any] = {}
        if kind in _STRUCTURAL:
            rest["blocks"] = [self._block(graph, block) for block in node.blocks()]
            rest["attributes"] = _attributes_of(node)
            if kind in ("prim::GetAttr", "prim::SetAttr"):
                rest["attributes"]["finder"] = self._sharing.finder_for(node)
        else:
            rest["schema"] = schema = _schema_of(node)
            name, _, overload = schema.partition("(")[0].partition(".")
            if not schema or not linking.is_dispatched(name, overload):
                rest["callee"] = _Alone(graph, node)
        if kind not in _STRUCTURAL or kind in ("prim::RaiseException", "prim::ListUnpack"):
            rest["location"] = _location_of(node)
        at = sparse_products.position_of_matrix(rest.get("schema", ""), len(inputs))
        if at is not None and node.inputsAt(at).node().kind() in _MAY_BE_SPARSE:
            plain = functools.partial(builder.add, kind, inputs, **rest)
            return [sparse_products.add(builder, rest["schema"], inputs, lambda: plain()[0])]
        return builder.add(kind, inputs, node.outputsSize(), **rest)

    def _sort(self, of: Any, items: int, is_reversed: int | None = None) -> list[int]:
        """TorchScript would sort copies of the objects. With no `is_reversed`, it is `sorted`."""
        builder = self._builder
        with builder.block(2) as order:
            a, b = order.parameters
            if is_reversed is not None:
                a, b = builder.add(
                    "prim::If",
                    [is_reversed],
                    2,
                    blocks=[Block([], [], [b, a]), Block([], [], [a, b])],
                )
            order.results = [self._precedes(of, a, b)]
        if is_reversed is None:
            [items] = builder.add("aten::copy", [items])
        builder.add("prim::Sort", [items], 0, blocks=[order])
        return [items] if is_reversed is None else []

    def _precedes(self, of: Any, a: int, b: int) -> int:
        builder = self._builder
        if of.kind() == "ClassType":
            return self._call_method(of, "__lt__", [a, b])[0]
        if of.kind() != "TupleType":
            [is_less] = builder.add("operator::lt", [a, b], callee=operator.lt)
            return builder.add("aten::Bool", [is_less], callee=bool)[0]
        left, right = (builder.add("prim::TupleUnpack", [x], len(of.elements())) for x in (a, b))
        return self._precedes_in_turn(list(zip(of.elements(), left, right, strict=True)))

    def _precedes_in_turn(self, pairs: list[tuple[Any, int, int]]) -> int:
        builder = self._builder
        if not pairs:
            return builder.constant(False)
        of, a, b = pairs[0]
        with builder.block() as tied:
            tied.results = [self._precedes_in_turn(pairs[1:])]
        with builder.block() as not_before:
            follows = self._precedes(of, b, a)
            no = Block([], [], [builder.constant(False)])
            not_before.results = builder.add("prim::If", [follows], blocks=[no, tied])
        precedes = self._precedes(of, a, b)
        return builder.add("prim::If", [precedes], blocks=[Block([], [], [precedes]), not_before])[
            0
        ]

    def _call_method(self, of: Any, name: str, arguments: list[int], nones: int = 0) -> list[int]:
        """The arguments are of the type `of`. Some Nones follow them."""
        graph: Any = torch._C.Graph()
        inputs = [graph.addInput().setType(of) for _ in arguments]
        inputs += [graph.insertConstant(None) for _ in range(nones)]
        call = graph.insertNode(graph.create("prim::CallMethod", inputs, 1)).s_("name", name)
        graph.registerOutput(call.output())
        return _Reader(self._builder, self._sharing).read(_inlined(graph), arguments)

    def _enter(self, of: Any, manager: int) -> int:
        builder = self._builder
        if _AUTOCAST.fullmatch(of.qualified_name()):  # Its scripted methods do nothing.
            fields = [
                builder.add("prim::GetAttr", [manager], attributes={"name": name})[0]
                for name in ("device", "fast_dtype", "_enabled")
            ]
            builder.enter(_autocast, *fields)
            return manager
        [result] = self._call_method(of, "__enter__", [manager])
        with builder.block(1) as leave:
            self._call_method(of, "__exit__", leave.parameters, nones=3)
        builder.add("prim::Enter", [manager], 0, blocks=[leave])
        return result


def _autocast(device: str, dtype: int | None, enabled: bool) -> torch.autocast:
    return torch.autocast(device, None if dtype is None else host.dtype_with(dtype), enabled)


def _holds_objects(of: Any) -> bool:
    inner = of.containedTypes() if _is_container(of) else []
    return of.kind() == "ClassType" or any(map(_holds_objects, inner))


def _attributes_of(node: Any) -> dict[str, object]:
    if node.hasAttribute("name"):
        return {"name": node.s("name")}
    if node.kind() == "prim::CreateObject":
        return {"class": _get_python_class(node.output().type().qualified_name())}
    if node.kind() == "prim::TupleConstruct":
        return {"class": _named_tuple(node.output().type())}
    return {}


def _named_tuple(of: Any) -> type | None:
    if not of.str().startswith("NamedTuple("):
        return None
    # Only the text has the fields' names. Each comes before its own type's text.
    rest, fields = of.str().removeprefix("NamedTuple("), []
    for element in of.elements():
        field, _, rest = rest.partition(" : ")
        fields.append(field)
        rest = rest[len(element.str()) + len(", ") :]
    return collections.namedtuple(of.annotation_str.rpartition(".")[2], fields)


def _location_of(node: Any) -> str:
    place = _PLACE.match(node.sourceRange())
    if place is None:
        return ""
    path, line = filter(lambda group: group is not None, place.groups())
    module = ".".join(re.findall(r"\.(\w+)\(", "." + node.getModuleHierarchy()))
    return f"{os.path.basename(path)}:{line}" + (f", in {module}" if module else "")


def _schema_of(node: Any) -> str:
    """TorchScript has twins of the ops that take `Tensor?[]`, for lists without None."""
    schema: str = node.schema().removeprefix("(no schema)")
    name, _, overload = schema.partition("(")[0].partition(".")
    if not overload.endswith("hacked_twin"):
        return schema
    return str(torch._C._get_schema(name, overload.removesuffix("hacked_twin").rstrip("_")))


class _Alone:
    """Has TorchScript run one node that PyTorch's dispatcher does not know."""

    def __init__(self, graph: Any, node: Any) -> None:
        self._graph = graph  # It owns the node.
        self._node = node

    def __call__(self, *operands: Any) -> Any:
        function, written = self._function
        result, *containers = function(*operands)
        for position, contents in zip(written, containers, strict=True):
            container = operands[position]
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(contents)
        return result

    @functools.cached_property
    def _function(self) -> tuple[Callable[..., Any], list[int]]:
        """It returns the node's result, and the containers at these positions, which it changes."""
        graph: Any = torch._C.Graph()
        inputs = [graph.addInput().setType(_plain(each.type())) for each in self._node.inputs()]
        unused = iter(inputs)
        node = graph.insertNode(graph.createClone(self._node, lambda value: next(unused)))
        outputs = [each.setType(_plain(each.type())) for each in node.outputs()]
        written = []
        if node.schema() != "(no schema)":
            for position, parameter in enumerate(torch._C.parse_schema(node.schema()).arguments):
                is_written = parameter.alias_info is not None and parameter.alias_info.is_write
                if is_written and parameter.type.kind() in ("ListType", "DictType"):
                    written.append(position)
        result = outputs[0] if len(outputs) == 1 else pack(graph, outputs)
        results = pack(graph, [result, *(inputs[position] for position in written)])
        return function_of(graph, results), written


def _plain(of: Any) -> Any:
    """Without the sizes that tracing recorded."""
    return torch.TensorType.get() if of.kind() == "TensorType" else of
