"""Writes a file whole, or leaves it as it was."""

import contextlib
import os
import pathlib
import secrets
import shutil
from collections.abc import Callable, Iterator
from typing import BinaryIO

from spotweld._cli.errors import RunError, UsageError, describe


def require_place_for(path: pathlib.Path) -> None:
    """Finds a mistake before the work, and not after it."""
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a directory")
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no directory {path.parent}")


def write_whole(path: pathlib.Path, write: Callable[[BinaryIO], object]) -> None:
    with _replacing(path) as file:
        write(file)


def write_together(contents: dict[pathlib.Path, bytes]) -> None:
    """None of the files is replaced until all have been written."""
    with contextlib.ExitStack() as files:
        for path, data in contents.items():
            file = files.enter_context(_replacing(path))
            file.write(data)
            file.flush()


@contextlib.contextmanager
def _replacing(path: pathlib.Path) -> Iterator[BinaryIO]:
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            with path.open("wb") as file:
                yield file
        else:
            with _draft_of(path.resolve()) as draft:
                yield draft
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RunError(f"cannot write {path}: {describe(error)}") from error


@contextlib.contextmanager
def _draft_of(path: pathlib.Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".spotweld-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
