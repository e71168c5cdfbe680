"""Runs bench/gpu_scoreboard.py on the emulator, to find its mistakes. Its times mean nothing."""

import sys
import time
from pathlib import Path
from unittest import mock

import torch

from harness import emulated


class Event:
    def __init__(self, enable_timing):
        self._time = None

    def record(self):
        self._time = time.perf_counter()

    def synchronize(self):
        pass

    def elapsed_time(self, end):
        return (end._time - self._time) * 1e3


def main():
    sys.path.insert(0, str(Path(__file__).parents[3] / "bench"))
    import gpu_scoreboard

    with (
        emulated.cuda(),
        mock.patch.multiple(torch.cuda, Event=Event, _sleep=mock.Mock(), synchronize=mock.Mock()),
        mock.patch.multiple(gpu_scoreboard, DEVICE="cpu", ROUNDS=1, CALLS=1, FLUSHED_BYTES=4096),
        mock.patch.object(gpu_scoreboard, "name_of_gpu", lambda: "The emulator"),
    ):
        gpu_scoreboard.main()


if __name__ == "__main__":
    main()
