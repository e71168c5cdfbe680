"""Makes TorchScript programs, and checks them through spotweld.jit against their Python."""

import warnings

import torch
from torch.jit import _freeze, _script, _serialization, _trace

import spotweld
from harness import targets
from harness.agreement import assert_interpreter_agrees, assert_same_call, call_on_copies, counting


def _quietly(function):
    def call(*args, **kwargs):
        with warnings.catch_warnings():
            for category in FutureWarning, DeprecationWarning, torch.jit.TracerWarning:
                warnings.simplefilter("ignore", category)
            return function(*args, **kwargs)

    return call


# PyTorch 2.16 no longer exports these from torch.jit.
script = _quietly(_script.script)
trace = _quietly(_trace.trace)
save = _quietly(_serialization.save)
freeze = _quietly(_freeze.freeze)


def jit(function, **options):
    return spotweld.jit(script(function), options=options)


def assert_runs(jitted, reference, *args, kernels=None, regions=None, fallbacks=(), **tolerances):
    """Compares two calls with the reference's, and returns the Explanation.

    kernels: the expected number of launches. If None, any but 0.
    regions: the expected number, which shows only for a signature that `jitted` has not met.
    fallbacks: the names of the ops that PyTorch is expected to run, in order.
    """
    with counting() as first:
        assert_same_call(jitted, reference, *args, **tolerances)
    with counting() as second:
        got = assert_same_call(jitted, reference, *args, **tolerances)
    assert_interpreter_agrees(got, lambda: call_on_copies(jitted, args), **tolerances)
    explanation = spotweld.explain(jitted, *args, target=targets.current.name)
    assert [each.op for each in explanation.fallbacks] == list(fallbacks), str(explanation)
    launched = len(targets.current.own_kernels(explanation))
    assert launched > 0 if kernels is None else launched == kernels, str(explanation)
    assert (first["launched"], second["launched"], second["planned"]) == (launched, launched, 0)
    assert regions in (None, first["planned"]), str(explanation)
    return explanation


def assert_scripts(function, *args, **expectations):
    return assert_runs(jit(function), function, *args, **expectations)


def ops_of(explanation):
    return [kernel.ops for kernel in explanation.kernels]


def gradients_of(function, *args, parameters=()):
    """The results, and the gradients for fixed random cotangents."""
    results = function(*args)
    outputs = [y for y in torch.utils._pytree.tree_leaves(results) if y.requires_grad]
    seeded = torch.Generator().manual_seed(1)
    cotangents = [torch.randn(y.shape, generator=seeded, device="cpu").to(y) for y in outputs]
    inputs = [x for x in (*args, *parameters) if torch.is_tensor(x) and x.requires_grad]
    return results, torch.autograd.grad(outputs, inputs, cotangents)
