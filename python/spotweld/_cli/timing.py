"""Times calls in turns, so that a busy moment falls on each of them alike."""

import statistics
import time
from collections.abc import Callable, Mapping

_LEAST_ROUNDS = 3
_SECONDS_PER_TURN = 0.02


def seconds_of(call: Callable[[], object], count: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def measure(
    calls: Mapping[str, Callable[[], object]], seconds: float
) -> dict[str, dict[str, float]]:
    """For each name, the times of one call, in seconds."""
    firsts = {name: seconds_of(call) for name, call in calls.items()}
    counts = {
        name: max(1, int(_SECONDS_PER_TURN / max(seconds_of(call), 1e-6)))
        for name, call in calls.items()
    }
    samples: dict[str, list[float]] = {name: [] for name in calls}
    rounds, end = 0, time.perf_counter() + seconds
    while rounds < _LEAST_ROUNDS or time.perf_counter() < end:
        rounds += 1
        for name, call in calls.items():
            samples[name].append(seconds_of(call, counts[name]))
    return {
        name: {
            "median": statistics.median(samples[name]),
            "fastest": min(samples[name]),
            "slowest": max(samples[name]),
            "first_call": firsts[name],
            "calls": rounds * counts[name],
        }
        for name in calls
    }
