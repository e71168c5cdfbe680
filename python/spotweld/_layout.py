"""Applies src/spotweld/frontend/channels_last.h to Dynamo's graph."""

import torch
from torch import fx

from spotweld import _core
from spotweld._core import LayoutRole, NodeKind
from spotweld._examples import CORE_DTYPES, example_of, hint_of, objection_to, sizes_of
from spotweld._survey import Verdict


def keep_channels_last(graph: fx.Graph, verdicts: dict[fx.Node, Verdict]) -> bool:
    """Adds the conversions, and says whether there were any."""
    if not torch.backends.mkldnn.enabled or not any(n.target is torch.conv2d for n in verdicts):
        return False
    nodes = list(verdicts)
    numbers = {node: number for number, node in enumerate(nodes)}
    plan = _core.plan_channels_last([_facts(node, verdicts[node], numbers) for node in nodes])

    for restoration in plan.restorations:
        names = [nodes[number] for number in restoration.names]
        before = nodes[restoration.before]
        copy = _convert(graph, before, "clone", names[-1], torch.contiguous_format)
        for name in names:
            for user in list(name.users):
                if numbers.get(user, -1) >= restoration.before:
                    user.replace_input_with(name, copy)
    for number in plan.convolutions:
        node = nodes[number]
        for position, operand in enumerate(node.args[:2]):
            assert isinstance(operand, fx.Node)
            converted = _convert(graph, node, "contiguous", operand, torch.channels_last)
            node.update_arg(position, converted)
    return bool(plan.convolutions)


def _convert(
    graph: fx.Graph, before: fx.Node, method: str, operand: fx.Node, to: torch.memory_format
) -> fx.Node:
    with graph.inserting_before(before):
        node = graph.call_method(method, (operand,), {"memory_format": to})
    node.meta["example_value"] = example_of(operand)
    return node


def _facts(node: fx.Node, verdict: Verdict, numbers: dict[fx.Node, int]) -> _core.LayoutFacts:
    role, returns = LayoutRole.FIXED, -1
    if _is_contiguous_batch(example_of(node)):
        if node.target is torch.conv2d and verdict.kind == NodeKind.FOREIGN and len(node.args) > 1:
            role = LayoutRole.CONVOLUTION if _gains(node) else role
        elif verdict.kind == NodeKind.COMPUTE and verdict.fragment:
            aliases = set(verdict.aliases)
            in_place = [x for x in verdict.writes if example_of(x) is example_of(node)]
            # PyTorch's random numbers follow the order of memory.
            notices = verdict.draws or verdict.fragment.program.notices_strides()
            if aliases == set(in_place) and not notices:
                role, returns = LayoutRole.FOLLOWS, numbers[in_place[0]] if in_place else -1
    return _core.LayoutFacts(role, [numbers[each] for each in node.all_input_nodes], returns)


def _gains(convolution: fx.Node) -> bool:
    nodes = (x for x in (*convolution.args[:2], convolution) if isinstance(x, fx.Node))
    input, weight, output = (sizes_of(example_of(node)) for node in nodes)
    dtype = CORE_DTYPES[example_of(convolution).dtype]
    is_sized = None not in input + weight
    return is_sized and _core.is_channels_last_worthwhile(dtype, input, weight, output)


def _is_contiguous_batch(example: object) -> bool:
    if not isinstance(example, torch.Tensor) or objection_to(example) or example.requires_grad:
        return False
    if example.dim() != 4 or not example.is_floating_point():
        return False
    _, channels, height, width = sizes_of(example)
    contiguous = [channels * height * width, height * width, width, 1]
    return [hint_of(stride) for stride in example.stride()] == contiguous
