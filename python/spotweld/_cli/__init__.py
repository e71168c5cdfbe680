"""The `spotweld` command. PyTorch takes seconds to load, so it waits for a valid command line."""

import argparse
import contextlib
import json
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

from spotweld._cli.errors import UsageError, describe
from spotweld._cli.parser import make_parser
from spotweld._cli.report import Report
from spotweld._progress import Progress

_FAILED, _MISUSED = 1, 2
# As a shell reports death by SIGINT and by SIGPIPE.
_INTERRUPTED, _BROKEN_PIPE = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    try:
        try:
            status = _run(make_parser().parse_args(argv))
        except SystemExit as exit:  # From --help, --version or a bad command line.
            status = int(exit.code or 0)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        print("spotweld: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except OSError as error:
        # Or Python would fail again, when it flushes on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _BROKEN_PIPE
        print(f"spotweld: error: cannot write to stdout: {error.strerror}", file=sys.stderr)
        return _FAILED


def _perform(request: argparse.Namespace, progress: Progress) -> Report:
    if request.command == "build":
        from spotweld._cli.build import build

        return build(request, progress)
    progress.begin("loading PyTorch")
    from spotweld._cli.commands import perform

    return perform(request, progress)


def _run(request: argparse.Namespace) -> int:
    try:
        # What a program prints must not get into the report.
        with (
            Progress(request.quiet) as progress,
            contextlib.redirect_stdout(sys.stderr),
            warnings.catch_warnings(),
        ):
            for category in DeprecationWarning, FutureWarning:  # They are for programmers.
                warnings.simplefilter("ignore", category)
            report = _perform(request, progress)
    except BrokenPipeError:
        raise
    except Exception as error:
        if request.traceback:
            traceback.print_exc()
        print(f"spotweld: error: {describe(error)}", file=sys.stderr)
        if request.json:
            print(json.dumps({"error": describe(error)}))
        return _MISUSED if isinstance(error, UsageError) else _FAILED
    text = json.dumps(report.data, indent=2, allow_nan=False) if request.json else report.text
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    return 0 if report.passed else _FAILED
