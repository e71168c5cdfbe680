"""Gradients where calculus has no say, or floats run out: at kinks, ties, zeros and infinities."""

import functools
import math

import pytest
import torch
import torch.nn.functional as F

import spotweld
from harness.agreement import counting
from harness.older_torch import unless_older
from spotweld._explain.explainer import Explainer

INF, NAN = math.inf, math.nan
KINKS = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.0, 3.0, -3.0, 6.0]
LARGE = [0.01, 17.0, -17.0, 60.0, -60.0, 800.0, -800.0]
SPECIAL = [*KINKS, *LARGE, INF, -INF, NAN]
DTYPES = [torch.float32, pytest.param(torch.float64, marks=pytest.mark.long)]


def named(module, names, **settings):
    suffix = str(settings) if settings else ""
    return {x + suffix: functools.partial(getattr(module, x), **settings) for x in names.split()}


def gradients(program, ops, operands, order, scale):
    """Each op has operands of its own, and each order weighs its elements unevenly."""
    leaves = [[x.clone().requires_grad_() for x in operands] for _ in ops]
    found = {}
    for name, inputs, result in zip(ops, leaves, program(leaves), strict=True):
        ends = [result]
        for remaining in reversed(range(order)):
            ends = [y for y in ends if y is not None and y.requires_grad]
            weights = [torch.linspace(1, 2, y.numel()).view(y.shape).to(y) * scale for y in ends]
            ends = ends and torch.autograd.grad(
                ends, inputs, weights, allow_unused=True, create_graph=remaining > 0
            )
        found[name] = ends
    return found


def assert_eagers_gradients(ops, *operands, order=1, scale=1):
    def program(leaves):
        return [op(*inputs) for op, inputs in zip(ops.values(), leaves, strict=True)]

    explainer = Explainer()
    with spotweld.config(single_ops=True), counting() as counts:
        compiled = torch.compile(program, backend=explainer, fullgraph=True, dynamic=False)
        got = gradients(compiled, ops, operands, order, scale)
    torch.compiler.reset()
    assert not explainer.explanation.fallbacks and not counts["fallbacks"]
    assert counts["launched"] > len(explainer.explanation.kernels)

    wrong = []
    for name, wanted in gradients(program, ops, operands, order, scale).items():
        if order == 1:
            assert [x is None for x in got[name]] == [x is None for x in wanted], name
        for ours, theirs in zip(got[name], wanted, strict=order == 1):
            if ours is None or theirs is None:
                continue
            differs = ~torch.isclose(ours, theirs, rtol=2e-5, atol=1e-5, equal_nan=True)
            if order > 1:  # Some of eager's own formulas overflow there.
                differs &= theirs.isfinite()
            if differs.any():
                at = [x[differs].tolist() for x in operands if x.shape == differs.shape]
                wrong.append(f"{name} at {at}: {ours[differs]}, not {theirs[differs]}")
    assert not wrong, "\n".join(wrong)


def pairs(values, dtype):
    x = torch.tensor(values, dtype=dtype)
    return torch.cartesian_prod(x, x).t().contiguous().unbind()


SMOOTH_ACTIVATIONS = {
    **named(F, "sigmoid tanh silu mish gelu logsigmoid softplus softsign tanhshrink"),
    **named(F, "gelu", approximate="tanh"),
    **named(F, "softplus", beta=2, threshold=6),
}


@pytest.mark.parametrize("dtype", DTYPES)
def test_activations(dtype):
    ops = {
        **SMOOTH_ACTIVATIONS,
        **named(F, "relu leaky_relu hardsigmoid"),
        **named(F, "threshold", threshold=0.5, value=2),
        "leaky_relu_": lambda x: F.leaky_relu_(x * 1, 0.1),
    }
    assert_eagers_gradients(ops, torch.tensor(SPECIAL, dtype=dtype))
    # What eager gives these for a NaN depends on whether its loop is vectorised.
    ops = named(F, "elu celu selu relu6 hardtanh hardswish hardshrink softshrink")
    ops |= named(torch, "logit", eps=0.01)
    assert_eagers_gradients(ops, torch.tensor(SPECIAL[:-1], dtype=dtype))


def test_a_scaled_loss_overflows_only_where_eagers_does():
    ops = SMOOTH_ACTIVATIONS | named(F, "elu hardswish hardsigmoid")
    assert_eagers_gradients(ops, torch.tensor([1e35, -1e35, 1e18, -1e18]), scale=65536)
    for op, factor in (torch.addcmul, 1e18), (torch.addcdiv, 1e-18):
        operands = torch.tensor([[1], [1e-30], [factor]])
        assert_eagers_gradients({"op": functools.partial(op, value=1e-5)}, *operands, scale=1e23)
    assert_eagers_gradients({"norm": torch.norm}, torch.tensor([3e-18, 4e-18]), scale=1e30)


