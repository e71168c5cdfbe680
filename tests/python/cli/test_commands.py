"""The four commands, their inputs, and how the process ends."""

import contextlib
import io
import os
import pathlib
import re
import shlex
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.torch
import torch

import spotweld
from harness.agreement import counting
from harness.scripting import save, script
from spotweld import _progress as progress
from spotweld._cli import programs

PROGRAMS = ["block.pt2 5x6 6", "block.pt 5x6 6", "sum.txt", "halve.ir 4x3 2.5"]
HALVE = """\
graph(%x : Tensor, %by : float):
  %a : Tensor = aten::div(%x, %by)
  %b : Tensor = aten::tanh(%a)
  return (%b)
"""


@pytest.fixture(autouse=True)
def halve(spotweld_command):
    pathlib.Path("halve.ir").write_text(HALVE)


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_command_takes_every_kind_of_program(spotweld_command, program):
    (kernel,) = spotweld_command(f"explain {program} --json --svg a.svg").data["kernels"]
    assert len(kernel["ops"]) >= 2 and kernel["saved_bytes"] > 0
    assert f">{kernel['ops'][-1]}<" in pathlib.Path("a.svg").read_text()
    with counting() as grown:
        assert spotweld_command(f"run {program}").out.splitlines()[-1].startswith("output: f32[")
    assert grown["launched"] == 1
    verdict = spotweld_command(f"check --json {program}").data
    assert (verdict["passed"], verdict["launches"]) == (True, 1)
    with counting() as grown:
        times = spotweld_command(f"bench {program} --seconds 0 --threads 1 --json").data
    assert grown["launched"] == times["spotweld"]["calls"] + 2
    assert times["threads"] == 1 and ("speedup" in times) == (program != "sum.txt")


@pytest.mark.parametrize("program", ["block.pt2", "block.pt"])
@pytest.mark.parametrize(
    "inputs",
    [
        "x.npy shift.npy",
        "shift=shift.npy -q x.npy",
        "both.safetensors",
        "x=both.safetensors shift=both.safetensors",
        "other.safetensors:a other.safetensors:b",
        "x.npy one.safetensors",
    ],
)
def test_the_ways_to_give_inputs(spotweld_command, block, program, inputs):
    x, shift = torch.randn(7, 6), torch.randn(6)
    np.save("x.npy", x)
    np.save("shift.npy", shift)
    safetensors.torch.save_file({"shift": shift, "x": x}, "both.safetensors")
    safetensors.torch.save_file({"a": x, "b": shift}, "other.safetensors")
    safetensors.torch.save_file({"any": shift}, "one.safetensors")
    spotweld_command(f"run {program} {inputs} -o y.npy")
    torch.testing.assert_close(torch.from_numpy(np.load("y.npy")), block(x, shift))


@pytest.mark.parametrize("program", ["sum.txt", "halve.ir 4x3 2.5"])
def test_text_as_windows_saves_it(spotweld_command, program):
    wanted = spotweld_command(f"run {program}").out
    path = pathlib.Path(program.split()[0])
    path.write_text(path.read_text().replace("  ", "\t"), "utf-8-sig", newline="\r\n")
    assert spotweld_command(f"run {program}").out == wanted
    spotweld_command(f"check {program}")


def test_an_exported_program_runs_on_its_examples(spotweld_command, block):
    assert "from the program's example" in spotweld_command("run block.pt2 -o y.npy").out
    wanted = block(torch.arange(24.0).view(4, 6), torch.ones(6))
    torch.testing.assert_close(torch.from_numpy(np.load("y.npy")), wanted)


class Nested(torch.nn.Module):
    def forward(self, pair, times, *, table):
        return {"sum": (pair[0] - pair[1]) * times + table["bias"]}


def test_an_exported_programs_nested_inputs_go_by_their_leaves(spotweld_command):
    example = ((torch.ones(2), torch.ones(2)), 3), {"table": {"bias": torch.ones(2)}}
    torch.export.save(torch.export.export(Nested(), *example), "nested.pt2")
    for name, value in ("a", 5), ("b", 1), ("c", 100):
        np.save(f"{name}.npy", np.full(2, value, np.float32))
    (output,) = spotweld_command("run nested.pt2 a.npy b.npy table_bias=c.npy --json").data[
        "outputs"
    ]
    assert (output["name"], output["values"]) == ("output.sum", [112, 112])


class Mixed(torch.nn.Module):
    def forward(
        self,
        xs: list[torch.Tensor],
        dims: list[int],
        mask: torch.Tensor | None,
        keep: bool = False,
        mode: str = "sum",
    ):
        print("working")
        total = (xs[0] + xs[1]).sum(dims, keep)
        return total, mode, mask is None, total / 0


def test_inputs_that_are_not_tensors_and_results_that_json_cannot_spell(spotweld_command):
    save(script(Mixed()), "mixed.pt")
    np.save("x.npy", np.ones((2, 3), np.int64))
    outcome = spotweld_command("run mixed.pt xs=x.npy xs=x.npy [1] null mode=12 --json")
    total, mode, has_no_mask, infinite = outcome.data["outputs"]
    assert (total["values"], mode["value"], has_no_mask["value"]) == ([6, 6], "12", True)
    assert infinite["values"] == ["inf", "inf"]
    assert "working" in outcome.err


