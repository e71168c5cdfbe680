"""Decoding with a cache of keys and values, and serving sizes that change."""

import gc
import io
import os
import subprocess
import sys
import time

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.utils import counters
from torch.testing import assert_close

import spotweld
from harness.agreement import assert_matches_eager, counting
from harness.architectures import DECODER, ENDS, from_transformers
from harness.contractions import aten_kernels

pytestmark = pytest.mark.own_target


def graphs():
    return counters["stats"]["unique_graphs"]


def llama(layers=3):
    return from_transformers("LlamaForCausalLM", **DECODER | {"num_hidden_layers": layers}, **ENDS)


def generate(model, ids, tokens, **settings):
    # Each row is padded, since Hugging Face passes no mask if none is.
    mask = torch.arange(ids.shape[1]) > torch.arange(len(ids))[:, None]
    return model.generate(
        ids,
        attention_mask=mask.long(),
        do_sample=False,
        min_new_tokens=tokens,
        max_new_tokens=tokens,
        output_logits=True,
        return_dict_in_generate=True,
        **settings,
    )


@pytest.mark.parametrize("batches", [(1, 1, 1), (3, 5, 2)])
def test_any_prompt_and_cache_length_take_two_graphs(batches):
    model, before = llama().eval(), graphs()
    eager, compiled = model.forward, spotweld.compile(model.forward, options={"strict": True})
    for batch, length, tokens in zip(batches, (8, 9, 600), (4, 30, 5), strict=True):
        ids = torch.randint(3, 100, (batch, length))
        model.forward = eager
        want = generate(model, ids, tokens)
        model.forward = compiled
        with counting() as counts:
            got = generate(model, ids, tokens)
        assert torch.equal(got.sequences, want.sequences)
        assert_close(got.logits, want.logits, rtol=1e-4, atol=1e-4)
        assert counts["launched"] > 30 * tokens and not counts["fallbacks"]
    assert graphs() == before + 2


@torch.no_grad()
def test_a_longer_cache_plans_only_its_attention_and_once_for_all_layers():
    model = llama(layers=6).eval()
    cache, compiled = model(torch.ones(1, 700).long()).past_key_values, spotweld.compile(model)

    token = torch.ones(1, 1).long()

    def step():
        compiled(token, past_key_values=cache)

    for _ in range(5):
        step()
    with counting() as counts:
        for _ in range(10):
            step()
    assert counts["planned"] <= 2 * 10 and counts["compiled"] == 0
    assert not aten_kernels(step)
    keys = cache.layers[0].keys
    assert keys.is_contiguous() and keys.untyped_storage().nbytes() == keys.nbytes
    kept = keys.clone()
    for _ in range(3):
        step()
    assert torch.equal(keys, kept), "its memory was used again"


def test_a_static_cache_needs_no_new_plan():
    model, ids = llama().eval(), torch.randint(3, 100, (2, 7))
    settings = {"cache_implementation": "static", "max_cache_len": 600, "disable_compile": True}
    want = generate(model, ids, 20, **settings)
    model.forward = spotweld.compile(model.forward, options={"strict": True})
    generate(model, ids, 3, **settings)
    with counting() as counts:
        got = generate(model, ids, 20, **settings)
    assert_close(got.logits, want.logits, rtol=1e-4, atol=1e-4)
    assert counts["planned"] == 0 and counts["launched"] > 600


@pytest.mark.parametrize("keys", [511, 512, 575, 576, 2001])
@pytest.mark.parametrize("queries", [1, 3])
def test_threads_share_a_long_cache_whose_heads_are_not_copied(keys, queries):
    def attend(q, k, v, mask):
        k, v = (x[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v, mask)

    mask = torch.rand(2, 1, queries, keys) > 0.3
    mask[1, 0, 0] = False
    inputs = torch.randn(2, 6, queries, 64), *torch.randn(2, 2, 2, keys, 64), mask
    kernels = assert_matches_eager(attend, *inputs).kernels
    assert max(x.bytes for x in kernels) < 2.5 * inputs[1].nbytes
    assert keys < 2000 or max(x.tasks for x in kernels) > 8


@torch.no_grad()
def test_one_trace_serves_every_batch_in_inference():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(128, 3)).eval()
    compiled, before = spotweld.compile(model), graphs()
    for x in (torch.randn(batch, 3, 6, 6) for batch in (4, 1, 7, 2)):
        assert_close(compiled(x), model(x))
        assert not vars(x)
    assert graphs() == before + 1
    assert not torch.fx.experimental._config.backed_size_oblivious


