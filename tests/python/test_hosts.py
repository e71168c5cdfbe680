"""Processes and processors that differ from the usual."""

import ctypes
import ctypes.util
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import spotweld
from harness import emulated
from harness.agreement import counting
from spotweld import sparse
from spotweld._torch import devices as _devices
from spotweld._torch.connection import HOST

pytestmark = pytest.mark.own_target
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="this is for Linux")

LEFT_TO_PYTORCH = """
import warnings
import torch
import spotweld
from harness.scripting import jit

def f(x):
    return (x.sin() + 1).softmax(-1)

x = torch.randn(5, 40, requires_grad=True)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for program in torch.compile(f, backend="spotweld"), jit(f):
        for y in x, x.double():
            assert torch.equal(program(y), f(y))
            assert program(y).grad_fn.name() == "SoftmaxBackward0"
    (reason,) = {each.reason for each in spotweld.explain(f, x).fallbacks}
(warning,) = [each for each in caught if "Spotweld" in str(each.message)]
assert warning.category is RuntimeWarning and reason in str(warning.message)
assert not any(spotweld.stats().values()), spotweld.stats()
print(warning.message)
"""

# PR_SET_MDWE, of Linux 6.3, which is what systemd's MemoryDenyWriteExecute asks for.
FORBID = """
import ctypes
assert ctypes.CDLL(None).prctl(65, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
"""
can_forbid = pytest.mark.skipif(
    sys.platform != "linux" or ctypes.CDLL(None).prctl(66, *[ctypes.c_ulong(0)] * 4) < 0,
    reason="this system cannot forbid executable memory",
)

SPARSE_PRODUCT = """
x = torch.eye(3).to_sparse()
spotweld.sparse.install()
assert torch.equal((x * x).to_dense(), torch.eye(3))
"""

FORBIDDEN_LATER = f"""
import torch
import spotweld

def f(x):
    return x.sin() * 2

compiled, x = torch.compile(f, backend="spotweld"), torch.randn(9)
compiled(x)
{FORBID}
torch.testing.assert_close(compiled(x), f(x))
assert spotweld.stats()["launched"] == 2
assert torch.equal(compiled(x.double()), f(x.double()))
"""

PRELOADED = """
import os
import torch
import spotweld

def threads():
    return set(os.listdir("/proc/self/task"))

def busy_threads(call):
    def ticks():
        return {x: int(open(f"/proc/self/task/{x}/schedstat").read().split()[0]) for x in threads()}

    before = ticks()
    for _ in range(20):
        call()
    spent = {x: count - before.get(x, 0) for x, count in ticks().items()}
    return {x for x, count in spent.items() if count > max(spent.values()) / 10}

compiled, x = torch.compile(lambda x: x.sin() * 2, backend="spotweld"), torch.ones(1 << 22)
for count in 1, 2:
    torch.set_num_threads(count)
    compiled(x)
    eagers, ours = busy_threads(x.erfinv), busy_threads(lambda: compiled(x))
    assert len(eagers) == count and ours <= eagers, (count, eagers, ours)
"""


def run_script(folder, text, launcher=(), **environment):
    script = folder / "script.py"  # TorchScript reads a function's source.
    script.write_text(text)
    path = os.pathsep.join([str(Path(spotweld.__file__).parents[1]), str(Path(__file__).parent)])
    done = subprocess.run(
        [*launcher, sys.executable, script],
        env=os.environ | {"PYTHONPATH": path} | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


@can_forbid
def test_without_executable_memory_pytorch_runs_everything_after_one_warning(tmp_path):
    done = run_script(tmp_path, FORBID + LEFT_TO_PYTORCH + SPARSE_PRODUCT)
    assert "may not map executable memory" in done.stdout
    assert "JIT session error" not in done.stderr


@can_forbid
def test_kernels_outlive_the_right_to_make_more(tmp_path):
    done = run_script(tmp_path, FORBIDDEN_LATER)
    assert done.stderr.count("may not map executable memory") == 1


@pytest.mark.long
@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 may lack FMA")
def test_without_fma_pytorch_runs_everything_after_one_warning(tmp_path):
    qemu = shutil.which("qemu-x86_64") or shutil.which("qemu-x86_64-static")
    if qemu is None:
        pytest.skip("needs QEMU's user-mode emulator")
    done = run_script(tmp_path, LEFT_TO_PYTORCH, [qemu, "-cpu", "Nehalem"])
    assert "no fused multiply-add" in done.stdout


@on_linux
def test_kernels_run_on_the_threads_of_a_preloaded_openmp(tmp_path):
    runtime = ctypes.util.find_library("omp") or ctypes.util.find_library("iomp5")
    if runtime is None:
        pytest.skip("needs LLVM's or Intel's OpenMP runtime")
    settings = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive", "KMP_BLOCKTIME": "0"}
    run_script(tmp_path, PRELOADED, LD_PRELOAD=runtime, **settings)


@pytest.fixture
def flushing_caller():
    """Its worker has started, and keeps subnormals."""
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    torch.ones(1 << 20).abs()
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush")
    yield
    torch.set_flush_denormal(False)
    torch.set_num_threads(threads)


def bits_set(x):
    return int(x.view(torch.int32).count_nonzero())


def test_workers_flush_subnormals_with_their_caller_and_only_for_our_tasks(flushing_caller):
    compiled = torch.compile(lambda x: (x * x).abs(), backend="spotweld")
    x = torch.full((1 << 20,), 1e-20)
    with counting() as counts:
        assert {bits_set(compiled(x)) for _ in range(100)} == {0}
    assert counts["launched"] == 100
    torch.set_flush_denormal(False)
    assert bits_set(x * x) == bits_set(compiled(x)) == len(x)


def test_workers_flush_subnormals_in_sparse_products(flushing_caller):
    x = torch.full((1 << 18,), 1e-20).to_sparse()
    assert {bits_set(sparse.mul(x, x).values()) for _ in range(10)} == {0}


def test_a_later_dlpack_is_served_by_the_earlier_table_that_it_lists():
    class Header(ctypes.Structure):
        _fields_ = (("version", ctypes.c_uint32 * 2), ("previous", ctypes.c_void_p))

    def load(header):
        table = emulated._capsule_of(ctypes.addressof(header), emulated._TABLE_NAME, None)
        with mock.patch.object(_devices, "EXCHANGE_API", table):
            HOST.reload_devices(_devices)

    second = Header((2, 0), ctypes.addressof(emulated._PYTORCH))
    third, x = Header((3, 1), ctypes.addressof(second)), torch.randn(9)
    try:
        with pytest.raises(RuntimeError, match=r"DLPack 2\.4, and Spotweld needs 1\.x"):
            load(Header((2, 4), None))
        load(third)
        with counting() as counts:
            assert torch.equal(torch.compile(lambda x: -x * 2, backend="spotweld")(x), -x * 2)
        assert counts["launched"]
    finally:
        HOST.reload_devices(_devices)
