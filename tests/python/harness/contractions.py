"""Checks products, convolutions and attention: against float64, and that no ATen kernel helped."""

import copy
import re

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import spotweld
from harness import scripting
from harness.agreement import assert_same_memory, counting
from spotweld import _core
from spotweld._explain.explainer import Explainer, compile_apart

FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16
each_float = pytest.mark.parametrize("dtype", FLOATS, ids=lambda x: str(x).removeprefix("torch."))
each_way = pytest.mark.parametrize("way", ["dynamo", "traced", "exported"])
TILES = {"tiles", "dot products", "depthwise tiles", "attention"}
# These allocate, or make views.
_IDLE = re.compile(
    r"empty.*|as_strided|alias|detach_?|(_unsafe_)?view|_reshape_alias|reshape|flatten|t|transpose"
    r"|permute|expand|(un)?squeeze|select|slice|narrow|split.*|chunk|unbind|unflatten|to|set_"
)


def each(cases):
    """Parametrizes `case` over a dict, whose keys name the tests."""
    return pytest.mark.parametrize("case", cases.values(), ids=list(cases))


class _Wrapper(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


class Compiled:
    """A function or a module through one way in. `explanation` is that of the latest call."""

    def __init__(self, way, program, args, **options):
        self._options = {"single_ops": True} | options
        self._explainer = Explainer()
        if way == "dynamo":
            self.function = compile_apart(program, self._explainer)
        elif way == "exported":
            is_module = isinstance(program, torch.nn.Module)
            module = program if is_module else _Wrapper(program)
            self.exported = torch.export.export(module, tuple(args))
            self.function = spotweld.jit(self.exported)
        elif way == "traced":
            self.function = spotweld.jit(scripting.trace(program, tuple(args), check_trace=False))
        else:
            self.function = spotweld.jit(scripting.script(program))

    def __call__(self, *args):
        results = []
        self.explanation = self._explainer.explanation = spotweld.Explanation()
        with spotweld.config(**self._options), counting() as self.counts:
            _core.observe(self._explainer, lambda: results.append(self.function(*args)))
        self._explainer.explanation = spotweld.Explanation()  # For unobserved calls.
        assert not self.explanation.fallbacks and not self.counts["fallbacks"], str(self)
        return results[0]

    def __str__(self):
        return str(self.explanation)

    @property
    def schedules(self):
        return [kernel.schedule for kernel in self.explanation.kernels]

    @property
    def tiled(self):
        return [name for name in self.schedules if name in TILES]

    def unobserved(self, *args):
        with spotweld.config(**self._options):
            return self.function(*args)


def aten_kernels(call):
    """The ATen ops that compute during `call`, as PyTorch's profiler sees them."""
    with torch.autograd.profiler.profile() as profile:
        call()
    names = {x.name.removeprefix("aten::") for x in profile.function_events if "aten::" in x.name}
    return {name for name in names if not _IDLE.fullmatch(name)}


def widened(values):
    return tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, values)


def in_float64(program, args):
    is_module = isinstance(program, torch.nn.Module)
    return (copy.deepcopy(program).double() if is_module else program)(*widened(args))


def assert_as_accurate(got, eager, exact, roundings=2):
    """Twice eager's worst error is allowed, and some roundings of the largest result, since eager
    may be exact by luck. Float64 has no wider type to show eager's error, so it gets more."""
    got, eager, exact = (tree_leaves(x) for x in (got, eager, exact))
    assert_same_memory(got, eager)
    for mine, theirs, truth in zip(got, eager, exact, strict=True):
        if theirs is None or not theirs.is_floating_point():
            torch.testing.assert_close(mine, theirs)
            continue
        finite = theirs.isfinite()
        torch.testing.assert_close(mine[~finite], theirs[~finite], equal_nan=True)
        if finite.any():
            count = roundings * (50 if theirs.dtype == torch.float64 else 1)
            floor = count * torch.finfo(theirs.dtype).eps * truth[finite].abs().max()
            error, eagers = ((x - truth)[finite].abs().max() for x in (mine, theirs))
            assert error <= 2 * eagers + floor, f"off by {error:.3g}, and eager by {eagers:.3g}"


@torch.no_grad()
def assert_generated(program, *args, way="traced", roundings=2, **options):
    """Compares values, dtypes and strides with eager's, and returns the Compiled program."""
    compiled = Compiled(way, program, args, **options)
    # Export may take another route through a layer, which gives other strides.
    reference = compiled.exported.module() if way == "exported" else program
    got, eager = compiled(*args), reference(*args)
    assert_as_accurate(got, eager, in_float64(program, args), roundings)
    assert compiled.counts["launched"] or not any(y.numel() for y in tree_leaves(eager))
    assert not aten_kernels(lambda: compiled.unobserved(*args))
    return compiled


def tensors(*shapes, dtype=torch.float32):
    return [torch.randn(shape).to(dtype) for shape in shapes]


def assert_same_bits_on_any_threads(program, *args, **options):
    before, results = torch.get_num_threads(), []
    compiled = Compiled("traced", program, args, **options)
    try:
        for threads in (1, 2, 3, 7):
            torch.set_num_threads(threads)
            results.append(compiled(*args))
    finally:
        torch.set_num_threads(before)
    assert max(kernel.tasks for kernel in compiled.explanation.kernels) > 1
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], rtol=0, atol=0)


def assert_gradients_generated(function, *args, way="traced"):
    """Compares the results and their gradients with eager's."""

    def outcome(program, args):
        leaves = [x.detach().requires_grad_() for x in args]
        y = program(*leaves)
        cotangent = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
        cotangent = cotangent.to(dtype).to(y.dtype)
        found = []
        left = aten_kernels(lambda: found.extend(torch.autograd.grad(y, leaves, cotangent)))
        # Autograd promises no strides for a gradient.
        return [y.detach(), *(x.contiguous() for x in found)], left

    dtype = args[0].dtype
    with counting() as counts:
        compiled = Compiled(way, function, args)
        got, left = outcome(compiled, args)
    assert not left and not counts["fallbacks"]
    assert counts["launched"] > compiled.counts["launched"]
    assert_as_accurate(got, outcome(function, args)[0], outcome(function, widened(args))[0])


def assert_differentiable_twice(function, *shapes):
    leaves = [x.requires_grad_() for x in tensors(*shapes, dtype=torch.float64)]
    compiled = Compiled("traced", function, leaves)
    with counting() as counts:
        for verify in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
            assert verify(compiled, leaves, fast_mode=True)
    assert counts["launched"] and not counts["fallbacks"]
