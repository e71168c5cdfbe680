#!/usr/bin/env python3
"""Time the sparse product beside PyTorch, SciPy and GraphBLAS, from coordinates to a new result.

  standard  the 44 rows of PyTorch's own benchmark for this product
  harder    what those miss: overlap, shuffled duplicates, skew, hybrid tensors, a real graph
  scaling   time and memory from one to ten million entries, Spotweld alone (Linux)

C is a coalesced operand, and U an uncoalesced one. Every call validates and allocates. The
contenders take turns in one process, and each figure is a median in µs. On a GPU the only peer is
PyTorch, and a time includes waiting for the last result.
"""

import argparse
import ctypes
import functools
import itertools
import re
import statistics
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import spotweld
from spotweld import sparse
from spotweld.sparse._product import CORE

ROUNDS = 5
SECONDS_A_ROUND = 0.001  # At least.
SLOW_SECONDS = 0.03  # A call that takes longer is timed once, after one that warms it.
STANDARD = [
    *[(10**4, 100), (10**5, 10**3), (10**6, 10**4), (10, 100), (10, 10**3), (10, 10**4)],
    *[(100, 10**3), (100, 10**4), (10**3, 10**4), (10**3, 10**5), (10**3, 10**6)],
]
HUGE = (10**6, 10**6)


def coo(indices, shape, values=None):
    if values is None:
        values = torch.randn(indices.shape[1], *shape[len(indices) :])
    return torch.sparse_coo_tensor(indices, values, shape, check_invariants=False)


def uniform(sizes, count):
    return torch.stack([torch.randint(size, (count,)) for size in sizes])


def shuffled(indices):
    return indices[:, torch.randperm(indices.shape[1])]


def overlapping(sizes, count, share):
    left, right = uniform(sizes, count), uniform(sizes, count)
    right[:, : int(count * share)] = left[:, : int(count * share)]
    return left, shuffled(right)


def with_flags(name, x, y, kinds=("CC", "CU", "UU")):
    forms = [{"C": z.coalesce(), "U": z} for z in (x, y)]
    for kind in kinds:
        yield f"{name} {kind}", forms[0][kind[0]], forms[1][kind[1]]


def standard_rows():
    def doubled(n, count):
        indices, values = uniform((n, n), count), torch.randn(count)
        return coo(indices.repeat(1, 2), (n, n), values.repeat(2))

    for n, count in STANDARD:
        x, y = doubled(n, count), doubled(n, count)
        yield from with_flags(f"n={n} nnz={count}", x, y, ("CC", "CU", "UC", "UU"))


def include_graph():
    """Which of PyTorch's headers includes which, as edges in the order of their lines."""
    root = Path(torch.__file__).parent / "include"
    numbers = {path.relative_to(root).as_posix(): n for n, path in enumerate(root.rglob("*.h"))}
    edges = [
        (number, numbers[target])
        for name, number in numbers.items()
        for target in re.findall(r'#include [<"](.+?)[>"]', (root / name).read_text("latin-1"))
        if target in numbers
    ]
    return coo(torch.tensor(edges).T.contiguous(), (len(numbers),) * 2)


