"""A user's script for `mypy --strict`, which also reports an ignore that is not needed."""

from typing import TYPE_CHECKING

import torch
from typing_extensions import assert_type

import spotweld


def program(x: torch.Tensor) -> torch.Tensor:
    return x.sin() * 2


x = torch.randn(8)
with spotweld.config(strict=True):
    explanation = assert_type(spotweld.explain(program, x), spotweld.Explanation)
assert_type(explanation.kernels[0].source, str)
assert_type([fallback.reason for fallback in explanation.fallbacks], list[str])
assert_type(spotweld.stats()["launched"], int)
assert_type(spotweld.testing.check(program, x), spotweld.Explanation)
assert_type(spotweld.sparse.mul(x.to_sparse(), x), torch.Tensor)
error: Exception = spotweld.UnsupportedError("from the extension's stub")

if TYPE_CHECKING:
    spotweld.explain(program, x, target=1)  # type: ignore[arg-type]
    spotweld.explian(program, x)  # type: ignore[attr-defined]
