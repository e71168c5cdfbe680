"""Pointwise ops and type promotion."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F

import spotweld
from harness.agreement import assert_same_call, counting
from harness.cases import IMAGES, bf16, f16, f32, f64, i8, i16, i32, i64, new_kernels, tol, u8
from harness.scripting import jit, ops_of, trace


def test_const(target):
    def f(x, y):
        return x + y + 2.0

    target.one_kernel(f, target.randn(4, 8), target.randn(4, 8))


def three_sums(target, dtype):
    def f(x, y, z, s: float):
        pair = x + y
        return pair, torch.add(y, z, alpha=s), pair + z

    target.one_kernel(f, *(target.randint(0, 256, 4, 8, dtype=dtype) for _ in "xyz"), 0.5)


@pytest.mark.also_emulated
def test_half(target):
    three_sums(target, f16)


@pytest.mark.also_emulated
def test_bfloat(target):
    three_sums(target, bf16)


def test_scalar_input(target):
    def f(x, y, s: float):
        return x + y + s

    jitted, x, y = jit(f), target.randn(*IMAGES), target.randn(4, 8, 1, 32).expand(IMAGES)
    assert ops_of(target.runs(jitted, f, x, y, 2.5)) == [["add", "add"]]
    with counting() as grown:
        target.runs(jitted, f, x, y, -3.25, kernels=1)
    assert not new_kernels(grown)


def test_scalar_tensor(target):
    def f(x):
        return torch.relu(x + 1.0)

    target.one_kernel(f, target.randn())


UNARY = [
    getattr(torch, name)
    for name in "abs acos asin atan bitwise_not ceil cos cosh erf erfc exp expm1 floor frac lgamma"
    " log log10 log1p log2 neg reciprocal relu round rsqrt sigmoid sin sinh sqrt tan tanh"
    " trunc".split()
] + [F.gelu, F.silu, F.softplus]


def rejects_alike(jitted, function, *args):
    try:
        function(*args)
    except RuntimeError:
        with pytest.raises(RuntimeError):
            jitted(*args)
        return True
    return False


@pytest.fixture
def without_onednn(monkeypatch):
    """On some processors its GELU of infinity is NaN."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


@pytest.mark.usefixtures("without_onednn")
@pytest.mark.parametrize("op", UNARY, ids=lambda op: op.__name__)
def test_unary_ops(target, op):
    def f(x, y):
        return op(x * y + 0.005)

    def on_integers(x, y):
        return op(x * y)

    jitted = jit(f, strict=True)
    for dtype in i8, u8, i16, i32, i64, f16, bf16, f32, f64:
        for x in target.special(dtype), (target.randn(12).abs() * 2).to(dtype):
            y = torch.ones_like(x)
            if not rejects_alike(jitted, f, x, y):
                target.runs(jitted, f, x, y, kernels=1, **tol(1e-2))
    integers = target.special(i32), target.special(i32)
    if not rejects_alike(jit(on_integers), on_integers, *integers):
        target.one_kernel(on_integers, *integers, **tol(1e-2))
    z = target.randn(12, dtype=torch.cfloat)
    if not rejects_alike(jitted, f, z, z):
        assert_same_call(jitted, f, z, z)
    if op is not torch.bitwise_not:
        x, y = ((torch.rand(12, dtype=f64) * 0.4 + 0.1).to(target.device) for _ in "xy")
        with counting() as grown:
            assert torch.autograd.gradcheck(jitted, (x.requires_grad_(), y.requires_grad_()))
        assert not grown["fallbacks"]


def test_unary_bitwise(target):
    def integers(x):
        return ~(x + 1)

    def flags(x, y):
        return ~(x & y)

    target.one_kernel(integers, target.randint(-99, 99, *IMAGES))
    target.one_kernel(flags, target.randn(*IMAGES) > 0, target.randn(*IMAGES) > 0)


