"""Keeps a list or dict that several attributes hold one container.

PyTorch hands Python only copies of an attribute's containers. An Await passes through Python
untouched, so one stands for the container itself, and small graphs do the work on it.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from spotweld._torchscript.nodes import add_node, all_nodes, function_of, pack

_ANY = "Any"
# Their result is a container that nothing else holds yet.
_MAKERS = frozenset(
    "prim::ListConstruct prim::DictConstruct prim::CreateObject aten::list aten::dict aten::copy"
    " aten::size aten::slice aten::add aten::sorted".split()
)


class Original(NamedTuple):
    """See Original in src/spotweld/torchscript/host.h."""

    finder: "Finder"
    reference: object
    identity: int


class Finder:
    """Reaches the container, of the type `held`, in one attribute of one type of module."""

    def __init__(self, owner: Any, name: str, held: Any) -> None:
        self._owner, self._name, self._held = owner, name, held
        self._reference = torch._C.AwaitType(held)

    def find(self, module: object) -> Original:
        return Original(self, *self._find(module))

    def share(self, module: object, original: Original) -> None:
        self._share(module, original.reference)

    @functools.cached_property
    def _find(self) -> Callable[..., Any]:
        graph: Any = torch._C.Graph()
        module = graph.addInput().setType(self._owner)
        held = add_node(graph, "prim::GetAttr", [module], self._held)
        held.node().s_("name", self._name)
        reference = add_node(graph, "prim::awaitable_nowait", [held], self._reference)
        # The schema of `id` takes only objects, though it gives the address of any container.
        as_object = add_node(graph, "prim::unchecked_cast", [held], self._owner)
        identity = add_node(graph, "prim::id", [as_object], torch.IntType.get())
        return function_of(graph, pack(graph, [reference, identity]))

    @functools.cached_property
    def _share(self) -> Callable[..., Any]:
        graph: Any = torch._C.Graph()
        module = graph.addInput().setType(self._owner)
        held = self._add_reference(graph)
        graph.insertNode(graph.create("prim::SetAttr", [module, held], 0)).s_("name", self._name)
        return function_of(graph, graph.insertConstant(None))

    @functools.cached_property
    def refill(self) -> Callable[..., Any]:
        """Takes a reference and the new contents."""
        graph: Any = torch._C.Graph()
        held = self._add_reference(graph)
        contents = graph.addInput().setType(self._held)
        graph.insertNode(graph.create("aten::clear", [held], 0))
        fill = "aten::extend" if self._held.kind() == "ListType" else "aten::update"
        graph.insertNode(graph.create(fill, [held, contents], 0))
        return function_of(graph, graph.insertConstant(None))

    def _add_reference(self, graph: Any) -> Any:
        reference = graph.addInput().setType(self._reference)
        return add_node(graph, "prim::awaitable_wait", [reference], self._held)


def is_passed_by_reference(argument: object) -> bool:
    return isinstance(argument, torch._C.ScriptList | torch._C.ScriptDict)


def refill(original: Any, contents: Any) -> None:
    """`original` is an Original, or an argument that was passed by reference."""
    if isinstance(original, Original):
        original.finder.refill(original.reference, contents)
    elif isinstance(contents, list):
        original.clear()
        for item in contents:
            original.append(item)
    else:
        for key in list(original.keys()):
            del original[key]
        for key, item in contents.items():
            original[key] = item


class Sharing:
    """Which of the containers that one graph gets from modules must keep their identity.

    Copies do for those that the graph neither changes, stores nor compares by `is`.
    """

    def __init__(self, graph: Any, modules: list[Any]) -> None:
        self._graph, self._modules = graph, modules
        self._module_types = {module._type().annotation_str for module in modules}
        nodes = all_nodes(graph) if modules else ()
        types = [of for node in nodes for of in self._at_stake(node)]
        self._types = {of.annotation_str for of in types}
        # The others can hold themselves, and TorchScript's own executor may crash on that.
        self._acyclic_types = [
            of for of in types if all(x.annotation_str != _ANY for x, _ in self._places(of))
        ]

    def finder_for(self, node: Any) -> Finder | None:
        """For a prim::GetAttr or a prim::SetAttr."""
        held = _required(_attribute_type(node))
        if not (self._is_of_module(node) and _has_finder(held) and self._matters(held)):
            return None
        return Finder(node.inputsAt(0).type(), node.s("name"), held)

    def out_of_reach(self) -> str | None:
        """The type of a container that may have several names, and one that no Finder reaches."""
        hidden = {
            of.annotation_str
            for node in _attribute_nodes(self._graph)
            if self._is_of_module(node)
            for of, _ in self._places(_attribute_type(node))
            if self._matters(of)
            and not (_has_finder(of) and of == _required(_attribute_type(node)))
        }
        if not hidden:
            return None
        places = [
            (of.annotation_str, is_repeated)
            for module in self._modules
            for held in module._type().containedTypes()
            for of, is_repeated in self._places(held)
        ]
        for name in sorted(hidden):
            rivals = [is_repeated for other, is_repeated in places if other in (name, _ANY)]
            if name == _ANY or len(rivals) != 1 or rivals[0]:
                return str(name)
        return None

    def _matters(self, of: Any) -> bool:
        if of.annotation_str == _ANY:  # It may be any of them.
            return bool(self._acyclic_types)
        return of.annotation_str in self._types

    def _is_of_module(self, node: Any) -> bool:
        return node.inputsAt(0).type().annotation_str in self._module_types

    def _at_stake(self, node: Any) -> Iterator[Any]:
        if node.kind() in ("aten::__is__", "aten::__isnot__"):
            if all(value.type().kind() != "NoneType" for value in node.inputs()):
                yield from (of for x in node.inputs() for of, _ in self._places(x.type()))
        elif _changes_what_it_was_given(node):
            # Writing a container back replaces those within it, so they count too.
            yield from (of for x in node.inputs() for of, _ in self._places(x.type()))

    def _places(self, of: Any, is_repeated: bool = False) -> Iterator[tuple[Any, bool]]:
        """The types within this one whose values can change, and whether it may hold several."""
        kind, name = of.kind(), of.annotation_str
        if name in self._module_types or name.startswith("__torch__.torch.classes."):
            return
        if kind in ("ListType", "DictType", "ClassType", "AnyType"):
            yield of, is_repeated
        if kind in ("ListType", "DictType", "ClassType", "TupleType", "OptionalType", "UnionType"):
            for inner in of.containedTypes():
                yield from self._places(inner, is_repeated or _has_finder(of))


def _has_finder(of: Any) -> bool:
    return of.kind() in ("ListType", "DictType")


def _required(of: Any) -> Any:
    return of.getElementType() if of.kind() == "OptionalType" else of


def _changes_what_it_was_given(node: Any) -> bool:
    """Whether it changes a container or an object that the graph did not make itself."""
    if node.inputsSize() == 0 or node.inputsAt(0).node().kind() in _MAKERS:
        return False
    if node.kind() == "prim::SetAttr":
        return True
    if not _has_finder(node.inputsAt(0).type()) or node.schema() == "(no schema)":
        return False
    aliases = [p.alias_info for p in torch._C.parse_schema(node.schema()).arguments[:1]]
    return any(alias is not None and alias.is_write for alias in aliases)


def _attribute_nodes(graph: Any) -> list[Any]:
    return [*graph.findAllNodes("prim::GetAttr"), *graph.findAllNodes("prim::SetAttr")]


def _attribute_type(node: Any) -> Any:
    return (node.output() if node.kind() == "prim::GetAttr" else node.inputsAt(1)).type()
