"""What PyTorch's `aot_compile` saves of our backend: Dynamo's graph, and the options.

The process that loads them compiles the graph again. That takes a small part of Dynamo's time, and
the kernels come from the disk cache. So a saved compilation holds nothing of one processor's, or
of one version of Spotweld's.
"""

import contextlib
import gc
import pickle
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

from torch import fx
from torch._dynamo.aot_compile_types import SerializableCallable
from torch._dynamo.guards import CheckFunctionManager
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import _graph_pickler
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from spotweld._dynamo.host_graph import is_weight
from spotweld._options import Options

Function = Callable[..., Any]

_VERSION = 1
_KEPT = frozenset(("example_value", "stack_trace", "nn_module_stack", "is_weight"))


def is_wanted() -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code.co_name == "aot_compile_fullgraph" for frame, _ in frames)


def can_be_saved(guards: Sequence[Any]) -> list[bool]:
    """PyTorch's own choice of guards, less those on classes that a function defines, which it
    fails on. Hugging Face's models have some.
    """
    unsupported = CheckFunctionManager.UNSUPPORTED_SERIALIZATION_GUARD_TYPES
    return [
        not x.is_global
        and not re.search(r"\btype\(.*__closure__", x.name)
        and set(unsupported).isdisjoint((x.guard_type, *x.derived_guard_types))
        and not (x.guard_type == "TYPE_MATCH" and "<locals>" in type(x.value).__qualname__)
        for x in guards
    ]


class SavedGraph(SerializableCallable):
    """Compiles in its first call, whose guards have checked grad mode, autocast and the like."""

    compile: Callable[[fx.GraphModule, Options], Function]

    def __init__(self, graph: fx.GraphModule | bytes, options: Options) -> None:
        self._graph = graph if isinstance(graph, bytes) else _pickled(graph)
        self._options = options
        self._function: Function | None = None
        self._lock = threading.Lock()

    def __call__(self, *args: Any) -> Any:
        if self._function is None:
            with self._lock, _without_collections():
                self._function = self._function or self.compile(self._load(), self._options)
        return self._function(*args)

    def _load(self) -> fx.GraphModule:
        mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
        return cast(fx.GraphModule, _graph_pickler.GraphPickler.loads(self._graph, mode))

    @classmethod
    def serialize_compile_artifacts(cls, fn: Any) -> bytes:
        options = fn._options._asdict() | {"decompose": dict(fn._options.decompose)}
        return pickle.dumps((_VERSION, fn._graph, options))

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> Any:
        version, graph, options = pickle.loads(data)
        if version != _VERSION:
            raise ValueError("A newer version of Spotweld saved this compilation.")
        return cls(graph, Options().updated(options))


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Loading makes many objects that stay, so the garbage collector would search in vain."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _pickled(module: fx.GraphModule) -> bytes:
    for node in module.graph.nodes:
        node.meta = {
            key: x
            for key, x in (node.meta | {"is_weight": is_weight(node)}).items()
            if key in _KEPT
        }
        if stack := node.meta.get("nn_module_stack"):
            node.meta["nn_module_stack"] = {key: (path, None) for key, (path, _) in stack.items()}
    return _graph_pickler.GraphPickler.dumps(module, _graph_pickler.Options(ops_filter=None))
