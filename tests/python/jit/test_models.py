"""Whole scripted models."""

import pytest
import torch
import torchvision
from torch import nn, randn

import spotweld
from harness.agreement import in_pytorch
from harness.scripting import assert_runs, gradients_of, script


def test_resnet18():
    model = torchvision.models.resnet18().eval()
    jitted = spotweld.jit(script(model), options={"strict": True})
    with torch.no_grad():
        assert_runs(jitted, model, randn(2, 3, 64, 64), regions=1, rtol=1e-4, atol=1e-4)


class LSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.from_input, self.from_hidden = nn.Linear(8, 32), nn.Linear(8, 32)

    def forward(self, sequence, hidden, cell):
        outputs = []
        for x in sequence.unbind(0):
            i, f, g, o = (self.from_input(x) + self.from_hidden(hidden)).chunk(4, 1)
            cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
            hidden = o.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return torch.stack(outputs), cell


@pytest.mark.parametrize("left", [[], ["linear"] * 24], ids=["our products", "PyTorch's products"])
def test_an_lstm_has_one_kernel_a_step_beside_its_products(left):
    model, args = LSTM(), (randn(12, 3, 8), randn(3, 8), randn(3, 8))
    jitted = spotweld.jit(script(model), options={"strict": True} | in_pytorch(*left))
    # Both of a step's products share one kernel of ours.
    assert_runs(jitted, model, *args, kernels=12 if left else 24, fallbacks=[*left, "stack"])
    got, want = (gradients_of(m, *args, parameters=model.parameters()) for m in (jitted, model))
    torch.testing.assert_close(got, want)
