"""A checkpoint's gradient belongs to the forward pass that ran, whoever runs either pass."""

import contextlib
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import grad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import spotweld
from harness.agreement import counting
from harness.gradients import compiled, leaf
from harness.ways_in import assert_compiles_alike, assert_observes_the_same, program_of

DISTURBANCES = {
    "none": contextlib.nullcontext,
    "a dispatch mode": lambda: FlopCounterMode(display=False),
    "eager": lambda: torch.compiler.set_stance("force_eager"),
    "anomaly detection": lambda: torch.autograd.set_detect_anomaly(True),
}
each_disturbance = pytest.mark.parametrize("disturb", DISTURBANCES.values(), ids=DISTURBANCES)
each_kind = pytest.mark.parametrize("reentrant", [False, True])


def block(x, w):
    return F.dropout(F.silu(x @ w) * (x @ w.t()), 0.5).tanh() @ w


def step(program, forward=contextlib.nullcontext, backward=contextlib.nullcontext):
    x, w = leaf(8, 8), leaf(8, 8)
    with forward():
        y = program(x, w)
    with backward():
        y.square().sum().backward()
    return y, x.grad, w.grad, torch.get_rng_state()


@each_kind
@each_disturbance
@pytest.mark.parametrize("has_more", [False, True], ids=["alone", "among other ops"])
def test_a_checkpoint_around_compiled_code_is_eagers(reentrant, disturb, has_more):
    def observe(f):
        whole = (lambda x, w: F.dropout(f(x.sin(), w)).sin()) if has_more else f

        def program(x, w):
            return checkpoint(whole, x, w, use_reentrant=reentrant)

        return step(program, backward=disturb), step(program, forward=disturb), step(program)

    assert_compiles_alike(observe, block, fallbacks=None)


@each_kind
@each_disturbance
def test_a_checkpoint_around_a_script_is_eagers(reentrant, disturb):
    source = "def f(x, w):\n  return torch.dropout((x @ w).sin() * 2, 0.5, True).tanh() @ w\n"

    def observe(f):
        with torch.no_grad():
            f(leaf(8, 8), leaf(8, 8))
        torch.manual_seed(1)
        return step(lambda *args: checkpoint(f, *args, use_reentrant=reentrant), backward=disturb)

    assert_observes_the_same(observe, program_of(source), program_of(source, "jit"), None)


@each_kind
@each_disturbance
def test_a_checkpoint_inside_compiled_code_repeats_its_kernels(reentrant, disturb):
    def run(program, **disturbance):
        torch.manual_seed(0)
        with counting() as grown:
            return step(program, **disturbance), grown

    want, plain = run(compiled(block))
    inside = compiled(lambda x, w: checkpoint(block, x, w, use_reentrant=reentrant))
    got, grown = run(inside, backward=disturb)
    assert_close(got, want)
    assert grown["launched"] > plain["launched"] > 0 == grown["fallbacks"]


def test_a_checkpoint_around_compiled_code_keeps_only_its_inputs_and_uses_kernels():
    storages = []

    def note(x):
        storages.append(weakref.ref(x.untyped_storage()))
        return x

    torch.library.define("checkpoint_tests::note", "(Tensor x) -> Tensor")
    torch.library.impl("checkpoint_tests::note", "default", lambda x: note(x.clone()))
    torch.library.register_fake("checkpoint_tests::note", torch.clone)
    torch.library.register_autograd("checkpoint_tests::note", lambda context, g: g)
    f = compiled(lambda x, w: (torch.ops.checkpoint_tests.note(x @ w * 2).sin() + 1) @ w)
    for _ in range(2):
        with counting() as forward:
            y = checkpoint(f, leaf(8, 8), leaf(8, 8), use_reentrant=False)
        assert storages and not any(ref() for ref in storages)
        with counting() as backward:
            y.sum().backward()
        assert backward["launched"] > forward["launched"] > 0 == backward["fallbacks"]