@pytest.mark.parametrize("sizes", [(1, 3), (3, 1)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (x + y).sin() * x.squeeze().dim(),
        lambda x, y: (x + y).sin() * len(x.squeeze(0)),
        lambda x, y: (x + y).sin() * (2 if len(x) == 1 else 3),
        lambda x, y: (x + y).sin() * len(x + y),
        lambda x, y: x.t().reshape(-1).sin() * x[1:].shape[0],
    ],
)
@torch.no_grad()
def test_a_size_of_one_keeps_its_meaning(function, sizes):
    compiled = spotweld.compile(function)
    for x, y in ((torch.randn(m, 4), torch.randn(n, 4)) for m in sizes for n in sizes):
        assert_close(compiled(x, y), function(x, y))


@pytest.mark.parametrize("sizes", [(4, 0, 1), (0, 4, 1)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.mean() if len(x) else x.new_zeros(()),
        lambda x: x.sum() + (7 if x.numel() == 0 else 0),
        lambda x: (x.sum() + 1) / max(x.shape[1], 1),
        lambda x: x[1:].sum() + bool(len(x[1:])),
        lambda x: x.size(0) > 0,
    ],
)
@torch.no_grad()
def test_a_size_of_zero_keeps_its_meaning(function, sizes):
    compiled = spotweld.compile(function)
    for x in (torch.randn(m, n) for m in sizes for n in sizes):
        assert_close(compiled(x), function(x), equal_nan=True)


@torch.no_grad()
def test_many_kinds_of_request_all_get_kernels():
    compiled, x = spotweld.compile(lambda x, kind: x.sin() * len(kind)), torch.randn(5)
    for length in range(2, 14):
        with counting() as counts:
            compiled(x, "x" * length)
        assert counts["launched"] == 1
    assert torch._dynamo.config.recompile_limit == 8


SAVED = """
import sys, torch, spotweld
from torch._dynamo.utils import counters

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 16))

def run(model, x):
    return model(x).softmax(-1)

torch.set_grad_enabled(sys.argv[2] == "training")
if sys.argv[1] == "save":
    options = {"freeze": True, "quantize": "int8"} if sys.argv[2] == "int8" else None
    compiled = torch.compile(run, backend="spotweld", fullgraph=True, dynamic=True, options=options)
    compiled.aot_compile(((model, torch.randn(5, 64)), {})).save_compiled_function("saved")
else:
    with open("saved", "rb") as file:
        loaded = torch.compiler.load_compiled_function(file)
    for x in torch.randn(9, 64), torch.randn(20, 64):
        got, want = loaded(model, x), run(model, x)
        assert (1e-6 < (got - want).abs().max()) == (sys.argv[2] == "int8")
        torch.testing.assert_close(got, want, atol=2e-3, rtol=0)
    if got.requires_grad:
        slopes = [torch.autograd.grad(y[0, 0], model[0].bias) for y in (got, want)]
        torch.testing.assert_close(*slopes)
    assert spotweld.stats()["launched"] >= 4 and not counters["stats"]["unique_graphs"]
"""


@pytest.mark.skipif(torch.__version__ < "2.12", reason="its aot_compile is a prototype")
@pytest.mark.parametrize("kind", ["training", "int8"])
def test_a_second_process_skips_dynamo(tmp_path, kind):
    (tmp_path / "script.py").write_text(SAVED)
    variables = os.environ | {"PYTHONPATH": os.path.dirname(spotweld.__path__[0])}
    for step in "save", "load":
        command = [sys.executable, "script.py", step, kind]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_compile_shows_progress_only_on_a_terminal(monkeypatch, is_terminal):
    monkeypatch.setattr("spotweld._progress._QUIET_SECONDS", 0.05)
    monkeypatch.setattr("spotweld._progress._TICK_SECONDS", 0.05)
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    screen.isatty = lambda: is_terminal

    @torch.compiler.assume_constant_result
    def slowly_two():
        time.sleep(0.5)
        return 2

    def patient(x):
        return x.sin() * slowly_two()

    torch.compile(patient, backend="spotweld")(torch.ones(3))
    assert ("spotweld: compiling patient" in screen.getvalue()) == is_terminal


@pytest.mark.long
@torch.no_grad()
def test_memory_is_flat_over_ten_thousand_tokens():
    def resident():
        gc.collect()
        with open("/proc/self/statm") as numbers:
            return int(numbers.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    model = llama().eval()
    cache, compiled = model(torch.ones(1, 9).long()).past_key_values, spotweld.compile(model)
    for token in range(10000):
        compiled(torch.ones(1, 1).long(), past_key_values=cache)
        if token == 2500:
            early = resident()
    cached = sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)
    assert resident() - early < 3 * cached + (4 << 20)
