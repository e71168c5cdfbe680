"""Describes Dynamo's graph to the core, which cuts it into regions."""

import itertools
import os
import re
from typing import Any

import torch
from torch import fx

from spotweld import _core
from spotweld._dynamo.caches import growing_nodes
from spotweld._dynamo.survey import Classification
from spotweld._torch.examples import Expr, example_of
from spotweld._torch.fragment import Source

_FRAME = re.compile(r'File "([^"]*)", line (\d+)')
# Dynamo spells the path of a module as L['self']._modules['layers'][0].
_ITEM = re.compile(r"(?:\._modules)?\['?([^]']*)'?\]")
_ROOT = re.compile(r"^[LG]\.\w+\.?")
_PYTORCH = os.path.dirname(torch.__file__) + os.sep
_SPOTWELD = os.path.dirname(os.path.dirname(__file__)) + os.sep

# A node, a literal tensor, or a symbolic number that no node holds.
Value = fx.Node | torch.Tensor | Expr


class HostGraph:
    """Each value has a slot, and so has each item of a tuple that one of our ops returns."""

    def __init__(self, classifications: dict[fx.Node, Classification]) -> None:
        self.core = _core.HostGraph()
        self.nodes = list(classifications)
        self.values: list[Value] = []  # By slot.
        self._slots: dict[fx.Node, list[int]] = {}
        self._extras: dict[object, int] = {}
        self._growing = growing_nodes(classifications)
        for node, classification in classifications.items():
            self._add(node, classification)

    def _add(self, node: fx.Node, op: Classification) -> None:
        fragment = op.fragment if op.is_ours else None
        inputs, aliases = self._slots_of(node.all_input_nodes), self._slots_of(op.aliases)
        if fragment:
            arguments = [self._argument(node, source) for source in fragment.sources]
        elif op.is_ours:
            position: Any = node.args[1]
            earlier = example_of(node.all_input_nodes[0])[:position]
            arguments = inputs = aliases = [inputs[sum(x is not None for x in earlier)]]
        else:
            arguments = []
        count = len(fragment.facts.results) if fragment else 1
        self._slots[node] = [self._new_slot(node) for _ in range(count)]
        self.core.add_node(
            kind=op.kind,
            op=op.fragment.facts if op.fragment else None,
            program=fragment.program if fragment else None,
            inputs=inputs,
            aliases=aliases,
            writes=self._slots_of(op.writes),
            arguments=arguments,
            results=self._slots[node],
            bytes=op.bytes,
            draws=op.draws,
            device=op.device,
            location=location_of(node) if fragment else "",
            is_tracked=op.is_tracked,
            is_constant=is_weight(node),
            is_bookkeeping=op.kind == _core.NodeKind.FALLBACK and op.refusal is None,
            grows=node in self._growing,
        )

    def _new_slot(self, value: Value) -> int:
        self.values.append(value)
        return self.core.add_slot()

    def _slots_of(self, nodes: list[fx.Node]) -> list[int]:
        return [slot for node in nodes for slot in self._slots[node]]

    def _argument(self, node: fx.Node, source: Source) -> int:
        if isinstance(source, int):
            return self._slots[node.all_input_nodes[source]][0]
        if not isinstance(source, torch.Tensor):
            for input in node.all_input_nodes:
                number = example_of(input)
                if isinstance(number, torch.SymInt | torch.SymFloat) and number.node.expr == source:
                    return self._slots[input][0]
        key = id(source) if isinstance(source, torch.Tensor) else source
        if key not in self._extras:
            self._extras[key] = self._new_slot(source)
        return self._extras[key]


def is_weight(node: fx.Node) -> bool:
    """Whether it is a parameter or a buffer of a module."""
    if node.op == "get_attr" or node.meta.get("is_weight"):
        return True
    source = getattr(node.meta.get("grapharg"), "source", None)
    owner = getattr(getattr(source, "base", None), "member", None)
    is_parameter = isinstance(example_of(node), torch.nn.Parameter)
    return node.op == "placeholder" and (is_parameter or owner in ("_parameters", "_buffers"))


def location_of(node: fx.Node) -> str:
    """The innermost line of the user's own, or else of one of PyTorch's layers, and its module."""
    stack = _FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [x for x in reversed(stack) if not x[0].startswith(_SPOTWELD)]
    own = (x for x in frames if not x[0].startswith(_PYTORCH))
    layers = (x for x in frames if x[0].startswith(_PYTORCH + "nn"))
    file, line = next(itertools.chain(own, layers, frames), (None, None))
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {"": ("", None)}).values()]
    module = _ROOT.sub("", _ITEM.sub(r".\1", paths[-1]))
    place = f"{os.path.basename(file)}:{line}" if file else ""
    return f"{place}, in {module}" if module else place