def test_code_in_a_checkpoint_may_overwrite_what_it_gave_to_compiled_code():
    def observe(f):
        def residual(x, w):
            h = x * 2
            return h.add_(f(h, w))

        return [step(lambda *args: checkpoint(residual, *args, use_reentrant=False)) for _ in "ab"]

    assert_compiles_alike(observe, lambda h, w: (h + 1).sin() @ w)


def test_a_mask_is_redrawn_when_only_training_needs_pytorch():
    def observe(f):
        x, positions = leaf(4, 6, 8), leaf(1, 10, 8)
        y = checkpoint(f, x, positions.expand(4, -1, -1), use_reentrant=True)
        y.square().sum().backward()
        return y, x.grad, positions.grad

    assert_compiles_alike(observe, lambda x, p: F.dropout(x + p[:, :6]) * 2, fallbacks=None)


@each_kind
def test_attention_is_redrawn_after_a_recompile(reentrant):
    def observe(f):
        values = [leaf(1, 2, 8, 8) for _ in range(2)]
        results = [
            checkpoint(f, leaf(1, 2, 8, size), v, use_reentrant=reentrant)
            for size, v in zip((4, 6), values, strict=True)
        ]
        sum(x.square().sum() for x in results).backward()
        return results, [v.grad for v in values]

    def attend(q, v):
        return F.scaled_dot_product_attention(q, q, v, dropout_p=0.5).sin() * 2

    assert_compiles_alike(observe, attend)


def test_a_mask_follows_eagers_order_between_convolutions():
    conv = torch.nn.Conv2d(16, 16, 3, padding=1)

    def observe(f):
        x = torch.randn(2, 16, 24, 24, requires_grad=True)
        y = checkpoint(f, x, use_reentrant=True)
        y.sum().backward()
        return y, x.grad

    assert_compiles_alike(observe, lambda x: conv(F.dropout(conv(x).relu())), rtol=0, atol=1e-4)


def dropped_in_a_checkpoint(x):
    return checkpoint(lambda x: F.dropout(x * 2), x, use_reentrant=False) * 3


def assert_one_mask(program):
    y = program(x := leaf(200))
    assert_close(grad(y.sum(), x)[0], 12.0 * (y != 0).to(x.dtype))


def test_a_mask_is_redrawn_with_fusion_off():
    assert_one_mask(
        torch.compile(dropped_in_a_checkpoint, backend="spotweld", options={"enabled": False})
    )


def test_an_unknown_higher_order_op_keeps_its_random_numbers(monkeypatch):
    monkeypatch.setattr(torch.ops.higher_order.tag_activation_checkpoint, "__name__", "renamed")
    assert_one_mask(torch.compile(dropped_in_a_checkpoint, backend="spotweld"))


def test_a_nested_region_keeps_its_random_numbers():
    inner = torch.compiler.nested_compile_region(lambda x: F.dropout(x * 2))
    with counting() as grown:
        assert_one_mask(compiled(lambda x: inner(x) * 3))
    assert grown["launched"] > 0


def test_eager_random_draws_eagers_numbers():
    def f(x):
        return F.dropout(x * 2).sin() + torch.randn_like(x) * torch.rand(x.shape[-1])

    with spotweld.config(eager_random=True, strict=True):
        assert_compiles_alike(lambda f: (f(leaf(9, 33)), torch.get_rng_state()), f)


def test_a_checkpoint_may_change_its_buffers():
    def run(wrap):
        torch.manual_seed(0)
        norm, x = torch.nn.BatchNorm1d(5).double(), leaf(9, 5)
        program = wrap(lambda x: checkpoint(norm, x.sin(), use_reentrant=False).exp())
        (program(x) * program(x * 2)).sum().backward()
        return x.grad, norm.weight.grad, list(norm.buffers())

    with counting() as grown:
        assert_close(run(compiled), run(lambda function: function))
    assert grown["launched"] > 0


def test_a_checkpoint_notices_a_changed_argument():
    shift = torch.ones(5)
    program = compiled(lambda x: checkpoint(lambda x: (x + shift).sin(), x, use_reentrant=False))
    y = program(leaf(5))
    shift.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