def test_second_derivatives_survive_large_inputs():
    ops = SMOOTH_ACTIVATIONS | named(F, "elu selu hardswish") | named(torch, "sinc atan erf asinh")
    assert_eagers_gradients(ops, torch.tensor(LARGE, dtype=torch.float64), order=2)


def test_second_derivatives_on_a_kink_and_in_a_tail():
    ops = {
        **named(F, "smooth_l1_loss huber_loss", reduction="none"),
        "elu": lambda x, y: F.elu(x - y),
        "prelu": lambda x, slopes: F.prelu(x[None], slopes),
        "logaddexp": lambda x, y: torch.logaddexp(x * 20, y) * 1e8,
    }
    assert_eagers_gradients(ops, *pairs([0, 1], torch.float32), order=2)


@pytest.mark.parametrize("dtype", DTYPES)
def test_functions_of_one_operand(dtype):
    ops = {
        **named(torch, "abs sign sgn floor ceil round trunc frac nan_to_num square sinc lgamma"),
        **named(torch, "angle deg2rad"),
        **named(torch.special, "entr"),
        **named(torch, "sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p logit"),
        **named(torch, "asin acos atan asinh acosh atanh sinh cosh erf erfc"),
        **named(torch, "round", decimals=1),
        **{f"x ** {n}": lambda x, n=n: x**n for n in (0, 1, 3, 0.5, -0.5, -1, -2, 1.5)},
        **{f"{n} ** x": lambda x, n=n: n**x for n in (0, 1, 2)},
    }
    assert_eagers_gradients(unless_older(ops, "logit"), torch.tensor(SPECIAL, dtype=dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_functions_of_two_operands(dtype):
    ops = {
        **named(torch, "maximum minimum fmax fmin div pow xlogy logaddexp hypot atan2 copysign"),
        **named(torch, "fmod remainder logaddexp2"),
        **named(torch.special, "xlog1py"),
        **named(torch, "div", rounding_mode="floor"),
        **named(torch, "div", rounding_mode="trunc"),
        "prelu": lambda x, slopes: F.prelu(x[None], slopes),
        "glu": lambda a, b: F.glu(torch.stack([a, b]), 0),
    }
    assert_eagers_gradients(ops, *pairs([0, 1, -1, 2.5, 100, -100, INF, -INF, NAN], dtype))


def test_clamps():
    ops = {
        "numbers": lambda x, low, high: x.clamp(0, 1),
        "equal numbers": lambda x, low, high: x.clamp(1, 1),
        "crossed numbers": lambda x, low, high: x.clamp(1, 0),
        "a least number": lambda x, low, high: x.clamp(min=1) + x.clamp_min(0),
        "a greatest number": lambda x, low, high: x.clamp(max=1) + x.clamp_max(0),
        "tensors": torch.clamp,
        "a least tensor": lambda x, low, high: x.clamp(min=low),
        "a greatest tensor": lambda x, low, high: x.clamp(max=high),
        "clamp_min": lambda x, low, high: x.clamp_min(low),
        "clamp_max": lambda x, low, high: x.clamp_max(high),
    }
    values = torch.tensor([0, 1, 2, NAN])
    assert_eagers_gradients(ops, *torch.cartesian_prod(values, values, values).t())


ROWS = torch.tensor(
    [[0, 0, 0, 0], [2, 2, 2, 2], [1, 3, 3, -3], [-3, 0, 2, -3], [0, 2, 0, 1], [800, 800, -800, 1.0]]
)
ODD_ROWS = torch.tensor([[1, NAN, 2, NAN], [INF, 1, INF, 0], [-INF, 1, 2, 2], [-INF] * 4])


def here(x):
    return x.to(torch.get_default_device())


def test_reductions_at_ties_and_zeros():
    ops = {
        **named(torch, "prod std var logsumexp", dim=1),
        **{f"norm {p}": lambda x, p=p: x.norm(p, 1) for p in (0, 0.5, 1, 1.5, 2, 3, -1, INF, -INF)},
        "std_mean": lambda x: sum(torch.std_mean(x, 1)),
        "normalize": F.normalize,
    }
    assert_eagers_gradients(ops, here(ROWS).double())


def test_extremes_at_ties_infinities_and_nan():
    ops = {
        **named(torch, "amax amin logsumexp nansum softmax log_softmax", dim=1),
        "max": lambda x: x[:6].max() + x[6].max() + x[7].max(),
        "min": lambda x: x[:4].min() + x[6].min() + x[9].min(),
        "max with positions": lambda x: x.max(1).values,
        "min with positions": lambda x: x.min(0, keepdim=True).values,
        "aminmax": lambda x: sum(x.aminmax(dim=1)),
        "aminmax of all": lambda x: sum(x[:4].aminmax()) + sum(x[6].aminmax()),
        "largest magnitude": lambda x: x.norm(INF, 1),
        "max_pool1d": lambda x: F.max_pool1d(x, 3, 1, 1),
        "max_pool2d": lambda x: F.max_pool2d(x[None], 2, 1),
        "adaptive_max_pool2d": lambda x: F.adaptive_max_pool2d(x[None], 3),
    }
    ops = unless_older(ops, "aminmax", "aminmax of all")
    assert_eagers_gradients(ops, here(torch.cat([ROWS, ODD_ROWS])))


def test_losses_at_their_kinks_and_limits():
    ops = {
        **named(F, "l1_loss smooth_l1_loss huber_loss binary_cross_entropy", reduction="none"),
        "logits": lambda x, y: F.binary_cross_entropy_with_logits(
            x * 400 - 200, y, reduction="none", pos_weight=torch.full_like(x, 3)
        ),
        "soft margin": lambda x, y: F.soft_margin_loss(
            x * 120 - 60, torch.ones_like(y), reduction="none"
        ),
    }
    assert_eagers_gradients(ops, *pairs([0, 0.5, 1], torch.float32))


def test_ignored_classes_and_padding_rows():
    labels, weights = torch.tensor([0, 1, 1, 3, 1, 2]), torch.tensor([1, 2, 0, 3.0])
    ops = {
        "cross_entropy": lambda x: F.cross_entropy(x, labels, weights, ignore_index=1),
        "smoothed": lambda x: F.cross_entropy(x, labels, ignore_index=1, label_smoothing=0.2),
        "all ignored": lambda x: F.cross_entropy(x[1:3], labels[1:3], ignore_index=1),
        "nll_loss": lambda x: F.nll_loss(x, labels, weights, ignore_index=3),
        "embedding": lambda x: F.embedding(labels, x, padding_idx=1),
        "by frequency": lambda x: F.embedding(labels, x, scale_grad_by_freq=True),
    }
    assert_eagers_gradients(ops, here(ROWS))


def test_what_an_op_takes_but_does_not_read_gets_zeros():
    def written(x):
        y = torch.ones(3)
        y[:0] = x[0]
        return y

    def beside_a_write(x):
        y = torch.ones(3)
        y[0] = x[0]
        return y[1:] * 2

    ops = {
        "a part that was filled": lambda x: (x * 1)[1:].fill_(2) * 3,
        "a part beside a write": beside_a_write,
        "cat": lambda x: torch.cat([torch.ones(2), x[:0]]),
        "cat along rows": lambda x: torch.cat([x[None][:0], torch.ones(1, 2)]),
        "pad of nothing": lambda x: F.pad(x[:0], (1, 1)),
        "pad that crops everything": lambda x: F.pad(x, (3, -2)),
        "0-norm of nothing, which gets None": lambda x: torch.linalg.vector_norm(x[:0], 0),
        "scatter_add of nothing": lambda x: torch.ones(0).scatter_add(0, x[:0].long(), x[:0]),
        "index_add of nothing": lambda x: torch.ones(2).index_add(0, x[:0].long(), x[:0]),
        "a write of nothing": written,
        "a write to nothing": lambda x: torch.ones(0).add_(x[0]),
    }
    assert_eagers_gradients(ops | {"sin": torch.sin}, torch.tensor([1.0, 0.5]))


def test_what_is_overwritten_or_sampled_from_gets_zeros():
    ops = {
        "zero_": lambda x: (x * 1).zero_(),
        "fill_": lambda x: (x * 1).fill_(2),
        "copy_": lambda x: (x * 1).copy_(torch.ones_like(x)),
        "gt_": lambda x: (x * 1).gt_(0),
        "uniform_": lambda x: (x * 1).uniform_(),
        "bernoulli": torch.bernoulli,
        "normal": lambda x: torch.normal(x, x),
    }
    assert_eagers_gradients(ops, torch.tensor([0.0, 0.5]))


def test_both_sides_of_a_comparison_in_place_get_zeros():
    names = ["eq_", "ne_", "lt_", "le_", "gt_", "ge_"]
    ops = {name: lambda x, y, name=name: getattr(x * 1, name)(y) for name in names}
    ops["of a constant"] = lambda x, y: torch.ones_like(x).ge_(y) * x
    ops["of a part"] = lambda x, y: (x * 1)[1:].lt_(y[0]) * 2
    assert_eagers_gradients(ops, *pairs([0, 1], torch.float32))
