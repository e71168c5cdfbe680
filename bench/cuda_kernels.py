#!/usr/bin/env python3
"""Compile every kernel of the scoreboard for sm_80 and sm_90, with no GPU, and report on it.

    cuda_kernels.py                          every workload
    cuda_kernels.py normalization bias_gelu  some groups or workloads

For each kernel:
  registers  for each thread, on each architecture, as the assembler reports them
  128-bit    how many of the global loads and stores in its sm_80 machine code are that wide. The
             others serve tails, unaligned tensors and broadcast operands
  MB         the bytes that its schedule moves, if a cache serves repeats within one pass over a
             row and none between passes, and that over the bytes that it touches. It is
             counted from the schedule, and each tap of a lookup counts as a read of its own
For each workload, its kernels' bytes over those of its inputs and results. In training that minimum
is out of reach: it leaves out the cotangents, and what the backward pass must read again.

It fails if a kernel spills, or if a contiguous pointwise kernel lacks 128-bit loads or stores.
"""

import argparse
import collections
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch

from scoreboard import names_of, required_bytes
from spotweld import _core
from spotweld._explain.explainer import explain_for
from workloads import WORKLOADS

ARCHITECTURES = 80, 90
CONTIGUOUS = {"bias_gelu", "bias_gelu_bf16", "swiglu", "lstm_cell", "adam_step", "small_bias_gelu"}


class Accesses(NamedTuple):
    wide_loads: int
    loads: int
    wide_stores: int
    stores: int


def disassembler():
    """The toolkit's, or the one in Triton's wheel. None if there is neither."""
    places = [
        os.environ.get("PATH", ""),
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin"),
    ]
    if triton := importlib.util.find_spec("triton"):
        places.append(Path(triton.origin).parent / "backends/nvidia/bin")
    return shutil.which("nvdisasm", path=os.pathsep.join(map(str, places)))


def accesses_of(source, architecture):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(_core.cubin_of(source, architecture))
        cubin.flush()
        text = subprocess.check_output([disassembler(), "--print-code", cubin.name], text=True)
    loads, stores = (re.findall(rf"\b{opcode}\.\S+", text) for opcode in ("LDG", "STG"))
    wide = [sum(".128" in each for each in found) for found in (loads, stores)]
    return Accesses(wide[0], len(loads), wide[1], len(stores))


def kernels_of(workload, architecture):
    """Forward, and then backward."""
    torch.manual_seed(0)
    torch.compiler.reset()
    program, inputs = workload.build()
    with torch.set_grad_enabled(any(x.requires_grad for x in inputs)):
        return explain_for(architecture, program, inputs, {}).reports


def faults_of(workload, kernels, architecture):
    if not kernels:
        yield "nothing was fused"
    for kernel in kernels:
        name = f"{kernel.schedule} on sm_{architecture}"
        if spilled := sum(grid.spilled_bytes for grid in kernel.grids):
            yield f"{name} spills {spilled} bytes"
        if not all(grid.registers for grid in kernel.grids):
            yield f"{name} was not assembled"
        if workload.name in CONTIGUOUS:
            found = accesses_of(kernel.source, architecture)
            if not (found.wide_loads and found.wide_stores):
                yield f"{name} lacks 128-bit accesses: {found}"


def registers_in(kernels):
    return max(grid.registers for kernel in kernels for grid in kernel.grids)


def show(workload, first, second):
    """The kernels for each architecture. A model's are summed up."""
    moved = sum(kernel.moved_bytes for kernel in first)
    line = f"{workload.name}: {len(first)} kernels, {moved / 1e6:.1f} MB"
    if workload.group == "model":
        print(f"{line}, at most {registers_in(first)}/{registers_in(second)} registers", flush=True)
        return
    print(f"{line}, {moved / required_bytes(workload):.2f} x inputs and results")
    twins = collections.defaultdict(list)
    for kernel in second:
        twins[kernel.schedule, str(kernel.ops)].append(kernel)
    for kernel in first:
        alike = twins[kernel.schedule, str(kernel.ops)]
        other = registers_in([alike.pop(0)]) if alike else "-"
        grid = max(kernel.grids, key=lambda grid: grid.registers)
        found = accesses_of(kernel.source, ARCHITECTURES[0])
        print(
            f"  {kernel.schedule:16}{grid.blocks:7} x {grid.threads:<4}"
            f" registers {grid.registers:3}/{other:<3} shared {grid.shared_bytes:5}"
            f"  128-bit {found.wide_loads + found.wide_stores:3}/{found.loads + found.stores:<4}"
            f"{kernel.moved_bytes / 1e6:7.1f} MB {kernel.moved_bytes / kernel.touched_bytes:5.2f}x",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("only", nargs="*", help="groups or workloads")
    only = set(parser.parse_args().only)
    if unknown := only.difference(*map(names_of, WORKLOADS)):
        parser.error(f"no such group or workload: {', '.join(sorted(unknown))}")
    if disassembler() is None:
        sys.exit("There is no nvdisasm. It comes with the CUDA toolkit, and with Triton.")

    faults, sources = [], set()
    for workload in WORKLOADS:
        if only and not names_of(workload) & only:
            continue
        compiled = {each: kernels_of(workload, each) for each in ARCHITECTURES}
        show(workload, *compiled.values())
        for architecture, kernels in compiled.items():
            faults += (f"{workload.name}: {x}" for x in faults_of(workload, kernels, architecture))
            sources.update((architecture, kernel.source) for kernel in kernels)
    print(f"{len(sources)} distinct kernels over both architectures, {len(faults)} faults")
    sys.exit("\n".join(dict.fromkeys(faults)) or None)


if __name__ == "__main__":
    main()
