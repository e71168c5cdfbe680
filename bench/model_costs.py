#!/usr/bin/env python3
"""Measure what a whole model costs besides its steady time.

model_costs.py first-call [networks]  seconds beyond a backend that does nothing, each in a fresh
                                      process, with an empty kernel cache and with a full one
model_costs.py memory [networks]      how far calls raise the resident set, beside eager
model_costs.py tasks [networks]       how many threads the kernels could keep busy
model_costs.py lengths                what a new sequence length costs a 12-layer BERT
"""

import argparse
import ctypes
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

import torch

import spotweld
from cliffs import MIB, resident
from networks import NETWORKS, bert

MANY_CORES = 64
LARGE_FLOPS, LARGE_BYTES = 1e8, 8 * MIB  # Each is about half a millisecond on one core.


def build(name):
    model, inputs = NETWORKS[name][1]()
    return model.eval(), inputs


def seconds_of(call, *inputs):
    start = time.perf_counter()
    call(*inputs)
    return time.perf_counter() - start


def time_first_call(name, backend):
    model, inputs = build(name)
    return seconds_of(torch.compile(model, backend=backend), *inputs)


def measure_memory(name, backend):
    """From before the first run, so that whatever is kept between calls counts."""
    model, inputs = build(name)

    def forget_the_peak(function):
        def call(*args):
            if not before:
                ctypes.CDLL(None).malloc_trim(0)
                pathlib.Path("/proc/self/clear_refs").write_text("5")
                before.append(resident("VmRSS"))
            return function(*args)

        return call

    before, compile = [], torch._dynamo.lookup_backend(backend)
    program = torch.compile(model, backend=lambda *graph: forget_the_peak(compile(*graph)))
    for _ in range(3):
        program(*inputs)
    return (resident("VmHWM") - before[0]) / MIB


def in_new_process(function, name, backend, cache):
    command = [sys.executable, __file__, "--child", function.__name__, name, backend]
    output = subprocess.check_output(command, env=os.environ | {"SPOTWELD_CACHE_DIR": cache})
    return float(output.split()[-1])


def first_call(names):
    print(f"{'':18}{'nothing':>9}{'cold':>8}{'warm':>8}")
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            nothing, cold, warm = (
                in_new_process(time_first_call, name, backend, cache)
                for backend in ("eager", "spotweld", "spotweld")
            )
        print(f"{name:18}{nothing:9.2f}{cold - nothing:+8.2f}{warm - nothing:+8.2f}", flush=True)


def memory(names):
    print(f"{'MiB':18}{'eager':>9}{'Spotweld':>10}")
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            # The first process fills the cache, so that LLVM's memory does not count.
            _, ours, eager = (
                in_new_process(measure_memory, name, backend, cache)
                for backend in ("spotweld", "spotweld", "eager")
            )
        print(f"{name:18}{eager:9.1f}{ours:10.1f}", flush=True)


def tasks(names):
    print(f"{'':18}{'kernels':>8}{'large':>7}{f'under {MANY_CORES}':>10}{'fewest':>8}")
    for name in names:
        model, inputs = build(name)
        kernels = spotweld.explain(model, *inputs).kernels
        counts = [x.tasks for x in kernels if x.flops >= LARGE_FLOPS or x.bytes >= LARGE_BYTES]
        few = sum(count < MANY_CORES for count in counts)
        print(f"{name:18}{len(kernels):8}{len(counts):7}{few:10}{min(counts, default=''):8}")


def lengths(_):
    """Each length runs twice. Only the first call plans."""
    model, _ = bert(1, 1, hidden_size=128, num_attention_heads=2, intermediate_size=512)
    program = torch.compile(model.eval(), backend="spotweld")
    for length in 7, 9:  # Dynamo makes the length symbolic once it has changed.
        program(torch.randint(30000, (1, length)))
    costs, compiling = [], 0
    for length in range(10, 266):
        ids, before = torch.randint(30000, (1, length)), spotweld.stats()["compiled"]
        cost = seconds_of(program, ids) - seconds_of(program, ids)
        if spotweld.stats()["compiled"] > before:
            compiling += 1
        else:
            costs.append(cost)
    print(
        f"A new length takes {statistics.median(costs) * 1e3:.2f} ms more, at the median."
        f" {compiling} of {compiling + len(costs)} lengths needed new code."
    )


def main():
    torch.set_grad_enabled(False)
    if sys.argv[1:2] == ["--child"]:
        return print(globals()[sys.argv[2]](*sys.argv[3:]))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    costs = {"first-call": first_call, "memory": memory, "tasks": tasks, "lengths": lengths}
    parser.add_argument("cost", choices=costs)
    parser.add_argument("networks", nargs="*")
    args = parser.parse_args()
    if unknown := set(args.networks) - set(NETWORKS):
        parser.error(f"no such network: {', '.join(sorted(unknown))}")
    os.environ["SPOTWELD_CACHE_MB"] = "0" if args.cost == "lengths" else "256"
    costs[args.cost](args.networks or NETWORKS)


if __name__ == "__main__":
    sys.exit(main())
