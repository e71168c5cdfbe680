#!/usr/bin/env python3
"""Time Spotweld beside XLA (jax.jit, on the CPU) on the forward rows, in one process, in turns.

    xla.py                          every forward row (it needs `pip install jax`)
    xla.py reduction bias_gelu      some groups or workloads
    xla.py --tuned-malloc           glibc keeps freed memory, so no side pays page faults

Both sides get the same bytes in the same order, and are compared with eager before anything is
timed. XLA may overwrite the inputs that PyTorch updates in place. A ratio is XLA's time over
Spotweld's.
"""

import statistics
import sys
import time

import torch

import arguments
from scoreboard import FORWARD, is_right, median_seconds, prepare
from workloads import WORKLOADS

try:
    import jax
except ModuleNotFoundError:
    sys.exit("This benchmark needs JAX: pip install jax")

from jax_workloads import PROGRAMS


def as_stored(tensor):
    """The view whose axes are in the order of memory."""
    return tensor.permute(sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis)))


def laid_out_like(tensor, array):
    result = torch.empty_like(tensor)
    as_stored(result).copy_(torch.from_dlpack(array))
    return result


def prepare_xla(workload):
    """A call without arguments that runs the JAX program. Exits if its results are wrong."""
    function, updates = PROGRAMS[workload.name]
    compiled = jax.jit(function, donate_argnums=updates)
    eager, tensors = prepare(workload, "eager")
    arrays = [jax.dlpack.from_dlpack(as_stored(x)).copy() for x in tensors]

    def call():
        results = jax.block_until_ready(compiled(*arrays))
        if updates:
            for position, value in zip(updates, results[-len(updates) :], strict=True):
                arrays[position] = value
        return results

    got = jax.tree.leaves(call())
    results = [laid_out_like(want, array) for want, array in zip(eager(), got, strict=False)]
    if not is_right(workload, results) or not all(
        torch.allclose(torch.from_dlpack(arrays[i]), as_stored(tensors[i]), atol=1e-5)
        for i in updates
    ):
        sys.exit(f"{workload.name}: xla gave a wrong result")
    return call


def let_threads_sleep():
    """Each side has its own threads, which spin for a while when their work ends."""
    time.sleep(0.02)


def row(workload):
    torch.compiler.reset()
    ours = prepare(workload, "spotweld")[0]
    if not is_right(workload, ours()):
        sys.exit(f"{workload.name}: spotweld gave a wrong result")
    seconds = median_seconds(
        {
            "before spotweld": let_threads_sleep,
            "spotweld": ours,
            "before xla": let_threads_sleep,
            "xla": prepare_xla(workload),
        }
    )
    return {side: seconds[side] for side in ("spotweld", "xla")}


def main():
    args = arguments.parse(__doc__, [w for w in WORKLOADS if w.group in FORWARD])
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # Saves XLA a change of thread.
    print(f"JAX {jax.__version__}")

    rows = []
    for w in args.chosen:
        seconds = row(w)
        speedup = seconds["xla"] / seconds["spotweld"]
        rows.append({"name": w.name, "group": w.group, "seconds": seconds, "speedup": speedup})
        times = "".join(f"{side:>10} {value * 1e3:<9.3f}" for side, value in seconds.items())
        print(f"{w.name:28}{speedup:7.2f}x XLA  ms:{times}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(r['speedup'] for r in rows):.2f}")
    losses = [f"{r['name']} ({r['speedup']:.2f})" for r in rows if r["speedup"] < 1]
    print(f"XLA wins: {', '.join(losses) or 'nowhere'}")
    arguments.save(args, rows)


if __name__ == "__main__":
    main()
