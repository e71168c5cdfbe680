"""State outside a program's arguments, and properties of real tensors that their fakes lack."""

import os
import signal
import threading

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import spotweld
from harness.agreement import counting
from harness.gradients import compiled, leaf
from harness.ways_in import assert_compiles_alike, each_way_in, program_of
from spotweld import _core


def test_a_default_dtype_that_the_program_sets_is_followed():
    def f(i):
        narrow = i / 3 + 1, (i > 2.0**24) | (i < 0)
        torch.set_default_dtype(torch.float64)
        wide = i / 3 + 1, (i > 2.0**24) | (i < 0)
        torch.set_default_dtype(torch.float32)
        return narrow, wide

    assert_compiles_alike(lambda f: f(torch.arange(4) + 2**24), f)


@each_way_in
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_empty_is_poisoned_in_deterministic_mode(way, dtype):
    source = "def f(x):\n  y = torch.empty_like(x)\n  y[0] = x[0] * 2\n  return y\n"
    f, x = program_of(source, way), torch.ones(3, 4, dtype=dtype)
    f(x)
    torch.use_deterministic_algorithms(True)
    try:
        with counting() as grown:
            assert_close(f(x), program_of(source)(x), equal_nan=True)
    finally:
        torch.use_deterministic_algorithms(False)
    assert grown["launched"] > 0


@each_way_in
def test_anomaly_detection_sees_a_nan_inside_a_region(way):
    f = program_of("def f(x):\n  return (x.relu().sqrt() * 0).sum()\n", way)
    x = torch.zeros(4, requires_grad=True)
    with torch.autograd.set_detect_anomaly(True), pytest.raises(RuntimeError, match="SqrtBackward"):
        f(x).backward()


def test_a_negated_view_that_its_fake_is_not_keeps_its_sign():
    def f(a, b):
        return torch.linalg.solve(a, b, left=False).imag * 2 + 1

    a, b = torch.randn(2, 4, 4, dtype=torch.cfloat)
    assert_close(torch.compile(f, backend="spotweld")(a, b), f(a, b))


@pytest.mark.parametrize("make", [lambda x: torch.FloatTensor(x.size()), lambda x: x.new(x.size())])
def test_a_legacy_constructor_takes_a_dynamic_size_as_a_shape(make):
    x = torch.randn(5, 3)
    torch._dynamo.maybe_mark_dynamic(x, 0)
    f = torch.compile(lambda x: make(x).fill_(2) + 1, backend="spotweld")
    assert_close(f(x), torch.full((5, 3), 3.0))


def test_a_check_of_a_size_that_depends_on_data_raises():
    def average_of_pair(x):
        kept = x[x > 0]
        torch._check(kept.shape[0] == 2)
        return (kept * 2 + 1).sum() / kept.shape[0]

    f = torch.compile(average_of_pair, backend="spotweld", fullgraph=True)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert f(torch.tensor([1.0, 2, -3, -4])) == 4
        with pytest.raises(RuntimeError):
            f(torch.tensor([1.0, 2, 3, -4]))


def test_attention_with_dropout_scales_before_it_overflows():
    q = torch.full((1, 1, 3, 64), 4e18)
    assert_compiles_alike(
        lambda f: f(q, torch.randn(1, 1, 3, 64)),
        lambda q, v: F.scaled_dot_product_attention(q, q, v, dropout_p=1e-12),
    )


def test_attention_with_dropout_refuses_a_mask_with_a_larger_batch():
    f = compiled(lambda q, mask: F.scaled_dot_product_attention(q, q, q, mask, dropout_p=0.1))
    with pytest.raises(RuntimeError):
        f(torch.randn(1, 2, 3, 4), torch.zeros(7, 1, 3, 3))


def test_an_error_names_the_users_line_under_a_default_device():
    f = compiled(lambda x, i: x.index_select(0, i) * 2)
    with torch.device("cpu"), pytest.raises(IndexError, match=r"at test_ambient_state\.py:\d+"):
        f(torch.ones(3), torch.tensor([5]))


def test_only_the_schema_that_the_table_was_written_for_is_known():
    schema = str(torch.ops.aten.gelu.default._schema)
    assert _core.is_known_op("gelu", schema)
    assert _core.is_known_op("gelu", schema.replace('"none"', '"tanh"'))
    assert not _core.is_known_op("gelu", schema.replace(") ->", ", float scale=1.) ->"))
    assert not _core.is_known_op("gelu", schema.replace("str approximate", "bool approximate"))


def test_an_op_with_another_schema_stays_in_pytorch(monkeypatch):
    op = torch.ops.aten.gelu.default
    longer = torch._C.parse_schema(str(op._schema).replace(") ->", ", float scale=1.) ->"))
    monkeypatch.setattr(op, "_schema", longer)
    explanation = spotweld.explain(lambda x: F.gelu(x * 2 + 1), leaf(5))
    assert [x.op for x in explanation.fallbacks] == ["gelu"]
    assert "other parameters" in explanation.fallbacks[0].reason


@pytest.fixture
def interruptible():
    """A shell starts a background job with SIGINT ignored, and Python then sets no handler."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_an_interrupt_ends_a_region_between_its_kernels(interruptible):
    def f(x):
        for _ in range(150):
            x = (x - x.mean()).sin().exp().log().erf().t()
        return x

    program, x = compiled(f), torch.randn(2000, 2000)
    with counting() as whole:
        program(x)
    timer = threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT))
    with counting() as part, pytest.raises(KeyboardInterrupt):
        timer.start()
        program(x)
        timer.join()
    assert 0 < part["launched"] < whole["launched"]
