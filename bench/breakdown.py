"""How a call's time divides, as PyTorch's profiler sees it."""

import collections
import functools
import os
import re
import time

import torch

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or else it logs each start and stop.

# Patterns of events' names. All that a library op calls counts as that op.
LIBRARY = {
    "products": r"aten::(addmm|mm|bmm|baddbmm)|mkl::_mkl_linear|mkldnn::_linear_pointwise",
    "convolutions": r"aten::convolution(_backward)?|mkldnn::_convolution_\w+",
    "attention": r"aten::_scaled_dot_product_flash\w+",
}
KERNELS = r"spotweld.*|.*cpp_fused.*"
PARTS = (*LIBRARY, "kernels", "other ops", "rest")


def _seconds(call, count):
    start = time.perf_counter()
    for _ in range(count):
        call()
    return time.perf_counter() - start


def _profile(call, count):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        seconds = _seconds(call, count)
    return seconds, profile.events()


@functools.cache
def _cost_of_recording():
    """For one event, with warm caches: among real ops it costs more."""
    view = functools.partial(torch.ones(1).view, 1)
    recorded = min(_profile(view, 500)[0] for _ in range(3))
    return (recorded - min(_seconds(view, 500) for _ in range(3))) / 500


def _part_of(event):
    for part, pattern in (*LIBRARY.items(), ("kernels", KERNELS)):
        if re.fullmatch(pattern, event.name):
            return part
    return "other ops" if event.name.startswith("aten::") else "rest"


def seconds_by_part(call, count=1):
    """The mean of `count` calls, less the profiler's own cost, which grows with the ops."""
    total, events = _profile(call, count)
    seconds = collections.defaultdict(float)

    def add(event, outer):
        part = outer if outer in LIBRARY else _part_of(event)
        seconds[part] += event.self_cpu_time_total / 1e6 - _cost_of_recording()
        for child in event.cpu_children:
            add(child, part)

    for event in events:
        if event.cpu_parent is None:
            add(event, None)
            total -= event.cpu_time_total / 1e6
    seconds["rest"] += total
    return {part: seconds[part] / count for part in PARTS}


def outside_library(seconds):
    return sum(seconds[part] for part in PARTS if part not in LIBRARY)
