"""The results of recurrent layers on fake tensors. PyTorch's own run every step, which takes time
in proportion to the length, and fixes that length.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

NAMES = frozenset("lstm gru rnn_tanh rnn_relu".split())


def example_for(args: Sequence[Any]) -> tuple[Tensor, ...] | None:
    """None wherever the dtypes or strides may be others."""
    if len(args) != 9:
        return None
    is_packed = not isinstance(args[3], bool)
    x, (hx, weights) = args[0], args[1 + is_packed : 3 + is_packed]
    is_bidirectional, is_batch_first = (args[8], False) if is_packed else args[7:]
    if not x.is_cpu or torch.is_autocast_enabled("cpu") or x.dim() != 3 - is_packed:
        return None
    states = [hx] if isinstance(hx, Tensor) else hx
    history = sum(each.sum() for each in (x, *states, *weights))
    steps = x.transpose(0, 1) if is_batch_first else x
    width = states[0].shape[-1] * (2 if is_bidirectional else 1)
    output = x.new_zeros(*steps.shape[:-1], width) + history
    lasts = (x.new_zeros(state.shape) + history for state in states)
    return output.transpose(0, 1) if is_batch_first else output, *lasts
