"""Checks that a compiled program does what eager does, and that Spotweld's kernels did the work."""

import contextlib
import itertools

import torch
from torch.utils._pytree import tree_leaves

import spotweld
from harness import targets
from spotweld._explain.explainer import Explainer, copy_tensors


def assert_matches_eager(
    function,
    *args,
    fallbacks=(),
    kernels=None,
    dynamic=False,
    options=None,
    eager_on_cpu=False,
    **tolerances,
):
    """Compares values, dtypes, strides, aliasing and mutation, and returns the Explanation.

    Each side runs on its own copy of `args`, with the same strides and shared memory. On the
    emulator, the interpreter is a third side.

    fallbacks: the names of the ops that PyTorch is expected to run.
    kernels: the expected number of launches. If None, any: a pure view needs none.
    options: Spotweld's, on top of single_ops.
    eager_on_cpu: whether a GPU's results too are compared with the CPU's eager.
    tolerances: rtol and atol, for torch.testing.assert_close.
    """
    explainer = Explainer()
    reference = targets.current.as_on_cpu(function) if eager_on_cpu else function
    with spotweld.config(**{"single_ops": True} | (options or {})):
        compiled = torch.compile(function, backend=explainer, dynamic=dynamic, fullgraph=True)
        try:
            got = assert_same_call(compiled, reference, *args, **tolerances)
        finally:
            torch.compiler.reset()
        twin = torch.compile(function, backend="spotweld", dynamic=dynamic, fullgraph=True)
        assert_interpreter_agrees(got, lambda: call_on_copies(twin, args), **tolerances)
        torch.compiler.reset()
    explanation = explainer.explanation
    assert targets.current.own_kernels(explanation) == explanation.kernels, str(explanation)
    assert {fallback.op for fallback in explanation.fallbacks} == set(fallbacks), str(explanation)
    assert kernels in (None, len(explanation.kernels)), str(explanation)
    return explanation


def in_pytorch(*ops):
    """The options that leave these ops to PyTorch."""
    return {"decompose": dict.fromkeys(ops, False)}


def assert_matches_either_way(function, *args, library, options=None, **expectations):
    """Checks with the ops in `library` where the target puts them, and then with them in PyTorch.

    Returns both Explanations, in that order.
    """
    routes = (targets.current.library(*library), {}), (library, in_pytorch(*library))
    return [
        assert_matches_eager(
            function, *args, fallbacks=left, options=(options or {}) | route, **expectations
        )
        for left, route in routes
    ]


def assert_same_call(compiled, function, *args, **tolerances):
    """Compares one call of each. For tests that call one compiled function several times."""
    got = call_on_copies(compiled, args)
    assert_same_values(got, call_on_copies(function, args), **tolerances)
    return got


def call_on_copies(program, args):
    """The arguments after the call, and the results."""
    inputs = copy_tensors(args)
    with targets.current.fork_rng():
        return inputs, program(*inputs)


def assert_interpreter_agrees(got, compute, **tolerances):
    """On the emulator, compares `got` with what `compute` gives when Spotweld interprets."""
    if targets.current.is_emulated:
        with targets.current.interpreting():
            want = compute()
        assert_same_values(got, want, **tolerances)


def assert_same_values(got, want, **tolerances):
    """Compares two nests of tensors, with their strides and the memory that they share."""
    got, want = tree_leaves(got), tree_leaves(want)
    assert len(got) == len(want)
    for x, y in zip(got, want, strict=True):
        if isinstance(y, torch.Tensor):
            torch.testing.assert_close(x, y, equal_nan=True, **tolerances)
        else:
            assert x == y
    assert_same_memory(got, want)


def assert_same_memory(got, want):
    """Compares all but the values, in two lists."""
    dense = []
    for x, y in zip(got, want, strict=True):
        if not isinstance(y, torch.Tensor):
            continue
        assert (x.dtype, x.shape) == (y.dtype, y.shape), "the dtypes or shapes differ"
        assert x.requires_grad == y.requires_grad, "only one result requires a gradient"
        if y.layout == torch.strided and y.numel():
            assert _significant_strides(x) == _significant_strides(y), (x.stride(), y.stride())
            dense.append((x, y))
    for (x1, y1), (x2, y2) in itertools.combinations(dense, 2):
        assert _distance(x1, x2) == _distance(y1, y2), "the results alias differently"


def _significant_strides(x):
    return [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]


def _distance(x, y):
    """In bytes, if the two share a storage."""
    shared = x.untyped_storage()._cdata == y.untyped_storage()._cdata
    return x.data_ptr() - y.data_ptr() if shared else None


@contextlib.contextmanager
def counting():
    """Yields a dict that, after the block, holds how much each of spotweld.stats() grew."""
    before, growth = spotweld.stats(), {}
    yield growth
    growth.update({name: count - before[name] for name, count in spotweld.stats().items()})
