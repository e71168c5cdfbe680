"""Decides, for each node of Dynamo's graph, whether it is ours and what it may be moved across."""

import dataclasses
import operator
from collections.abc import Iterator

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket

from spotweld._core import NodeKind
from spotweld._dynamo.symbols import Symbols
from spotweld._options import Options
from spotweld._torch import devices, host
from spotweld._torch.dispatch_state import DispatchState
from spotweld._torch.examples import (
    NUMBER,
    SYMBOLIC,
    bytes_of,
    example_of,
    is_dense,
    objection_to,
    storage_of,
    tensors_in,
)
from spotweld._torch.fragment import Fragment, Refusal
from spotweld._torch.probe import OWN_GRADIENT, Prober

# These change a tensor's shape, memory or autograd state. Its one example then tells the truth
# for only part of the graph.
METADATA_OPS = frozenset(
    "t_ transpose_ swapaxes_ swapdims_ squeeze_ unsqueeze_ as_strided_ resize_ resize_as_ set_"
    " shallow_copy_data_ detach_ requires_grad_".split()
)
# Autograd does not know that their results are views, as it would of a region's.
_HIDDEN_VIEWS = frozenset("_unsafe_view unsafe_chunk unsafe_split unsafe_split_with_sizes".split())
_QUESTIONS = frozenset("item size sym_size numel stride sym_stride storage_offset getattr".split())


@dataclasses.dataclass(frozen=True)
class Fallback:
    """An op that PyTorch runs."""

    op: str
    reason: str


@dataclasses.dataclass
class Classification:
    kind: NodeKind
    fragment: Fragment | None = None  # None also for picking one result out of a tuple of ours.
    refusal: Refusal | None = None  # None also for bookkeeping, which is no op on tensors.
    aliases: list[fx.Node] = dataclasses.field(default_factory=list)
    writes: list[fx.Node] = dataclasses.field(default_factory=list)
    bytes: int = 0
    draws: bool = False  # From PyTorch's generator.
    is_tracked: bool = False  # Autograd records it.
    device: int = devices.CPU  # Of a node of ours.

    @property
    def is_ours(self) -> bool:
        return self.kind in (NodeKind.COMPUTE, NodeKind.VIEW)


def name_of(node: fx.Node) -> str:
    target = node.target
    if isinstance(target, OpOverload):
        target = target.overloadpacket
    return target if isinstance(target, str) else getattr(target, "__name__", str(target))


def survey(graph: fx.Graph, options: Options) -> dict[fx.Node, Classification]:
    """In the graph's order, which first changes so that tuples are unpacked at once."""
    unreliable = {id(x) for node in graph.nodes for x in _reshaped_in_place(node)}
    for node in list(graph.nodes):
        if _unpacks(node):
            node.all_input_nodes[0].append(node)
        elif _is_idle_detach(node, unreliable):
            node.replace_all_uses_with(node.all_input_nodes[0])
            graph.erase_node(node)
    surveyor = _Surveyor(unreliable, Prober(graph, options.for_core()), options)
    with DispatchState() as dispatch_state:
        for node in graph.nodes:
            surveyor.add(node, dispatch_state)
    return surveyor.classifications


def _unpacks(node: fx.Node) -> bool:
    return (
        node.target is operator.getitem
        and isinstance(node.args[0], fx.Node)
        and isinstance(node.args[1], int)
        and isinstance(example_of(node.args[0]), tuple | list)
    )


