"""Finds the part of a decoding step whose sizes grow with its cache of keys and values."""

import torch
from torch import fx

from spotweld._dynamo.survey import Classification, name_of
from spotweld._torch.examples import Expr, example_of, tensors_in

_LAYERS = frozenset("linear addmm mm _int_mm conv1d".split())


def growing_nodes(classifications: dict[fx.Node, Classification]) -> set[fx.Node]:
    """Those that depend on a size which no layer with weights sees, if something is appended to."""
    ours = [node for node, x in classifications.items() if x.is_ours]
    layers = [node for node in ours if name_of(node) in _LAYERS]
    appends = [node for node in ours if name_of(node) in ("cat", "concat", "concatenate")]
    if not layers or not appends or any(x.is_tracked for x in classifications.values()):
        return set()
    own = {node: _symbols_in(example_of(node)) for node in classifications}

    def symbols_of(node: fx.Node) -> set[Expr]:
        return own[node].union(*(own[x] for x in node.all_input_nodes))

    steady = set().union(*map(symbols_of, layers))
    if all(own[node] <= steady for node in appends):
        return set()
    return {node for node in ours if not symbols_of(node) <= steady}


def _symbols_in(example: object) -> set[Expr]:
    sizes = (n for x in tensors_in(example) for n in x.shape)
    numbers = (x for x in (example, *sizes) if isinstance(x, torch.SymInt))
    return {symbol for x in numbers for symbol in x.node.expr.free_symbols}
