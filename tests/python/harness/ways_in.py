"""Runs one program, given as text, in eager and through each way into Spotweld."""

import textwrap

import pytest
import torch
from torch.testing import assert_close

import spotweld
from harness.agreement import counting

each_way_in = pytest.mark.parametrize("way", ["dynamo", "jit"])


def program_of(source, way=None):
    """The function `f` that `source` defines. Without a way in, it is eager's."""
    source = textwrap.dedent(source).lstrip()
    if way == "jit":
        return spotweld.jit(torch._C.CompilationUnit(source).f)
    names = {"torch": torch}
    exec(source, names)
    return torch.compile(names["f"], backend="spotweld") if way else names["f"]


def assert_observes_the_same(observe, eager, compiled, fallbacks=0, **tolerances):
    """`observe` gives the same for both programs, from the same seed, and kernels did the work.

    fallbacks: how many calls of a region, or of an op in one, PyTorch may run. None: any.
    """
    torch.manual_seed(0)
    want = observe(eager)
    torch.manual_seed(0)
    with counting() as grown:
        got = observe(compiled)
    assert_close(got, want, **tolerances)
    assert grown["launched"] > 0
    assert fallbacks in (None, grown["fallbacks"])


def assert_compiles_alike(observe, function, **settings):
    compiled = torch.compile(function, backend="spotweld")
    assert_observes_the_same(observe, function, compiled, **settings)
