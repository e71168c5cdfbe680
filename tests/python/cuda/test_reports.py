"""What NVRTC and the disassembler say of kernels, with no GPU."""

import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import spotweld
from harness.scripting import jit

ROOT = Path(__file__).parents[3]
pytestmark = [
    pytest.mark.own_target,
    pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="PyTorch brings no NVRTC"),
]


def scaled_softmax(x):
    return (x * 0.125).softmax(-1)


@pytest.mark.parametrize("wrap", [lambda function: function, jit], ids=["compile", "jit"])
def test_explain_shows_source_launch_shape_registers_and_shared_memory(wrap):
    x = torch.randn(8, 4096, requires_grad=True)
    explanation = spotweld.explain(wrap(scaled_softmax), x, target="cuda")
    for (kernel,) in explanation.kernels, explanation.backward_kernels:
        (grid,) = kernel.grids
        assert f"__global__ void __launch_bounds__({grid.threads})" in kernel.source
        assert (kernel.schedule, grid.blocks, grid.spilled_bytes) == ("persistent", 8, 0)
        assert grid.threads > 32 and grid.shared_bytes > 0 and 8 < grid.registers < 256
    line = r"persistent: mul, softmax \[8 x \d+ threads, \d+ registers, \d+ B shared\]"
    assert re.search(line, str(explanation))
    assert not spotweld.explain(wrap(scaled_softmax), x).kernels[0].grids


def test_the_report_passes_wide_accesses_and_finds_narrow_ones(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    import cuda_kernels

    if cuda_kernels.disassembler() is None:
        pytest.skip("there is no nvdisasm")

    def faults_with(x):
        workload = SimpleNamespace(name="swiglu", build=lambda: (lambda x: x * x + 1, (x,)))
        return list(cuda_kernels.faults_of(workload, cuda_kernels.kernels_of(workload, 90), 90))

    x = torch.randn(1 << 20)
    assert not faults_with(x)
    (fault,) = faults_with(x[::2])
    assert "lacks 128-bit accesses" in fault


@pytest.mark.skipif(torch.cuda.is_available(), reason="nothing is missing")
def test_the_gpu_targets_of_make_say_what_is_missing():
    for goal in "test-gpu", "bench-gpu":
        command = ["make", "-C", ROOT, goal, f"PYTHON={sys.executable}"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode and re.search("This needs an NVIDIA GPU|lacks", done.stderr)
