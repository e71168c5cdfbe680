"""Reads .npy, .npz and .safetensors files, and writes the first and last. None makes code run."""

import os
import pathlib
import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import IO, BinaryIO

import numpy as np
import safetensors
import safetensors.torch
import torch

from spotweld._cli.errors import RunError, UsageError, describe
from spotweld._cli.whole_file import write_whole
from spotweld._explain.flow import type_of

_ZIP_MAGIC, _PICKLE_MAGIC = b"PK\x03\x04", b"\x80"


def is_one(path: pathlib.Path) -> bool:
    """Whether the file starts as a file of tensors does."""
    try:
        with path.open("rb") as file:
            start = file.read(9)
    except OSError:
        return False
    return start.startswith((np.lib.format.MAGIC_PREFIX, _ZIP_MAGIC)) or start[4:] == b"\0\0\0\0{"


def read(path: pathlib.Path) -> torch.Tensor | dict[str, torch.Tensor]:
    """By what the file holds, whatever its name. The tensors are contiguous."""
    try:
        with path.open("rb") as file:
            start = file.read(9)
            file.seek(0)
            if start.startswith(np.lib.format.MAGIC_PREFIX):
                return _read_npy(file, str(path), os.fstat(file.fileno()).st_size)
        if start.startswith(_ZIP_MAGIC) and (arrays := _read_npz(path)) is not None:
            return arrays
        if start[8:] == b"{":  # A header's length, and then the header.
            return _read_safetensors(path)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {describe(error)}") from error
    if start.startswith((_ZIP_MAGIC, _PICKLE_MAGIC)):
        raise UsageError(
            f"{path} is an archive or a pickle, as torch.save writes. Inputs are"
            " never unpickled: save it with numpy.save, numpy.savez or safetensors.torch.save_file."
        )
    if len(start) < 9:
        raise UsageError(f"{path} is cut short: it has {len(start)} bytes")
    raise UsageError(
        f"{path} is neither a .npy nor a .safetensors nor a .npz file: it starts with {start!r}"
    )


def _read_npz(path: pathlib.Path) -> dict[str, torch.Tensor] | None:
    """None for an archive of anything but arrays."""
    try:
        with zipfile.ZipFile(path) as archive:
            if not all(name.endswith(".npy") for name in archive.namelist()):
                return None
            arrays = {}
            for member in archive.infolist():
                key = member.filename.removesuffix(".npy")
                with archive.open(member) as file:
                    arrays[key] = _read_npy(file, f"{path}:{key}", member.file_size)
            return arrays
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise UsageError(f"{path} is cut short or damaged: {error}") from error


def _read_npy(file: IO[bytes], path: str, size: int) -> torch.Tensor:
    try:
        array = np.lib.format.read_array(file, allow_pickle=False)
    except MemoryError as error:
        raise UsageError(
            f"{path} has {size} bytes, and its header asks for more: {error}"
        ) from error
    except (zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"{path} is damaged: {error}") from error
    except Exception as error:  # A bad header raises every kind.
        if "allow_pickle" in str(error) and "Object arrays" in str(error):
            raise UsageError(f"{path} holds Python objects. Inputs are never unpickled.") from error
        fault = "is cut short" if file.tell() == size else "has a damaged header"
        raise UsageError(f"{path} {fault}: {str(error).splitlines()[0]}") from error
    if extra := size - file.tell():
        raise UsageError(
            f"{path} has {extra} bytes more than the {array.dtype}{list(array.shape)} that its"
            " header describes"
        )
    try:
        return _normalized(
            torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C", copy=False))
        )
    except TypeError as error:
        raise UsageError(f"{path} holds elements of {array.dtype}, which PyTorch lacks") from error


def _read_safetensors(path: pathlib.Path) -> dict[str, torch.Tensor]:
    try:
        tensors = safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise UsageError(f"{path} is cut short or damaged: {error}") from error
    # The format does not align its tensors.
    return {name: _normalized(x.clone()) for name, x in tensors.items()}


def _normalized(x: torch.Tensor) -> torch.Tensor:
    """In a file any byte but 0 is true. Kernels, ours and PyTorch's, count on 1."""
    return x.view(torch.uint8) != 0 if x.dtype == torch.bool else x


def _write_npy(file: BinaryIO, tensors: dict[str, torch.Tensor]) -> None:
    if len(tensors) != 1:
        raise RunError(
            f"a .npy file holds one tensor, and there are {len(tensors)}: use .safetensors"
        )
    (x,) = tensors.values()
    try:
        array = x.numpy()
    except TypeError as error:
        raise RunError(f"a .npy file cannot hold {type_of(x)}: use .safetensors") from error
    np.save(file, array, allow_pickle=False)


def _write_safetensors(file: BinaryIO, tensors: dict[str, torch.Tensor]) -> None:
    file.write(safetensors.torch.save(tensors))


WRITERS: dict[str, Callable[[BinaryIO, dict[str, torch.Tensor]], None]] = {
    ".npy": _write_npy,
    ".safetensors": _write_safetensors,
}


def write(path: pathlib.Path, results: Mapping[str, object]) -> None:
    """Numbers become tensors with no dimensions, and None is left out."""
    tensors = {}
    for name, value in results.items():
        if isinstance(value, torch.Tensor):
            dense = value.detach().to_dense().cpu()
            tensors[name] = dense.clone(memory_format=torch.contiguous_format)
        elif isinstance(value, int | float | complex):
            tensors[name] = torch.from_numpy(np.array(value))
        elif value is not None:
            raise RunError(f"{name} is a {type(value).__name__}, which {path} cannot hold")
    write_whole(path, lambda file: WRITERS[path.suffix.lower()](file, tensors))