def _is_idle_detach(node: fx.Node, unreliable: set[int]) -> bool:
    """Whether it cuts no gradient, and nothing could tell its result from its operand."""
    if node.target not in ("detach", torch.detach):
        return False
    origin = node.all_input_nodes[0]
    source = example_of(origin)
    if not isinstance(source, torch.Tensor) or not is_dense(source) or source.requires_grad:
        return False
    if id(source) in unreliable or id(example_of(node)) in unreliable:
        return False  # The two would no longer change apart.

    def only_reads(user: fx.Node) -> bool:
        result = example_of(user)
        is_fresh = (
            isinstance(result, torch.Tensor)
            and is_dense(result)
            and storage_of(result) != storage_of(source)
        )
        return is_fresh and _is_pytorch_function(user)

    # The user could give a tensor of theirs other memory, which its detached twin would not get.
    made_from = (x for each in origin.all_input_nodes for x in tensors_in(example_of(each)))
    is_new = origin.op.startswith("call") and all(
        is_dense(x) and storage_of(x) != storage_of(source) for x in made_from
    )
    users = (*node.users, *(user for user in origin.users if user is not node))
    # A dual tensor's tangent is a gradient too, and examples do not show it.
    has_duals = any(name_of(each) == "_enter_dual_level" for each in node.graph.nodes)
    return is_new and all(map(only_reads, users)) and not has_duals and not host.interception()


class _Surveyor:
    def __init__(self, unreliable: set[int], prober: Prober, options: Options) -> None:
        self.classifications: dict[fx.Node, Classification] = {}
        self._prober = prober
        self._fuses_gpus = options.cuda
        self._symbols = Symbols()
        self._unreliable = unreliable

    def add(self, node: fx.Node, dispatch_state: DispatchState) -> None:
        classification = self._classify(node, dispatch_state)
        classification.is_tracked = dispatch_state.records_gradients and any(
            x.requires_grad for x in tensors_in(example_of(node))
        )
        _account_for_memory(node, classification)
        self.classifications[node] = classification
        self._symbols.note(example_of(node), node)

    def _classify(self, node: fx.Node, dispatch_state: DispatchState) -> Classification:
        inputs = node.all_input_nodes
        if node.op in ("placeholder", "get_attr"):
            return Classification(NodeKind.INPUT)
        if _unpacks(node):
            source = self.classifications[inputs[0]]
            kind = NodeKind.VIEW if source.is_ours else NodeKind.FALLBACK
            return Classification(kind, aliases=inputs, device=source.device)
        if _is_bookkeeping(node):
            return Classification(NodeKind.FALLBACK)
        if node.meta.get("only_reads"):
            return Classification(NodeKind.FALLBACK, aliases=inputs)
        results = list(tensors_in(example_of(node)))
        tensors = [x for input in inputs for x in tensors_in(example_of(input))] + results
        if node.op == "output" or not tensors:
            dispatch_state.follow(node)
            return Classification(NodeKind.BARRIER, aliases=inputs)
        if reason := self._why_opaque(node, tensors, dispatch_state):
            return Classification(NodeKind.BARRIER, refusal=Refusal(None, reason), aliases=inputs)

        try:
            probe = self._prober.probe(node)
        except Exception as error:  # Fake tensors raise every kind.
            refusal = Refusal(None, f"it fails on fake tensors: {error}")
            return Classification(NodeKind.BARRIER, refusal=refusal, aliases=inputs)
        aliases = [inputs[position] for position in probe.aliases]
        outcome = probe.outcome
        objections = (objection_to(x, self._fuses_gpus, tensors) for x in tensors)
        if objection := next(filter(None, objections), None):
            outcome = Refusal(None, objection)
        elif (
            probe.has_own_gradient and dispatch_state.records_gradients and _needs_gradient(tensors)
        ):
            outcome = outcome if isinstance(outcome, Refusal) else OWN_GRADIENT
        elif isinstance(outcome, Fragment):
            outcome = self._objection_in_context(node, outcome) or outcome
        if isinstance(outcome, Refusal):
            kind = NodeKind.BARRIER if probe.has_effects else NodeKind.FALLBACK
            return Classification(kind, refusal=outcome, aliases=aliases, draws=probe.may_draw)
        if name_of(node) in _HIDDEN_VIEWS:
            return Classification(NodeKind.FALLBACK, aliases=inputs)
        facts = outcome.facts
        if facts.is_library:
            refusal = Refusal(None, facts.refusal)
            return Classification(facts.kind, outcome, refusal, aliases, draws=probe.may_draw)
        written = [outcome.sources[argument] for argument in facts.writes]
        writes = [inputs[source] for source in written if isinstance(source, int)]
        device = outcome.program.residence.device
        return Classification(facts.kind, outcome, aliases=aliases, writes=writes, device=device)

    def _why_opaque(
        self, node: fx.Node, tensors: list[torch.Tensor], dispatch_state: DispatchState
    ) -> str | None:
        """Why running the node on its examples would be unsafe, or would tell us nothing."""
        if dispatch_state.dual_levels:
            return "forward-mode differentiation is active"
        if isinstance(node.target, HigherOrderOperator):
            return "higher-order ops run in PyTorch"
        if not _is_pytorch_function(node):
            return "it is not one of PyTorch's ops"
        for tensor in tensors:
            if not is_dense(tensor):
                return objection_to(tensor)
            if id(tensor) in self._unreliable:
                return "a tensor's shape, memory or autograd state is changed in place"
        for input in node.all_input_nodes:
            if not isinstance(example_of(input), (torch.Tensor, *NUMBER)):
                return "an operand is neither a tensor nor a number"
        if example_of(node) is None and not _only_writes(node):
            return "it runs only for its effects"
        return None

    def _objection_in_context(self, node: fx.Node, fragment: Fragment) -> Refusal | None:
        if node.kwargs.get("requires_grad"):
            return Refusal(None, "it makes a leaf of the autograd graph")
        example = example_of(node)
        if isinstance(example, tuple | list):
            all_tensors = all(isinstance(item, torch.Tensor | None) for item in example)
            users = (_unpacks(x) and example_of(x) is not None for x in node.users)
            if not all_tensors or not all(users):
                return Refusal(None, "its results are used as one sequence")
        elif not isinstance(example, torch.Tensor | None):
            return Refusal(None, "it returns no tensor")
        numbers = (x for x in fragment.sources if not isinstance(x, int | torch.Tensor))
        if not all(map(self._symbols.can_compute, numbers)):
            return Refusal(None, "a symbolic size has no source in the graph")
        return None


