import json
from typing import NamedTuple

import pytest
import torch

from harness.scripting import save, script
from spotweld._cli import main

EXP_SUM = """\
spotweld graph 1
arguments 1
@0 = "exp"
@1 = "sum"
%0 = f32[2, 3] input<0, strides=[3, 1], offset=0>()
%1 = f32[2, 3] exp(%0) from @0
%2 = f32[2, 1] reduce<add, dims=[1]>(%1) from @1
output<strides=[1, 1]>(%2)
end
"""


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(6, 6)

    def forward(self, x: torch.Tensor, shift: torch.Tensor, scale: float = 2.0):
        return (self.linear(x).relu() * scale + shift).softmax(-1)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def data(self):
        return json.loads(self.out)


@pytest.fixture(scope="session")
def block():
    return Block()


@pytest.fixture(scope="session")
def saved(tmp_path_factory, block):
    folder = tmp_path_factory.mktemp("programs")
    rows = {0: torch.export.Dim("rows", max=100)}
    example = torch.arange(24.0).view(4, 6), torch.ones(6)
    torch.export.save(
        torch.export.export(block, example, dynamic_shapes=(rows, None)), folder / "block.pt2"
    )
    save(script(block), folder / "block.pt")
    (folder / "sum.txt").write_text(EXP_SUM)
    (folder / "same.ir").write_text("graph(%x : Tensor):\n  return (%x)\n")
    return folder


@pytest.fixture
def spotweld_command(saved, tmp_path, monkeypatch, capsys):
    """Runs in this process, in a folder that has the saved programs."""
    for file in saved.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        capsys.readouterr()
        outcome = Outcome(
            main(line.split() if isinstance(line, str) else line), *capsys.readouterr()
        )
        assert outcome.status == status, outcome
        assert "Traceback" not in outcome.err
        return outcome

    return run
