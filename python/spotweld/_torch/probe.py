"""Finds the ATen calls behind one node of Dynamo's graph, by running it on its fake values."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._C import DispatchKey
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from spotweld import _core
from spotweld._torch import recurrences
from spotweld._torch.dispatch_state import current_autocast
from spotweld._torch.examples import example_of, tensors_in
from spotweld._torch.fragment import Fragment, FragmentBuilder, Refusal

aten = torch.ops.aten

_AUTOCAST_KEYS = {"cpu": DispatchKey.AutocastCPU, "cuda": DispatchKey.AutocastCUDA}

_MAKE_COMPLEX = (aten.complex.default, aten.polar.default, aten.view_as_complex.default)

# Questions about metadata, which symbolic tensors send through the dispatcher.
_QUERIES = {
    aten.sym_size.default,
    aten.sym_stride.default,
    aten.sym_numel.default,
    aten.sym_storage_offset.default,
    aten.is_contiguous.default,
    aten.is_contiguous.memory_format,
    aten.dim.default,
}


class Probe(NamedTuple):
    """What a node does. Its inputs are named by their position in `all_input_nodes`."""

    outcome: Fragment | Refusal
    aliases: list[int]  # The inputs that it may return a view of, on some strides.
    has_effects: bool  # It writes to a tensor, or calls code that we know nothing of.
    may_draw: bool = False  # Random numbers.
    # Its calls alone do not give its gradient, as if it has a `detach` or `no_grad` inside.
    has_own_gradient: bool = False


OWN_GRADIENT = Refusal(None, "its gradient is not that of the ops that it is made of")


class Prober:
    """Probes nodes under the ambient grad mode and autocast, once for each distinct call."""

    def __init__(self, graph: fx.Graph, options: _core.Options | None = None) -> None:
        self._options = options
        self._fake_mode = fake_mode_of(graph)
        self._known: dict[tuple[object, ...], Probe] = {}

    def probe(self, node: fx.Node) -> Probe:
        positions = {input: position for position, input in enumerate(node.all_input_nodes)}
        described = fx.map_arg(
            (node.args, node.kwargs),
            lambda input: (positions[input], _describe(example_of(input))),
        )
        # Only as text do 1, 1.0 and True differ, and 0.0 and -0.0.
        dtypes = (torch.get_default_dtype(), *(x.dtype for x in tensors_in(example_of(node))))
        key = (node.target, repr(described), dtypes, *current_autocast().values())
        if key not in self._known:
            with self._fake_mode, torch.no_grad(), enable_python_dispatcher():
                self._known[key] = _run(node, self._options)
        return self._known[key]


@contextlib.contextmanager
def apart_from_modes() -> Iterator[None]:
    """Hides what runs within from the user's modes, transforms and tracer."""
    tracer = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        with (
            _disable_current_modes(),
            torch._C.DisableTorchFunction(),
            torch._C._DisableFuncTorch(),
        ):
            yield
    finally:
        torch._C._set_tracing_state(tracer)  # type: ignore[attr-defined]


def probe_call(
    mode: FakeTensorMode,
    op: OpOverload,
    args: list[Any],
    kwargs: dict[str, Any],
    tensors: list[torch.Tensor],
) -> Fragment | Refusal:
    """For a call that is in no graph. `tensors` are the fake ones among its arguments."""
    recorder = _Recorder(tensors)
    with apart_from_modes(), mode, torch.no_grad(), enable_python_dispatcher():
        with recorder.recording():
            results = list(tensors_in(op(*args, **kwargs)))
        probe = recorder.finish(results, results)
        return OWN_GRADIENT if probe.has_own_gradient else probe.outcome


def fake_mode_of(graph: fx.Graph) -> FakeTensorMode:
    examples = (x for node in graph.nodes for x in tensors_in(example_of(node)))
    modes = (x.fake_mode for x in examples if isinstance(x, FakeTensor))
    return next(modes, None) or FakeTensorMode()


def _describe(example: object) -> Any:
    if not isinstance(example, torch.Tensor):
        return example
    signs = example.is_conj(), example.is_neg()
    return example.dtype, example.device, example.shape, example.stride(), signs


