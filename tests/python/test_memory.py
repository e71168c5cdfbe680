"""Compiled programs need no more memory than eager."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import randn

from harness.agreement import assert_matches_eager, assert_matches_either_way, counting, in_pytorch

each_route = pytest.mark.parametrize(
    "options", [{}, in_pytorch("linear")], ids=["our products", "PyTorch's products"]
)


def peak_bytes(program, *args):
    """The most that PyTorch's allocator holds during one call, above what it held before."""
    program(*args)
    with torch.profiler.profile(profile_memory=True) as profiler:
        program(*args)
    events = profiler.profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    return max(itertools.accumulate(change for _, change in changes))


def test_only_the_result_of_a_fused_chain_is_allocated():
    def f(x):
        return ((x * 2 + 1).tanh() * x).softmax(1)

    x = randn(256, 256)
    with counting() as grown:
        assert peak_bytes(torch.compile(f, backend="spotweld"), x) == x.nbytes
    assert grown["launched"] == 2  # One kernel a call, so nothing passes through our own arena.


def layers(x, w):
    for _ in range(6):
        x = x + F.silu(F.linear(x, w)) * F.linear(x, w)
    return x


def running_total(x, w):
    total = 0
    for _ in range(6):
        total = total + F.linear(x, w).square().sum()
    return total


@each_route
@pytest.mark.parametrize("program", [layers, running_total])
def test_dead_tensors_are_freed_as_soon_as_in_eager(program, options):
    args = randn(512, 64), randn(64, 64) / 64
    compiled = torch.compile(program, backend="spotweld", options=options)
    assert peak_bytes(compiled, *args) <= peak_bytes(program, *args)


def growth_over_eagers_peak():
    """For each program, by how many inputs' worth a compiled call raises the process's peak."""

    def peak_after(program, *args):
        program(*args)
        # ru_maxrss would start from the parent's size.
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    x, w = randn(1 << 18, 64), randn(64, 64) / 64
    for program in running_total, layers:  # The peak never falls, so the smaller comes first.
        compiled = torch.compile(program, backend="spotweld", dynamic=True)
        compiled(x[:4096].clone(), w)
        eagers = peak_after(program, x, w)
        yield (peak_after(compiled, x, w) - eagers) / x.nbytes


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_arena_is_no_larger_than_eagers_intermediates():
    """PyTorch's profiler does not see the arena, so this measures a whole process."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, __file__], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert max(map(float, done.stdout.split())) < 0.5  # New code takes a little.


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.float64])
def test_outputs_that_bypass_the_cache_are_whole(dtype):
    # Rows of an odd length start at every alignment.
    x = torch.randint(9, (2**24 // dtype.itemsize // 1000, 1001)).to(dtype)
    explanation = assert_matches_eager(lambda x, row: x * row + 1, x, x[0].clone(), kernels=1)
    assert dtype != torch.float32 or "nontemporal" in explanation.kernels[0].source


@each_route
def test_an_activation_overwrites_the_product_that_only_it_reads(options):
    def f(x, up, down):
        return F.linear(F.gelu(F.linear(x, up)), down)

    args = randn(256, 8), randn(512, 8), randn(8, 512)
    compiled = torch.compile(f, backend="spotweld", options=options)
    assert peak_bytes(compiled, *args) < 1.5 * 256 * 512 * 4


@pytest.mark.parametrize(
    "between",
    [
        lambda y: y.softmax(1),
        lambda y: y.softmax(0) + y.sum(1),
        lambda y: y + y.t(),
        lambda y: y.flip(0) * 2,
        lambda y: (y + 1) @ (y * 2),
        lambda y: (y + 1) @ y,
        lambda y: (y + 1) @ y.t(),
        lambda y: (y + 1) @ y.relu_(),
    ],
)
def test_a_product_is_overwritten_only_once_it_is_dead(between):
    x = randn(70, 70) / 8
    assert_matches_either_way(
        lambda x: between(x @ x) @ x, x, library=["matmul"], rtol=0, atol=1e-4
    )


if __name__ == "__main__":
    print(*growth_over_eagers_peak())
