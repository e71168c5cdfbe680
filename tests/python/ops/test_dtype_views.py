"""`view(dtype)`."""

import pytest
import torch
from torch import randn
from torch.testing import assert_close

import spotweld
from harness.agreement import assert_matches_eager, counting
from harness.gradients import assert_gradients_match, compiled, leaf
from harness.scripting import assert_runs

INTEGERS = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64


@pytest.mark.also_emulated
def test_bit_tricks_are_one_kernel():
    def inverse_root(x):
        y = (0x5F3759DF - (x.view(torch.int32) >> 1)).view(torch.float32)
        return y * (1.5 - 0.5 * x * y * y)

    assert_matches_eager(inverse_root, randn(37, 5).abs().t(), kernels=1)


@pytest.mark.also_emulated
@pytest.mark.parametrize("source", [torch.int8, torch.int32, torch.bfloat16, torch.float64])
def test_between_all_sizes(chosen_target, source):
    def f(x):
        y = (x * 3)[1:]
        return [y.view(dtype)[:, 1:] ^ 1 for dtype in INTEGERS]

    left = ["view"] if chosen_target.is_gpu and source is torch.bfloat16 else []
    assert_matches_eager(f, (randn(3, 24) * 9).to(source), fallbacks=left)


@pytest.mark.also_emulated
def test_every_bit_survives_a_float(chosen_target):
    def f(bits, floats):
        moved = FLOATS[2:] if is_gpu else FLOATS  # Its kernels keep no 16-bit NaN's payload.
        written = [(bits ^ 1).view(dtype).flip(0) for dtype in moved]
        return written + [x.view(torch.int16) ^ 1 for x in floats]

    bits, is_gpu = torch.arange(-(2**15), 2**15).short(), chosen_target.is_gpu
    floats = [bits.view(dtype).clone() for dtype in FLOATS]
    got = compiled(f, strict=not is_gpu)(bits, floats)
    for ours, eagers in zip(got, f(bits, floats), strict=True):
        assert torch.equal(ours.view(torch.uint8), eagers.view(torch.uint8))


def test_results_share_memory_and_see_later_writes():
    def f(x):
        y = x * 2
        bits, halves = y.view(torch.int32), x[1:].view(torch.int16)
        y.add_(1)
        x.neg_()
        return y, bits, bits.t()[1:], halves[:, 3], bits & 255, halves + 1

    assert_matches_eager(f, randn(3, 4))


def test_pytorch_makes_a_write_through_the_view():
    def f(x):
        y = x * 2
        y.view(torch.int32).bitwise_and_(0x7FFFFFFF)
        x.view(torch.uint8)[:, ::4].zero_()
        return y + x

    assert_matches_eager(f, randn(3, 4), fallbacks=["bitwise_and_", "zero_"])


def test_a_write_that_overlaps_its_own_input_raises():
    program = compiled(lambda x: x[1:].add_(x.view(torch.int32)[:-1]))
    with pytest.raises(RuntimeError, match="refer to a single memory location"):
        program(randn(8))


def test_wider_elements_of_an_argument_depend_on_its_offset():
    def f(x):
        return x.view(torch.int32) * 2 + 1

    memory, program = torch.arange(12, dtype=torch.uint8), compiled(f)
    with counting() as grown:
        assert_close(program(memory[4:]), f(memory[4:]))
    assert (grown["launched"], grown["fallbacks"]) == (1, 0)
    with pytest.raises(RuntimeError, match="must be divisible by 4"):
        program(memory[2:10])


def test_no_gradient_passes():
    def f(x):
        return x * x.view(torch.float64) * (x.view(torch.int64) & -(2**40)).view(torch.float64)

    assert_gradients_match(f, leaf(6))


def test_in_an_exported_program():
    class Exponent(torch.nn.Module):
        def forward(self, x):
            return (x.view(torch.int32) >> 23) & 255, x.view(torch.int16)

    x = randn(5)
    assert_runs(spotweld.jit(torch.export.export(Exponent(), (x,))), Exponent(), x, kernels=1)