def _run(node: fx.Node, options: _core.Options | None) -> Probe:
    values: dict[fx.Node, Any] = {}
    seen: set[int] = set()
    for input in node.all_input_nodes:
        value = example_of(input)
        # A no-op gives two nodes one example, though at run time they may be different tensors.
        repeated = isinstance(value, torch.Tensor) and id(value) in seen
        seen.add(id(value))
        values[input] = value.detach() if repeated else value
    args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)

    recorder = _Recorder(list(values.values()), options, takes_complex=True)
    with recorder.recording():
        result = _callee(node)(*args, **kwargs)
    return recorder.finish(list(tensors_in(result)), list(tensors_in(example_of(node))))


def _callee(node: fx.Node) -> Callable[..., Any]:
    if node.target in ("contiguous", torch.Tensor.contiguous):
        # The method calls nothing if the fake strides suit it, but the real ones may not.
        return aten.contiguous.default
    target = node.target
    if isinstance(target, str):
        return lambda self, *args, **kwargs: getattr(self, target)(*args, **kwargs)
    return target


def _name_of(op: OpOverload) -> str:
    name = op.__name__.removesuffix(".default")
    return name if op.namespace == "aten" else f"{op.namespace}::{name}"


def _has_known_schema(op: OpOverload) -> bool:
    name = _name_of(op)
    return not _core.is_known_op(name) or _core.is_known_op(name, str(op._schema))


@functools.cache
def _functional_form_of(op: OpOverload) -> str:
    return _core.functional_form_of(_name_of(op), str(op._schema))


def _is_complex(operand: object) -> bool:
    dtype = operand.dtype if isinstance(operand, torch.Tensor) else operand
    return dtype.is_complex if isinstance(dtype, torch.dtype) else isinstance(operand, complex)


@contextlib.contextmanager
def _signs(are_resolved: bool) -> Iterator[None]:
    """Whether PyTorch copies a conjugate or a negated view before an op. Kernels need no copy."""
    with (
        torch._C._SetExcludeDispatchKeyGuard(DispatchKey.Conjugate, not are_resolved),
        torch._C._SetExcludeDispatchKeyGuard(DispatchKey.Negative, not are_resolved),
    ):
        yield


@functools.cache
def _has_kernel(op: OpOverload, key: DispatchKey) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def is_autocast(op: OpOverload, device_type: str) -> bool:
    return _has_kernel(op, _AUTOCAST_KEYS[device_type])


def is_composite(op: OpOverload) -> bool:
    # Some have a device's kernel too, and their decomposition is then not what eager runs.
    return _has_kernel(op, DispatchKey.CompositeImplicitAutograd) and not any(
        _has_kernel(op, key) for key in (DispatchKey.CPU, DispatchKey.CUDA)
    )


def _has_effects(op: OpOverload, operands: dict[str, Any]) -> bool:
    if op.namespace not in ("aten", "prims") or op._schema.is_mutable:
        return True
    # The norms update their running statistics, though their schemas do not say so.
    return operands.get("running_mean") is not None and bool(
        operands.get("training", operands.get("use_input_stats", True))
    )


