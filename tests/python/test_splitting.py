"""What a region remembers: refusals cost one op, and numbers that change cost no plan."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import spotweld
from harness.agreement import counting
from harness.gradients import leaf
from harness.ways_in import program_of
from spotweld._explain.explainer import Explainer


def compactions(x):
    y = (x * 2 + 1).masked_scatter(x > 0, x).sin()
    return y, (y + x).masked_scatter(y > 0, x).tanh() * x


def test_a_refused_op_costs_only_that_op_and_is_remembered():
    explainer = Explainer()
    f = torch.compile(compactions, backend=explainer, dynamic=True)
    f(leaf(5, 7))
    assert not explainer.explanation.fallbacks
    for is_first in True, False:
        explainer.explanation, x = spotweld.Explanation(), leaf(50, 170)
        with counting() as grown:
            got = f(x)
        assert [x.op for x in explainer.explanation.fallbacks] == ["masked_scatter"] * 2
        assert len(explainer.explanation.kernels) == grown["launched"] == 3
        assert (grown["planned"] > 0) == is_first
        assert_close(got, compactions(x))
        assert_close(*(torch.autograd.grad(y.sum() + z.sum(), x) for y, z in (got, compactions(x))))


def test_strict_refuses_to_split():
    f = torch.compile(compactions, backend="spotweld", dynamic=True, options={"strict": True})
    f(torch.randn(5, 7))
    with pytest.raises(spotweld.UnsupportedError, match="masked_scatter"):
        f(torch.randn(50, 170))


def test_writes_around_a_refused_op_keep_their_order():
    def f(x, y):
        x.mul_(2)
        total = x.masked_scatter(x > 0, x.cos())
        x.add_(total)
        y.copy_(x + 1)
        return x[1], total

    program = torch.compile(f, backend="spotweld", dynamic=True)
    program(torch.randn(5, 7), torch.randn(5, 7))
    args = torch.randn(50, 170, dtype=torch.float64).float(), torch.empty(50, 170)
    twins = [x.clone() for x in args]
    assert_close((program(*args), args), (f(*twins), twins))


USES = [
    "x * t + (1 - t)",
    "t / (x.abs() + 1) - x / t",
    "torch.add(x, x.sin(), alpha=t)",
    "torch.addcmul(x, x, x, value=t) + torch.addcdiv(x, x, x.exp(), value=t)",
    "torch.lerp(x, x.cos(), t)",
    "(x * 2).clamp(-t, t)",
    "x.masked_fill(x > t, t)",
    "torch.where(x < 0, x, t) + torch.full_like(x, t)",
    "x.sin().fill_(t) * x",
    "t ** x + x % t",
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("use", USES)
def test_a_changing_float_needs_no_new_plan(use, dtype):
    source = f"def f(x, t: float):\n  return {use}\n"
    eager, f = program_of(source), program_of(source, "jit")
    x = torch.randn(33, dtype=dtype, requires_grad=True)
    for step, t in enumerate([0.3, 0.7, 1.0, 0.123, 2.5]):
        with counting() as grown:
            got = f(x, t)
            slope = torch.autograd.grad(got.sum(), x)
        want = eager(x, t)
        loose = {"rtol": 0.03, "atol": 0.05} if dtype == torch.bfloat16 else {}
        assert_close((got, slope), (want, torch.autograd.grad(want.sum(), x)), **loose)
        assert grown["launched"] > 0
        assert step == 0 or grown["planned"] == 0


def test_a_changing_float_needs_no_new_plan_through_dynamo():
    def ema(average, x, decay):
        average.mul_(decay).add_(x * (1 - decay))

    f, got, want = torch.compile(ema, backend="spotweld"), torch.zeros(9), torch.zeros(9)
    for step in range(6):
        with counting() as grown:
            f(got, x := torch.randn(9), 0.9 + step / 100)
        ema(want, x, 0.9 + step / 100)
        assert grown["launched"] == 1
        assert step < 2 or grown["planned"] == 0
    assert_close(got, want)


@pytest.mark.parametrize("use", ["x.abs() ** t", "x.half().masked_fill(x > 0, t * 1000)"])
def test_a_float_whose_value_matters_gets_a_plan_of_its_own(use):
    source = f"def f(x, t: float):\n  return ({use}) + 1\n"
    eager, f, x = program_of(source), program_of(source, "jit"), torch.randn(33)
    for t in 2.0, 0.5, 3.0, 0.0, 1.7, float("inf"), 2.0:
        assert_close(f(x, t), eager(x, t))
    if "half" in use:
        with pytest.raises(RuntimeError, match="overflow"):
            f(x, 70.0)


def test_a_loops_counter_needs_no_plan_for_each_step():
    source = (
        "def f(x):\n  for i in range(300):\n    x = (x / 9 + i).sin() * (i * 0.01)\n  return x\n"
    )
    x = torch.zeros(9, dtype=torch.float64)
    f = program_of(source, "jit")
    with counting() as grown:
        got = f(x)
    assert_close(got, program_of(source)(x))
    assert grown["launched"] == 300 and grown["planned"] <= 2


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: F.layer_norm(x - x.mean(0), (64,)).relu(),
        lambda x: (x * x.amax(0)).softmax(1) * 64,
        lambda x: x.softmax(0).log_softmax(1) / 4,
    ],
)
def test_kernels_stay_small_on_a_short_axis(layer):
    def f(x):
        for _ in range(30):
            x = layer(x)
        return x

    explanation = spotweld.explain(f, leaf(4, 64))
    kernels = explanation.kernels + explanation.backward_kernels
    assert not explanation.fallbacks
    assert max(kernel.source.count("\n") for kernel in kernels) < 30_000
