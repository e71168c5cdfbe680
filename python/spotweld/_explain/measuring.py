"""Times the kernels of a program, and compares them with what the processor can do."""

import dataclasses
import statistics
import time
from collections.abc import Callable

import torch

from spotweld import _core
from spotweld._torch.connection import HOST

_LEAST_RUNS, _MOST_RUNS, _SECONDS = 5, 200, 0.5
_STREAMED_BYTES = 1 << 28  # More than any cache holds.


@dataclasses.dataclass(frozen=True)
class Measurement:
    seconds: float  # The median of its runs.
    share: float  # Of the time of all kernels.
    arithmetic: float  # Its products, as a share of the peak rate in float32.
    bandwidth: float  # Its tensors, as a share of the memory's rate. Over 1 if they are in cache.

    def __str__(self) -> str:
        peak = (
            f"{self.arithmetic:4.0%} of peak arithmetic"
            if self.arithmetic > min(self.bandwidth, 1) / 2
            else f"{self.bandwidth:4.0%} of peak bandwidth "
        )
        return f"{self.seconds * 1e6:9.1f} us {self.share:4.0%}  {peak}"


def measure_kernels(
    run: Callable[[], list[float]], work: list[tuple[float, int]]
) -> list[Measurement]:
    """`run` gives the seconds of each kernel, and `work` has its operations and its bytes."""
    runs: list[list[float]] = []
    end = time.perf_counter() + _SECONDS
    while len(runs) < _LEAST_RUNS or (len(runs) < _MOST_RUNS and time.perf_counter() < end):
        runs.append(run())
    if any(len(each) != len(work) for each in runs):
        raise RuntimeError(
            "explain can measure only kernels that each call runs alike, on the CPU."
        )
    seconds = [statistics.median(each) for each in zip(*runs, strict=True)]
    flops, bandwidth, total = _core.measure_peak_flops(HOST), _peak_bandwidth(), sum(seconds)
    return [
        Measurement(each, each / total, operations / each / flops, size / each / bandwidth)
        for each, (operations, size) in zip(seconds, work, strict=True)
    ]


def _peak_bandwidth() -> float:
    data = torch.ones(_STREAMED_BYTES // 4, dtype=torch.float32, device="cpu")

    def seconds() -> float:
        start = time.perf_counter()
        data.sum()
        return time.perf_counter() - start

    return _STREAMED_BYTES / min(seconds() for _ in range(5))
