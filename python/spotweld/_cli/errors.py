"""The two ways in which a command fails."""

import re

# TorchScript's interpreter puts a traceback before the error.
_AFTER_TRACEBACK = re.compile(r".*<--- HERE\n.*?^([\w.]+(?:Error|Exception): .*)", re.DOTALL | re.M)


class UsageError(Exception):
    """The command line, or a file that it names, cannot be used."""


class RunError(Exception):
    """The work began, and could not be finished."""


def describe(error: BaseException) -> str:
    if isinstance(error, UsageError | RunError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if match := _AFTER_TRACEBACK.match(str(error)):
        return match[1].rstrip()
    return f"{type(error).__name__}: {error}".rstrip(": \n")
