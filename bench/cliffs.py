"""Looks for programs on which Spotweld takes far more time or memory than eager.

Time is the best of several calls, in turns with the peer, and includes the backward pass if an
argument needs a gradient. Memory is how far one call raises the process's resident set, on Linux.
The peer is eager, or TorchScript for the programs that go through `spotweld.jit`.
"""

import argparse
import ctypes
import itertools
import os
import pathlib
import re
import sys
import time

import torch

import cliff_programs
import ordinary_programs
import spotweld

CASES = cliff_programs.CASES | ordinary_programs.CASES
MOST_RATIO = 1.2
MIB = 1 << 20
LEAST_BYTES = 4 * MIB  # Below this, memory moves with huge pages and the allocator's state.


def call(function, args):
    args = [next(x) if isinstance(x, itertools.count) else x for x in args]
    tracked = [x for x in args if getattr(x, "requires_grad", False)]
    start = time.perf_counter()
    result = function(*args)
    if tracked:
        torch.autograd.grad(result, tracked, result.detach())
    return time.perf_counter() - start


def best_times(functions, args, seconds):
    best, deadline = [float("inf")] * len(functions), time.monotonic() + seconds
    for rounds in itertools.count():
        best = [min(known, call(f, args)) for known, f in zip(best, functions, strict=True)]
        if rounds >= 4 and time.monotonic() > deadline:
            return best


def resident(field):
    status = pathlib.Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) * 1024


def peak_bytes(function, args):
    ctypes.CDLL(None).malloc_trim(0)
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    before = resident("VmRSS")
    call(function, args)
    return max(resident("VmHWM") - before, 0)


def measure(name, scale, seconds):
    """Spotweld's time and memory, each beside the peer's."""
    torch.compiler.reset()
    torch.manual_seed(0)
    peer, args = CASES[name](scale)
    is_script = isinstance(peer, torch._C.ScriptFunction)
    ours = spotweld.jit(peer) if is_script else torch.compile(peer, backend="spotweld")
    for function in (ours, peer) * 3:
        call(function, args)
    return best_times([ours, peer], args, seconds), [peak_bytes(f, args) for f in (ours, peer)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="programs")
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--seconds", type=float, default=0.15, help="to spend timing each")
    settings = parser.parse_args()
    if unknown := set(settings.only) - set(CASES):
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    os.environ["SPOTWELD_CACHE_MB"] = "0"
    print(f"{'':34}{'scale':>5}{'ms':>10}{'peer':>10}{'ratio':>7}{'MiB':>8}{'peer':>8}")
    misses = []
    for name, scale in itertools.product(settings.only or CASES, settings.scales):
        (ours, peers), (used, needed) = measure(name, scale, settings.seconds)
        is_miss = ours > MOST_RATIO * peers or used > MOST_RATIO * needed + LEAST_BYTES
        misses += [f"{name} at scale {scale}"] * is_miss
        print(
            f"{name:34}{scale:5}{ours * 1e3:10.3f}{peers * 1e3:10.3f}{ours / peers:7.2f}"
            f"{used / MIB:8.1f}{needed / MIB:8.1f}{'  *' * is_miss}",
            flush=True,
        )
    print(f"Over {MOST_RATIO} times the peer: {', '.join(misses) or 'none'}")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