def test_shapes_give_seeded_random_tensors(spotweld_command):
    def output(line):
        return spotweld_command(f"run same.ir {line} --json").data["outputs"][0]

    assert output("3,2") == output("3x2:float32") != output("3x2 --seed 1")
    assert output(":bf16")["shape"] == [] and output("0x4")["shape"] == [0, 4]
    integers = output("1000:i32:7")
    assert (integers["dtype"], integers["min"], integers["max"]) == ("i32", 0, 6)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        ("run", "PROGRAM"),
        ("run sum.txt --fast", "--fast"),
        ("run sum.txt --threads 0", "not an integer from 1"),
        ("bench sum.txt --seconds nan", "not a number"),
        ("run sum.txt --option quick", "no option 'quick'"),
        ("run sum.txt --option strict=maybe", "true or false"),
        ("run sum.txt --import no_such_ops", "cannot import no_such_ops"),
        ("check sum.txt --grad", "--grad is for PyTorch's programs"),
        ("run block.pt", "the input x is missing"),
        ("run block.pt2 4x6", "shift is missing. The program takes x: f32[*, 6], shift: f32[6]."),
        ("run block.pt2 4x6 6 6", "one input too many"),
        ("run block.pt2 y=4x6", "no input named y"),
        ("run block.pt2 x=4x6 x=4x6", "given twice"),
        ("run block.pt2 4x7 6", "dimension 1 is 7, not 6"),
        ("run block.pt2 6 6", "it has 1 dimensions, not 2"),
        ("run block.pt2 4x6:f64 6", "is f64[4, 6], but the program takes x: f32[*, 6]: the dtypes"),
        ("run block.pt 4x6 6 big", "scale: float, and 'big' is not one"),
        ("run same.ir 4x", "neither a file nor a shape"),
        ("run same.ir 4:f33", "no dtype f33"),
        ("run same.ir 4:f32:9", "only integers have a bound"),
        ("run same.ir 4:u8:999", "cannot make 4:u8:999"),
        ("run same.ir 99999999999x99999999999", "cannot make"),
        ("run same.ir absent.npy", "cannot read absent.npy: No such file"),
        ("run same.ir ab.safetensors", "holds a, b. The program takes x: Tensor."),
        ("run same.ir ab.safetensors:c", "no tensor named c. It holds a, b."),
    ],
)
def test_a_mistake_exits_with_2_and_names_the_cause(spotweld_command, line, cause):
    safetensors.torch.save_file({"a": torch.ones(1), "b": torch.ones(1)}, "ab.safetensors")
    outcome = spotweld_command(line, 2)
    assert cause in outcome.err and outcome.out == ""


@pytest.mark.parametrize("command", ["explain", "run", "check", "bench"])
def test_a_program_that_raises_exits_with_1_and_lists_its_inputs(spotweld_command, command):
    outcome = spotweld_command(f"{command} block.pt 4x6 5 --json", 1)
    assert "block.pt failed" in outcome.err and "Input shift: f32[5]" in outcome.err
    assert outcome.data["error"] in outcome.err


@pytest.mark.parametrize("command", ["explain", "run", "check", "bench"])
def test_sizes_beyond_an_exported_programs_bounds_exit_with_2(spotweld_command, command):
    error = spotweld_command(f"{command} block.pt2 101x6 6", 2).err
    assert "do not fit block.pt2" in error and "<= 100" in error and "f32[101, 6]" in error


def test_a_negative_number_with_an_exponent_is_an_input(spotweld_command):
    assert spotweld_command("run block.pt 4x6 6 -1e-3 --json").data["inputs"][2]["value"] == -0.001


def test_options_target_code_and_gradients(spotweld_command):
    plain = spotweld_command("explain block.pt2 --json").data
    assert "linear" in plain["kernels"][0]["ops"]
    assert not plain["fallbacks"] and not plain["backward_kernels"]
    off = spotweld_command("explain block.pt2 --option enabled=false --json").data
    assert off["kernels"] == [] and off["fallbacks"][0]["op"] == "linear"
    assert "relu_backward" in spotweld_command("explain block.pt2 --grad").out
    assert "define void @kernel" in spotweld_command("explain sum.txt --code").out
    assert spotweld_command("check block.pt 3x6 6 --grad").out.count("Passed") == 1


def test_a_programs_own_ops_are_imported_on_request(spotweld_command, monkeypatch):
    pathlib.Path("own_ops.py").write_text(
        "import torch\n"
        "torch.library.define('own_ops::seven', '(Tensor x) -> Tensor')\n"
        "torch.library.impl('own_ops::seven', 'cpu', lambda x: x * 0 + 7)\n"
    )
    pathlib.Path("own.ir").write_text(
        "graph(%x : Tensor):\n  %y : Tensor = own_ops::seven(%x)\n  return (%y)\n"
    )
    monkeypatch.syspath_prepend(".")
    assert "own_ops::seven" in spotweld_command("run own.ir 1", 2).err
    assert "values [7]" in spotweld_command("run own.ir 1 --import own_ops").out


