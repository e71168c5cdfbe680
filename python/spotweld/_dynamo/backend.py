"""The backend of torch.compile: rewrites Dynamo's graph so that regions replace their nodes."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from spotweld import _core
from spotweld._dynamo import (
    derivatives,
    dynamic_sizes,
    quantized,
    saving,
    sparse,
    tensor_methods,
    uncaptured,
)
from spotweld._dynamo.checkpoints import Checkpointable
from spotweld._dynamo.higher_order import Traced, replacements
from spotweld._dynamo.host_graph import HostGraph
from spotweld._dynamo.region import Region
from spotweld._dynamo.streams import add_stream_switches, switching_streams
from spotweld._dynamo.survey import Classification, Fallback, name_of, survey
from spotweld._dynamo.symbols import Symbols, detach_size_queries
from spotweld._options import Options, current_options
from spotweld._torch.examples import example_of, tensors_in

# They choose CUDA graphs and searches for matrix products, so here all mean the same.
_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")

tensor_methods.install()


@uncaptured.watched
def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[object],
    *,
    mode: str = "default",
    options: Mapping[str, object] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(..., backend="spotweld")` calls for each graph."""
    if mode not in _MODES:
        raise ValueError(f"torch.compile has no mode {mode!r}. It has: {', '.join(_MODES)}.")
    chosen = current_options().updated(options or {}).consistent()
    if saving.is_wanted():
        return Saveable(module, chosen)
    dynamic_sizes.require_sound(module.graph)
    return _compile(module, chosen)


def _compile(module: fx.GraphModule, options: Options) -> Callable[..., Any]:
    function, _ = compile_frame(module, options, lambda region: region.core.run)
    return function


class Saveable(saving.SavedGraph):
    compile = staticmethod(_compile)


def compile_frame(
    module: fx.GraphModule, options: Options, *args: Any, **kwargs: Any
) -> tuple[Callable[..., Any], list[Fallback]]:
    """`compile_graph`, for a graph that comes straight from Dynamo and may take derivatives."""
    trace = derivatives.spelled_out(module) if options.enabled else None
    if trace is None:
        module, parts = quantized.take_apart(module) if options.enabled else (module, [])
        module = sparse.take_apart(module) if options.enabled else module
        function, fallbacks = compile_graph(module, options, *args, **kwargs)
        return quantized.passing(parts, function), fallbacks
    with torch._C._DisableAutocast(), torch.set_grad_enabled(trace.records_gradients):
        function, fallbacks = compile_graph(trace.module, options, *args, **kwargs)
    return derivatives.Differentiating(module, trace, function), fallbacks


def compile_graph(
    module: fx.GraphModule,
    options: Options,
    caller: Callable[[Region], Callable[..., Any]],
    anticipates: bool = True,
    witness: Callable[[Fallback], Callable[..., None]] | None = None,
) -> tuple[Callable[..., Any], list[Fallback]]:
    """A function that does what `module` does, running each region through `caller(region)`.

    If it `anticipates`, kernels are compiled ahead of the first call. After each op that
    PyTorch runs, `witness(fallback)` is called on its result and then its operands.
    """
    if not options.enabled:
        ops = (node for node in module.graph.nodes if node.op.startswith("call"))
        return Traced(module), [Fallback(name_of(op), "fusion is switched off") for op in ops]
    switches_streams = add_stream_switches(module.graph)
    examples = (x for node in module.graph.nodes for x in tensors_in(example_of(node)))
    traced = Traced(module) if any(x.requires_grad for x in examples) else None
    detach_size_queries(module.graph)
    classifications = survey(module.graph, options)
    fallbacks: list[Fallback] = []

    def compile_body(body: fx.GraphModule) -> Callable[..., Any]:
        function, left = compile_graph(body, options, caller, anticipates, witness)
        fallbacks.extend(left)
        return function

    rewriter = _Rewriter(module, replacements(module, compile_body))
    graph = HostGraph(classifications)
    regions: dict[int, Region] = {}
    steps = graph.core.build_regions(options.single_ops)
    growing = {step.twin for step in steps}
    for number, step in enumerate(steps):
        if step.program is not None:
            region = regions[number] = Region(graph, step, options)
            region.core.grows = number in growing
            if step.twin is not None and not region.core.looks_closely:
                region.core = regions[step.twin].core
            elif anticipates:
                region.anticipate(any(classifications[node].is_tracked for node in region.nodes))
            rewriter.call(region, caller(region))
            continue
        node = graph.nodes[step.nodes[0]]
        rewriter.keep(node)
        if fallback := _fallback_of(node, classifications[node], options.strict):
            fallbacks.append(fallback)
            if witness:
                rewriter.follow(node, witness(fallback))
    function = rewriter.finish()
    if traced and any(classification.is_tracked for classification in classifications.values()):
        function = Checkpointable(function, traced)
    return switching_streams(function) if switches_streams else function, fallbacks


def _fallback_of(node: fx.Node, classification: Classification, strict: bool) -> Fallback | None:
    if classification.kind == _core.NodeKind.COMPUTE:
        return Fallback(name_of(node), "one primitive is all the graph does (see single_ops)")
    if classification.refusal is None:
        return None
    op, reason = classification.refusal.op or name_of(node), classification.refusal.reason
    reason = reason.removeprefix(f"{op}: ")
    if strict and classification.refusal.supported:
        raise _core.UnsupportedError(f"strict forbids leaving {op} to PyTorch: {reason}")
    return Fallback(op, reason)


class _Rewriter:
    """Builds the new graph. FX's generated code drops each value after its last use."""

    def __init__(self, module: fx.GraphModule, targets: dict[fx.Node, Callable[..., Any]]) -> None:
        self._module = module
        self._targets = targets
        self._graph = fx.Graph()
        self._copies: dict[fx.Node, fx.Node] = {}
        self._symbols = Symbols()
        self._constants = 0

    def keep(self, node: fx.Node) -> None:
        self._copies[node] = self._graph.node_copy(node, self._copies.__getitem__)
        self._copies[node].target = self._targets.get(node, node.target)
        self._symbols.note(example_of(node), self._copies[node])

    def follow(self, node: fx.Node, function: Callable[..., None]) -> None:
        values = tuple(self._copies[each] for each in (node, *node.all_input_nodes))
        self._graph.create_node("call_function", function, values, name="witness")

    def call(self, region: Region, function: Callable[..., Any]) -> None:
        arguments = [self._copies[input] for input in region.inputs]
        arguments += map(self._extra, region.extras)
        call = self._graph.create_node("call_function", function, tuple(arguments), name="region")
        if len(region.outputs) == 1:
            self._copies[region.outputs[0]] = call
            return
        for position, output in enumerate(region.outputs):
            self._copies[output] = self._graph.call_function(operator.getitem, (call, position))

    def finish(self) -> Callable[..., Any]:
        return fx.GraphModule(self._module, self._graph).forward

    def _extra(self, extra: Any) -> fx.Node:
        if not isinstance(extra, torch.Tensor):
            return self._symbols.node_for(extra, self._graph)
        self._constants += 1
        name = f"spotweld_constant_{self._constants}"
        setattr(self._module, name, extra)
        return self._graph.get_attr(name)
