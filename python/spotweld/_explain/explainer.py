"""Shows what a program compiles to."""

import collections
import contextlib
import dataclasses
import inspect
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import keystr, tree_leaves, tree_leaves_with_path, tree_map_only

from spotweld import _core
from spotweld._dynamo.backend import compile_frame
from spotweld._dynamo.capture import capturing
from spotweld._dynamo.region import Region
from spotweld._dynamo.survey import Fallback
from spotweld._dynamo.uncaptured import Uncaptured, listing, watched
from spotweld._explain.flow import FlowRecorder
from spotweld._explain.measuring import Measurement, measure_kernels
from spotweld._options import config, current_options
from spotweld._torch import devices
from spotweld._torchscript.programs import Function, as_jitted, state_of

# The GPUs that can be explained without being there: an A100 and an H100, by their multiprocessors.
_DESCRIBED_GPUS = {80: 108, 90: 132}
ARCHITECTURES = {"cpu": None, "cuda": 80}  # By target.


@dataclasses.dataclass(frozen=True)
class Grid:
    """One launch on a GPU."""

    blocks: int
    threads: int  # In each block.
    shared_bytes: int  # For each block.
    registers: int  # For each thread.
    spilled_bytes: int

    def __str__(self) -> str:
        spills = f", {self.spilled_bytes} B spilled" if self.spilled_bytes else ""
        return (
            f"[{self.blocks} x {self.threads} threads, {self.registers} registers,"
            f" {self.shared_bytes} B shared{spills}]"
        )


@dataclasses.dataclass(frozen=True)
class Kernel:
    ops: list[str]  # The ATen ops that it computes, in program order.
    schedule: str
    ir: str = dataclasses.field(repr=False)  # The kernel IR, as scheduled.
    source: str = dataclasses.field(repr=False)  # What the target's compiler was given.
    grids: list[Grid] = dataclasses.field(default_factory=list)  # Empty on the CPU.
    # What its ops would read and write if each ran alone, beyond what it does.
    saved_bytes: int = dataclasses.field(default=0, compare=False)
    # Where its product, or else its first op, was called: "model.py:41", "encoder.layer.0.dense".
    location: str = dataclasses.field(default="", compare=False)
    module: str = dataclasses.field(default="", compare=False)
    flops: float = dataclasses.field(default=0, compare=False)  # Of its products.
    bytes: int = dataclasses.field(default=0, compare=False)  # That it reads and writes.
    tasks: int = dataclasses.field(default=1, compare=False)  # The threads that it can keep busy.
    measurement: Measurement | None = dataclasses.field(default=None, compare=False)


@dataclasses.dataclass
class Explanation:
    """One entry for each kernel launch and each op that PyTorch ran, except pure views."""

    kernels: list[Kernel] = dataclasses.field(default_factory=list)
    fallbacks: list[Fallback] = dataclasses.field(default_factory=list)
    backward_kernels: list[Kernel] = dataclasses.field(default_factory=list)  # Planned, not run.
    # What Dynamo could not capture: whole functions, and the points where it split one.
    uncaptured: list[Uncaptured] = dataclasses.field(default_factory=list, compare=False)
    graph_breaks: list[Uncaptured] = dataclasses.field(default_factory=list, compare=False)
    svg = ""  # A picture of the forward pass, from `explain`. It is no field, being long.

    def _repr_svg_(self) -> str | None:
        return self.svg or None

    def __str__(self) -> str:
        def rows_of(kernels: list[Kernel]) -> list[str]:
            return [
                " ".join((f"{kernel.schedule}: {', '.join(kernel.ops)}", *map(str, kernel.grids)))
                for kernel in kernels
            ]

        sections = {"Kernel launches": rows_of(self.kernels)}
        if self.backward_kernels:
            sections["Kernel launches in the backward pass"] = rows_of(self.backward_kernels)
        sections["Ops left to PyTorch"] = [f"{x.op}: {x.reason}" for x in self.fallbacks]
        missed = {"Functions left to PyTorch": self.uncaptured, "Graph breaks": self.graph_breaks}
        sections |= {title: list(map(str, found)) for title, found in missed.items() if found}
        if self.uncaptured:  # Their ops were never seen, so a count would mislead.
            rows = sections.pop("Ops left to PyTorch")
            sections |= {"Other ops left to PyTorch": rows} if rows else {}
        lines = []
        for title, rows in sections.items():
            lines.append(f"{title}: {len(rows)}")
            lines += (f"{n:5} x {row}" for row, n in collections.Counter(rows).items())
        if any(kernel.measurement for kernel in self.kernels):
            lines += ["Measured, slowest first:", self.table()]
        return "\n".join(lines)

    def table(self) -> str:
        """A line for each launch, with its source. If they were measured, the slowest is first."""
        kernels = sorted(self.kernels, key=lambda x: -x.measurement.seconds if x.measurement else 0)
        lines = (
            (str(x.measurement or ""), f"{x.schedule}: {', '.join(x.ops)}", x.module, x.location)
            for x in kernels
        )
        return "\n".join("  ".join(filter(None, line)) for line in lines)


