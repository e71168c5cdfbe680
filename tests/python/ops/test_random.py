"""Random ops. Their streams are not eager's, so values are judged by their statistics."""

import math

import pytest
import torch
import torch.nn.functional as F

import spotweld
from harness import targets
from harness.agreement import assert_matches_eager, counting
from spotweld._explain.explainer import Explainer

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
MANY = 1 << 20
SIGMAS = 5  # The seeds are fixed, so a test that passes does so every time.


def fused(program, fallbacks=(), **options):
    """Each call must launch kernels, and leave only `fallbacks` to PyTorch."""
    explainer = Explainer()
    compiled = torch.compile(program, backend=explainer, fullgraph=True)

    def call(*args):
        with counting() as counts, spotweld.config(single_ops=True, **options):
            result = compiled(*args)
        assert counts["launched"] > 0
        assert {fallback.op for fallback in explainer.explanation.fallbacks} == set(fallbacks)
        return result

    return call


def seeded(seed, program, *args):
    torch.manual_seed(seed)
    return program(*args)


def assert_rate(hits, probability):
    count = hits.numel()
    deviation = math.sqrt(count * probability * (1 - probability))
    assert abs(hits.sum().item() - count * probability) <= SIGMAS * deviation


def assert_independent(a, b):
    correlation = torch.corrcoef(torch.stack([a.flatten(), b.flatten()]).double())[0, 1]
    assert correlation.abs() < SIGMAS / math.sqrt(a.numel())


def assert_uniform(x):
    """Kolmogorov and Smirnov's test, at a level of about 1e-5."""
    ranks = (torch.arange(x.numel(), dtype=torch.float64) + 0.5) / x.numel()
    assert (x.double().flatten().sort().values - ranks).abs().max() < 2.5 / math.sqrt(x.numel())


def test_dropout_keeps_its_share_and_scales_it():
    probabilities = [0.1, 0.5, 0.999, 2e-5]
    x = torch.rand(MANY) + 1
    results = fused(lambda x: [F.dropout(x, p) for p in probabilities])(x)
    for p, y in zip(probabilities, results, strict=True):
        assert_rate(y == 0, p)
        assert (y == 0).any()
        torch.testing.assert_close(y[y != 0], x[y != 0] / (1 - p))


def test_masks_are_independent_between_ops_calls_rows_and_neighbours():
    program = fused(lambda x: (F.dropout(x), F.dropout(x)))
    x = torch.ones(1024, 512)
    first, second = program(x)
    assert_independent(first, second)
    assert_independent(first, program(x)[0])
    assert_independent(first[1:], first[:-1])
    for lag in (1, 2, 3, 4, 32):
        assert_independent(first[:, lag:], first[:, :-lag])
    assert_independent(seeded(1, program, x)[0], seeded(2, program, x)[0])


def test_heavy_tailed_and_counting_distributions():
    def program(x):
        return x.clone().cauchy_(1, 2), x.clone().log_normal_(1, 0.5), x.long().geometric_(0.25)

    cauchy, log_normal, trials = fused(program)(torch.zeros(1 << 16))
    assert_uniform(torch.distributions.Cauchy(1, 2).cdf(cauchy))
    assert_uniform(torch.distributions.LogNormal(1, 0.5).cdf(log_normal))
    assert trials.min() == 1
    for count in 1, 2, 10:
        assert_rate(trials == count, 0.75 ** (count - 1) * 0.25)