BINARY = "mul div atan2 max min pow remainder fmod eq ne ge gt le lt".split()
DTYPE_PAIRS = list(itertools.combinations([i32, i64, f16, bf16, f32, f64], 2))
KINDS = ["full", "0-d", "host 0-d", "number"]


def binary_operand(target, kind, dtype, special, is_right):
    """Integers are small and positive on the right, where eager refuses 0 or a negative."""
    if kind == "full" and special:
        values = target.special(dtype).expand(12, 12)
        values = values.t() if is_right else values
    else:
        values = (target.randn(*((4, 32, 32) if kind == "full" else ())) * 3).to(dtype)
    if is_right and not dtype.is_floating_point:
        values = values.abs() % 4 + 1
    if kind == "number":
        return values.item()
    return target.to_host(values) if kind == "host 0-d" else values


def check_binary(target, name, combinations):
    op = getattr(torch, name)

    def tensors(x, y, z):
        return op(x, y) + z

    programs = {torch.Tensor: tensors}
    if name not in ("atan2", "max", "min"):  # They take no number.

        def with_int(x, y: int, z):
            return op(x, y) + z

        def with_float(x, y: float, z):
            return op(x, y) + z

        programs |= {int: with_int, float: with_float}
    jitted = {kind: jit(function, strict=True) for kind, function in programs.items()}
    for dtypes, kinds in combinations:
        kinds = [kind if int in programs or kind != "number" else "0-d" for kind in kinds]
        for special in False, True:
            x, y = (
                binary_operand(target, kinds[i], dtypes[i], special, is_right=i == 1)
                for i in (0, 1)
            )
            z = target.randn(dtype=f16)
            program, limits = programs[type(y)], rounding_of(x, y, op)
            if target.is_gpu and set(kinds) <= {"host 0-d", "number"}:
                target.beside_host(program, x, y, z, kernels=1, **limits)
            else:
                target.runs(jitted[type(y)], program, x, y, z, kernels=1, **limits)


def rounding_of(x, y, op):
    """The sum with z may cancel, and leave a whole rounding error of the op's result."""
    dtype = op(x, y).dtype
    return tol({f16: 4e-3, bf16: 3.2e-2, f32: 1e-5}.get(dtype, 1e-7))


KIND_PAIRS = list(itertools.product(KINDS[:3], KINDS))


@pytest.mark.parametrize("name", BINARY)
def test_binary_ops(target, name):
    """Each pair of dtypes in both orders. Over the ops, each meets each pair of operand kinds."""
    pairs = DTYPE_PAIRS + [pair[::-1] for pair in DTYPE_PAIRS]
    kinds = itertools.islice(itertools.cycle(KIND_PAIRS), BINARY.index(name), None)
    check_binary(target, name, zip(pairs, kinds, strict=False))


@pytest.mark.long
@pytest.mark.parametrize("name", BINARY)
def test_binary_ops_in_every_combination(target, name):
    pairs = DTYPE_PAIRS + [pair[::-1] for pair in DTYPE_PAIRS]
    check_binary(target, name, itertools.product(pairs, KIND_PAIRS))


@pytest.mark.also_emulated
def test_binary_bitwise(target):
    def with_or(x, y, z):
        return (x & y) | z

    def with_xor(x, y, z):
        return (x & y) ^ z

    def with_left_shift(x, y, z):
        return (x & y) << z

    def with_right_shift(x, y, z):
        return (x & y) >> z

    x, y = (target.randint(-(2**40), 2**40, *IMAGES) for _ in "xy")
    for f in with_or, with_xor, with_left_shift, with_right_shift:
        target.one_kernel(f, x, y, target.randint(-9, 80, *IMAGES))
    for f in with_or, with_xor:
        target.one_kernel(f, *(target.randn(4, 2) > 0 for _ in "xyz"))


