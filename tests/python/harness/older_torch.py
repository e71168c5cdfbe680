"""An older PyTorch lacks some ops and derivatives, so it is not always a reference."""

import pytest
import torch

IS_OLDER = torch.__version__ < "2.16"


def skip_if_older(lack):
    return pytest.mark.skipif(IS_OLDER, reason=f"an older PyTorch may lack {lack}")


def unless_older(ops, *names):
    """Leaves out the ops whose derivative an older PyTorch lacks, or defines otherwise."""
    return {name: op for name, op in ops.items() if not (IS_OLDER and name in names)}