def _only_writes(node: fx.Node) -> bool:
    return node.target is operator.setitem or name_of(node).startswith("_foreach_")


def _needs_gradient(tensors: list[torch.Tensor]) -> bool:
    return any(x.requires_grad for x in tensors)


def _reshaped_in_place(node: fx.Node) -> Iterator[torch.Tensor]:
    changed: list[fx.Node] = []
    if node.op.startswith("call") and name_of(node) in METADATA_OPS:
        changed = [node, *node.all_input_nodes[:1]]
    if node.op == "call_method":  # For a function, Dynamo ends its graph where `out` is resized.
        fx.map_arg(node.kwargs.get("out"), changed.append)
    for each in changed:
        yield from tensors_in(example_of(each))


def _is_bookkeeping(node: fx.Node) -> bool:
    """Arithmetic on numbers, questions about tensors, and PyTorch's usage log."""
    if node.target is torch._C._log_api_usage_once:
        return True
    if not isinstance(example_of(node), (*SYMBOLIC, torch.Size)):
        return False
    asks = name_of(node) in _QUESTIONS
    return asks or not any(isinstance(example_of(x), torch.Tensor) for x in node.all_input_nodes)


def _is_pytorch_function(node: fx.Node) -> bool:
    if node.op == "call_method":
        return isinstance(example_of(node.all_input_nodes[0]), torch.Tensor)
    if node.target is getattr or isinstance(node.target, OpOverload | OpOverloadPacket):
        return True
    owner = getattr(node.target, "__objclass__", node.target)
    package = (getattr(owner, "__module__", None) or "").split(".")
    is_op = package[0] in ("torch", "_operator") and package[1:2] != ["autograd"]
    return node.op == "call_function" and is_op


def _account_for_memory(node: fx.Node, classification: Classification) -> None:
    """Adds the aliases that the examples show, first, and counts what is left as allocated."""
    owners = {
        storage_of(x): input
        for input in node.all_input_nodes
        for x in tensors_in(example_of(input))
        if is_dense(x)
    }
    for result in tensors_in(example_of(node)):
        if is_dense(result) and (owner := owners.get(storage_of(result))):
            classification.aliases = [owner, *classification.aliases]
        else:
            classification.bytes += bytes_of(result)
