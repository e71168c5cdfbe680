"""A just-in-time fusion compiler for tensor programs.

`torch.compile(model, backend="spotweld")` needs no import. This package inspects and configures it,
and runs scripted and exported programs through `jit`.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from spotweld._backend import backend
from spotweld._core import UnsupportedError
from spotweld._explain import Explanation, Kernel, explain
from spotweld._jit.programs import jit
from spotweld._options import config
from spotweld._stats import stats
from spotweld._survey import Fallback

__all__ = [
    "Explanation",
    "Fallback",
    "Kernel",
    "UnsupportedError",
    "backend",
    "config",
    "explain",
    "jit",
    "sparse",
    "stats",
    "testing",
]

if TYPE_CHECKING:
    from spotweld import sparse, testing
else:

    def __getattr__(name: str) -> ModuleType:
        """Loads a subpackage on first use, so that compiling does not wait for it."""
        if name not in ("sparse", "testing"):
            raise AttributeError(f"module 'spotweld' has no attribute {name!r}")
        return importlib.import_module(f"spotweld.{name}")
