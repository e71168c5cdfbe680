"""nn.RNN, nn.GRU and nn.LSTM, whose steps run in a loop inside the plan."""

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

import spotweld
from harness.agreement import assert_same_values, counting
from harness.contractions import aten_kernels
from harness.deployed import Loaded, build, save
from harness.gradients import derivatives, leaf

pytestmark = [pytest.mark.own_target, pytest.mark.filterwarnings("ignore:LSTM with projections")]
LAYERS = {
    "rnn": lambda: nn.RNN(5, 7, nonlinearity="relu", bias=False),
    "gru": lambda: nn.GRU(5, 7, num_layers=2, batch_first=True),
    "lstm": lambda: nn.LSTM(5, 7, bidirectional=True),
    "projected": lambda: nn.LSTM(5, 9, num_layers=2, proj_size=7),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_results_and_two_orders_of_gradients(kind):
    model = LAYERS[kind]().double()
    count = model.num_layers * (1 + model.bidirectional)
    first = leaf(count, 4, 7)
    args = (
        leaf(4, 4, 5),
        (first, leaf(count, 4, model.hidden_size)) if model.mode == "LSTM" else first,
    )
    compiled = spotweld.compile(model, options={"strict": True})
    with counting() as counts:
        got = derivatives(compiled, args, 2)
    want = derivatives(model, args, 2)
    assert_same_values(got[0], want[0])
    assert_close(got[1:], want[1:])
    assert counts["launched"] > 40 and not counts["fallbacks"]
    losses = [side(*args)[0].square().sum() for side in (compiled, model)]
    assert_close(*(torch.autograd.grad(x, list(model.parameters())) for x in losses))


@torch.no_grad()
def test_one_graph_serves_every_length():
    model, before = nn.LSTM(8, 32).eval(), counters["stats"]["unique_graphs"]
    compiled = spotweld.compile(lambda x: model(x)[0].tanh(), options={"freeze": True})
    for x in (torch.randn(length, 3, 8) for length in (9, 1, 5000)):
        assert_close(compiled(x), model(x)[0].tanh())
    assert counters["stats"]["unique_graphs"] == before + 1
    x = torch.randn(9, 3, 8)
    assert not aten_kernels(lambda: compiled(x))
    assert len(spotweld.explain(lambda x: model(x), x).kernels) < 10


@pytest.mark.parametrize("batch", [8, 9, 96])
def test_threads_share_the_sequences_or_the_steps_with_the_same_bits(batch):
    model, x = nn.LSTM(16, 64, bidirectional=True), torch.randn(7, batch, 16, requires_grad=True)
    compiled, before, results = spotweld.compile(model), torch.get_num_threads(), []
    try:
        for threads in 1, 3:
            torch.set_num_threads(threads)
            y = compiled(x)[0]
            results.append((y, *torch.autograd.grad(y.square().sum(), x)))
    finally:
        torch.set_num_threads(before)
    assert_close(*results, rtol=0, atol=0)
    y = model(x)[0]
    assert_close(results[0], (y, *torch.autograd.grad(y.square().sum(), x)))
    with spotweld.config(interpret=True):
        assert_close(spotweld.compile(lambda x: model(x)[0])(x[:2, :8]), model(x[:2, :8])[0])


def loops_in(work):
    work()
    with torch.profiler.profile() as profile:
        work()
    names = [event.name for event in profile.events()]
    assert not {"aten::lstm", "aten::gru", "aten::rnn_relu"} & set(names)
    return sum("loop[" in name for name in names)


@pytest.mark.parametrize("is_packed_inside", [False, True])
@pytest.mark.parametrize("kind", LAYERS)
def test_packed_sequences(kind, is_packed_inside):
    model = LAYERS[kind]().double()
    layer = model if is_packed_inside else spotweld.compile(model)

    def f(x, lengths, layer=layer):
        y, state = layer(pack_padded_sequence(x, lengths, enforce_sorted=False))
        return pad_packed_sequence(y)[0].sin(), state

    compiled = spotweld.compile(f) if is_packed_inside else f
    for lengths in torch.tensor([2, 6, 1, 6]), torch.tensor([3, 2, 5]):
        x = leaf(6, len(lengths), 5)
        got = derivatives(lambda x, n=lengths: compiled(x, n), [x], 1)
        assert_close(got, derivatives(lambda x, n=lengths: f(x, n, model), [x], 1))
    assert loops_in(lambda: compiled(x, lengths))


def test_dropout_between_layers():
    model = nn.RNN(64, 64, 3, nonlinearity="relu", bias=False, dropout=0.25).requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.copy_(torch.eye(64) * ("_ih" in name))
    compiled, x = spotweld.compile(model), torch.ones(50, 8, 64, requires_grad=True)
    y, _ = compiled(x)
    assert_close(y.unique(), torch.tensor([0, 1 / 0.75**2]))
    assert abs(y.mean() - 1) < 0.03
    assert_close(torch.autograd.grad(y.sum(), x)[0], y.detach())
    assert not torch.equal(y, compiled(x)[0])
    assert loops_in(lambda: compiled(x)) == 3


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", ["bfloat16", "autocast"])
def test_pytorch_runs_the_other_cases(case):
    dtype = torch.bfloat16 if case == "bfloat16" else torch.float32
    model, x = nn.LSTM(5, 7, 2, dtype=dtype), torch.randn(4, 3, 5, dtype=dtype)

    def f(x):
        _, (h, c) = model(x)
        return h.sin() * 2, c

    results = []
    for side in f, spotweld.compile(f):
        with torch.autocast("cpu", enabled=case == "autocast"):
            results.append(side(x))
    assert_close(*results)


def test_wrong_sizes_raise():
    with pytest.raises(RuntimeError, match="Expected hidden size"):
        spotweld.compile(nn.GRU(5, 7))(torch.randn(4, 3, 5), torch.randn(1, 2, 7))


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(5, 16)

    def forward(self, x):
        return self.gru(x)[0].topk(3).values.logcumsumexp(0)


@pytest.mark.filterwarnings("ignore")
@torch.no_grad()
def test_routines_run_in_exported_and_loaded_models_but_not_in_objects(tmp_path, capsys):
    model, x = Ranker().eval(), torch.randn(6, 2, 5)
    with counting() as counts:
        assert_close(spotweld.jit(torch.export.export(model, (x,)))(x), model(x))
    assert counts["launched"] > 10 and not counts["fallbacks"]
    path = save(model, tmp_path / "model.pt2", [x])
    assert_close(Loaded(path)(x)[0], model(x))
    with pytest.raises(AssertionError):
        build(path)
    assert "which an object cannot hold" in capsys.readouterr().err
