"""nn.RNN, nn.GRU and nn.LSTM, whose steps run in a loop inside the plan."""

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

import spotweld
from harness.agreement import assert_same_values, counting
from harness.contractions import aten_kernels
from harness.deployed import Loaded, build, save
from harness.gradients import derivatives, leaf

pytestmark = pytest.mark.own_target
LAYERS = {
    "rnn": lambda: nn.RNN(5, 7, nonlinearity="relu", bias=False),
    "gru": lambda: nn.GRU(5, 7, num_layers=2, batch_first=True),
    "lstm": lambda: nn.LSTM(5, 7, bidirectional=True),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_results_and_two_orders_of_gradients(kind):
    model = LAYERS[kind]().double()
    count = model.num_layers * (1 + model.bidirectional)
    first = leaf(count, 4, 7)
    args = leaf(4, 4, 5), (first, leaf(count, 4, 7)) if kind == "lstm" else first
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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", ["packed", "projected", "dropout", "bfloat16", "autocast"])
def test_pytorch_runs_the_other_cases(case):
    settings = {"projected": {"proj_size": 3}, "dropout": {"dropout": 0.5}}.get(case, {})
    dtype = torch.bfloat16 if case == "bfloat16" else torch.float32
    model, x = nn.LSTM(5, 7, 2, dtype=dtype, **settings), torch.randn(4, 3, 5, dtype=dtype)

    def f(x):
        _, (h, c) = model(pack_padded_sequence(x, [4, 2, 1]) if case == "packed" else x)
        return h.sin() * 2, c

    results = []
    for side in f, spotweld.compile(f):
        torch.manual_seed(0)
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
