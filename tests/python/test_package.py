"""How the package sits in a process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import spotweld

FIRST_CALL = """
import sys, torch

x = torch.ones(8)
torch.compile(lambda x: x.cos() + 1, backend="eager")(x)
before = set(sys.modules)
y = torch.compile(lambda x: x.sin() * 2, backend="spotweld")(x)
added = set(sys.modules) - before
assert not [name for name in added if name.startswith("torch._inductor")], added
assert torch.allclose(y, x.sin() * 2)
assert sys.modules["spotweld"].stats()["launched"] == 1
"""

DLPACK_LAYOUT = """
#include <ATen/dlpack.h>
#include "bindings/dlpack.h"
using namespace spotweld::dlpack;

#define SAME(Ours, ours, Theirs, theirs)                           \\
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && \\
                sizeof(Ours::ours) == sizeof(Theirs{}.theirs))
SAME(Descriptor, data, DLTensor, data);
SAME(Descriptor, device_type, DLTensor, device.device_type);
SAME(Descriptor, device_id, DLTensor, device.device_id);
SAME(Descriptor, rank, DLTensor, ndim);
SAME(Descriptor, type_code, DLTensor, dtype.code);
SAME(Descriptor, type_bits, DLTensor, dtype.bits);
SAME(Descriptor, sizes, DLTensor, shape);
SAME(Descriptor, strides, DLTensor, strides);
SAME(Descriptor, byte_offset, DLTensor, byte_offset);
SAME(ExchangeApi, major_version, DLPackExchangeAPI, header.version.major);
SAME(ExchangeApi, previous, DLPackExchangeAPI, header.prev_api);
SAME(ExchangeApi, borrow, DLPackExchangeAPI, dltensor_from_py_object_no_sync);
SAME(ExchangeApi, current_stream, DLPackExchangeAPI, current_work_stream);
SAME(ExchangeApi, import_owned, DLPackExchangeAPI, managed_tensor_to_py_object_no_sync);
SAME(Owned, release, DLManagedTensorVersioned, deleter);
SAME(Owned, flags, DLManagedTensorVersioned, flags);
SAME(Owned, tensor, DLManagedTensorVersioned, dl_tensor);
static_assert(sizeof(Descriptor) == sizeof(DLTensor));
static_assert(kMajorVersion == DLPACK_MAJOR_VERSION && kCpu == kDLCPU && kCuda == kDLCUDA);
static_assert(int(TypeCode::Int) == kDLInt && int(TypeCode::UInt) == kDLUInt &&
              int(TypeCode::Float) == kDLFloat && int(TypeCode::BFloat) == kDLBfloat &&
              int(TypeCode::Bool) == kDLBool);
"""


def test_the_entry_point_works_with_no_import_compiler_or_inductor(tmp_path):
    package_root = str(Path(spotweld.__file__).parents[1])
    environment = os.environ | {"PATH": str(tmp_path), "PYTHONPATH": package_root}
    done = subprocess.run(
        [sys.executable, "-c", FIRST_CALL], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_our_dlpack_declarations_match_pytorchs_header():
    includes = Path(torch.__file__).parent / "include", Path(__file__).parents[2] / "src"
    command = ["c++", "-std=c++20", "-fsyntax-only", *(f"-I{path}" for path in includes)]
    done = subprocess.run(
        [*command, "-x", "c++", "-"], input=DLPACK_LAYOUT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF symbols")
def test_the_extension_exports_only_its_entry_point():
    command = ["nm", "--dynamic", "--defined-only", spotweld._core.__file__]
    symbols = subprocess.check_output(command, text=True).splitlines()
    assert [line.split()[-1] for line in symbols] == ["PyInit__core"]
