#!/usr/bin/env python3
"""Show how the time of the scoreboard's models divides on each side, in one process, in turns.

    models.py                   every model
    models.py resnet18          one
    models.py --no-inductor     which takes minutes to compile
    models.py --tuned-malloc    glibc keeps freed memory, so no side pays page faults

Results are compared with eager before anything is timed. Times are medians, in ms.
  call       a whole call, without the profiler; the other columns are measured with it
  products, convolutions, attention
             PyTorch's library ops; frozen Inductor fuses some activations into them
  kernels    those that Spotweld or Inductor generated
  other ops  PyTorch's other ops
  rest       Python, Dynamo's guards and the like
  outside    the last three together, and their share of eager's

An estimate of the profiler's own cost is taken off each op. What is left of it makes the parts
add up to more than "call", most of all for eager on a small model.
"""

import statistics
import sys

import torch

import arguments
from breakdown import PARTS, outside_library, seconds_by_part
from scoreboard import is_right, median_seconds, prepare, require_vectorised_inductor
from workloads import WORKLOADS

ROUNDS, ROUND_SECONDS = 7, 0.02  # Reading a profile takes far longer than making it.


def rows(workload, sides):
    torch.compiler.reset()
    calls = {side: prepare(workload, side)[0] for side in sides}
    for side, call in calls.items():
        if not is_right(workload, call()):
            sys.exit(f"{workload.name}: {side} gave a wrong result")
    whole = median_seconds(calls)

    samples = {side: [] for side in sides}
    for _ in range(ROUNDS):
        for side, call in calls.items():
            call()
            parts = seconds_by_part(call, 1 + int(ROUND_SECONDS / whole[side]))
            samples[side].append(parts | {"outside": outside_library(parts)})
    return {
        side: {"call": whole[side]}
        | {column: statistics.median(each[column] for each in taken) for column in taken[0]}
        for side, taken in samples.items()
    }


def main():
    args = arguments.parse(__doc__, [w for w in WORKLOADS if w.group == "model"], "--no-inductor")
    sides = ["spotweld", "eager"]
    if not args.no_inductor:
        require_vectorised_inductor()
        torch._inductor.config.cpp.enable_kernel_profile = True
        sides += ["inductor", "frozen"]

    print(f"{'':20}" + "".join(f"{column:>13}" for column in ("call", *PARTS, "outside")))
    results = []
    for w in args.chosen:
        seconds = rows(w, sides)
        shares = {side: seconds[side]["outside"] / seconds["eager"]["outside"] for side in sides}
        results.append({"name": w.name, "seconds": seconds, "share_of_eager": shares})
        for side in sides:
            cells = "".join(f"{value * 1e3:13.2f}" for value in seconds[side].values())
            print(f"{w.name:10}{side:10}{cells}{shares[side]:6.2f} of eager's", flush=True)
    arguments.save(args, results)


if __name__ == "__main__":
    main()