class Explainer:
    """Writes down what runs, as a backend for torch.compile and as an observer of `jit`."""

    def __init__(self, plans_backward: bool = False, preview: _core.Target | None = None) -> None:
        """Regions that run on the CPU report the kernels of `preview`, if that is given."""
        self.preview = preview
        self.explanation = Explanation()
        self.reports: list[_core.KernelReport] = []  # Forward and backward, in full.
        self.flow: FlowRecorder | None = None  # Is told each step, if it is set.
        self.plans_backward = plans_backward
        self.has_run_a_graph = False  # One of Dynamo's.
        self.wants_reports = True  # Otherwise it notes only `seconds`.
        self.seconds: list[float] = []  # Of each kernel that ran on the CPU.
        # Reported, and about to run.
        self._next_kernels: list[_core.KernelReport] | None = None
        self._next_ops: list[Fallback] = []

    def __call__(self, module: fx.GraphModule, inputs: Sequence[object]) -> Callable[..., Any]:
        options = current_options()
        witness = self._witness if self.flow else None
        function, fallbacks = compile_frame(
            module,
            options,
            self._reporting,
            anticipates=self.preview is None,
            witness=witness,
        )

        def run(*arguments: object) -> Any:
            self.has_run_a_graph = True
            if self.wants_reports:
                self.explanation.fallbacks += fallbacks
            if self.flow:
                self.flow.begin_graph()
            results = function(*arguments)
            if not options.enabled:  # Then no op has a witness.
                self._next_ops = fallbacks
                self.ran(arguments, results)
            return results

        return run

    def launch(self, forward: list[_core.KernelReport], backward: list[_core.KernelReport]) -> None:
        self.explanation.kernels += map(_kernel_of, forward)
        self.explanation.backward_kernels += map(_kernel_of, backward)
        self.reports += forward + backward
        self._next_kernels = forward

    def timed(self, seconds: list[float]) -> None:
        self.seconds += seconds

    def fallback(self, op: str, reason: str) -> None:
        if self.wants_reports:
            self.explanation.fallbacks.append(Fallback(op, reason))
            self._next_ops.append(Fallback(op, reason))

    def ran(self, operands: object, results: object) -> None:
        """After the work that was last reported."""
        kernels, ops = self._next_kernels, self._next_ops
        self._next_kernels, self._next_ops = None, []
        if self.flow and kernels is not None:
            self.flow.add_region(kernels, operands, results)
        if self.flow and ops:
            self.flow.add_host_op([x.op for x in ops], ops[0].reason, operands, results)

    def _witness(self, fallback: Fallback) -> Callable[..., None]:
        def witness(result: object, *operands: object) -> None:
            self._next_ops.append(fallback)
            self.ran(operands, result)

        return witness

    def _reporting(self, region: Region) -> Callable[..., Any]:
        def run(*arguments: object) -> Any:
            return region.core.run_observed(self, *arguments)

        return run


def _kernel_of(report: _core.KernelReport) -> Kernel:
    grids = [
        Grid(x.blocks, x.threads, x.shared_bytes, x.registers, x.spilled_bytes)
        for x in report.grids
    ]
    location, _, module = report.location.partition(", in ")
    return Kernel(
        *(report.ops, report.schedule, report.ir, report.source, grids, report.saved_bytes),
        *(location, module, report.flops, report.bytes, report.tasks),
    )


def explain(
    program: Any, *args: Any, target: str = "cpu", measure: bool = False, **kwargs: Any
) -> Explanation:
    """Runs `program` once, on copies of the arguments and under `spotweld.config`.

    With target="cuda", CUDA tensors are fused whatever the option `cuda` says. If there are none,
    the program runs on the CPU, and the kernels shown are those that an A100 would run.

    With measure=True it then runs several more times, and each kernel on the CPU is timed.
    """
    if target not in ARCHITECTURES:
        raise ValueError(f"Spotweld has no target {target!r}. It has: cpu, cuda.")
    if measure and target != "cpu":
        raise ValueError("explain can measure kernels only on the CPU.")
    return explain_for(ARCHITECTURES[target], program, args, kwargs, measure).explanation


def described_gpu(architecture: int | None) -> _core.Target | None:
    return (
        _core.described_gpu(architecture, _DESCRIBED_GPUS[architecture]) if architecture else None
    )


