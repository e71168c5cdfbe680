"""The backend of torch.compile: rewrites Dynamo's graph so that regions replace their nodes."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from spotweld import _core
from spotweld._attention import open_attention
from spotweld._checkpoints import Checkpointable
from spotweld._examples import example_of, tensors_in
from spotweld._higher_order import Traced, replacements
from spotweld._layout import keep_channels_last
from spotweld._options import Options, current_options
from spotweld._probe import Prober
from spotweld._region import Region
from spotweld._streams import add_stream_switches, switching_streams
from spotweld._survey import Fallback, Verdict, name_of, survey
from spotweld._symbols import Symbols, detach_size_queries

# They choose CUDA graphs and searches for matrix products, so here all mean the same.
_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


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
    chosen = current_options().updated(options or {})
    function, _ = compile_graph(module, chosen, lambda region: region.core.run)
    return function


def compile_graph(
    module: fx.GraphModule,
    options: Options,
    caller: Callable[[Region], Callable[..., Any]],
    suits_cpu: bool = True,
    witness: Callable[[Fallback], Callable[..., None]] | None = None,
) -> tuple[Callable[..., Any], list[Fallback]]:
    """A function that does what `module` does, running each region through `caller(region)`.

    Unless `suits_cpu`, it leaves out the rewrites that only pay on the CPU. After each op that
    PyTorch runs, `witness(fallback)` is called on its result and then its operands.
    """
    if not options.enabled:
        ops = (node for node in module.graph.nodes if node.op.startswith("call"))
        return Traced(module), [Fallback(name_of(op), "fusion is switched off") for op in ops]
    switches_streams = add_stream_switches(module.graph)
    examples = (x for node in module.graph.nodes for x in tensors_in(example_of(node)))
    traced = Traced(module) if any(x.requires_grad for x in examples) else None
    detach_size_queries(module.graph)
    if suits_cpu:
        open_attention(module.graph)
    prober = Prober(module.graph)
    verdicts = survey(module.graph, prober, options)
    if moves_channels := suits_cpu and keep_channels_last(module.graph, verdicts):
        verdicts = survey(module.graph, prober, options)
    nodes = list(verdicts)
    fallbacks: list[Fallback] = []

    def compile_body(body: fx.GraphModule) -> Callable[..., Any]:
        function, left = compile_graph(body, options, caller, suits_cpu, witness)
        fallbacks.extend(left)
        return function

    rewriter = _Rewriter(module, replacements(module, compile_body))
    facts = _facts(verdicts)
    changes = dict(zip(nodes, _core.last_changes(facts), strict=True))
    for step in _core.form_regions(facts, options.single_ops):
        members = [nodes[number] for number in step.nodes]
        if step.fused:
            nearby = (each for node in members for each in (node, *node.all_input_nodes))
            private = {node for node in nearby if changes[node] <= step.nodes[-1]}
            region = Region(members, verdicts, options, private)
            if suits_cpu and not moves_channels:  # Else the examples' strides are not the call's.
                region.anticipate(verdicts)
            rewriter.call(region, caller(region))
            continue
        for node in members:
            rewriter.keep(node)
            if fallback := _fallback_of(node, verdicts[node], options.strict):
                fallbacks.append(fallback)
                if witness:
                    rewriter.follow(node, witness(fallback))
    function = rewriter.finish()
    if traced and any(verdict.is_tracked for verdict in verdicts.values()):
        function = Checkpointable(function, traced)
    return switching_streams(function) if switches_streams else function, fallbacks


def _facts(verdicts: dict[fx.Node, Verdict]) -> list[_core.NodeFacts]:
    numbers = {node: number for number, node in enumerate(verdicts)}
    return [
        _core.NodeFacts(
            kind=verdict.kind,
            inputs=[numbers[each] for each in node.all_input_nodes],
            aliases=[numbers[each] for each in verdict.aliases],
            writes=[numbers[each] for each in verdict.writes],
            bytes=verdict.bytes,
            primitives=verdict.fragment.trial.primitives if verdict.fragment else 0,
            draws=verdict.draws,
            device=verdict.device,
        )
        for node, verdict in verdicts.items()
    ]


def _fallback_of(node: fx.Node, verdict: Verdict, strict: bool) -> Fallback | None:
    if verdict.kind == _core.NodeKind.COMPUTE:
        return Fallback(name_of(node), "one primitive is all the graph does (see single_ops)")
    if verdict.refusal is None:
        return None
    op, reason = verdict.refusal.op or name_of(node), verdict.refusal.reason
    if strict and verdict.refusal.supported:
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
