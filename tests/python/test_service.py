"""Life in a server. tests/cpp/runtime has the same with no GIL, and the faults that need C++."""

import concurrent.futures
import multiprocessing
import os
import resource
import threading
from pathlib import Path

import pytest
import torch
from torch import randn

import spotweld
from harness.agreement import counting
from harness.scripting import jit, trace

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def gated(x):
    return (x * 2).sigmoid() * x.sum(-1, keepdim=True)


def rounded(times):
    """Each count has a kernel of its own."""

    def f(x):
        for _ in range(times):
            x = (x * 1.5).floor().clamp(-9, 9)
        return x

    return f


def compiled(function):
    return torch.compile(function, backend="spotweld", dynamic=True, options={"strict": True})


def in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(300)
    child.kill()
    assert child.exitcode == 0


def test_eight_threads_compile_train_and_call_at_once():
    shared = compiled(gated), jit(gated)
    own = [spotweld.jit(trace(rounded(1 + i), randn(3))) for i in range(8)]
    start = threading.Barrier(8)

    def serve(thread):
        start.wait()
        for rows in range(2, 12):
            x = randn(rows * 8 + thread, 300, requires_grad=True)
            want = torch.autograd.grad(gated(x).sum(), x)
            for function in shared:
                got = torch.autograd.grad(function(x).sum(), x)
                torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-3)
            assert torch.equal(own[thread](x.detach()), rounded(1 + thread)(x))

    with counting() as grown, concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(8)))
    assert grown["compiled"] >= 8
    assert grown["launched"] >= 8 * 10 * 5
    assert grown["fallbacks"] == 0


def test_a_child_uses_threads_though_its_parent_has():
    before, function, x = torch.get_num_threads(), jit(gated), randn(2000, 300)
    torch.set_num_threads(3)
    try:
        want = function(x)

        def work():
            assert torch.equal(function(x), want)
            assert len(os.listdir("/proc/self/task")) >= 3

        in_child(work)
        assert torch.equal(function(x), want)
    finally:
        torch.set_num_threads(before)


class Augmented(torch.utils.data.Dataset):
    def __init__(self):
        self.images = randn(6, 200, 300)
        self.inherited = compiled(gated)
        self.inherited(self.images[0])
        self.fresh = compiled(rounded(20))

    def __len__(self):
        return len(self.images)

    def __getitem__(self, i):
        with counting() as grown:
            results = self.inherited(self.images[i]), self.fresh(self.images[i])
        return *results, grown["launched"]


def test_data_loader_workers_inherit_kernels_and_compile_their_own():
    data = Augmented()
    loader = torch.utils.data.DataLoader(
        data, batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=300
    )
    for image, (inherited, fresh, launched) in zip(data.images, loader, strict=True):
        torch.testing.assert_close(inherited, gated(image), rtol=1e-4, atol=1e-4)
        assert torch.equal(fresh, rounded(20)(image))
        assert launched == 2


@pytest.mark.parametrize("front_end", [compiled, jit])
def test_a_result_too_large_for_memory_is_an_error_that_passes(front_end):
    function = front_end(gated)
    with pytest.raises(RuntimeError, match="allocate"):
        function(randn(1, 1).expand(2**30, 2**30))
    with counting() as grown:
        assert function(torch.full((2, 2), 50.0)).tolist() == [[100, 100]] * 2
    assert grown["launched"] == 1


def test_a_full_disk_costs_only_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SPOTWELD_CACHE_DIR", str(tmp_path))
    x = randn(7)
    function = spotweld.jit(trace(rounded(21), x))

    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        with counting() as grown:
            assert torch.equal(function(x), rounded(21)(x))
        assert grown["compiled"] == 1

    in_child(work)
    assert {path.is_dir() for path in tmp_path.rglob("*")} == {True}


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.mark.long
@pytest.mark.parametrize("front_end", [compiled, jit])
@pytest.mark.parametrize(
    ("calls", "is_new_each_time", "trains"),
    [(1_000_000, False, False), (100_000, False, True), (10_000, True, True)],
)
def test_memory_is_flat(front_end, calls, is_new_each_time, trains):
    function, memory = front_end(gated), randn(400_000)

    def call(numbers):
        x = memory[:400].view(20, 20).requires_grad_(trains)
        for number in numbers:
            if is_new_each_time:
                rows, columns = 20 + number % 128, 20 + number // 128
                x = memory[: rows * columns].view(rows, columns).requires_grad_(trains)
            y = function(x)
            if trains:
                y.backward(y)

    # Enough to fill every cache. Those of `jit` hold the most.
    warm = 8000
    call(range(warm, 0, -1))
    call([warm + calls])
    before = resident_bytes()
    with counting() as grown:
        call(range(warm + 1, warm + 1 + calls))
    print(f"grew by {resident_bytes() - before} bytes")
    assert resident_bytes() - before < 2**20
    assert grown["launched"] >= calls
    assert grown["planned"] >= (calls if is_new_each_time else 0)
