"""NVRTC 12, and the GPUs that only it compiles for."""

import json
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import spotweld
from spotweld import _core

pytestmark = pytest.mark.own_target
LIBRARY = os.environ.get("SPOTWELD_OLDER_NVRTC")

# Without PyTorch, whose own NVRTC would be preferred.
COMPILE = """
import ctypes, json, sys
from spotweld import _core

ctypes.CDLL(sys.argv[1])
for source in json.load(sys.stdin):
    for architecture in 50, 61, 80:
        assert _core.cubin_of(source, architecture).startswith(b"\\x7fELF")
"""

SPILLS = """
extern "C" __global__ void __launch_bounds__(1024, 2) greedy(volatile float* x) {
  float held[48];
  _Pragma("unroll") for (int i = 0; i < 48; ++i) held[i] = x[i];
  _Pragma("unroll") for (int i = 0; i < 48; ++i) x[i] = held[47 - i];
}
"""


@pytest.mark.parametrize(("architecture", "has_it"), [(610, False), (700, True)])
def test_the_index_kernels_use_grid_constants_only_where_they_exist(architecture, has_it):
    command = ["c++", "-E", f"-D__CUDA_ARCH__={architecture}", "-x", "c++", "-"]
    source = subprocess.check_output(command, input=_core.Sparse.index_source(), text=True)
    assert ("__grid_constant__" in source) == has_it


@pytest.mark.skipif(not LIBRARY, reason="SPOTWELD_OLDER_NVRTC names no libnvrtc.so.12")
def test_an_older_nvrtc_compiles_for_older_gpus():
    def program(table, index):
        rows = F.embedding(index, table)
        return rows.softmax(-1).half(), F.dropout(rows.float()).bfloat16().t().contiguous()

    table = torch.randn(9, 300, dtype=torch.float64, requires_grad=True)
    explanation = spotweld.explain(program, table, torch.randint(9, (5000,)), target="cuda")
    assert explanation.kernels and explanation.backward_kernels
    sources = [x.source for x in (*explanation.kernels, *explanation.backward_kernels)]
    sources += SPILLS, _core.Sparse.index_source()
    command = [sys.executable, "-c", COMPILE, LIBRARY]
    done = subprocess.run(command, input=json.dumps(sources), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
