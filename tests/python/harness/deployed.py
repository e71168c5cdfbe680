"""Runs an exported model by each way that needs no PyTorch: the library, and a built object."""

import contextlib
import ctypes
import io
import os
import re
import subprocess
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch.utils._pytree import tree_leaves

from spotweld._cli import main

ROOT = Path(__file__).parents[3]
RUNNER = ROOT / "build/dev/bin/spotweld-run"
LIBRARY = ROOT / "build/dev/src/api/libspotweld.so"
DTYPES = {
    "bool": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
STRICT = "-Wall -Wextra -pedantic-errors -Werror".split()
# A caller's threads, from the OpenMP that PyTorch has loaded.
POOL = """
void run_tasks(void* context, int tasks, void (*task)(void*, int), void* data) {
  ++*(int*)context;
#pragma omp parallel for num_threads(tasks)
  for (int i = 0; i < tasks; ++i) task(data, i);
}
"""


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def save(model, path, args, kwargs=None, decomposed=False, **settings):
    model = model if isinstance(model, torch.nn.Module) else Function(model)
    program = torch.export.export(model, tuple(args), kwargs, **settings)
    torch.export.save(program.run_decompositions() if decomposed else program, path)
    return path


def tensors_in(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


def runner(*words, **settings):
    return subprocess.run([RUNNER, *map(str, words)], capture_output=True, text=True, **settings)


def input_files(folder, inputs):
    paths = [folder / f"input_{i}.safetensors" for i in range(len(inputs))]
    for path, x in zip(paths, inputs, strict=True):
        save_file({"": x.detach().contiguous()}, path)
    return paths


def run_natively(path, inputs, *options):
    """The outputs of spotweld-run, by name and in order."""
    result = path.with_suffix(".safetensors")
    done = runner(path, *input_files(path.parent, inputs), "-o", result, *options)
    assert done.returncode == 0, done.stderr
    saved = load_file(result)
    return {name: saved[name].clone() for name in re.findall(r"(?m)^(.*): ", done.stdout)}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("sizes", ctypes.c_int64 * 8),
    )

    @staticmethod
    def of(x):
        assert x.is_contiguous()
        return Tensor(x.data_ptr(), list(DTYPES.values()).index(x.dtype), x.dim(), tuple(x.shape))

    def empty(self):
        return torch.empty(self.sizes[: self.rank], dtype=list(DTYPES.values())[self.dtype])


class Failed(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Loaded:
    """A model in the C interface."""

    def __init__(self, path, options=None):
        self.library, self.handle = ctypes.CDLL(str(LIBRARY)), ctypes.c_void_p()
        for name in "error", "input_name", "output_name", "weight_name":
            getattr(self.library, f"spotweld_{name}").restype = ctypes.c_char_p
        self.check(
            self.library.spotweld_load(os.fsencode(path), options, ctypes.byref(self.handle))
        )

    def __del__(self):
        self.library.spotweld_free(self.handle)

    def check(self, status):
        if status != 0:
            raise Failed(status, self.library.spotweld_error().decode(errors="replace"))

    def call(self, name, *arguments):
        self.check(getattr(self.library, f"spotweld_{name}")(self.handle, *arguments))

    def names(self, kind):
        count = getattr(self.library, f"spotweld_{kind}_count")(self.handle)
        name = getattr(self.library, f"spotweld_{kind}_name")
        return [name(self.handle, i).decode() for i in range(count)]

    def bind(self, *inputs):
        """A call without arguments, and the outputs that it fills."""
        given = (Tensor * len(inputs))(*map(Tensor.of, inputs))
        results = (Tensor * len(self.names("output")))()
        self.call("describe_outputs", given, len(given), results, len(results))
        outputs = [each.empty() for each in results]
        results[:] = [Tensor.of(x) for x in outputs]
        return lambda: self.call("run", given, len(given), results, len(results)), outputs

    def __call__(self, *inputs):
        run, outputs = self.bind(*inputs)
        run()
        return outputs

    def weight(self, name):
        found = Tensor()
        self.call("get_weight", name.encode(), ctypes.byref(found))
        copy = found.empty()
        ctypes.memmove(copy.data_ptr(), found.data, copy.nbytes)
        return copy

    def set_weight(self, name, x):
        self.call("set_weight", name.encode(), ctypes.byref(Tensor.of(x)))


class Threads(ctypes.Structure):
    _fields_ = ("count", ctypes.c_int), ("run", ctypes.c_void_p), ("context", ctypes.c_void_p)


def build(path, *options):
    """The object and the header, in a new folder."""
    folder = next(x for i in range(99) if not (x := path.parent / f"{path.stem}_{i}").exists())
    folder.mkdir()
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(["build", "-q", str(path), "-o", str(folder / "model"), *options]) == 0
    return folder / "model.o", folder / "model.h"


def declared(header, function="model_run"):
    """The tensors that the header's comment lists for a function: role, dtype and sizes."""
    comment = header.read_text().partition(f"int {function}(")[0].rpartition("/*")[2]
    found = re.findall(r": (\w+)\[(.*)\], (input|output)", comment)
    return [(role, DTYPES[t], [int(n) for n in re.findall(r"\d+", s)]) for t, s, role in found]


class Object:
    """A built model, linked into this process."""

    def __init__(self, path, *options):
        self.file, self.header = build(path, *options)
        shared = self.file.with_suffix(".so")
        link = ["cc", "-O2", "-shared", "-fPIC", "-fopenmp", self.file, "-xc", "-", "-o", shared]
        subprocess.run(link, input=POOL, text=True, check=True)
        self.library = ctypes.CDLL(str(shared))
        self.library.model_workspace_bytes.restype = ctypes.c_size_t
        self.shared_steps = ctypes.c_int()

    def new_state(self):
        state = torch.empty(self.library.model_state_bytes(), dtype=torch.uint8)
        self.library.model_reset(ctypes.c_void_p(state.data_ptr()))
        return state

    def bind(self, *inputs, function="model_run", threads=None, more=()):
        """A call without arguments that gives the status, and the outputs that it fills."""
        listed = declared(self.header, function)
        assert [(x.dtype, list(x.shape)) for x in inputs] == [x[1:] for x in listed[: len(inputs)]]
        outputs = [torch.empty(sizes, dtype=dtype) for _, dtype, sizes in listed[len(inputs) :]]
        # It may have any address, and any contents.
        workspace = torch.full([self.library.model_workspace_bytes() + 1], 255, dtype=torch.uint8)
        tensors = [*inputs, *outputs, *more, workspace[1:]]
        pointers = [ctypes.c_void_p(x.data_ptr()) for x in tensors]
        run_tasks = ctypes.cast(self.library.run_tasks, ctypes.c_void_p)
        pool = threads and ctypes.byref(
            Threads(threads, run_tasks, ctypes.addressof(self.shared_steps))
        )
        run = getattr(self.library, function)
        return lambda kept=tensors: run(*pointers, pool), outputs

    def __call__(self, *inputs, **settings):
        run, outputs = self.bind(*inputs, **settings)
        if status := run():
            raise Failed(status, "the run failed")
        return outputs


def assert_near(got, want, tolerance=2e-5):
    """By the norm, since the elements of a network's output differ widely in size."""
    want = tensors_in(want)
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in want]
    for ours, eagers in zip(got, want, strict=True):
        error = (ours.double() - eagers.double()).norm()
        assert error <= tolerance * eagers.double().norm(), f"off by {error}"


def assert_both_routes_agree(model, folder, args, kwargs=None, tolerance=2e-5, **settings):
    path = save(model, folder / "model.pt2", args, kwargs, **settings)
    inputs = [x.contiguous() for x in tensors_in((args, kwargs))]
    with torch.no_grad():
        want = model(*args, **kwargs or {})
    assert_near(list(run_natively(path, inputs).values()), want, tolerance)
    assert_near(Object(path)(*inputs, threads=2), want, tolerance)
    return path