def test_certain_outcomes_are_eagers():
    def program(x, p):
        return (
            [F.dropout(x, 0.0), F.dropout(x, 1.0), F.dropout(x, 0.3, False), F.dropout(x[:0], 0.3)],
            [F.dropout(x + 1, 1.0, inplace=True), F.alpha_dropout(x, 1.0, True)],
            [torch.native_dropout(x, p, train) for p in (0.0, 1.0) for train in (True, False)],
            [torch.bernoulli(p), torch.bernoulli(x, 1.0), p.clone().bernoulli_(0.0)],
            [x.clone().uniform_(2, 2), x.clone().normal_(3, 0), torch.randint_like(x, 4, 5)],
            torch.ops.aten.native_dropout_backward(x, p > 0, 2.5),
        )

    x = torch.tensor([[1.0, -2.0, math.inf], [math.nan, -0.0, 3.0]]).t()
    assert_matches_eager(program, x, torch.tensor([[0.0, 1.0], [1.0, 0.0], [1.0, 1.0]]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_dropouts_take_only_eagers_values(dtype):
    def program(x):
        plain = F.dropout(x, 0.1), torch.native_dropout(x, 0.3, True)[0], F.dropout1d(x, 0.4)
        return *plain, F.alpha_dropout(x, 0.2, True), F.feature_alpha_dropout(x, 0.2, True)

    x = torch.full((16, 32, 5), 1.5, dtype=dtype)
    for got, want in zip(fused(program)(x), program(x), strict=True):
        torch.testing.assert_close(got.unique(), want.unique())


def test_every_form_has_eagers_dtype_strides_and_aliasing():
    def program(x, p, target):
        functional = [F.dropout(x), *torch.native_dropout(x, 0.5, None), F.dropout2d(x)]
        functional += [F.alpha_dropout(x, 0.5, True), F.feature_alpha_dropout(x, 0.5, True)]
        functional += [torch.rand_like(x), torch.randn_like(x, dtype=torch.float64)]
        functional += [torch.rand_like(x, memory_format=torch.contiguous_format)]
        functional += [torch.rand(2, 3), torch.randn((), dtype=torch.bfloat16), torch.rand(0, 2)]
        functional += [torch.randint(5, (3,)), torch.randint(-2, 5, (3,), dtype=torch.int8)]
        functional += [torch.randint_like(x, 9), torch.bernoulli(p), torch.bernoulli(x, 0.5)]
        functional += [torch.normal(x, 2.0), torch.normal(1.0, p), torch.normal(x[0], p)]
        functional += [torch.normal(0.0, 2.0, (4,)), torch.bernoulli(p.half())]
        in_place = [target[0].uniform_(), target[1].normal_(), target[2].exponential_()]
        in_place += [
            target[3].bernoulli_(p[0]),
            target[4].bernoulli_(0.2),
            torch.ops.aten.random_.to(target[5], 7),
        ]
        in_place += [F.dropout(target[6], inplace=True), F.dropout1d(target[7], inplace=True)]
        return functional, in_place, (x > 0).bernoulli_()

    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    args = x, torch.rand(5, 4, 3, 2).permute(3, 2, 1, 0), torch.ones(8, 3, 4, 5)
    assert_matches_eager(program, *args, atol=math.inf, rtol=0)


def test_feature_dropout_drops_whole_channels():
    y = fused(lambda x: F.dropout2d(x, 0.25))(torch.ones(64, 128, 3, 5))
    assert torch.equal(y.amax((2, 3)), y.amin((2, 3)))
    assert_rate(y[..., 0, 0] == 0, 0.25)


def test_native_dropout_returns_the_mask_that_it_used():
    y, mask = fused(lambda x: torch.native_dropout(x, 0.25, True))(torch.ones(4099))
    assert torch.equal(y != 0, mask)


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_fills_its_range_and_never_reaches_the_end(dtype):
    program = fused(lambda x: (torch.rand_like(x), torch.empty_like(x).uniform_(-3, -2)))
    unit, shifted = program(torch.empty(MANY, dtype=dtype))
    assert 0 <= unit.min() < 1e-4 and 0.99 < unit.max() < 1
    assert shifted.min() >= -3 and shifted.max() < -2
    assert abs(unit.double().mean() - 0.5) < SIGMAS / math.sqrt(12 * MANY)
    if dtype.itemsize > 2:
        assert_uniform(unit)
        assert_uniform(shifted + 3)
    if dtype == torch.float64:
        assert_uniform(unit * 2**33 % 1)  # The low bits are random too.


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_normal_and_exponential_have_their_shapes_and_tails(dtype):
    def program(x):
        return torch.randn_like(x), torch.normal(x[:9999], 3.0), x[:9999].clone().exponential_(4)

    z, shifted, waits = fused(program)(torch.ones(4 * MANY, dtype=dtype))
    assert_uniform(torch.special.ndtr(z[:MANY]))
    assert_independent(z[1:], z[:-1])
    for tail in (z > 4, z < -4):
        assert_rate(tail, math.erfc(4 / math.sqrt(2)) / 2)
    assert 4.5 < z.abs().max() < 7
    assert_uniform(torch.special.ndtr((shifted - 1) / 3))
    assert_uniform(torch.exp(-4 * waits))


def test_bernoulli_and_randint_hit_each_outcome_at_its_rate():
    def program(p):
        return torch.bernoulli(p), torch.randint(-2, 3, (MANY,)), torch.randint(3 << 29, (MANY,))

    rates = [0.001, 0.3, 0.9]
    coins, dice, large = fused(program)(torch.tensor(rates).expand(MANY // 4, 3))
    for column, rate in zip(coins.t(), rates, strict=True):
        assert_rate(column, rate)
    assert dice.unique().tolist() == [-2, -1, 0, 1, 2]
    for face in range(-2, 3):
        assert_rate(dice == face, 0.2)
    assert_uniform(large.double() / (3 << 29))
    assert_rate(large % 3 == 0, 1 / 3)


@pytest.mark.also_emulated
def test_a_mask_depends_on_the_seed_and_the_logical_index_alone():
    x = torch.ones(6, 35, 9, 11)
    plain = fused(lambda x: F.dropout(x))
    want = seeded(3, plain, x)
    assert torch.equal(want, seeded(3, plain, x.contiguous(memory_format=torch.channels_last)))
    assert torch.equal(want.flatten(), seeded(3, plain, x.flatten()))
    if x.is_cpu:
        with targets.current.interpreting():
            assert torch.equal(want, seeded(3, fused(lambda x: F.dropout(x)), x))
    assert torch.equal(want.sum(1), seeded(3, fused(lambda x: F.dropout(x).sum(1)), x))
    assert torch.equal(
        want[..., 2::3] * 2, seeded(3, fused(lambda x: F.dropout(x)[..., 2::3] * 2), x)
    )


def test_seeds_are_drawn_in_program_order_however_the_regions_fall():
    draw = fused(lambda x: torch.rand_like(x))

    def program(x, rand_like=torch.rand_like):
        late = rand_like(x)
        foreign = torch.randperm(4)
        unused = rand_like(x)  # noqa: F841
        waiting = rand_like(x)
        return late, foreign, torch.special.airy_ai(rand_like(x)), waiting

    x = torch.eye(4)
    got = seeded(5, fused(program, ["randperm", "special_airy_ai"]), x)
    state = targets.current.rng_state()
    torch.testing.assert_close(got, seeded(5, program, x, draw), rtol=0, atol=0)
    assert torch.equal(state, targets.current.rng_state())


def test_the_generator_is_used_by_runs_and_by_nothing_else():
    program, x = fused(lambda x: F.dropout(x) + 1), torch.ones(99)
    state = targets.current.rng_state()
    compiling = program(x)
    assert not torch.equal(compiling, program(x))
    targets.current.set_rng_state(state)
    assert torch.equal(compiling, program(x))

    state = targets.current.rng_state()
    fused(lambda x: F.dropout(x, 0.0) + F.dropout(x, training=False))(x)
    spotweld.explain(lambda x: F.dropout(x), x)
    assert torch.equal(state, targets.current.rng_state())


def test_a_generator_of_ones_own_is_honoured():
    def program(x, generator):
        return torch.rand(5, generator=generator) * x + x.clone().normal_(generator=generator)

    x, state = torch.ones(5), targets.current.rng_state()
    got = torch.compile(program, backend="spotweld")(x, torch.Generator(x.device).manual_seed(7))
    torch.testing.assert_close(got, program(x, torch.Generator(x.device).manual_seed(7)))
    assert torch.equal(state, targets.current.rng_state())


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda p: torch.bernoulli(p), "bernoulli: the probability .* but is -0.5"),
        (lambda p: torch.normal(0.0, p), "normal: the deviation .* but is -0.5"),
    ],
)
def test_a_parameter_out_of_range_raises(program, message):
    bad = torch.tensor([0.5, -0.5])
    with pytest.raises(RuntimeError):
        program(bad.cpu())  # On a GPU, eager would ruin the context.
    with pytest.raises(RuntimeError, match=message):
        fused(program, synchronize=True)(bad)
