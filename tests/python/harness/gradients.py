"""Compares derivatives with eager's, and checks that Spotweld's kernels computed them."""

import torch
from torch.utils._pytree import tree_leaves

import spotweld
from harness import targets
from harness.agreement import assert_interpreter_agrees, assert_same_values, counting
from spotweld._explain.explainer import Explainer, copy_tensors


def leaf(*sizes, dtype=torch.float64):
    return torch.randn(sizes, dtype=dtype, requires_grad=True)


def compiled(function, **options):
    return torch.compile(
        function, backend="spotweld", dynamic=False, options={"single_ops": True} | options
    )


def derivatives(program, args, order):
    """The results, the arguments afterwards, and the gradients of each order."""
    leaves = copy_tensors(args)
    inputs = [x for x in tree_leaves(leaves) if isinstance(x, torch.Tensor) and x.requires_grad]
    generator = torch.Generator().manual_seed(1)
    found = [program(*leaves)]
    for remaining in reversed(range(order)):
        tracked = [y for y in tree_leaves(found[-1]) if y is not None and y.requires_grad]
        if not tracked:
            break
        # Squares, so that the cotangents have derivatives of their own.
        weights = [torch.randn(y.shape, generator=generator, device="cpu") for y in tracked]
        loss = sum((y * y * w.to(y.device)).sum() for y, w in zip(tracked, weights, strict=True))
        found.append(
            torch.autograd.grad(loss, inputs, create_graph=remaining > 0, allow_unused=True)
        )
    return [(leaves, found[0]), *found[1:]]


def assert_gradients_match(function, *args, order=2, fallbacks=(), **tolerances):
    """Returns how many kernels were launched, in all."""
    explainer = Explainer()
    with spotweld.config(single_ops=True), counting() as grown:
        program = torch.compile(function, backend=explainer, dynamic=False, fullgraph=True)
        got = derivatives(program, args, order)
    torch.compiler.reset()
    want = derivatives(function, args, order)
    assert_same_values(got[0], want[0], **tolerances)
    torch.testing.assert_close(got[1:], want[1:], **tolerances)
    assert_interpreter_agrees(
        got, lambda: derivatives(compiled(function), args, order), **tolerances
    )
    torch.compiler.reset()
    explanation = explainer.explanation
    assert targets.current.own_kernels(explanation) == explanation.kernels, str(explanation)
    assert {fallback.op for fallback in explanation.fallbacks} == set(fallbacks), str(explanation)
    assert grown["launched"] > len(explanation.kernels), "no kernel ran in a backward pass"
    return grown["launched"]
