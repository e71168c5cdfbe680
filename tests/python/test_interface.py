"""Options, explain and stats."""

import concurrent.futures

import pytest
import torch
from torch import randn

import spotweld
from harness.agreement import counting


def chain(x):
    return (x * 2 + 1).sin()


@pytest.mark.parametrize("mode", ["default", "reduce-overhead", "max-autotune"])
def test_modes_are_accepted(mode):
    with counting() as grown:
        torch.compile(chain, backend="spotweld", mode=mode)(randn(5))
    assert grown["launched"] == 1


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"options": {"stric": True}}, "no option 'stric'. It has: single_ops, strict"),
        ({"options": {"strict": "no"}}, "'strict' is True or False, not 'no'"),
        ({"mode": "fast"}, "no mode 'fast'"),
    ],
)
def test_a_wrong_choice_is_named(choice, message):
    with pytest.raises(RuntimeError, match=message):
        torch.compile(chain, backend="spotweld", **choice)(randn(5))


def launches_for_one_op(**options):
    torch.compiler.reset()
    with counting() as grown:
        torch.compile(lambda x: x * x, backend="spotweld", options=options)(randn(5))
    return grown["launched"]


def test_options_beat_a_block_which_beats_the_process(monkeypatch):
    assert launches_for_one_op() == 0
    monkeypatch.setattr(spotweld.config, "single_ops", True)
    assert launches_for_one_op() == 1
    with spotweld.config(single_ops=False):
        assert launches_for_one_op() == 0
        assert launches_for_one_op(single_ops=True) == 1
    assert launches_for_one_op() == 1


def test_a_block_is_private_to_its_thread():
    with spotweld.config(strict=True), concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert spotweld.config.strict
        assert not pool.submit(lambda: spotweld.config.strict).result()


def test_config_rejects_an_unknown_name():
    with pytest.raises(ValueError, match="no option 'fast'"):
        spotweld.config.fast = True
    with pytest.raises(ValueError, match="no option 'fast'"), spotweld.config(fast=True):
        pass


def test_keep_float32_skips_the_rounding_between_ops():
    def f(x):
        return x + 256 - 256

    x = torch.full((5,), 0.5, dtype=torch.bfloat16)
    for keep, want in (False, 0), (True, 0.5):
        got = torch.compile(f, backend="spotweld", options={"keep_float32": keep})(x)
        assert got.tolist() == [want] * 5


def test_the_interpreter_makes_no_machine_code():
    x = randn(5, 3)
    with counting() as grown:
        got = torch.compile(chain, backend="spotweld", options={"interpret": True})(x)
    torch.testing.assert_close(got, chain(x))
    assert (grown["planned"], grown["compiled"], grown["reused"]) == (1, 0, 0)


def test_explain_lists_kernels_and_fallbacks():
    explanation = spotweld.explain(
        lambda x, y: chain(torch.special.airy_ai(x) * y), randn(4, 4), y=randn(4, 4)
    )

    (kernel,) = explanation.kernels
    assert (kernel.ops, kernel.schedule) == (["mul", "mul", "add", "sin"], "pointwise")
    assert "define" in kernel.source
    reason = "aten.special_airy_ai.default is not in the op table"
    assert explanation.fallbacks == [spotweld.Fallback("special_airy_ai", reason)]
    assert "pointwise: mul, mul, add, sin" in str(explanation)
    assert f"special_airy_ai: {reason}" in str(explanation)


def test_explain_follows_graph_breaks():
    def f(x):
        y = chain(x)
        torch._dynamo.graph_break()
        return y.exp() + 1

    kernels = spotweld.explain(f, randn(5)).kernels
    assert [kernel.ops for kernel in kernels] == [["mul", "add", "sin"], ["exp", "add"]]


def test_explain_changes_no_argument_buffer_or_generator():
    model = torch.nn.Sequential(torch.nn.ReLU(True), torch.nn.BatchNorm1d(3), torch.nn.Dropout())
    x = randn(8, 3)

    def state():
        return [each.clone() for each in (x, *model.buffers(), torch.get_rng_state())]

    before = state()
    with torch.no_grad():
        assert spotweld.explain(model, x).kernels
    torch.testing.assert_close(state(), before, rtol=0, atol=0)


def test_explain_leaves_compiled_code_alone():
    compiled = torch.compile(chain, backend="spotweld")
    compiled(randn(5))
    for size in range(2, 4 + torch._dynamo.config.recompile_limit):
        assert spotweld.explain(compiled if size % 2 else chain, randn(size)).kernels
    with torch.compiler.set_stance("fail_on_recompile"), counting() as grown:
        compiled(randn(5))
    assert grown["launched"] == 1


def test_explain_names_an_unknown_target():
    with pytest.raises(ValueError, match="no target 'tpu'"):
        spotweld.explain(chain, randn(5), target="tpu")
