"""What `--target` chooses between: where tensors are, and what a test can ask for there."""

import contextlib
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_map_only

import spotweld
from harness import emulated, emulator


class Cpu:
    name = "cpu"  # Spotweld's, for the target.
    device = "cpu"  # PyTorch's, for the tensors.
    is_gpu = False
    is_emulated = False

    def entered(self):
        return contextlib.nullcontext()

    def scale(self, full, reduced):
        """The size to use for a large case."""
        return full

    def library(self, *ops):
        """Those of these products, convolutions and attentions that PyTorch runs here."""
        return list(ops) if self.is_gpu else []

    def to_host(self, x):
        return x.cpu()

    def as_on_cpu(self, function):
        """A reference, for where CUDA eager rounds more coarsely than the CPU's, or breaks a tie
        otherwise. `function` must not write to its arguments."""
        if not self.is_gpu:
            return function

        def reference(*args):
            with torch.device("cpu"):
                results = function(*tree_map_only(torch.Tensor, torch.Tensor.cpu, args))
            return tree_map_only(torch.Tensor, lambda y: y.to(self.device), results)

        return reference

    def with_host(self, *args):
        """For a block that computes on the host as well as on the device of `args`."""
        return contextlib.nullcontext()

    def interpreting(self):
        """What is compiled and run in the block goes to the interpreter."""
        return spotweld.config(interpret=True)

    def device_of(self, x):
        return x.device

    def fork_rng(self):
        return torch.random.fork_rng(devices=[])

    def rng_state(self):
        return torch.get_rng_state()

    def set_rng_state(self, state):
        torch.set_rng_state(state)

    def own_kernels(self, explanation):
        return [kernel for kernel in explanation.kernels if bool(kernel.grids) == self.is_gpu]


class Cuda(Cpu):
    name = device = "cuda"
    is_gpu = True

    @contextlib.contextmanager
    def entered(self):
        with (
            torch.device("cuda"),
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
            mock.patch.object(spotweld.config, "cuda", True),
        ):
            yield
        torch.cuda.synchronize()
        spotweld._core.raise_gpu_failures()

    def to_second_device(self, x):
        if torch.cuda.device_count() < 2:
            pytest.skip("this needs two GPUs")
        return x.to("cuda:1")

    def capture(self, function, *args):
        """The result, which each replay overwrites, and the function that replays."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            return function(*args), graph.replay

    def fork_rng(self):
        return torch.random.fork_rng(devices=[torch.cuda.current_device()])

    def rng_state(self):
        return torch.cuda.get_rng_state()

    def set_rng_state(self, state):
        torch.cuda.set_rng_state(state)


class Emulated(Cpu):
    name = "cuda"
    is_gpu = is_emulated = True

    @contextlib.contextmanager
    def entered(self):
        """Fails a test if the emulator did not see every kernel that Spotweld says it launched."""
        # As on a real GPU, the default device puts a mode round every call, which Dynamo traces.
        with torch.device(self.device), emulated.cuda() as self._gpus:
            emulator.forget_lent()
            emulator.set_order(emulator.Order.VARYING)  # So that a failure repeats.
            self._excused, seen, claimed = 0, emulator.launch_count(), _launched()
            yield
            assert emulator.launch_count() - seen >= _launched() - claimed - self._excused

    def scale(self, full, reduced):
        """Also moves to the GPU that is small enough for `reduced` to fill it."""
        self._gpus.home = self._gpus.current = emulator.SMALL_DEVICE
        return reduced

    def to_host(self, x):
        return self._gpus.place(x.clone(), emulated.CPU)

    @contextlib.contextmanager
    def with_host(self, *args):
        with self._excusing(), self._gpus.only_for(filter(torch.is_tensor, args)):
            yield

    @contextlib.contextmanager
    def interpreting(self):
        with self._excusing(), emulated.suspended(), super().interpreting():
            yield

    def device_of(self, x):
        return self._gpus.device_of(x)

    def to_second_device(self, x):
        return self._gpus.place(x.clone(), 1)

    def capture(self, function, *args):
        with self._gpus.capturing() as replay:
            return function(*args), replay

    @contextlib.contextmanager
    def _excusing(self):
        seen, claimed = emulator.launch_count(), _launched()
        try:
            yield
        finally:
            self._excused += _launched() - claimed - (emulator.launch_count() - seen)


def _launched():
    return spotweld.stats()["launched"]


BY_OPTION = {"cpu": Cpu, "emulated": Emulated, "cuda": Cuda}
current = Cpu()  # That of the test that is running.
