"""Says on stderr what is taking long."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

_QUIET_SECONDS = 2.0  # Shorter work is not mentioned.
_TICK_SECONDS = 1.0
_LINE = "spotweld: {desc}, {elapsed_s:.0f} s"


class Progress(contextlib.AbstractContextManager["Progress"]):
    """Shows the current step and its time. tqdm redraws only when told, so a thread tells it."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._ended = threading.Event()
        # One thread for all steps: tqdm keeps its reentrant lock after a write that fails.
        self._thread = ThreadPoolExecutor(1)

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        self._thread.shutdown()

    def begin(self, step: str) -> None:
        from tqdm import tqdm  # Here, so that --help does not wait for it.

        def show(ended: threading.Event) -> None:
            with (
                contextlib.suppress(OSError),  # Nobody is watching, which is no reason to stop.
                tqdm(
                    desc=step,
                    bar_format=_LINE,
                    delay=_QUIET_SECONDS,
                    leave=False,
                    disable=self._quiet,
                ) as line,
            ):
                while not ended.wait(_TICK_SECONDS):
                    line.update()

        self._ended.set()
        self._ended = threading.Event()
        self._thread.submit(show, self._ended)
