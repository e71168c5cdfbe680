"""The controls of the GPU emulator, which tests/emulator/emulator.h describes."""

import contextlib
import ctypes
import enum
import functools
import os
from ctypes import c_bool, c_char_p, c_int, c_int64, c_uint64, c_void_p
from pathlib import Path

_BUILD = os.environ.get("SPOTWELD_EMULATOR_BUILD", "build/dev")
PATH = str(Path(__file__).parents[3] / _BUILD / "tests/emulator/libspotweld_emulator.so")
SMALL_DEVICE = 2


class Order(enum.IntEnum):
    VARYING, FORWARD, REVERSE, SHUFFLED = range(4)


class Launch(ctypes.Structure):
    _fields_ = tuple(
        (name, c_int64)
        for name in "device stream blocks threads bytes_loaded bytes_stored wide_bytes".split()
    )


@functools.cache
def library():
    loaded = ctypes.CDLL(PATH)
    for name, result, *parameters in [
        ("lend", None, c_void_p, c_int64, c_int),
        ("forget_lent", None),
        ("set_order", None, c_int, c_uint64),
        ("hold", c_char_p, c_bool),
        ("take_launch", c_bool, ctypes.POINTER(Launch)),
        ("launch_count", c_int64),
        ("synchronizations", c_int64),
        ("allocations", c_int64),
        ("current_device", c_int),
        ("begin_capture", None, c_void_p),
        ("end_capture", c_int, c_void_p),
        ("replay", c_char_p, c_int),
    ]:
        function = getattr(loaded, f"emulator_{name}")
        function.restype, function.argtypes = result, parameters
    return loaded


def _check(fault):
    if fault is not None:
        raise RuntimeError(fault.decode())


def lend(address, size, device=0):
    library().emulator_lend(address, size, device)


def forget_lent():
    library().emulator_forget_lent()


def set_order(order, seed=0):
    library().emulator_set_order(order, seed)


def launch_count():
    return library().emulator_launch_count()


def synchronizations():
    return library().emulator_synchronizations()


def take_launches():
    """Those that have run since the last call."""
    launches = []
    while library().emulator_take_launch(launch := Launch()):
        launches.append(launch)
    return launches


@contextlib.contextmanager
def held():
    """Work runs only when something waits for it, or when the block ends."""
    library().emulator_hold(True)
    try:
        yield
    finally:
        _check(library().emulator_hold(False))


class Graph:
    """What a `with` block enqueues on a stream. Nothing runs until it is replayed."""

    def __init__(self, stream):
        self.stream = stream

    def __enter__(self):
        library().emulator_begin_capture(self.stream)
        return self

    def __exit__(self, error, *_):
        self.number = library().emulator_end_capture(self.stream)
        assert error or self.number, "a forbidden call spoiled the capture"

    def replay(self):
        _check(library().emulator_replay(self.number))
