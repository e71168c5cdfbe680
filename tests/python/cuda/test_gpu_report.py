"""The parts of `make gpu-report`, on a small suite of tests in place of a GPU's."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.own_target,
    pytest.mark.skipif(sys.platform != "linux", reason="the CUDA target is for Linux"),
]
ROOT = Path(__file__).parents[3]

CONFTEST = """
from harness.journal import Journal

def pytest_configure(config):
    config.addinivalue_line("markers", "also_emulated")
    config.pluginmanager.register(Journal("out/tests.jsonl", hasattr(config, "workerinput")))
"""

SUITE = """
import os, pathlib, signal, time, pytest

def test_hangs_once():
    if not os.path.exists("pid"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        pathlib.Path("pid").write_text(str(os.getpid()))
        time.sleep(600)

@pytest.fixture
def faulty_device():
    yield
    raise RuntimeError("an illegal address")

@pytest.mark.also_emulated
def test_faults_afterwards(faulty_device):
    pass
"""

DRIVER = """
import json, sys
from pathlib import Path
from phases import Phase, Run
from report import Report

report = Report(Path("out"), "")
run = Run([Phase(**each) for each in json.loads(sys.argv[1])], float(sys.argv[2]), report.folder)
run.go(lambda: report.write(run))
sys.exit(not report.is_good(run))
"""

PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]


@pytest.fixture
def start(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_a.py").write_text(SUITE)
    (tmp_path / "test_hardware.py").write_text("def test_streams(): pass")
    path = os.pathsep.join(str(ROOT / x) for x in ("scripts/gpu_report", "tests/python"))
    started = []

    def start(*phases, seconds=600):
        command = [sys.executable, "-c", DRIVER, json.dumps(phases), str(seconds)]
        environment = os.environ | {"PYTHONPATH": path}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=environment))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def phase(name, command, share=1, **rest):
    return {"name": name, "command": command, "share": share, **rest}


def text_of(path):
    return path.read_text() if path.exists() else ""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.parametrize(
    ("number", "extent"), [(signal.SIGTERM, "stopped by SIGTERM"), (signal.SIGKILL, "was killed")]
)
def test_a_stopped_run_leaves_a_partial_report_and_no_process(start, tmp_path, number, extent):
    path = tmp_path / "out/report.md"
    run = start(phase("tests", PYTEST), phase("bench", ["true"]))
    wait_until(lambda: "test_hangs_once" in text_of(path) and text_of(tmp_path / "pid"))
    run.send_signal(number)
    assert run.wait() != 0
    report = path.read_text()
    assert extent in report and "| bench | not run |" in report
    assert "1 passed, 1 failed, 0 skipped, 1 not finished" in report
    assert "Failed: `test_a.py::test_faults_afterwards`" in report and "illegal address" in report
    wait_until(lambda: has_ended(text_of(tmp_path / "pid")))


@pytest.mark.parametrize("workers", [[], ["--numprocesses=2", "--dist=load"]], ids=["1", "2"])
def test_a_later_phase_takes_up_the_tests_that_are_left(start, tmp_path, workers):
    (tmp_path / "pid").touch()
    run = start(phase("some", [*PYTEST, "--exitfirst"]), phase("others", PYTEST + workers))
    assert run.wait() == 1
    events = map(json.loads, (tmp_path / "out/tests.jsonl").read_text().splitlines())
    begun = [x["test"].partition("::")[2] for x in events if x.get("outcome") == "started"]
    assert begun == ["test_streams", "test_faults_afterwards", "test_hangs_once"]
    assert "2 passed, 1 failed, 0 skipped, 0 not finished" in text_of(tmp_path / "out/report.md")


def test_a_slow_phase_gets_only_its_share_and_keeps_its_output(start, tmp_path):
    slow = phase("slow", ["sh", "-c", "echo first row; sleep 600"], share=0.002, shows_log=True)
    run = start(slow, phase("tests", [*PYTEST, "test_hardware.py"]))
    assert run.wait(120) == 0
    report = text_of(tmp_path / "out/report.md")
    assert "| slow | out of time |" in report and "| tests | done |" in report
    assert "first row" in report and "did not finish: slow." in report


def test_a_failed_build_ends_the_run_with_its_message(start, tmp_path):
    build = phase("build", ["sh", "-c", "echo no compiler >&2; exit 3"], is_needed=True)
    assert start(build, phase("tests", PYTEST)).wait() == 1
    report = text_of(tmp_path / "out/report.md")
    assert "no compiler" in report and "| tests | not run |" in report


def test_the_command_writes_to_out_and_keeps_its_limit(tmp_path):
    command = ["make", "-C", ROOT, "gpu-report", f"PYTHON={sys.executable}", "ARGS=--seconds 2.01"]
    done = subprocess.run(command, env=os.environ | {"OUT": str(tmp_path)}, capture_output=True)
    report = text_of(tmp_path / "report.md")
    assert done.returncode and "No test has run" in report and "| build | not run |" in report


def test_a_worker_whose_gpu_has_faulted_is_replaced(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "from harness.recovery import Recovery\n"
        "def pytest_configure(config):\n"
        "    if hasattr(config, 'workerinput'): config.pluginmanager.register(Recovery())"
    )
    (tmp_path / "test_a.py").write_text(
        "import torch\n"
        "def fault(): raise RuntimeError('an illegal address')\n"
        "def test_first(): torch.cuda.is_initialized, torch.cuda.synchronize = lambda: 1, fault\n"
        "def test_second(): assert torch.cuda.synchronize is not fault"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests/python")}
    command = [*PYTEST, "--numprocesses=1", "-rA"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "FAILED test_a.py::test_first" in done.stdout
    assert "PASSED test_a.py::test_second" in done.stdout
