"""Complex tensors, which kernels see as pairs of reals."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import randn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import spotweld
from harness.agreement import assert_matches_eager, assert_same_values, counting
from harness.gradients import compiled

C64, C128 = torch.complex64, torch.complex128


def arithmetic(z, w, x):
    sums = z + w, x - z, 2 - z, x + 2j, torch.sub(z, w, alpha=0.5), -z
    return *sums, z * w, x * z, z * (1 + 2j), z / w, z / x, 2 / z, z.conj() * w.conj()


def functions(z, w, x):
    powers = z.square(), z**0, z**3, z**5, z**-1, z**-3, z**1.5
    return *powers, z.abs(), z.angle(), z.exp(), z.log(), z.sqrt(), z.sgn(), z.reciprocal()


def conversions(z, w, x):
    made = torch.complex(x, x[0]), torch.polar(x, x * 2), x.to(C128), x.type_as(z), z.to(C64)
    picked = torch.where(x > 0, z, w), torch.where(x > 0, 1j, z), z.masked_fill(x > 0, 2)
    return *made, *picked, z == w, z != z, x.long() * z, z * x.double(), z.conj_physical()


def sums_and_moves(z, w, x):
    rows = torch.tensor([2, 0, 2], device=x.device)
    sums = z.sum(), (z * w).sum(-1), z.mean(0, keepdim=True), z[0, 0].sum(0), z[:0].sum(0)
    joined = torch.cat([z, z * w], -1), torch.cat([z, x]), torch.stack([z, z.conj()], -1)
    return *sums, *joined, z[rows], z.roll(1, 1), F.pad(z, (1, 2)), torch.ones_like(z) * w


def views(z, w, x):
    y = z * w
    parts = y.real, y.imag, y.conj().imag, torch.view_as_real(y), z.conj(), z.imag
    return y, *parts, y.mH, y[1:, ::2], y.t().reshape(-1), *y.unbind(), y[..., None] * 2


def writes(z, w, x):
    y = z * 1
    y.mul_(w).add_(x)
    y[0] = 2
    y[:, 1] *= 1j
    y.real.mul_(x)
    torch.view_as_real(y)[1].add_(1)
    y.conj().sub_(w)
    return y, y.abs()


PROGRAMS = [arithmetic, functions, conversions, sums_and_moves, views, writes]


def operands(dtype):
    return randn(4, 3, dtype=dtype).t(), randn(8, dtype=dtype)[::2], randn(3, 4).to(dtype.to_real())


def signs_of(tensors):
    return [(x.is_conj(), x.is_neg()) for x in tree_leaves(tensors)]


@pytest.mark.also_emulated
@pytest.mark.parametrize("program", PROGRAMS)
def test_values_dtypes_strides_and_aliasing(program):
    assert assert_matches_eager(program, *operands(C64)).kernels


@pytest.mark.parametrize("program", [arithmetic, sums_and_moves, views])
def test_arguments_with_lazy_signs(program):
    z, w, _ = operands(C64)
    args = z.conj(), w._neg_view(), randn(3, 4, dtype=C64).conj().imag
    with counting() as grown:
        got = compiled(program, strict=True)(*args)
    assert grown["launched"]
    assert_same_values((args, got), (args, program(*args)))
    assert signs_of(got) == signs_of(program(*args))


def test_a_sign_that_tracing_did_not_see_gets_a_plan_of_its_own():
    graphs = []

    def backend(module, inputs):
        graphs.append(spotweld.backend(module, inputs))
        return graphs[0]

    z = randn(5, dtype=C64)
    torch.compile(lambda z: z * 2j + z.imag, backend=backend, dynamic=False)(z)
    for other in z.conj(), z._neg_view():
        with counting() as grown:
            assert_close(graphs[0](other)[0], other * 2j + other.imag)
        assert (grown["launched"], grown["fallbacks"]) == (1, 0)


def two_orders(program, args):
    """Of losses that weigh the real and the imaginary parts differently."""
    torch.manual_seed(1)
    leaves = [x.detach().requires_grad_() for x in args]
    found = [program(*leaves)]
    for _ in range(2):
        ends = [y for y in found[-1] if y.requires_grad]
        loss = sum((y * y * randn(y.shape, dtype=y.dtype)).real.sum() for y in ends)
        found.append(torch.autograd.grad(loss, leaves, create_graph=True, materialize_grads=True))
    return found


@pytest.mark.parametrize("program", PROGRAMS)
def test_gradients_to_second_order(program):
    z, w, x = operands(C128)
    args = z.conj(), w, x
    with counting() as grown:
        got = two_orders(compiled(program, strict=True), args)
    assert grown["launched"] >= 3
    tolerance = 1e-4 if program is conversions else 1e-7  # One of its results is complex64.
    assert_close(got, two_orders(program, args), rtol=tolerance, atol=tolerance)


def test_gradients_at_zero():
    def f(z):
        return z.abs() + z.angle() + z.sgn().imag + torch.polar(z.real, z.imag).real

    z = torch.tensor([0, 1j, -2], requires_grad=True)
    assert_close(*(torch.autograd.grad(g(z).sum(), z) for g in (compiled(f, strict=True), f)))


def test_a_result_that_is_also_used_gets_its_whole_gradient():
    def f(z):
        y = z * 2j
        return y, y.exp().real

    gradients = []
    for program in f, compiled(f, strict=True):
        y, end = program(torch.tensor([1 + 0.5j, -0.25j], requires_grad=True))
        gradients.append(torch.autograd.grad(end.sum(), y))
    assert_close(*gradients)


def test_a_new_result_is_no_view():
    def f(z):
        y = z * 2j
        return y, y.real, z * 3

    y, part, other = compiled(f)(randn(4, dtype=C64))
    assert y._base is None and other._base is None and part._base is y


@pytest.mark.parametrize("function", [torch.exp, torch.sqrt, torch.rsqrt, torch.reciprocal])
def test_as_in_eager_the_input_may_change_before_backward(function):
    z = randn(4, dtype=C64, requires_grad=True)
    given = z.clone()
    loss = compiled(lambda x: function(x))(given).imag.sum()
    given.detach().zero_()
    assert_close(torch.autograd.grad(loss, z), torch.autograd.grad(function(z).imag.sum(), z))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_results_are_finite_wherever_eagers_are(dtype):
    def f(z):
        return z[:, None] / z, z.abs(), z.angle(), z.exp(), z.log(), z.sqrt(), z.sgn(), z**-3

    info = torch.finfo(dtype)
    large = info.max, -4 * info.max**0.5, math.log(info.max) + 0.3, math.inf, -math.inf, math.nan
    axis = torch.tensor([0, -0.0, 1, -0.8, info.tiny, info.tiny / 64, *large], dtype=dtype)
    z = torch.complex(*torch.meshgrid(axis, axis, indexing="ij")).flatten()
    for got, want in zip(compiled(f, strict=True)(z), f(z), strict=True):
        finite = want.isfinite()
        assert got[finite].isfinite().all()
        assert_close(got[finite], want[finite], rtol=2000 * info.eps, atol=info.tiny)


@pytest.mark.also_emulated
def test_rotary_embeddings_are_one_kernel():
    def rotate(x, turns):
        pairs = torch.view_as_complex(torch.unflatten(F.rms_norm(x, (64,)), -1, (-1, 2)))
        return torch.view_as_real(pairs * turns).flatten(-2)

    assert_matches_eager(rotate, randn(2, 5, 3, 64), randn(5, 1, 32, dtype=C64), kernels=1)


def test_all_between_two_transforms_is_one_kernel_at_any_length():
    def deblur(x, w):
        return torch.fft.irfft(torch.fft.rfft(x) * w.conj() / (w.abs() ** 2 + 0.1))

    program = spotweld.compile(deblur, fullgraph=True)
    for length in 32, 50:
        args = randn(3, length), randn(length // 2 + 1, dtype=C64)
        with torch.no_grad(), counting() as grown:
            assert_close(program(*args), deblur(*args))
        assert (grown["launched"], grown["fallbacks"]) == (1, 0)


def test_scatters(chosen_target):
    def f(z, w, rows):
        y = z * w
        y[y.real > 0] = 1j
        y[rows] = w
        return y, z.index_add(-2, rows, z[1:], alpha=2)

    left = ["index_put_"] if chosen_target.is_gpu else []
    assert_matches_eager(f, *operands(C64)[:2], torch.tensor([2, 0]), fallbacks=left)


def test_writes_through_real_arguments_reach_complex_ones():
    def f(z, parts):
        parts.mul_(2)
        return z.add_(1j), parts + 1

    def outcome(program):
        z = torch.tensor([1 + 2j, 3 - 4j])
        same, sums = program(z, torch.view_as_real(z))
        assert same is z
        return z, sums

    assert_close(outcome(compiled(f, strict=True)), outcome(f))


def test_pytorch_runs_the_rest_on_the_same_memory():
    def f(z, w):
        y = z * w
        y.real.add_(1)
        y.sin_()
        y.conj().imag.mul_(2)
        y.copy_(y.conj())
        return y, torch.add(y @ w, 1, alpha=1j)

    left = ["sin_", "mul_", "copy_", "matmul", "add"]
    assert_matches_eager(f, *operands(C64)[:2], fallbacks=left)


def test_pairs_at_an_odd_offset_raise_as_in_eager():
    program, memory = compiled(lambda x: torch.view_as_complex(x).abs()), randn(9)
    assert_close(program(memory[:8].view(4, 2)), memory[:8].view(4, 2).norm(dim=1))
    with pytest.raises(RuntimeError, match="storage_offset divisible by 2"):
        program(memory[1:].view(4, 2))