def harder_rows():
    def rows(name, pair, shape, kinds=("CC", "CU", "UU")):
        return with_flags(name, *(coo(indices, shape) for indices in pair), kinds)

    count = 200_000
    yield from rows("50% overlap", overlapping(HUGE, count, 0.5), HUGE)
    yield from rows("100% overlap", overlapping(HUGE, count, 1), HUGE)
    pair = [shuffled(z.repeat(1, 4)) for z in overlapping(HUGE, count // 4, 0.5)]
    yield from rows("shuffled duplicates", pair, HUGE, ("CU", "UU"))

    shape = (10**5, 10**5)
    pair = [(10 ** (5 * torch.rand(2, count, dtype=torch.float64))).long() - 1 for _ in range(2)]
    yield from rows("power law", pair, shape)
    large = uniform(shape, 10**6)
    pair = shuffled(torch.cat([large[:, :500], uniform(shape, 500)], 1)), large
    yield from rows("1e3 by 1e6", pair, shape, ("CC", "CU", "UC", "UU"))
    yield from rows("3 sparse dims", overlapping((1000,) * 3, count, 0.5), (1000,) * 3)

    left, right = overlapping((3000, 3000), 20_000, 0.5)
    for name, a, b in ("32 by 1", (32,), (1,)), ("8x1 by 1x8", (8, 1), (1, 8)):
        x, y = coo(left, (3000, 3000, *a)), coo(right, (3000, 3000, *b))
        yield from with_flags(f"blocks {name}", x, y, ("CC", "UU"))

    # The edges that a path of two also makes: one step of a transitive reduction.
    edges = include_graph()
    paths = torch.sparse.mm(edges.coalesce(), edges.coalesce())
    paths = coo(shuffled(paths._indices()), paths.shape)
    yield from with_flags("include graph", edges, paths)


def by_scipy(x, y):
    import scipy.sparse

    def array(z):
        result = scipy.sparse.coo_array((z._values().numpy(), z._indices().numpy()), z.shape)
        result.has_canonical_format = z.is_coalesced()
        return result

    a, b = array(x), array(y)
    return lambda: a.multiply(b).tocoo()


def by_graphblas(x, y):
    import graphblas

    graphblas.ss.config["nthreads"] = torch.get_num_threads()

    def builder(z):
        return functools.partial(
            graphblas.Matrix.from_coo,
            *z._indices().numpy(),
            z._values().numpy(),
            nrows=z.shape[0],
            ncols=z.shape[1],
            dup_op=None if z.is_coalesced() else graphblas.binary.plus,
        )

    a, b = builder(x), builder(y)
    return lambda: a().ewise_mult(b(), graphblas.binary.times).new().wait()


def empty_wrapper(x, y):
    """Takes two sparse tensors apart and builds a third, as any wrapper must."""
    for z in x, y:
        indices, values, shape, _ = z._indices(), z._values(), z.shape, z.is_coalesced()
    return torch.sparse_coo_tensor(
        indices, values, shape, check_invariants=False, is_coalesced=True
    )


def timer_of(call, wait=lambda: None):
    def seconds_for(calls):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return time.perf_counter() - start

    return seconds_for


def microseconds(timers):
    samples = {name: [] for name in timers}
    for _, (name, seconds_for) in itertools.product(range(ROUNDS), timers.items()):
        if samples[name] and samples[name][0] > SLOW_SECONDS:
            continue
        calls = 1
        while seconds_for(calls) < SECONDS_A_ROUND:  # Also warms what the last contender cooled.
            calls *= 4
        samples[name].append(seconds_for(calls) / calls)
        if name == "GraphBLAS":
            time.sleep(0.005)  # Its threads are not PyTorch's, and spin for a while.
    return {name: statistics.median(times) * 1e6 for name, times in samples.items()}


def check(result, x, y):
    block = torch.broadcast_shapes(x.shape, y.shape)[x.sparse_dim() :]

    def widened(z):
        z = z.coalesce()
        values = z.values().expand(-1, *block).contiguous()
        return coo(z.indices(), z.shape[: z.sparse_dim()] + block, values)._coalesced_(True)

    # PyTorch sums duplicates in another order.
    torch.testing.assert_close(result.cpu(), widened(x) * widened(y), rtol=1e-3, atol=0.05)


def compare(rows, peers, device):
    own = ["Spotweld", "C++"] if device == "cpu" else ["Spotweld"]
    names = [*own, "wrapper", "PyTorch", *peers]
    print(f"{'':28}" + "".join(f"{name:>11}" for name in names) + f"   PyTorch / {', '.join(own)}")
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    calls = {"Spotweld": sparse.mul, "wrapper": empty_wrapper, "PyTorch": torch.mul}
    table = {}
    for row, *operands in rows:
        x, y = (z.to(device) for z in operands)
        check(sparse.mul(x, y), *operands)
        timers = {name: timer_of(functools.partial(f, x, y), wait) for name, f in calls.items()}
        if "C++" in own:
            timers["C++"] = functools.partial(CORE.time_mul, x, y)
        if x.dim() == x.sparse_dim() == 2:
            timers |= {name: timer_of(make(x, y)) for name, make in peers.items()}
        times = table[row] = microseconds(timers)
        cells = "".join(f"{times[name]:11.1f}" if name in times else " " * 11 for name in names)
        ratios = "".join(f"{times['PyTorch'] / times[name]:8.1f}" for name in own)
        print(f"{row:28}{cells}{ratios}", flush=True)

    for peer, ours in itertools.product(["PyTorch", *peers], own):
        ratios = {row: times[peer] / times[ours] for row, times in table.items() if peer in times}
        worst = min(ratios, key=ratios.get)
        print(
            f"{peer} / {ours}: geometric mean {statistics.geometric_mean(ratios.values()):.1f} over"
            f" {len(ratios)} rows, least {ratios[worst]:.2f} ({worst})"
        )


def resident_bytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def scale(side, count, is_coalesced):
    """Nanoseconds and peak bytes for each entry of an operand, the result included."""
    x, y = (coo(z, (side, side)) for z in overlapping((side, side), count, 0.5))
    if is_coalesced:
        x, y = sparse.coalesce(x), sparse.coalesce(y)
    ctypes.CDLL(None).malloc_trim(0)  # Or memory that was freed would be used unseen.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_bytes("VmRSS")
    # On a new thread, which has kept no scratch memory.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(sparse.mul, x, y).result()
    peak = resident_bytes("VmHWM") - before
    seconds_for = timer_of(functools.partial(sparse.mul, x, y))
    return statistics.median(seconds_for(1) for _ in range(3)) * 1e9 / x._nnz(), peak / x._nnz()


def scaling():
    print(f"{'':22}" + "".join(f"{f'{millions}e6: ns, bytes':>20}" for millions in (1, 3, 10)))
    for side, kind in itertools.product((10**4, 10**9), ("CC", "UU")):
        figures = (scale(side, millions * 10**6, kind == "CC") for millions in (1, 3, 10))
        cells = "".join(f"{ns:13.1f}{size:7.0f}" for ns, size in figures)
        print(f"{f'n={side} {kind}':22}{cells}", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("group", choices=["standard", "harder", "scaling"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only-pytorch", action="store_true", help="leave out the other peers")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(13)
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    on_gpu = spotweld.config.cuda = args.device == "cuda"
    if args.group == "scaling":
        return parser.error("scaling is for the CPU") if on_gpu else scaling()
    peers = {} if args.only_pytorch or on_gpu else {"SciPy": by_scipy, "GraphBLAS": by_graphblas}
    rows = standard_rows() if args.group == "standard" else harder_rows()
    compare(rows, peers, args.device)


if __name__ == "__main__":
    main()
