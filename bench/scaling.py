#!/usr/bin/env python3
"""Time the forward and training rows at their own size and at ten times that, in turns.

    scaling.py                      every such row
    scaling.py training bias_gelu   some groups or workloads
    scaling.py --tuned-malloc       glibc keeps freed memory, so neither size pays page faults

The inputs that have the batch axis are repeated along it, and keep their layouts. Both sizes are
compared with eager before anything is timed. A copy of as many bytes, between warm buffers, shows
what leaving the cache costs: a row may grow as much as its copy does without any fault.
"""

import dataclasses
import statistics
import sys

import torch

import arguments
from scoreboard import FORWARD, copy_of_traffic, is_right, median_seconds, prepare
from workloads import WORKLOADS

FACTOR = 10
# Each input's batch axis. In other rows it is the first axis, where that is as long as the first
# input's.
BATCH_AXES = {"transposed_add": (1, 0)}


def repeated(tensor, axis):
    values = torch.cat([tensor.detach()] * FACTOR, axis)
    result = torch.empty_permuted(values.shape, tensor.dim_order(), dtype=tensor.dtype)
    return result.copy_(values).requires_grad_(tensor.requires_grad)


def enlarged(workload):
    def build():
        source, inputs = workload.build()
        usual = [0 if len(x) == len(inputs[0]) else None for x in inputs]
        axes = zip(inputs, BATCH_AXES.get(workload.name, usual), strict=True)
        return source, tuple(x if axis is None else repeated(x, axis) for x, axis in axes)

    return dataclasses.replace(workload, build=build)


def row(workload):
    torch.compiler.reset()
    calls = {}
    for size, sized in (("small", workload), ("large", enlarged(workload))):
        calls["spotweld", size] = prepare(sized, "spotweld")[0]
        if not is_right(sized, calls["spotweld", size]()):
            sys.exit(f"{workload.name}: spotweld gave a wrong result at the {size} size")
        calls["copy", size] = copy_of_traffic(sized)
    times = median_seconds(calls)
    return {side: [times[side, "small"], times[side, "large"]] for side in ("spotweld", "copy")}


def main():
    args = arguments.parse(__doc__, [w for w in WORKLOADS if w.group in {*FORWARD, "training"}])
    rows = []
    for w in args.chosen:
        seconds = row(w)
        growth = {side: large / small for side, (small, large) in seconds.items()}
        rows.append({"name": w.name, "group": w.group, "seconds": seconds, "growth": growth})
        cells = "".join(
            f"{side:>10} {growth[side]:5.1f}x ({small * 1e3:6.3f} to {large * 1e3:6.2f} ms)"
            for side, (small, large) in seconds.items()
        )
        print(f"{w.name:28}{cells}", flush=True)
    for side in ("spotweld", "copy"):
        growths = [r["growth"][side] for r in rows]
        mean = statistics.geometric_mean(growths)
        print(f"{side}: geometric mean {mean:.1f}, from {min(growths):.1f} to {max(growths):.1f}")
    arguments.save(args, rows)


if __name__ == "__main__":
    main()
