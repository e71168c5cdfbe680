"""A just-in-time fusion compiler for tensor programs.

`torch.compile(model, backend="spotweld")` needs no import. This package inspects and configures it,
and runs scripted and exported programs through `jit`.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "Explanation",
    "Fallback",
    "Kernel",
    "UnsupportedError",
    "backend",
    "compile",
    "config",
    "explain",
    "jit",
    "sparse",
    "stats",
    "testing",
]

_SUBMODULES = ("_core", "sparse", "testing")
_HOMES = {
    "Explanation": "_explain.explainer",
    "Fallback": "_dynamo.survey",
    "Kernel": "_explain.explainer",
    "UnsupportedError": "_core",
    "backend": "_dynamo.backend",
    "compile": "_dynamo.capture",
    "config": "_options",
    "explain": "_explain.explainer",
    "jit": "_torchscript.programs",
    "stats": "_stats",
}

if TYPE_CHECKING:
    from spotweld import sparse, testing
    from spotweld._core import UnsupportedError
    from spotweld._dynamo.backend import backend
    from spotweld._dynamo.capture import compile
    from spotweld._dynamo.survey import Fallback
    from spotweld._explain.explainer import Explanation, Kernel, explain
    from spotweld._options import config
    from spotweld._stats import stats
    from spotweld._torchscript.programs import jit
else:

    def __getattr__(name: str) -> object:
        """Loads on first use: `--help` must not wait for PyTorch, nor compiling for the rest."""
        if name in _SUBMODULES:
            return importlib.import_module(f"spotweld.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'spotweld' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"spotweld.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
