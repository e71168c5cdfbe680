#!/usr/bin/env python3
"""Time the first call of one region against the number of its ops.

The programs are given straight to the core, since Dynamo would take most of the time. The last
column is the time for each op in the largest program over that in the smallest: 1 is linear.
"""

import argparse
import os
import time

import torch

import spotweld
from spotweld import _core
from spotweld._torch.connection import HOST


class Recorder:
    def __init__(self, needs_gradient):
        self.builder = _core.ProgramBuilder()
        self.needs_gradient = needs_gradient
        self.arguments = []
        self.count = 0

    def input(self, *sizes, is_written=False):
        needs_gradient = self.needs_gradient and not is_written
        self.arguments.append(torch.rand(sizes, requires_grad=needs_gradient))
        return self.builder.add_argument()

    def __call__(self, op, *operands, results=1):
        self.count += 1
        return self.builder.add_call(op, list(operands), results)[0]


def chain(op, ops):
    x, y = op.input(8, 32), op.input(32)
    while op.count < ops:
        x = op("tanh", op("add.Tensor", op("mul.Tensor", x, y), y, 1))
    return [x]


def layers(op, ops):
    x = op.input(8, 32)
    while op.count < ops:
        y = op("native_layer_norm", x, [32], op.input(32), op.input(32), 1e-5, results=3)
        x = op("add.Tensor", x, op("_softmax", op("gelu", y, "none"), 1, False), 1)
    return [x]


def views(op, ops):
    x = op.input(6, 20)
    while op.count < ops:
        x = op("neg", op("reshape", op("t", x), [6, 20]))
    return [x]


def total(op, ops):
    x = op.input(1)
    while op.count < ops:
        x = op("add.Tensor", x, op("sum", op("abs", op.input(8, 32)), None), 1)
    return [x]


def siblings(op, ops):
    x = op.input(8, 32)
    return [op("relu", op("mul.Tensor", x, op.input(32))) for _ in range(ops // 2)]


def updates(op, ops):
    step = op.input(1, is_written=True)
    while op.count < ops:
        weight, gradient = op.input(64, is_written=True), op.input(64, is_written=True)
        op("sub_.Tensor", weight, op("mul.Tensor", gradient, step), 1)
    return []


def rows(op, ops):
    x, y = op.input(ops // 3 + 1, 32, is_written=True), op.input(32, is_written=True)
    while op.count < ops:
        y = op("cos", y)
        op("copy_", op("select.int", x, 0, op.count // 3), y, False)
    return []


def stack(op, ops):
    x, pieces = op.input(1, 32), []
    while op.count < ops:
        pieces.append(x := op("cos", x))
    return [op("cat", pieces, 0)]


PROGRAMS = {f.__name__: f for f in (chain, layers, views, total, siblings, updates, rows, stack)}


def seconds_of(program, ops, backward):
    op = Recorder(backward)
    finished = op.builder.finish(program(op, ops), _core.DType.f32)

    def refuse(reason, *arguments):
        raise RuntimeError(reason)

    before, start = spotweld.stats(), time.process_time()
    results = _core.Region(HOST, finished, _core.Options(), [], refuse).run(*op.arguments)
    if backward:
        results = results if isinstance(results, tuple) else (results,)
        torch.autograd.backward(results, [torch.ones_like(result) for result in results])
    seconds = time.process_time() - start
    assert spotweld.stats()["launched"] > before["launched"]
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help=", ".join(PROGRAMS))
    parser.add_argument("--ops", type=int, nargs="+", default=[2500, 5000, 10000])
    parser.add_argument("--backward", action="store_true", help="also run the backward pass")
    args = parser.parse_args()
    os.environ["SPOTWELD_CACHE_MB"] = "0"
    torch.set_num_threads(1)
    print(f"{'ms':10}" + "".join(f"{ops:8}" for ops in args.ops) + "  growth")
    for name in args.programs or PROGRAMS:
        if args.backward and name in ("updates", "rows"):
            continue
        # Kernels are bounded in size, and a long program repeats them. With LLVM's fixed share in
        # the time, any growth in the rest would hardly show: so the second run is the one timed.
        times = [
            [seconds_of(PROGRAMS[name], ops, args.backward) for _ in range(2)] for ops in args.ops
        ]
        warm = [second for _, second in times]
        growth = warm[-1] / args.ops[-1] / (warm[0] / args.ops[0])
        llvm = sum(first - second for first, second in times)
        print(
            f"{name:10}" + "".join(f"{seconds * 1e3:8.0f}" for seconds in warm) + f"{growth:8.1f}",
            f"  (and {llvm * 1e3:.0f} ms of LLVM for all sizes)",
            flush=True,
        )


if __name__ == "__main__":
    main()
