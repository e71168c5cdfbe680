"""Takes over the steps of PyTorch's attention that are not one of its fused kernels."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from spotweld._examples import example_of, objection_to, tensors_in

_ATTENTION = torch._C._nn.scaled_dot_product_attention


def _signature(
    query: fx.Node,
    key: fx.Node,
    value: fx.Node,
    attn_mask: fx.Node | None = None,
    dropout_p: Any = 0.0,
    is_causal: Any = False,
    scale: Any = None,
    enable_gqa: Any = False,
) -> None:
    """The function is built in, and has none to inspect."""


def open_attention(graph: fx.Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=_ATTENTION):
        call = inspect.signature(_signature).bind(*node.args, **node.kwargs)
        call.apply_defaults()
        operands = call.arguments
        if any(map(objection_to, tensors_in([example_of(x) for x in node.all_input_nodes]))):
            continue
        mask, query = operands["attn_mask"], example_of(operands["query"])
        with graph.inserting_before(node), query.fake_mode:
            if mask is not None and example_of(mask).dtype == torch.bool:
                additive = _add(graph, torch.where, mask, 0.0, -math.inf)
                operands["attn_mask"] = _add(graph, torch.ops.aten.to.dtype, additive, query.dtype)
                node.replace_input_with(mask, operands["attn_mask"])
            if not _is_unfused(node, operands):
                continue
            is_tracked = example_of(node).requires_grad
            with torch.set_grad_enabled(is_tracked), torch.autocast("cpu", enabled=False):
                node.replace_all_uses_with(_spell_out(graph, **operands))
        graph.erase_node(node)


def _add(graph: fx.Graph, function: Callable[..., Any], *args: Any) -> fx.Node:
    node = graph.call_function(function, args)
    node.meta["example_value"] = function(*fx.map_arg(args, example_of))
    return node


def _is_unfused(node: fx.Node, operands: dict[str, Any]) -> bool:
    """With dropout, PyTorch has no kernel on the CPU, and stores the scores five times."""
    if not all(isinstance(example_of(x), torch.Tensor) for x in node.all_input_nodes):
        return False
    is_wide = example_of(node).dtype in (torch.float32, torch.float64)
    size = example_of(operands["query"]).shape[-1]
    has_scale = operands["scale"] is not None or (isinstance(size, int) and size > 0)
    if not is_wide or not has_scale or operands["dropout_p"] <= 0 or operands["enable_gqa"]:
        return False
    # PyTorch reports a mask that does not fit, where adding it would widen the scores.
    return operands["attn_mask"] is None or (not operands["is_causal"] and _mask_fits(operands))


def _mask_fits(operands: dict[str, Any]) -> bool:
    query, key, mask = (example_of(operands[name]) for name in ("query", "key", "attn_mask"))
    scores = (*query.shape[:-1], key.shape[-2])
    pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
    fits = (statically_known_true(a == 1) or statically_known_true(a == b) for a, b in pairs)
    return mask.dim() <= len(scores) and mask.dtype == query.dtype and all(fits)


def _spell_out(
    graph: fx.Graph, query: fx.Node, key: fx.Node, value: fx.Node, **options: Any
) -> fx.Node:
    scale = options["scale"]
    if scale is None:
        scale = example_of(query).shape[-1] ** -0.5
    # In the order in which nothing overflows before the scores do.
    query = _add(graph, torch.mul, query, scale) if abs(scale) < 1 else query
    scores = _add(graph, torch.matmul, query, _add(graph, torch.transpose, key, -2, -1))
    scores = scores if abs(scale) < 1 else _add(graph, torch.mul, scores, scale)
    if options["is_causal"]:
        later = _add(graph, torch.triu, _add(graph, torch.full_like, scores, -math.inf), 1)
        scores = _add(graph, torch.add, scores, later)
    if options["attn_mask"] is not None:
        scores = _add(graph, torch.add, scores, options["attn_mask"])
    weights = _add(graph, torch.ops.aten._safe_softmax.default, scores, -1)
    weights = _add(graph, torch.dropout, weights, options["dropout_p"], True)
    return _add(graph, torch.matmul, weights, value)