def test_check_fails_at_a_difference_from_eager(spotweld_command, monkeypatch):
    run = spotweld._torchscript.programs.Function.__call__
    monkeypatch.setattr(spotweld._torchscript.programs.Function, "__call__", lambda *a: run(*a) + 1)
    verdict = spotweld_command("check halve.ir 4 2 --json", 1).data
    assert not verdict["passed"] and "wrong in 4 of 4 elements" in verdict["difference"]


def test_check_fails_at_a_difference_from_the_interpreter(spotweld_command, monkeypatch):
    fused = programs._Primitives.fused

    def off_unless_interpreted(self, values):
        call = fused(self, values)
        return call if spotweld.config.interpret else lambda: call() * 1.001

    monkeypatch.setattr(programs._Primitives, "fused", off_unless_interpreted)
    assert "in the interpreter" in spotweld_command("check sum.txt", 1).out


STRIDED = """\
spotweld graph 1
arguments 3
@0 = "a\\377<"
%columns = i32[2, 2] input<0, strides=[1, 4], offset=0>()
%backwards = i32[2, 2] input<2, strides=[-2, -1], offset=4>()
%sum = i32[2, 2] add(%columns, %backwards) from @0
output<strides=[1, 2]>(%sum)
write<0, strides=[1, 4], offset=0>(%backwards)
end
"""


def test_a_graphs_strided_unused_and_written_arguments(spotweld_command):
    pathlib.Path("strided.txt").write_text(STRIDED)
    np.save("a.npy", np.array([[10, 20], [30, 40]], np.int32))
    np.save("b.npy", np.arange(5, dtype=np.int32))
    outputs = spotweld_command("run strided.txt a.npy arg2=b.npy --json").data["outputs"]
    assert {x["name"]: x["values"] for x in outputs} == {
        "output.0": [[14, 23], [32, 41]],
        "output.arg0": [[4, 3], [2, 1]],
    }
    spotweld_command("check strided.txt")
    assert "a\ufffd<" in spotweld_command("explain strided.txt --svg a.svg").out
    assert ">a\ufffd&lt;<" in pathlib.Path("a.svg").read_text("utf-8")


def two_steps(monkeypatch, *, quiet=False, delay=0.01, seconds=60):
    """What stderr gets. Each step lasts until it is shown, or for that many seconds."""
    monkeypatch.setattr(progress, "_QUIET_SECONDS", delay)
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.15)
    with contextlib.redirect_stderr(io.StringIO()) as stderr, progress.Progress(quiet) as watched:
        for step in "compiling", "timing":
            watched.begin(step)
            deadline = time.monotonic() + seconds
            while step not in stderr.getvalue() and time.monotonic() < deadline:
                time.sleep(0.01)
    return stderr.getvalue()


def test_long_steps_are_shown_while_they_run_and_then_erased(monkeypatch):
    shown = r"(\rspotweld: {}, \d+ s)+\r +\r"
    text = two_steps(monkeypatch)
    assert re.fullmatch(shown.format("compiling") + shown.format("timing"), text)


@pytest.mark.parametrize("reason", [{"quiet": True}, {"delay": 60}], ids=["quiet", "brief"])
def test_quiet_or_brief_steps_are_not_shown(monkeypatch, reason):
    assert two_steps(monkeypatch, seconds=0.4, **reason) == ""


def in_a_process(line, **options):
    return subprocess.run(
        [sys.executable, *shlex.split(line)],
        env=os.environ | {"PYTHONPATH": str(pathlib.Path(spotweld.__file__).parents[1])},
        text=True,
        stderr=subprocess.PIPE,
        **{"stdout": subprocess.PIPE} | options,
    )


@pytest.mark.parametrize(
    ("line", "wanted"), [("--help", "explain"), ("run --help", "trust"), ("--version", "spotweld ")]
)
def test_help_does_not_wait_for_pytorch(line, wanted):
    done = in_a_process(f"-X importtime -m spotweld {line}")
    assert done.returncode == 0 and wanted in done.stdout
    assert "argparse" in done.stderr and "torch" not in done.stderr and "tqdm" not in done.stderr


def test_a_closed_stderr_does_not_stop_the_work():
    script = """
import os, time
from spotweld import _progress as progress
reader, writer = os.pipe()
os.close(reader)
os.dup2(writer, 2)
progress._QUIET_SECONDS, progress._TICK_SECONDS = 0.01, 0.15
with progress.Progress(quiet=False) as watched:
    for step in "compiling", "timing":
        watched.begin(step)
        time.sleep(0.4)
print("done")
"""
    assert in_a_process(shlex.join(["-c", script]), timeout=60).stdout == "done\n"


def test_a_closed_pipe_ends_the_process_in_silence():
    reader, writer = os.pipe()
    os.close(reader)
    done = in_a_process("-m spotweld run sum.txt --quiet", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")
