"""Calls an exported module without the Python that checks its arguments and finds its weights.

That code takes longer than a small model does. It still runs for each new set of shapes.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx, nn
from torch.nn.modules import module as every_module
from torch.utils._pytree import tree_unflatten

_MOST_SIGNATURES = 1024


def add_shortcut(module: Any, inputs: list[fx.Node], run: Callable[..., Any]) -> None:
    """`run` takes the values of `inputs`, and gives the flat results."""
    count = sum(node.op == "placeholder" for node in inputs)
    gather = _gatherer(module, inputs)
    # Each graph module has a class of its own, which a copy or a new graph replaces.
    whole_call = type(module).__call__
    hooks, out_spec = _count_hooks(module), module._out_spec
    is_leaf = out_spec.is_leaf()
    accepted: set[object] = set()

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != count or self is not module or _count_hooks(self) != hooks:
            return whole_call(self, *args, **kwargs)
        signature = tuple([(x.shape, x.stride()) if _is_strided(x) else None for x in args])
        if signature not in accepted or "forward" in self.__dict__ or torch.compiler.is_compiling():
            result = whole_call(self, *args, **kwargs)
            if None not in signature and len(accepted) < _MOST_SIGNATURES:
                accepted.add(signature)
            return result
        try:
            operands = gather(self, *args)
        except KeyError:  # A weight has become another kind of attribute.
            return whole_call(self, *args)
        results = run(*operands)
        return results[0] if is_leaf else tree_unflatten(results, out_spec)

    type(module).__call__ = call


def _is_strided(x: object) -> bool:
    return type(x) is torch.Tensor and x.layout is torch.strided


def _count_hooks(module: nn.Module) -> int:
    return (
        len(module._forward_pre_hooks)
        + len(module._forward_hooks)
        + len(module._backward_hooks)
        + len(module._backward_pre_hooks)
        + bool(every_module._has_any_global_hook())
    )


def _gatherer(module: nn.Module, inputs: list[fx.Node]) -> Callable[..., Any]:
    """A function of the module and its arguments. It reads dicts, since `getattr` is slow."""
    graph = fx.Graph()
    owners = {"": graph.placeholder("module")}
    values = {node: graph.placeholder(node.name) for node in inputs if node.op == "placeholder"}

    def member(owner: str, store: str, name: str) -> fx.Node:
        members = graph.call_function(getattr, (module_at(owner), store))
        return graph.call_function(operator.getitem, (members, name))

    def module_at(path: str) -> fx.Node:
        if path not in owners:
            parent, _, name = path.rpartition(".")
            owners[path] = member(parent, "_modules", name)
        return owners[path]

    for node in inputs:
        if node.op == "get_attr":
            path, _, name = str(node.target).rpartition(".")
            owner = module.get_submodule(path)
            stores = (
                x for x in ("_parameters", "_buffers", "_modules") if name in getattr(owner, x)
            )
            values[node] = member(path, next(stores, "__dict__"), name)
    graph.output(tuple(values[node] for node in inputs))
    return fx.GraphModule({}, graph).forward
