"""Joins nodes into one callable, which runs kernels or else the nodes themselves."""

import functools
import itertools
import os
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from spotweld import _core
from spotweld._examples import CORE_DTYPES, example_of, hint_of, sizes_of
from spotweld._fragment import Source
from spotweld._options import Options
from spotweld._probe import is_library_op, saves_its_result
from spotweld._runtime import HOST
from spotweld._survey import Verdict, name_of
from spotweld._symbols import Expr

_FRAME = re.compile(r'File "([^"]*)", line (\d+)')
_PYTORCH = os.path.dirname(torch.__file__) + os.sep


class Region:
    """Its arguments are the values of `inputs`, then `extras`. It returns those of `outputs`."""

    def __init__(
        self,
        nodes: list[fx.Node],
        verdicts: dict[fx.Node, Verdict],
        options: Options,
        private: set[fx.Node],
    ) -> None:
        """The user never gets the values of `private` nodes, and nothing changes them later."""
        inside = set(nodes)
        needed = (input for node in nodes for input in node.all_input_nodes)
        self.nodes = nodes
        self.inputs = [input for input in dict.fromkeys(needed) if input not in inside]
        self.outputs = [node for node in nodes if not inside.issuperset(node.users)]
        self.extras: list[torch.Tensor | Expr] = []  # Constants, and numbers that no input holds.
        fallback = _Fallback(nodes, self.inputs, self.outputs)
        self.program, donated = self._program(verdicts, private), self._donated(verdicts)
        self.core = _core.Region(HOST, self.program, options.for_core(), donated, fallback)

    def anticipate(self, verdicts: dict[fx.Node, Verdict]) -> None:
        """Has the first call's kernels compiled while Dynamo is still making its guards."""
        records = any(verdicts[node].is_tracked for node in self.nodes)

        def described(example: object) -> object:
            if not isinstance(example, torch.Tensor):
                return hint_of(example)
            layout = sizes_of(example), [hint_of(stride) for stride in example.stride()]
            return CORE_DTYPES[example.dtype], *layout, records and example.requires_grad

        self.core.anticipate([*map(described, [*map(example_of, self.inputs), *self.extras])])

    def _donated(self, verdicts: dict[fx.Node, Verdict]) -> list[int]:
        """The library's results that only this region reads. Outputs may overwrite them, or else,
        if autograd records the region, gradients may."""
        is_tracked = any(verdicts[node].is_tracked for node in self.outputs)
        if not is_tracked:
            # They may be views of a hidden tensor, which the caller or autograd could notice.
            for user in (user for node in self.outputs for user in node.users):
                if user.op == "output" or verdicts[user].is_tracked:
                    return []
        inside = set(self.nodes)
        return [
            number
            for number, input in enumerate(self.inputs)
            if verdicts[input].kind == _core.NodeKind.FOREIGN
            and is_library_op(name_of(input))
            and not verdicts[input].aliases
            and (
                not verdicts[input].is_tracked
                or (is_tracked and not saves_its_result(name_of(input)))
            )
            and inside.issuperset(input.users)
        ]

    def _program(self, verdicts: dict[fx.Node, Verdict], private: set[fx.Node]) -> _core.Program:
        builder = _core.ProgramBuilder()
        values = {input: [builder.add_argument()] for input in self.inputs}
        extras = {
            example_of(input).node.expr: values[input][0]
            for input in self.inputs
            if isinstance(example_of(input), torch.SymInt | torch.SymFloat)
        }

        def argument(node: fx.Node, source: Source) -> _core.Ref:
            if isinstance(source, int):
                return values[node.all_input_nodes[source]][0]
            key = id(source) if isinstance(source, torch.Tensor) else source
            if key not in extras:
                extras[key] = builder.add_argument()
                self.extras.append(source)
            return extras[key]

        for node in self.nodes:
            if fragment := verdicts[node].fragment:
                default_dtype = fragment.program.default_dtype  # Only a barrier changes it.
                arguments = [argument(node, source) for source in fragment.sources]
                values[node] = builder.splice(fragment.program, arguments, location_of(node))
            else:
                position: Any = node.args[1]
                values[node] = [values[node.all_input_nodes[0]][position]]
        results = [values[node][0] for node in self.outputs]
        hidden = [values[node][0] for node in (*self.inputs, *self.outputs) if node in private]
        return builder.finish(results, default_dtype, hidden)


def location_of(node: fx.Node) -> str:
    """The innermost line of the user's own, or else of one of PyTorch's layers."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")[::-1]
    own = (x for x in frames if not x[0].startswith(_PYTORCH))
    layers = (x for x in frames if x[0].startswith(_PYTORCH + "nn"))
    file, line = next(itertools.chain(own, layers, frames), (None, None))
    return f"{os.path.basename(file)}:{line}" if file else ""


class _Fallback:
    """Runs a region's own nodes in PyTorch, for a call that kernels cannot take."""

    def __init__(self, nodes: list[fx.Node], inputs: list[fx.Node], outputs: list[fx.Node]) -> None:
        self._nodes, self._inputs, self._outputs = nodes, inputs, outputs

    def __call__(self, reason: str, *arguments: object) -> Any:
        return self._function(*arguments[: len(self._inputs)])

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        graph = fx.Graph()
        copies = {input: graph.placeholder(input.name) for input in self._inputs}
        for node in self._nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        results = tuple(copies[node] for node in self._outputs)
        graph.output(results[0] if len(results) == 1 else results)
        return fx.GraphModule({}, graph).forward
