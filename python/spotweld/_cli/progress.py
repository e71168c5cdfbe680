"""Says on stderr what is taking long."""

import sys
import threading
import time

_QUIET_SECONDS = 2.0  # Shorter work is not mentioned.
_SECONDS_BETWEEN_LINES = 15.0
_TICK_SECONDS = 0.25


class Progress:
    """A terminal gets one line, which is erased at the end. A log gets a line now and then."""

    def __init__(self, quiet: bool) -> None:
        self._stream = sys.stderr
        self._stage = "starting", time.monotonic()
        self._done = threading.Event()
        self._thread = None if quiet else threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "Progress":
        if self._thread:
            self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._done.set()
        if self._thread:
            self._thread.join()

    def begin(self, stage: str) -> None:
        self._stage = stage, time.monotonic()

    def _watch(self) -> None:
        is_terminal = self._stream.isatty()
        shown, logged, due = "", None, 0.0
        while not self._done.wait(_TICK_SECONDS):
            name, start = stage = self._stage
            seconds = time.monotonic() - start
            line = f"spotweld: {name}, {seconds:.0f} s"
            if stage != logged:
                logged, due = stage, _QUIET_SECONDS
            if is_terminal and (shown or seconds >= due):
                self._write(f"\r{line:{len(shown)}}")
                shown = line
            elif seconds >= due:
                self._write(f"{line}\n")
                due += _SECONDS_BETWEEN_LINES
        if shown:
            self._write(f"\r{'':{len(shown)}}\r")

    def _write(self, text: str) -> None:
        try:
            print(text, end="", file=self._stream, flush=True)
        except OSError:  # Nobody is watching, which is no reason to stop the work.
            self._done.set()