def explain_for(
    architecture: int | None, program: Any, args: Any, kwargs: Any, measure: bool = False
) -> Explainer:
    """`architecture` is as in sm_80, and None for the CPU."""
    jitted = as_jitted(program)
    held = (program if jitted is None else state_of(jitted), args, kwargs)
    modules = [x for x in tree_leaves(held) if isinstance(x, torch.nn.Module)]
    tensors = [x for x in tree_leaves(held) if isinstance(x, torch.Tensor)]
    tensors += (x for module in modules for x in module.parameters())
    is_on_cpu = all(devices.number_of(x.device) == devices.CPU for x in tensors)
    preview = described_gpu(architecture) if is_on_cpu else None
    explainer = Explainer(plans_backward=True, preview=preview)
    function = compile_apart(program, explainer) if jitted is None else jitted
    originals = args, kwargs
    args, kwargs = copy_tensors(originals)
    inputs = _named_inputs(program if jitted is None else jitted, args, kwargs)
    buffers = [x for module in modules for x in module.buffers()]
    flow = explainer.flow = FlowRecorder(inputs, buffers, is_python=jitted is None)
    results: list[object] = []
    with (
        config(cuda=True) if architecture else contextlib.nullcontext(),
        devices.previewing() if preview else contextlib.nullcontext(),
        torch.random.fork_rng(devices.started_gpus(), device_type="cuda"),
        _restoring_buffers(modules),
    ):
        with listing(explainer.explanation.uncaptured, explainer.explanation.graph_breaks):
            _core.observe(explainer, lambda: results.append(function(*args, **kwargs)))
        if (
            jitted is None
            and not explainer.has_run_a_graph
            and not explainer.explanation.uncaptured
        ):
            name = getattr(program, "__name__", type(program).__name__)
            nothing = Uncaptured(name, "all of it", "Dynamo captured no op")
            explainer.explanation.uncaptured.append(nothing)
        explainer.explanation.svg = flow.draw(results)
        explainer.flow = None  # Dynamo's cache keeps the explainer.
        if measure:
            _measure(explainer, function, originals)
    return explainer


def _measure(explainer: Explainer, function: Callable[..., Any], arguments: Any) -> None:
    def run() -> list[float]:
        args, kwargs = copy_tensors(arguments)
        explainer.seconds = []
        _core.observe(explainer, lambda: function(*args, **kwargs))
        return explainer.seconds

    explainer.wants_reports = False
    kernels = explainer.explanation.kernels
    measurements = measure_kernels(run, [(x.flops, x.bytes) for x in kernels])
    kernels[:] = (
        dataclasses.replace(kernel, measurement=measurement)
        for kernel, measurement in zip(kernels, measurements, strict=True)
    )


def _named_inputs(program: Any, args: Any, kwargs: Any) -> dict[str, object]:
    function = getattr(program, "forward", program)
    try:
        if isinstance(function, Function):
            names = [name for name, _, _ in function._source.parameters()]
            named = dict(zip(names, args, strict=False)) | kwargs
        else:
            named = inspect.signature(function).bind_partial(*args, **kwargs).arguments
        return {
            name + keystr(path): leaf
            for name, value in named.items()
            for path, leaf in tree_leaves_with_path(value)
        }
    except (TypeError, ValueError):  # It has no signature, or a container has no keys.
        return {f"input {i}": leaf for i, leaf in enumerate(tree_leaves((args, kwargs)))}


def compile_apart(program: Callable[..., Any], backend: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles without using up the recompile limit of the program's own code."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return program(*args, **kwargs)

    # Dynamo keeps its cache on the code object, so each explanation gets one of its own.
    fresh = types.FunctionType(call.__code__.replace(), globals(), closure=call.__closure__)
    # That does not cover the frames after a graph break. Newer versions of PyTorch can.
    can_isolate = "isolate_recompiles" in inspect.signature(torch.compile).parameters
    isolation: dict[str, Any] = {"isolate_recompiles": True} if can_isolate else {}
    return capturing(torch.compile(fresh, backend=watched(backend), dynamic=False, **isolation))


def copy_tensors(values: Any) -> Any:
    """Copies the tensors in `values`, keeping their strides and the memory that they share."""
    storages: dict[int, torch.UntypedStorage] = {}
    tensors: dict[int, torch.Tensor] = {}

    def copy(x: torch.Tensor) -> torch.Tensor:
        plain = type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided
        if not plain or x.is_quantized or x.is_nested or x.is_conj() or x.is_neg():
            return x.clone()
        storage = x.untyped_storage()
        if storage._cdata not in storages:
            storages[storage._cdata] = storage.clone()
        twin = x.new_empty(0).set_(
            storages[storage._cdata], x.storage_offset(), x.shape, x.stride()
        )
        twin.requires_grad_(x.requires_grad)
        return twin if x.is_leaf else twin.clone()  # Only a non-leaf may be overwritten.

    return tree_map_only(torch.Tensor, lambda x: tensors.setdefault(id(x), copy(x)), values)


@contextlib.contextmanager
def _restoring_buffers(modules: list[torch.nn.Module]) -> Iterator[None]:
    saved = [(buffer, buffer.clone()) for module in modules for buffer in module.buffers()]
    try:
        yield
    finally:
        for buffer, before in saved:
            if buffer.layout != torch.strided:
                buffer.data = before
            elif not torch.equal(buffer, before):
                buffer.data.copy_(before)
