"""Loads a program from a file, by what the file holds."""

import codecs
import os
import pathlib
import warnings
import zipfile
from typing import Any

import torch
from torch.jit._serialization import load as load_script

from spotweld import _core


def read_text(path: pathlib.Path) -> bytes:
    """As UTF-8. Windows' tools save UTF-16, with a byte order mark."""
    text = path.read_bytes()
    is_wide = text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return text.decode("utf-16").encode() if is_wide else text


def load(given: str | os.PathLike[str]) -> Any:
    """A ScriptModule, an ExportedProgram, or the Source in a graph's printed text."""
    path = pathlib.Path(given)
    with path.open("rb") as file:
        is_archive = zipfile.is_zipfile(file)
        members = zipfile.ZipFile(file).namelist() if is_archive else []
    names = {member.rpartition("/")[2] for member in members}
    if "constants.pkl" in names:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"`torch\.jit\.load` is")  # Deprecated.
            return load_script(path)
    if names & {"archive_format", "serialized_exported_program.json"}:
        with path.open("rb") as file:
            return torch.export.load(file)
    if "data.pkl" in names:
        raise ValueError(f"{path} was written by torch.save, and holds no program")
    if is_archive or path.suffix in (".pt", ".pt2"):
        raise ValueError(
            f"{path} is neither a TorchScript nor a torch.export archive, or is cut short"
        )
    if (size := path.stat().st_size) > _core.MAX_TEXT_BYTES:
        raise ValueError(f"{path} has {size} bytes; the limit for text is {_core.MAX_TEXT_BYTES}")
    try:
        return _core.Source.parse(read_text(path))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
