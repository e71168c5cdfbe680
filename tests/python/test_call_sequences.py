"""What one call assumed must not leak into the next."""

import pytest
import torch

import spotweld
from harness.agreement import assert_same_call, counting
from harness.scripting import script


def compiled_by(front_end, program):
    if front_end == "jit":
        return spotweld.jit(script(program), options={"strict": True})
    return torch.compile(program, backend="spotweld", options={"strict": True})


front_ends = pytest.mark.parametrize("front_end", ["compile", "jit"])


@front_ends
def test_a_float_that_was_once_special(front_end):
    def f(x: torch.Tensor, a: float):
        return (x * a + a).reciprocal(), x.abs() ** a

    compiled, x = compiled_by(front_end, f), torch.tensor([0.0, -1, 2, torch.inf])
    for a in 1.0, 2.0, 0.0, 0.5, -1.0, torch.inf, 1.0:
        with counting() as grown:
            assert_same_call(compiled, f, x, a)
        assert grown["launched"]


@front_ends
def test_subnormals_come_back_when_flushing_is_turned_off(front_end):
    def f(x: torch.Tensor):
        return x * 1e-40 + 0

    compiled, x = compiled_by(front_end, f), torch.ones(1)
    torch.set_flush_denormal(True)
    try:
        assert compiled(x) == 0
    finally:
        torch.set_flush_denormal(False)
    with counting() as grown:
        assert compiled(x) == f(x) != 0
    assert grown["launched"]


@pytest.mark.parametrize("exponent", [2.0000000001, 1e-50])
def test_an_exponent_that_is_whole_only_in_float32(exponent):
    def f(x: torch.Tensor, a: float):
        return x**a * 2

    compiled, x = spotweld.jit(script(f)), torch.tensor([0.0, -1, 2])
    for a in round(exponent) + 0.0, exponent:
        assert_same_call(compiled, f, x, a)


@front_ends
def test_arguments_that_overlap_differently_on_each_call(front_end):
    def f(a, b):
        before = b + 1
        a.mul_(2)
        return before, b * 3

    compiled, whole = compiled_by(front_end, f), torch.randn(12)
    first = whole[:6]
    for b in torch.randn(6), whole[3:9], whole[6:], whole[1:7], first, whole[:6], torch.randn(6):
        with counting() as grown:
            assert_same_call(compiled, f, first, b)
        assert grown["launched"]


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (torch.nn.Conv2d(4, 4, 1) for _ in range(2))
        self.norm = torch.nn.BatchNorm2d(4)

    def forward(self, x):
        return self.second(self.norm(self.first(x)).relu()).tanh()


@front_ends
def test_parameters_that_are_edited_or_replaced(front_end):
    model, x = Block().eval(), torch.randn(2, 4, 3, 3)
    if front_end == "jit":
        model = script(model)
    compiled = compiled_by(front_end, model)
    edits = [
        lambda: None,
        lambda: model.norm.weight.mul_(2),
        lambda: model.first.weight.data.add_(0.5),  # Its version stays.
        lambda: model.norm.running_var.numpy().fill(3),
        lambda: setattr(model.norm.bias, "data", torch.randn(8)[::2]),
        lambda: setattr(model.second, "weight", torch.nn.Parameter(torch.randn(4, 4, 1, 1))),
        lambda: setattr(model.norm, "running_mean", torch.randn(4)),
        lambda: model.load_state_dict(Block().state_dict()),
    ]
    previous = torch.zeros(())
    with torch.no_grad(), torch.jit.optimized_execution(False):
        for edit in edits:
            edit()
            with counting() as grown:
                got = compiled(x)
            torch.testing.assert_close(got, model(x))
            assert grown["launched"] and not torch.allclose(got, previous)
            previous = got


@front_ends
def test_a_result_that_equals_its_input_has_memory_of_its_own(front_end):
    def f(x):
        y = x.exp()
        return x * 1.0, x + 0, x / 1, x**1, -(-x), x.flip(0).flip(0), y, y * 1.0  # noqa: B002

    compiled, x = compiled_by(front_end, f), torch.randn(5)
    with counting() as grown:
        tensors = [x, *compiled(x), *compiled(x)]
    assert len({y.untyped_storage().data_ptr() for y in tensors}) == len(tensors)
    assert grown["launched"]
