#!/usr/bin/env python3
"""Time one product of a CSR matrix by a dense one, beside PyTorch, SciPy and GraphBLAS.

  products  three matrices, by 1 to 256 columns. Each figure is a median in µs.
  scaling   time and memory for each entry, from one to ten million, Spotweld alone (Linux)

The contenders take turns in one process. Each gets the matrix in its own form, and allocates its
result. Only Spotweld checks the indices.
"""

import argparse
import ctypes
import statistics
import warnings
from pathlib import Path

import graphblas
import scipy.sparse
import torch

import spotweld
from sparse import microseconds, resident_bytes, timer_of

# The number of rows and of entries, and how strongly the entries gather in a few rows and columns.
MATRICES = {
    "skewed": (20_000, 300_000, 2),
    "uniform": (100_000, 10**6, 1),
    "hubs": (50_000, 2 * 10**6, 4),
}


def matrix_of(rows, entries, skew):
    indices = (torch.rand(2, entries) ** skew * rows).long()
    return torch.sparse_coo_tensor(
        indices, torch.rand(entries), (rows, rows), check_invariants=False
    )


def multiply(a, x):
    return a @ x


def contenders(a, x):
    torch.compiler.reset()
    ours = spotweld.compile(multiply, fullgraph=True)
    torch.testing.assert_close(ours(a, x), a @ x, rtol=1e-3, atol=1e-2)
    parts = a.values().numpy(), a.col_indices().numpy(), a.crow_indices().numpy()
    array, dense = scipy.sparse.csr_array(parts, a.shape), x.numpy()
    left, right = graphblas.io.from_scipy_sparse(array), graphblas.Matrix.from_dense(dense)
    return {
        "Spotweld": lambda: ours(a, x),
        "PyTorch": lambda: a @ x,
        "SciPy": lambda: array @ dense,
        "GraphBLAS": lambda: left.mxm(right).new().wait(),
    }


def products():
    ratios = []
    for name, sizes in MATRICES.items():
        a = matrix_of(*sizes).coalesce().to_sparse_csr()
        for columns in 1, 2, 4, 8, 16, 64, 256:
            calls = contenders(a, torch.randn(len(a), columns))
            times = microseconds({who: timer_of(call) for who, call in calls.items()})
            cells = "  ".join(f"{who} {time:.0f}" for who, time in times.items())
            ours = times.pop("Spotweld")
            ratios.append(min(times.values()) / ours)
            print(f"{name:8}{columns:4} columns  {ratios[-1]:5.2f}x best peer  {cells}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


def scaling():
    """The matrix has 100,000 rows, and is multiplied by 32 columns."""
    ours, x = spotweld.compile(multiply, fullgraph=True), torch.randn(10**5, 32)
    for layout in "CSR", "COO":
        for millions in 1, 3, 10:
            a = matrix_of(len(x), millions * 10**6, 2)
            a = a.coalesce().to_sparse_csr() if layout == "CSR" else a
            ours(matrix_of(len(x), 10**5, 2).coalesce().to_sparse(layout=a.layout), x)
            ctypes.CDLL(None).malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")
            before = resident_bytes("VmRSS")
            time = microseconds({"ours": timer_of(lambda a=a: ours(a, x))})["ours"]
            grown = resident_bytes("VmHWM") - before
            print(
                f"{layout} {millions:2}e6 entries: {time * 1e3 / a._nnz():.1f} ns for each,"
                f" and {grown / 2**20:.0f} MiB more memory"
            )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("group", nargs="?", choices=["products", "scaling"], default="products")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    graphblas.ss.config["nthreads"] = args.threads
    torch.manual_seed(13)
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    (products if args.group == "products" else scaling)()


if __name__ == "__main__":
    main()