def test_category_rule(target):
    def with_tensor(x, z):
        return torch.abs(x + z)

    def with_number(x, z: float):
        return torch.abs(x + z)

    for f, dtype, z, result in [
        (with_tensor, f32, target.randn(dtype=f64), f32),
        (with_tensor, i64, target.randn(dtype=f64), f64),
        (with_tensor, f32, target.randn(4, 8, dtype=f64), f64),
        (with_number, f16, 0.25, f16),
        (with_number, bf16, 0.25, bf16),
        (with_number, i64, 0.25, f32),
    ]:
        x = (target.randn(4, 8) * 9).to(dtype)
        target.one_kernel(f, x, z)
        assert jit(f)(x, z).dtype == result
    assert jit(with_number)(target.randn(4), target.randn(dtype=f64)).dtype == f32


def test_ternary_ops(target):
    def add(x, y, s: float):
        return torch.add(torch.relu(x), y, alpha=s)

    def clamp_below(x, low: float):
        return 2.0 * torch.clamp(x, min=low)

    def clamp(x, low: float, high: float):
        return 2.0 * torch.clamp(x, min=low, max=high)

    def threshold(x, limit: float, value: float):
        return 2.0 * torch.threshold(x, limit, value)

    def where(x, y, condition):
        return 2.0 * torch.where(condition, x, y)

    def lerp(x, y, weight):
        return 2.0 * torch.lerp(x, y, weight)

    def lerp_by_number(x, y, weight: float):
        return 2.0 * torch.lerp(x, y, weight)

    x, y, z = (target.randn(*IMAGES) for _ in "xyz")
    for f, tensors, runs in [
        (add, (x, y), [(2.0,), (-0.5,)]),
        (clamp_below, (x,), [(0.5,), (-1.0,)]),
        (clamp, (x,), [(-0.2, 0.7), (0.1, 0.3)]),
        (threshold, (x,), [(0.2, 0.9), (-1.0, 5.0)]),
        (where, (x, y), [(z > 0,)]),
        (lerp, (x, y), [(z,)]),
        (lerp_by_number, (x, y), [(0.25,), (0.75,)]),
    ]:
        jitted = jit(f)
        for rest in runs:
            target.runs(jitted, f, *tensors, *rest, kernels=1)


def test_ternary_ops_integer_compatibility(target):
    def integers(x, low: int, high: int):
        return 2 * torch.clamp(x, low, high), 2 * torch.threshold(x, low, high)

    def floats(x, low: float, high: float):
        return 2 * torch.clamp(x, low, high), 2 * torch.threshold(x, low, high)

    def mixed(x, low: int, high: float):
        return 2 * torch.clamp(x, low, high), 2 * torch.threshold(x, low, high)

    for dtype in f16, f32, f64:
        x = target.randn(4, 32, dtype=dtype) * 9
        for f, bounds in (integers, (0, 10)), (floats, (0.0, 10.0)), (mixed, (0, 10.0)):
            target.one_kernel(f, x, *bounds)


def test_ternary_ops_type_promotion(target):
    def f(x, low, high, a):
        return torch.clamp(x, low, high) + a

    jitted = jit(f)
    for dtypes in itertools.permutations([f16, bf16, f32, f64], 3):
        tensors = [target.randn(4, 32, 32, dtype=dtype) for dtype in (*dtypes, f16)]
        target.runs(jitted, f, *tensors, kernels=1)


def test_addcmul_ops(target):
    def given(x, y, z, value: float):
        return torch.addcmul(x + 0.5, y, z, value=value)

    def omitted(x, y, z):
        return torch.addcmul(x + 0.5, y, z)

    def constant(x, y, z):
        return torch.addcmul(x + 0.5, y, z, value=0.75)

    tensors = [target.randn(*IMAGES) for _ in "xyz"]
    target.one_kernel(given, *tensors, 2.0)
    target.one_kernel(omitted, *tensors)
    target.one_kernel(constant, *tensors)


