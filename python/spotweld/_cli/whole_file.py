"""Writes a file whole, or leaves it as it was."""

import os
import pathlib
import secrets
import shutil
from collections.abc import Callable
from typing import BinaryIO

from spotweld._cli.errors import RunError, UsageError, describe


def require_place_for(path: pathlib.Path) -> None:
    """Finds a mistake before the work, and not after it."""
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a directory")
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no directory {path.parent}")


def write_whole(path: pathlib.Path, write: Callable[[BinaryIO], object]) -> None:
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            with path.open("wb") as file:
                write(file)
        else:
            _replace(path.resolve(), write)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RunError(f"cannot write {path}: {describe(error)}") from error


def _replace(path: pathlib.Path, write: Callable[[BinaryIO], object]) -> None:
    draft = path.with_name(f".spotweld-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            write(file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
