"""Builds the graph that Dynamo would hand to the backend, in a small part of Dynamo's time.

Each call of a PyTorch function becomes a node with a fake value. There are no guards and no graph
breaks, so a captured program serves one signature, and must not branch on its data.
"""

import operator

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_unflatten

from spotweld._dynamo.backend import compile_graph
from spotweld._options import Options
from spotweld._torch.examples import tensors_in

_CONSTANTS = (*fx.node.base_types, type(None), type(...))
_OPERATORS = {"__getitem__": operator.getitem, "__setitem__": operator.setitem}


class NotCaptured(Exception):
    """The program does not run on fake tensors. Dynamo would break its graph, or raise."""


class Captured:
    """A program that is compiled at its first call."""

    def __init__(self, program, **options):
        self._program, self._options = program, Options(single_ops=True, **options)
        self._function = None
        self.fallbacks = []

    def __call__(self, *args, **kwargs):
        leaves, structure = tree_flatten((args, kwargs))
        tensors = [x for x in leaves if torch.is_tensor(x)]
        if self._function is None:
            try:
                module = self._capture(leaves, structure)
            except Exception as error:
                raise NotCaptured(f"{type(error).__name__}: {error}") from error
            self._function, self.fallbacks = compile_graph(
                module, self._options, lambda region: region.core.run
            )
        return tree_unflatten(self._function(*tensors), self._results)

    def _capture(self, leaves, structure):
        fakes, recorder = FakeTensorMode(), _Recorder()
        leaves = [recorder.input(fakes.from_tensor(x)) if torch.is_tensor(x) else x for x in leaves]
        args, kwargs = tree_unflatten(leaves, structure)
        with fakes, enable_python_dispatcher(), recorder:
            results, self._results = tree_flatten(self._program(*args, **kwargs))
        recorder.graph.output(recorder.nodes_in(tuple(results)))
        # The backend reads the graph, and takes attributes from the module. It never calls it.
        module = torch.nn.Module()
        module.graph = recorder.graph
        return module


class _Recorder(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.graph = fx.Graph()
        self._nodes = {}  # By identity. The nodes keep the tensors alive.

    def input(self, fake):
        self._note(self.graph.placeholder(f"input_{len(self.graph.nodes)}"), fake)
        return fake

    def nodes_in(self, values):
        def node_or_constant(x):
            if torch.is_tensor(x):
                return self._nodes[id(x)]
            if not isinstance(x, _CONSTANTS):
                raise TypeError(f"a graph cannot hold a {type(x).__name__}")
            return x

        return fx.node.map_aggregate(values, node_or_constant)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        operands = self.nodes_in((tuple(args), dict(kwargs or {})))
        result = function(*args, **(kwargs or {}))
        if result is None or next(tensors_in(result), None) is not None:
            self._note(self._node_for(function, *operands), result)
        return result

    def _node_for(self, function, args, kwargs):
        name = function.__name__
        if name == "__get__":
            return self.graph.call_function(getattr, (*args, function.__self__.__name__))
        if getattr(torch.Tensor, name, None) is not function:
            return self.graph.call_function(function, args, kwargs)
        if name in _OPERATORS:
            return self.graph.call_function(_OPERATORS[name], args)
        return self.graph.call_method(name, args, kwargs)

    def _note(self, node, value):
        node.meta["example_value"] = value
        if torch.is_tensor(value):
            self._nodes[id(value)] = node
        elif isinstance(value, tuple | list):
            for position, item in enumerate(value):
                self._note(self.graph.call_function(operator.getitem, (node, position)), item)
