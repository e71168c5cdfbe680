#!/usr/bin/env python3
"""Time the scoreboard on a GPU: Spotweld beside eager PyTorch and Inductor, in one process.

    gpu_scoreboard.py                          every workload
    gpu_scoreboard.py normalization bias_gelu  some groups or workloads
    gpu_scoreboard.py --without-inductor       much sooner, since Inductor takes seconds to compile

Results are compared with eager before anything is timed. Each side gets two times, in microseconds:
  device  between CUDA events, with the L2 cache flushed, and every launch already in the stream
  call    on the host's clock, for calls in a row with one wait at the end: launches count too
A speed-up is of device time, except for small workloads and models, which launches bound. `copy`
is the device time of moving the program's inputs and results once. The groups take turns, so a run
that is stopped has rows of each.
"""

import argparse
import dataclasses
import importlib.util
import itertools
import json
import os
import statistics
import sys
import time
import traceback

import torch

import spotweld
from scoreboard import FORWARD, is_right, names_of, prepare, required_bytes
from workloads import WORKLOADS

DEVICE = "cuda"
SIDES = "spotweld", "eager", "inductor"
ROUNDS, CALLS = 15, 20
FLUSHED_BYTES = 256 << 20
CYCLES_PER_SECOND = 3e9  # More than any GPU's clock makes.
BOUND_BY_LAUNCHES = {"small", "model"}
BOUND_BY_ARITHMETIC = {"nearest_centre"}


def on_device(workload):
    def build():
        with torch.device(DEVICE):
            return workload.build()

    return dataclasses.replace(workload, build=build)


def call_seconds(call):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / CALLS


def device_seconds(call, host_seconds, junk):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    junk.sum()  # Reads leave no dirty lines for the call to write back.
    torch.cuda._sleep(int((2 * host_seconds + 2e-4) * CYCLES_PER_SECOND))
    start.record()
    call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def measure(calls):
    """The median device time and call time of each, over rounds in which they take turns."""
    junk = torch.zeros(FLUSHED_BYTES // 4, device=DEVICE)
    device, host = ({name: [] for name in calls} for _ in range(2))
    for _ in range(ROUNDS):
        for name, call in calls.items():
            host[name].append(call_seconds(call))
            device[name].append(device_seconds(call, host[name][-1], junk))
    return ({name: statistics.median(x) for name, x in each.items()} for each in (device, host))


def row_of(workload, sides):
    """Or what went wrong."""
    torch.compiler.reset()
    calls = {side: prepare(workload, side)[0] for side in sides}
    before = spotweld.stats()["launched"]
    for side, call in calls.items():
        if not is_right(workload, call()):
            return f"{side} gave a wrong result"
    if spotweld.stats()["launched"] == before:
        return "no Spotweld kernel ran"
    row = {"name": workload.name, "group": workload.group, "bytes": required_bytes(workload)}
    if workload.group not in BOUND_BY_LAUNCHES:
        source, target = torch.ones(2, row["bytes"] // 32 * 4, device=DEVICE)
        calls["copy"] = lambda: target.copy_(source)
    row["device"], row["call"] = measure(calls)
    scored = row["call" if workload.group in BOUND_BY_LAUNCHES else "device"]
    row["peer"] = sides[-1]
    row["speedup"] = scored[row["peer"]] / scored["spotweld"]
    if workload.group in FORWARD and workload.name not in BOUND_BY_ARITHMETIC:
        row["share_of_copy"] = row["device"]["copy"] / row["device"]["spotweld"]
    return row


def describe(row):
    times = "".join(
        f"{side:>10} {row['device'][side] * 1e6:7.1f}/{row['call'][side] * 1e6:<7.1f}"
        for side in SIDES
        if side in row["device"]
    )
    line = f"{row['name']:28}{row['speedup']:6.2f}x {row['peer']} {times}"
    if seconds := row["device"].get("copy"):
        line += f"  copy {seconds * 1e6:6.1f} ({row['bytes'] / seconds / 1e9:.0f} GB/s)"
    return line + (f"  {row['share_of_copy']:.0%} of it" if "share_of_copy" in row else "")


def summarise(rows):
    mean = statistics.geometric_mean(row["speedup"] for row in rows)
    print(f"The geometric mean is {mean:.2f}x {rows[0]['peer']}.")
    if shares := [row["share_of_copy"] for row in rows if "share_of_copy" in row]:
        print(f"The memory-bound rows reach at least {min(shares):.0%} of a copy's bandwidth.")


def in_turns(workloads):
    groups = {}
    for workload in workloads:
        groups.setdefault(workload.group, []).append(workload)
    return [x for turn in itertools.zip_longest(*groups.values()) for x in turn if x]


def save(rows, path):
    """The file is whole at every moment."""
    with open(f"{path}.new", "w") as out:
        json.dump(rows, out, indent=1)
    os.replace(f"{path}.new", path)


def name_of_gpu():
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU.")
    return torch.cuda.get_device_name()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("only", nargs="*", help="groups or workloads")
    parser.add_argument("--json", help="also write the rows to this file, as each is measured")
    parser.add_argument("--without-inductor", action="store_true", help="compare with eager")
    args = parser.parse_args()
    if unknown := set(args.only).difference(*map(names_of, WORKLOADS)):
        parser.error(f"no such group or workload: {', '.join(sorted(unknown))}")
    spotweld.config.cuda = True
    torch.backends.cudnn.allow_tf32 = False  # Its error would hide anyone else's.
    print(f"{name_of_gpu()}, PyTorch {torch.__version__}; device/call microseconds")

    sides = SIDES[:-1] if args.without_inductor else SIDES
    rows, faults = [], []
    for workload in in_turns(WORKLOADS):
        if args.only and not names_of(workload) & set(args.only):
            continue
        if workload.group == "model" and importlib.util.find_spec("transformers") is None:
            print(f"{workload.name:28}skipped: it needs the package transformers")
            continue
        try:
            row = row_of(on_device(workload), sides)
        except Exception:  # The other rows are still worth having.
            row = traceback.format_exc()
        if isinstance(row, str):
            faults.append(workload.name)
            print(f"{workload.name:28}FAILED: {row}", flush=True)
        else:
            rows.append(row)
            print(describe(row), flush=True)
            if args.json:
                save(rows, args.json)
    if rows:
        summarise(rows)
    sys.exit(f"Failed: {', '.join(faults)}" if faults else None)


if __name__ == "__main__":
    main()