def operands_of(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All of the schema's, in its order, with defaults filled in."""
    operands = {}
    for position, parameter in enumerate(op._schema.arguments):
        if position < len(args):
            operands[parameter.name] = args[position]
        elif parameter.name in kwargs:
            operands[parameter.name] = kwargs[parameter.name]
        else:
            operands[parameter.name] = _default_of(parameter)
    return operands


def _default_of(parameter: torch.Argument) -> object:
    # Schemas hold these enums as plain integers.
    default, kind = parameter.default_value, str(parameter.real_type)
    if default is None or "Layout" in kind:
        return None
    if "MemoryFormat" in kind:
        return (torch.contiguous_format, torch.preserve_format)[default]
    return {4: torch.int64}[default] if "ScalarType" in kind else default


class _Recorder(TorchDispatchMode):
    """Writes down calls until one is refused, and from then on only watches for effects."""

    def __init__(
        self, inputs: list[Any], options: _core.Options | None = None, takes_complex: bool = False
    ) -> None:
        super().__init__()
        self._takes_complex = takes_complex
        self._builder = FragmentBuilder(inputs, options)
        self._autocast = {key: torch.is_autocast_enabled(x) for x, key in _AUTOCAST_KEYS.items()}
        self._refusal: Refusal | None = None
        self._saw_op = False
        self._has_effects = False
        self._may_draw = False
        self._has_own_gradient = False
        self._just_made: object = None  # By an op that detaches its result on its way out.
        self._outer_op: str | None = None  # The composite that is being looked into.
        # Keyed by identity, so the tensors are kept alive too.
        self._viewed = {id(x): (x, position) for position, x in enumerate(inputs)}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Below autograd, composite ops arrive whole. Autocast is above it, so its casts are seen.

        Nothing is differentiated there, but grad mode is on so as to show who switches it off.
        """
        with torch.enable_grad(), torch._C._AutoDispatchBelowAutograd(), _signs(False), self:
            yield

    def finish(self, results: list[torch.Tensor], expected: list[torch.Tensor]) -> Probe:
        aliases = {self._viewed[id(x)][1] for x in results if id(x) in self._viewed}
        if not self._saw_op:
            return Probe(Refusal(None, "it calls no ATen op"), sorted(aliases), has_effects=True)
        outcome = self._refusal or self._builder.finish(results, expected)
        return Probe(
            outcome, sorted(aliases), self._has_effects, self._may_draw, self._has_own_gradient
        )

    def __torch_dispatch__(
        self,
        op: OpOverload,
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or op in _QUERIES:
            return op(*args, **kwargs)
        if op in (aten.detach.default, aten.detach_.default) and (
            args[0] is self._just_made or id(args[0]) not in self._viewed
        ):
            self._has_own_gradient |= args[0] is not self._just_made
            return args[0]
        self._has_own_gradient |= not torch.is_grad_enabled()

        operands = operands_of(op, args, kwargs)
        self._has_effects |= _has_effects(op, operands)
        self._may_draw |= torch.Tag.nondeterministic_seeded in op.tags
        self._saw_op = True
        name = self._table_name(op)
        short = op.overloadpacket.__name__
        functional = _functional_form_of(op)
        is_complex = op in _MAKE_COMPLEX or any(map(_is_complex, tree_leaves((args, kwargs))))
        if is_complex:
            known = self._takes_complex and _core.is_known_complex_op(functional or name)
        else:
            known = _core.is_known_op(functional or name)
        if known and self._refusal is None and not _has_known_schema(op):
            self._refusal = Refusal(None, f"this PyTorch's {op} has other parameters than it had")
        if not known and self._refusal is None:
            if is_composite(op):
                self._has_own_gradient |= op.namespace != "aten"  # It may do anything.
                with self._inside(op):
                    return op.decompose(*args, **kwargs)
            lack = "has no kernel for complex numbers" if is_complex else "is not in the op table"
            self._refusal = Refusal(self._outer_op or short, f"{op} {lack}")

        # As Dynamo ran it, so that the fake mode's cache answers and no new guard arises.
        with (
            torch.no_grad(),
            torch._C._SetExcludeDispatchKeyGuard(DispatchKey.AutogradFunctionality, False),
            _signs(True),
        ):
            result = recurrences.example_for(args) if short in recurrences.NAMES else None
            result = result or op(*args, **kwargs)
        detaches = op in (aten.lift_fresh.default, aten.view.dtype) or (
            "pin_memory" in operands and "to" not in short.split("_")
        )
        self._just_made = result if detaches else None
        if args and id(args[0]) in self._viewed and any(r.alias_info for r in op._schema.returns):
            position = self._viewed[id(args[0])][1]
            self._viewed.update({id(x): (x, position) for x in tensors_in(result)})
        if self._refusal is None:
            if op is aten.lift_fresh.default:
                operands = {"self": self._builder.constant(args[0]), "memory_format": None}
            self._refusal = self._builder.add_call(
                name, list(operands.values()), result, functional
            )
        return result

    def _table_name(self, op: OpOverload) -> str:
        if op is aten.lift_fresh.default:  # A constant, which each run must get a copy of.
            return "clone"
        # A composite chose `view` because it suits the fake strides. It may not suit the real ones.
        if self._outer_op and op in (aten.view.default, aten._unsafe_view.default):
            return "reshape"
        return _name_of(op)

    @contextlib.contextmanager
    def _inside(self, op: OpOverload) -> Iterator[None]:
        outer = self._outer_op
        self._outer_op = outer or op.overloadpacket.__name__
        # Autocast goes on inside a composite, unless it has a rule for the whole.
        with contextlib.ExitStack() as stack:
            for key, is_on in self._autocast.items():
                casts = is_on and not _has_kernel(op, key)
                stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, not casts))
            with _signs(False), self:
                yield
        self._outer_op = outer
