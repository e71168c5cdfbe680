"""What the cases in fuser_cases/ share. They restate the behaviours of nvFuser's test suite."""

import itertools
import math

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import spotweld
from harness.agreement import assert_interpreter_agrees, assert_same_call, counting
from harness.scripting import assert_runs, jit
from spotweld._explain.explainer import copy_tensors

f16, bf16, f32, f64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
i8, u8, i16, i32, i64 = torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64
SPECIAL = [math.inf, -math.inf, math.nan, 0, 0.5, -0.5, 1, -1, math.pi, -math.pi, 10, -10]
IMAGES = (4, 8, 32, 32)


def tol(t):
    return {"rtol": t, "atol": t}


def new_kernels(grown):
    return grown["compiled"] + grown["loaded"]


class Target:
    """Makes tensors on one target's device, and checks programs there."""

    def __init__(self, chosen):
        self._chosen = chosen

    def __getattr__(self, name):
        """The rest is in targets.py."""
        return getattr(self._chosen, name)

    def randn(self, *shape, dtype=f32, grad=False):
        return torch.randn(shape, device=self.device).to(dtype).requires_grad_(grad)

    def randint(self, low, high, *shape, dtype=i64):
        return torch.randint(low, high, shape, device=self.device).to(dtype)

    def special(self, dtype):
        values = torch.tensor(SPECIAL, device=self.device)
        return (values if dtype.is_floating_point else values.nan_to_num(0, 100, -100).long()).to(
            dtype
        )

    def channels_last(self, *shape):
        return self.randn(*shape).contiguous(memory_format=torch.channels_last)

    def in_order(self, order, *shape):
        """With its dimensions in memory as `order` lists them, outermost first."""
        inverse = [order.index(d) for d in range(len(order))]
        return self.randn(*(shape[d] for d in order)).permute(inverse)

    def runs(self, jitted, reference, *args, **expectations):
        return assert_runs(jitted, reference, *args, **expectations)

    def one_kernel(self, function, *args, **rest):
        return self.runs(jit(function, strict=True), function, *args, kernels=1, **rest)

    def one_region(self, function, *args, **rest):
        return self.runs(jit(function, strict=True), function, *args, regions=1, **rest)

    def beside_host(self, function, *args, kernels, **tolerances):
        """For a GPU's program with work for the host too. `kernels` counts the GPU's."""
        jitted = jit(function, single_ops=True)
        with self.with_host(*args):
            for _ in range(2):
                _, results = assert_same_call(jitted, function, *args, **tolerances)
            explanation = spotweld.explain(jitted, *args)
            places = tree_map_only(torch.Tensor, self.device_of, results)
        assert len(self.own_kernels(explanation)) == kernels, str(explanation)
        return places

    def explain(self, program, *args):
        return spotweld.explain(program, *args, target=self.name)

    def gradients(self, function, *args, parameters=(), left=()):
        """The results, the gradients, and the kernels that forward and backward launched.

        Backward must be one node of Spotweld's, beside PyTorch's nodes with the names in `left`.
        """
        args = copy_tensors(args)
        inputs = [x for x in (*args, *parameters) if torch.is_tensor(x) and x.requires_grad]
        with counting() as forward:
            results = function(*args)
        outputs = [y for y in tree_leaves(results) if y.requires_grad]
        if left is not None:
            ours, theirs = _nodes_behind(outputs)
            assert (ours, theirs) == (1, sorted(left))
        seeded = torch.Generator().manual_seed(1)
        cotangents = [torch.randn(y.shape, generator=seeded, device="cpu").to(y) for y in outputs]
        with counting() as backward:
            gradients = torch.autograd.grad(outputs, inputs, cotangents)
        assert not forward["fallbacks"] and not backward["fallbacks"]
        detached = tree_map_only(torch.Tensor, torch.detach, results)
        return detached, gradients, (forward["launched"], backward["launched"])

    def trains(self, jitted, reference, *args, left=(), **tolerances):
        """Compares results and gradients, twice, and returns the launches each way."""
        for _ in range(2):
            *want, _ = self.gradients(reference, *args, left=None)
            *got, launches = self.gradients(jitted, *args, left=left)
            torch.testing.assert_close(got, want, **tolerances)
            assert all(launches)
        # The interpreter runs on the CPU, where products have no nodes of PyTorch's.
        assert_interpreter_agrees(
            got, lambda: self.gradients(jitted, *args, left=None if left else ())[:2], **tolerances
        )
        return launches


def _nodes_behind(outputs):
    seen, waiting = set(), [y.grad_fn for y in outputs]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen and not hasattr(node, "variable"):
            seen.add(node)
            waiting += (earlier for earlier, _ in node.next_functions)
    ours = [node for node in seen if isinstance(node, torch.autograd.function.BackwardCFunction)]
    return len(ours), sorted(node.name() for node in seen.difference(ours))


def order_pairs():
    orders = list(itertools.permutations(range(3)))
    return list(itertools.product(orders, orders))


def assert_never_stored(explanation, op, user):
    """Every kernel that computes `op` feeds it straight into `user`."""
    kernels = [kernel.ops for kernel in explanation.kernels if op in kernel.ops]
    assert kernels and all(user in ops for ops in kernels), str(explanation)
