import itertools
import math
import operator

import pytest
import torch
import torch.nn.functional as F

from harness.agreement import assert_matches_eager

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
INTEGERS = [torch.uint8, torch.int8, torch.int32, torch.int64]
FINITE = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -2.5, math.pi, -math.pi, 10.0, -10.0]


def special_values(dtype):
    return torch.tensor([*FINITE, math.inf, -math.inf, math.nan], dtype=dtype)


def functions(module, names):
    return [getattr(module, name) for name in names.split()]


def each_of(ops):
    return lambda *operands: [op(*operands) for op in ops]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int32])
def test_functions_of_floats(dtype):
    ops = functions(
        torch,
        "acos acosh asin asinh atan atanh cos cosh erf erfc exp exp2 expm1 lgamma log log10 log1p"
        " log2 logit reciprocal rsqrt sigmoid sin sinc sinh sqrt tan tanh",
    )
    x = special_values(dtype) if dtype.is_floating_point else torch.arange(-5, 6, dtype=dtype)
    assert_matches_eager(each_of(ops), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.uint8, torch.int64])
def test_exact_functions(dtype):
    ops = functions(torch, "abs ceil floor nan_to_num neg relu round sign square trunc")
    ops += functions(torch, "isfinite isinf isnan isneginf isposinf logical_not signbit")
    x = special_values(dtype) if dtype.is_floating_point else torch.arange(-9, 20).to(dtype)
    assert_matches_eager(each_of(ops), x, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", FLOATS)
def test_activations(dtype):
    plain = functions(
        F,
        "celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish"
        " relu6 selu silu softplus softshrink softsign",
    )

    def program(x, slopes):
        tuned = (
            F.gelu(x, approximate="tanh"),
            F.softplus(x, 2, 5),
            F.elu(x, 0.3),
            F.threshold(x, 0.5, -2),
            F.prelu(x, slopes),
            x.frac(),
        )
        return each_of(plain)(x), tuned

    x = torch.tensor([*FINITE, 100.0, math.nan], dtype=dtype).expand(3, -1)
    assert_matches_eager(program, x, torch.randn(14).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_binary_ops_on_all_pairs_of_special_values(dtype):
    ops = functions(
        torch,
        "add atan2 copysign div eq floor_divide fmax fmin fmod ge gt hypot le logaddexp"
        " logical_xor lt maximum minimum mul ne pow remainder rsub sub xlogy",
    )
    x = special_values(dtype)
    assert_matches_eager(each_of(ops), x[:, None], x)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_wraps_and_rounds_as_eager(dtype):
    ops = functions(operator, "add and_ floordiv lshift mod mul or_ pow rshift sub truediv xor")

    def program(a, b):
        return each_of(ops)(a, b), a.fmod(b), a.div(b, rounding_mode="trunc"), a**5, 2**b, ~a

    a = torch.tensor([-128, -77, -1, 0, 1, 2, 45, 127]).to(dtype)
    b = torch.tensor([-9, -2, -1, 1, 3, 7, 64, 100]).to(dtype)
    assert_matches_eager(program, a[:, None], b)


def test_bool_arithmetic_is_logical():
    def program(a, b):
        return a + b, a * b, a & b, a | True, a ^ b, ~a, a > b, a.maximum(b), a + 1, a / b

    assert_matches_eager(program, torch.tensor([[False], [True]]), torch.tensor([False, True]))


def test_promotion_of_tensors_and_numbers():
    dtypes = [torch.bool, torch.uint8, torch.int8, torch.float16, torch.bfloat16, torch.float64]

    def program(vectors, scalars):
        pairs = [*itertools.combinations(vectors, 2), *zip(vectors, scalars[::-1], strict=True)]
        return [a + b for a, b in pairs], [(x * 2, x * 0.5) for x in vectors + scalars]

    vectors = [torch.arange(3).to(dtype) for dtype in dtypes]
    assert_matches_eager(program, vectors, [torch.tensor(3).to(dtype) for dtype in dtypes])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_each_op_rounds_a_python_number_as_eager_does(dtype):
    def program(x):
        return x + 0.3, x * 0.3, x / 0.3, x % 0.3, x // 0.3, 0.3 - x, x >= 0.3, x.clamp(max=0.3)

    assert_matches_eager(program, torch.linspace(-4, 4, 321).to(dtype), rtol=0, atol=0)


def test_special_exponents():
    def program(x):
        return [x**exponent for exponent in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 4, 1.7)], 2**x

    assert_matches_eager(program, special_values(torch.float32))


def test_zeros_keep_their_sign():
    def program(x):
        return 1 / (x + 0.0), 1 / (0.0 - x), 1 / -x, 1 / (x * 1.0), 1 / (x // 2)

    assert_matches_eager(program, torch.tensor([-0.0, 0.0, 1.0]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_ops_of_three_operands(dtype):
    def program(x, y, z):
        return (
            torch.where(x > y, x, z),
            torch.where(x > 0, 1.0, y),
            x.masked_fill(y > 0, -math.inf),
            x.clamp(-1, 1),
            x.clamp(max=math.nan),
            x.clamp_max(math.nan),
            x.clamp(y, z),
            y.lerp(z, 0.8),
            z.lerp(y, y),
            x.addcmul(y, z, value=0.75),
            x.addcdiv(y, z, value=-2),
            x.sub(y, alpha=3),
        )

    x = special_values(dtype)
    assert_matches_eager(program, x, torch.randn(3, 1, dtype=dtype), torch.randn_like(x))


def test_explicit_casts_round_even_when_float32_is_kept():
    def program(x):
        return (x - x.bfloat16().float()) * 256, (x * 4096).half().float().isinf(), x.int().bool()

    assert_matches_eager(program, torch.randn(41) * 20, options={"keep_float32": True})


def test_float32_is_kept_between_ops_only_on_request():
    def program(x):
        return (x + 256) - 256

    x = torch.full((5,), 0.25, dtype=torch.bfloat16)
    assert_matches_eager(program, x)
    kept = torch.compile(program, backend="spotweld", options={"keep_float32": True})
    assert torch.equal(kept(x), x)


def test_results_take_the_strides_that_eager_gives():
    def program(operands):
        return [a + b for a, b in itertools.combinations(operands, 2)]

    def laid_out(sizes, order):
        return torch.empty_permuted(sizes, order).normal_()

    operands = [
        laid_out((2, 1, 4), (2, 1, 0)),
        laid_out((2, 3, 4), (1, 2, 0)),
        laid_out((2, 3, 8), (0, 2, 1))[..., ::2],
        laid_out((3, 4), (1, 0)).double(),
        laid_out((1, 3, 1), (0, 1, 2)).expand(2, 3, 4),
    ]
    assert_matches_eager(program, operands)
