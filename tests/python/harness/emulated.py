"""Passes the CPU's tensors off as a GPU's, so that they take the CUDA target onto the emulator.

Only `spotweld._torch.devices` is replaced: the DLPack table through which PyTorch lends tensors and
streams, its allocator, and its current device. Eager still runs on the CPU, as the reference.
"""

import contextlib
import ctypes
import weakref
from unittest import mock

import torch

import spotweld
from harness import emulator
from spotweld import _core
from spotweld._torch import devices as _devices
from spotweld._torch.connection import HOST

CPU = _devices.CPU
_DLPACK_CUDA = 2
_TABLE_NAME = b"dlpack_exchange_api"


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
    )


_Borrow = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(_Tensor))
_CurrentStream = ctypes.PYFUNCTYPE(
    ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(ctypes.c_void_p)
)


class _Table(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("unused", ctypes.c_void_p * 4),
        ("borrow", _Borrow),
        ("current_stream", _CurrentStream),
    )


_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_capsule_of = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_PYTORCH = _Table.from_address(_pointer_in(_devices.EXCHANGE_API, _TABLE_NAME))
_empty_on_cpu = torch._C._dynamo.guards._empty_strided_cpu
_clone_storage = torch.UntypedStorage.clone
_REAL = dict(vars(_devices))


class Gpus:
    """Plays PyTorch's part. Tensors are on `home` unless they are placed elsewhere."""

    def __init__(self, home):
        self.home = self.current = home
        self.streams = {}  # The current one of each device. The default stream if absent.
        self._places = weakref.WeakKeyDictionary()
        self._kept = None  # Allocations that work which has not run yet may use.
        self._draws = None
        self._table = _Table(
            _PYTORCH.version, _PYTORCH.unused, _Borrow(self._borrow), _CurrentStream(self._stream)
        )

    def place(self, tensor, device):
        self._places[tensor.untyped_storage()] = device
        return tensor

    def device_of(self, tensor):
        return self._places.get(tensor.untyped_storage(), self.home)

    @contextlib.contextmanager
    def only_for(self, tensors):
        """`tensors` stay where they are, and any other is on the CPU unless a GPU made it."""
        for tensor in tensors:
            self.place(tensor, self.device_of(tensor))
        with (
            mock.patch.object(self, "home", CPU),
            mock.patch.object(_devices, "number_of", lambda x: CPU if x.index is None else x.index),
        ):
            yield

    @contextlib.contextmanager
    def holding(self):
        """Work runs only when something waits for it, or else after the block."""
        with mock.patch.object(self, "_kept", []), emulator.held():
            yield

    @contextlib.contextmanager
    def capturing(self, stream=0x1000):
        """As torch.cuda.graph. Yields a function that replays what the block enqueued."""
        kept, draws, graph = [], [], emulator.Graph(stream)

        def replay():
            for seeds in draws:
                seeds.random_()
            graph.replay()

        replay.pool = kept
        streams = self.streams | {self.current: stream}
        with mock.patch.multiple(self, _kept=kept, _draws=draws, streams=streams), graph:
            yield replay

    def replacements(self):
        return {
            "GPU_TYPE": "cpu",
            "EXCHANGE_API": _capsule_of(ctypes.addressof(self._table), _TABLE_NAME, None),
            "empty_strided": self._allocate,
            "device_with": lambda x: torch.device("cpu", None if x in (CPU, self.home) else x),
            "current_device": lambda: self.current,
            "enter_device": self._switch,
            "leave_device": self._switch,
            "draw_into": self._draw,
        }

    def clone_storage(self, storage):
        twin = _clone_storage(storage)
        if storage in self._places:
            self._places[twin] = self._places[storage]
        return twin

    def _borrow(self, tensor, borrowed):
        try:
            _PYTORCH.borrow(tensor, borrowed)
        except (RuntimeError, BufferError):
            return -1
        device = self.device_of(tensor) if borrowed[0].data else self.home
        if device != CPU:
            borrowed[0].device_type, borrowed[0].device_id = _DLPACK_CUDA, device
        if device != CPU and borrowed[0].data and tensor.numel():
            steps = zip(tensor.shape, tensor.stride(), strict=True)
            span = 1 + sum((size - 1) * stride for size, stride in steps)
            emulator.lend(tensor.data_ptr(), span * tensor.element_size(), device)
        return 0

    def _stream(self, device_type, device, stream):
        stream[0] = self.streams.get(device)
        return 0

    def _allocate(self, sizes, strides, dtype):
        tensor = _empty_on_cpu(sizes, strides, dtype)
        storage = tensor.untyped_storage()
        ctypes.memset(storage.data_ptr(), 0xFF, storage.nbytes())  # What is not written shows.
        if self._kept is not None:
            self._kept.append(storage)
        return tensor if self.current == self.home else self.place(tensor, self.current)

    def _switch(self, device):
        previous, self.current = self.current, device
        return previous

    def _draw(self, seeds):
        if self._draws is None:
            seeds.random_()
        else:
            self._draws.append(seeds)


@contextlib.contextmanager
def _replacing(names):
    try:
        with mock.patch.multiple(_devices, **names):
            HOST.reload_devices(_devices)
            yield
    finally:
        HOST.reload_devices(_devices)


def suspended():
    """Inside `cuda`, makes the CPU's tensors its own again."""
    return _replacing({name: x for name, x in _REAL.items() if x is not getattr(_devices, name)})


@contextlib.contextmanager
def cuda(device=0):
    """Turns the option `cuda` on. Programs compiled inside the block cannot be used outside it."""
    gpus = Gpus(device)
    _core.substitute_driver(emulator.PATH)
    try:
        with (
            _replacing(gpus.replacements()),
            mock.patch.object(torch.UntypedStorage, "clone", lambda x: gpus.clone_storage(x)),
            mock.patch.object(spotweld.config, "cuda", True),
        ):
            yield gpus
    finally:
        _core.substitute_driver("")
    _core.raise_gpu_failures()
