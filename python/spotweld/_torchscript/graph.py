"""The graph of src/spotweld/torchscript/text/graph.h, as src/bindings/jit.cpp reads it."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from spotweld import _core
from spotweld._torchscript import host, linking


class Parameter(NamedTuple):
    name: str
    type: str = "Any"
    default: tuple[object, ...] = ()  # Holds it, if there is one.
    is_weight: bool = False


@dataclasses.dataclass
class Block:
    parameters: list[int]
    nodes: list["Node"] = dataclasses.field(default_factory=list)
    results: list[int] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Node:
    kind: str
    inputs: Sequence[int]
    outputs: Sequence[int]
    attributes: dict[str, object] = dataclasses.field(default_factory=dict)
    blocks: Sequence[Block] = ()
    location: str = ""
    schema: str = ""
    callee: Callable[..., Any] | linking.Whole | None = None


class Builder:
    """Adds nodes to the innermost open block."""

    def __init__(self) -> None:
        self._variables = itertools.count()
        self._open: list[Block] = []

    @contextlib.contextmanager
    def block(self, parameters: int = 0) -> Iterator[Block]:
        self._open.append(Block(self._fresh(parameters)))
        yield self._open[-1]
        self._open.pop()

    def add(self, kind: str, inputs: Sequence[int], outputs: int = 1, **rest: Any) -> list[int]:
        variables = self._fresh(outputs)
        self._open[-1].nodes.append(Node(kind, inputs, variables, **rest))
        return variables

    def constant(self, value: object) -> int:
        return self.add("prim::Constant", [], attributes={"value": value})[0]

    def call(self, function: Callable[..., Any], *inputs: int) -> int:
        return self.add(f"python::{function.__name__}", inputs, callee=function)[0]

    def enter(self, make_manager: Callable[..., Any], *inputs: int) -> None:
        """Starts `with make_manager(*inputs)`, which a prim::Exit ends."""

        def enter(*arguments: object) -> contextlib.ExitStack:
            stack = contextlib.ExitStack()
            stack.enter_context(make_manager(*arguments))
            return stack

        with self.block(1) as leave:
            self.call(contextlib.ExitStack.close, *leave.parameters)
        self.add("prim::Enter", [self.call(enter, *inputs)], 0, blocks=[leave])

    def finish(
        self, name: str, parameters: list[Parameter], body: Block, bound: int = 0
    ) -> _core.Source:
        return _core.Source.read(host, name, parameters, bound, body, next(self._variables))

    def _fresh(self, count: int) -> list[int]:
        return list(itertools.islice(self._variables, count))