def test_rsub(target):
    def f(x, y):
        return torch.rsub(x, y) * 2.0

    target.one_kernel(f, target.randn(*IMAGES), target.randn(*IMAGES))


def test_type_as_op(target):
    def f(x, y, s: float):
        return (x < s).type_as(y)

    [kernel] = target.one_kernel(f, target.randn(*IMAGES), target.randn(*IMAGES), 0.5).kernels
    assert kernel.ir.count("buffer") == 3, "it reads x and s, and writes once"


def check_cast(target, source, result):
    def f(x, dtype: torch.dtype):
        return (x * 2.0).to(dtype) * 3.0

    x = target.randn(8, 4, dtype=source)
    x[0, :2] = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8])  # Ties for bf16.
    target.one_kernel(f, x, result, **tol(0))

    def there_and_back(x, dtype: torch.dtype):
        return (x * 2.0).to(dtype).float() * 3.0

    keeping = jit(there_and_back, keep_float32=True)
    target.runs(keeping, there_and_back, x, result, kernels=1, **tol(0))


def test_to_dtype_fp32_to_fp16(target):
    check_cast(target, f32, f16)


def test_to_dtype_fp16_to_fp32(target):
    check_cast(target, f16, f32)


def test_to_dtype_fp16_to_fp16(target):
    check_cast(target, f16, f16)


def test_to_dtype_fp32_to_bf16(target):
    check_cast(target, f32, bf16)


def test_to_dtype_bf16_to_fp32(target):
    check_cast(target, bf16, f32)


def test_to_dtype_bf16_to_bf16(target):
    check_cast(target, bf16, bf16)


@pytest.mark.also_emulated
def test_cpu_scalar(target):
    def first(x, y, z):
        return x + y

    def second(x, y, z):
        return y * z

    def third(x, y, z):
        return (y + z) + x

    def fourth(x, y, z):
        return y + z, x + y

    args = target.randn(4, 2, 3), *(target.to_host(target.randn()) for _ in "yz")
    if not target.is_gpu:  # The host and the device are one.
        for f, kernels in (first, 1), (second, 1), (third, 1), (fourth, 2):
            target.runs(jit(f, single_ops=True), f, *args, kernels=kernels)
        return
    device, host, _ = map(target.device_of, args)
    assert target.beside_host(first, *args, kernels=1) == device
    assert target.beside_host(second, *args, kernels=0) == host
    assert target.beside_host(third, *args, kernels=1) == device
    assert target.beside_host(fourth, *args, kernels=1) == (host, device)


def random_program(rng, input_count):
    """Each step reads any earlier values, so values are shared."""
    arity = {torch.add: 2, torch.sub: 2, torch.mul: 2, torch.relu: 1, torch.sigmoid: 1}
    steps = []
    for known in range(input_count, input_count + rng.randint(2, 20)):
        op = rng.choice(list(arity))
        operands = [rng.randrange(known) for _ in range(arity[op])]
        if len(operands) == 2 and rng.random() < 0.25:
            operands[1] = rng.uniform(-2, 2)
        steps.append((op, operands))
    kept = {-1, *rng.sample(range(-len(steps), 0), 2)}

    def program(*inputs):
        values = list(inputs)
        for op, operands in steps:
            values.append(op(*(values[x] if isinstance(x, int) else x for x in operands)))
        return tuple(values[position] for position in kept)

    return program


def test_random_topo(target):
    for seed in range(40):
        rng = random.Random(seed)
        shape = [rng.randint(2, 9) for _ in range(rng.randint(1, 4))]
        broadcasts = seed % 2 * 0.3
        inputs = tuple(
            target.randn(*(1 if rng.random() < broadcasts else size for size in shape))
            for _ in range(rng.randint(1, 5))
        )
        program = random_program(rng, len(inputs))
        jitted = spotweld.jit(trace(program, inputs), options={"strict": True, "single_ops": True})
        target.runs(jitted, program, *inputs, regions=1, **tol(1e-5))
