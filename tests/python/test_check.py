"""`check` passes what is right, and finds faults that are planted in the compiler."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import spotweld
from harness.scripting import save, script, trace
from spotweld._torch.fragment import FragmentBuilder
from spotweld.testing import check


@pytest.fixture
def plant(monkeypatch):
    """Makes the front end take one op for another."""

    def mistake(op, wrong, keep=None):
        add_call = FragmentBuilder.add_call

        def faulty(self, name, operands, *rest):
            if name == op:
                name, operands = wrong, operands[:keep]
            return add_call(self, name, operands, *rest)

        monkeypatch.setattr(FragmentBuilder, "add_call", faulty)

    return mistake


def leaf(*sizes):
    return torch.randn(sizes, requires_grad=True)


def test_a_model_in_training_passes_and_is_left_as_it_was():
    model = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Dropout(0.3), nn.GELU())
    x, total = leaf(5, 6), torch.zeros(6)
    before = copy.deepcopy((model.state_dict(), x, total, torch.get_rng_state()))

    def program(x, *, total):
        y = model(x)
        total += y.sum(0)
        return {"loss": y.square().mean(), "steps": 3}

    explanation = check(program, x, total=total)
    assert any("dropout" in kernel.ops for kernel in explanation.kernels)
    after = model.state_dict(), x, total, torch.get_rng_state()
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert all(tensor.grad is None for tensor in (x, *model.parameters()))


def test_draws_by_kernels_and_by_pytorch_may_interleave():
    def program(x):
        noisy = F.dropout(x, 0.5) + torch.randn_like(x)
        return F.rrelu(noisy, training=True)[torch.randperm(4)] * torch.rand(4, 1)

    check(program, leaf(4, 9))


def test_rounding_that_eager_suffers_too_is_no_fault():
    def program(x, y):
        return (
            (x + 1e4).var(1),
            (x + 1e3).sin() - 1,
            F.softmax(y, 1).sum(1),
            y.bfloat16().exp().float(),
        )

    check(program, torch.randn(3, 500), leaf(3, 50))


def test_an_error_in_eager_is_the_callers():
    with pytest.raises(RuntimeError, match="size of tensor"):
        check(torch.add, torch.ones(2), torch.ones(3))


def chain(x):
    y = (x * 2).relu() + 1
    z = y.log().cos()
    return (z * y).sum(1)


def test_a_wrong_value_is_traced_to_its_op_and_line(plant):
    plant("log", "log1p")
    line = chain.__code__.co_firstlineno + 2
    message = rf"result is wrong in 3 of 3(?s:.*)diverges is log, at test_check.py:{line}:"
    with pytest.raises(AssertionError, match=message):
        check(chain, torch.randn(3, 4))


@pytest.mark.parametrize(
    ("fault", "program", "message"),
    [
        (("floor", "trunc"), lambda x: (x * 1e-3 - 1e-3).floor() + 100, "result is wrong"),
        (("sin", "cos"), lambda x: x.sin().masked_fill(x == x.max(), -1e9), "result is wrong"),
        (("contiguous", "clone", 1), lambda x: x.t().contiguous(), r"strides \(1, 3\)"),
        (("clone", "alias", 1), lambda x: (y := x + 1, y.clone()), "lies 0 bytes into result"),
        (
            ("add_.Tensor", "add.Tensor"),
            lambda x: x.add_(1) * 0,
            "argument 0 after the call is wrong",
        ),
        (("neg", "neg_"), lambda x: -x * 0, "argument 0 after the call is wrong"),
        (("rand_like", "randn_like"), lambda x: torch.rand_like(x) + x, "result is wrong"),
        (("mul_.Tensor", "alias", 1), lambda x: x.mul_(1).sin(), "autograd is not told"),
    ],
)
def test_each_kind_of_fault_is_found(plant, monkeypatch, fault, program, message):
    plant(*fault)
    if fault[0] == "rand_like":  # Eager's side borrows the kernels' numbers, by the true op.
        monkeypatch.setattr("spotweld.testing._draws.FragmentBuilder", HonestBuilder)
    with pytest.raises(AssertionError, match=message + "(?s:.*)The first op that diverges"):
        check(program, torch.randn(2, 3))


class HonestBuilder(FragmentBuilder):
    add_call = FragmentBuilder.add_call


def test_a_wrong_gradient_of_a_right_value_is_found(plant):
    plant("clamp_min", "maximum")  # They differ only at a tie.
    with pytest.raises(AssertionError, match=r"first derivative by argument 0(?s:.*)is clamp_min"):
        check(
            lambda x: (x.sin().clamp_min(0) + 1).log(), torch.tensor([0.0, 1], requires_grad=True)
        )


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda x: 2 * x * x.detach() - x.detach() ** 2, "second derivative by argument 0"),
        (lambda x: x * x * (1 + 1e-4), "result is wrong"),
        (lambda x: (x * x).double(), "has dtype torch.float64"),
        (lambda x: (x * x).detach(), "has requires_grad=False"),
        (lambda x: (x * x, x), "the results are"),
        (lambda x: x[torch.tensor([9])] * x, "raises IndexError"),
    ],
)
def test_a_program_that_changes_when_it_is_traced_is_found(wrong, message):
    with pytest.raises(AssertionError, match=message):
        check(lambda x: wrong(x) if torch.compiler.is_compiling() else x * x, leaf(4))


def test_options_apply():
    with spotweld.config(fuse_siblings=False):
        assert len(check(lambda x: (x.sin(), x.cos()), torch.randn(4)).kernels) == 2


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)

    def forward(self, x):
        # A composite, since `jit` hands only those to the Python that faults are planted in.
        return F.dropout(torch.ops.aten.l1_loss(self.norm(x), x, 0), 0.25, self.training)


def test_it_takes_what_jit_takes(tmp_path):
    model, x = Block(), leaf(6, 4)
    scripted = script(model)
    save(scripted, tmp_path / "block.pt")
    (tmp_path / "chain.txt").write_text(str(script(chain).graph))
    programs = [scripted, scripted.forward, spotweld.jit(scripted), tmp_path / "block.pt"]
    programs += [torch.export.export(model, (x,)), trace(chain, (x,)), tmp_path / "chain.txt"]
    for program in programs:
        explanation = check(program, x)
        assert explanation.kernels and not explanation.fallbacks
    assert not model.norm.running_mean.any() and model.norm.num_batches_tracked == 0


@pytest.mark.parametrize("convert", [script, lambda m: torch.export.export(m, (leaf(6, 4),))])
def test_a_fault_in_a_script_is_traced_to_its_op(plant, convert):
    plant("abs", "neg")
    with pytest.raises(AssertionError, match="first op that diverges is abs"):
        check(convert(Block()), leaf(6, 4))
