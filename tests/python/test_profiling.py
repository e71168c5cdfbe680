"""Kernels by name in torch.profiler and in perf's map. tests/cpp/runtime has the map's faults."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import spotweld
from harness.scripting import script


def bias_gelu_softmax(x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.gelu(x + bias).softmax(-1)


def kernels_in(profiler):
    return [event for event in profiler.events() if event.name.startswith("spotweld::")]


@pytest.mark.parametrize("rows", [2, 2000], ids=["holding the GIL", "without the GIL"])
@pytest.mark.parametrize("front_end", ["compile", "jit"])
def test_forward_and_backward_kernels_are_events(front_end, rows, tmp_path):
    if front_end == "jit":
        function = spotweld.jit(script(bias_gelu_softmax))
    else:
        function = torch.compile(bias_gelu_softmax, backend="spotweld")
    x, bias = torch.randn(rows, 64, requires_grad=True), torch.randn(64)
    function(x, bias)
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        y = function(x, bias)
        y.backward(torch.randn_like(y))
    forward, backward = kernels_in(profiler)
    assert forward.name == "spotweld::persistent[add,gelu,softmax]"
    assert "softmax_backward,gelu_backward" in backward.name
    assert forward.cpu_time_total > 0
    assert forward.time_range.end <= backward.time_range.start
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert forward.name in [event.get("name") for event in trace["traceEvents"]]


def test_a_kernel_that_raises_ends_its_event():
    function = torch.compile(lambda x, i: x[i] * 2, backend="spotweld")
    x, good = torch.randn(4), torch.tensor([1])
    function(x, good)
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        with pytest.raises(IndexError):
            function(x, torch.tensor([9]))
        function(x, good)
    failed, passed = kernels_in(profiler)
    assert failed.time_range.end <= passed.time_range.start


BUSY_IN_A_KERNEL = """
import os, torch
function = torch.compile(lambda x: x.sin().exp(), backend="spotweld")
x = torch.randn(1 << 22)
for _ in range(100):
    function(x)
print(os.getpid())
"""


@pytest.mark.long
def test_perf_itself_finds_the_name(tmp_path):
    def perf(*words):
        variables = {
            "SPOTWELD_PERF_MAP": "1",
            "PYTHONPATH": str(Path(spotweld.__file__).parents[1]),
        }
        options = {"cwd": tmp_path, "env": os.environ | variables}
        return subprocess.run(["perf", *words], capture_output=True, text=True, **options)

    record = "record", "--event", "cpu-clock:u", "--freq", "500", "--no-buildid", "-o", "perf.data"
    if not shutil.which("perf") or perf(*record, "true").returncode != 0:
        pytest.skip("perf cannot record here")
    process = int(perf(*record, sys.executable, "-c", BUSY_IN_A_KERNEL).stdout)
    report = perf("report", "-i", "perf.data", "--stdio", "--sort", "dso,symbol").stdout
    os.remove(f"/tmp/perf-{process}.map")
    assert set(re.findall(r"\[JIT\].*\[\.\] (\S+)", report)) == {"spotweld::pointwise[sin,exp]"}


UNDER_PYTHONS_PERF_SUPPORT = """
import os, sys, torch
if sys.version_info < (3, 12):
    sys.is_stack_trampoline_active = lambda: True
import spotweld

spotweld.jit(sys.argv[1])(torch.ones(3))
path = f"/tmp/perf-{os.getpid()}.map"
print(open(path).read())
os.remove(path)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="perf is Linux's")
def test_pythons_perf_support_turns_the_map_on(tmp_path):
    (tmp_path / "f.txt").write_text(
        "graph(%x : Tensor):\n  %a : Tensor = aten::sin(%x)\n"
        "  %b : Tensor = aten::exp(%a)\n  return (%b)\n"
    )
    done = subprocess.run(
        [sys.executable, "-X", "perf", "-c", UNDER_PYTHONS_PERF_SUPPORT, tmp_path / "f.txt"],
        env=os.environ | {"PYTHONPATH": str(Path(spotweld.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert " spotweld::pointwise[sin,exp]\n" in done.stdout
