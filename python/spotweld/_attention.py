"""Takes over the one step of PyTorch's attention that is pointwise work."""

import math

import torch
from torch import fx

from spotweld._examples import example_of, objection_to

_ATTENTION = torch._C._nn.scaled_dot_product_attention


def make_masks_additive(graph: fx.Graph) -> None:
    """Turns bool masks into 0 and -inf, as attention would, but where a kernel can do it."""
    for node in graph.find_nodes(op="call_function", target=_ATTENTION):
        mask = node.kwargs.get("attn_mask")
        if not isinstance(mask, fx.Node) or not node.args:
            continue
        example, query = example_of(mask), example_of(node.args[0])
        if example.dtype != torch.bool or objection_to(example) or objection_to(query):
            continue
        with graph.inserting_before(node), example.fake_mode:
            wide = graph.call_function(torch.where, (mask, 0.0, -math.inf))
            wide.meta["example_value"] = torch.where(example, 0.0, -math.inf)
            additive = graph.call_method("to", (wide, query.dtype))
            additive.meta["example_value"] = example_of(wide).to(query.dtype)
        node.update_kwarg("attn_mask", additive)
