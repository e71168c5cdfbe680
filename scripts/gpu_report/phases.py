"""Runs commands in turn, each within its share of the time, and leaves none running."""

import contextlib
import dataclasses
import enum
import os
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

GRACE_SECONDS = 2

# Runs a command, and ends its process group when standard input closes. That also happens if this
# process is killed, which no handler of ours could see.
_TETHER = f"""
exec 3<&0 </dev/null
(trap '' TERM; read -r _ <&3; kill -TERM 0; sleep {GRACE_SECONDS}; kill -KILL 0) &
exec "$@" 3<&-
"""


class State(enum.Enum):
    WAITING = "not run"
    RUNNING = "running"
    DONE = "done"
    FAILED = "FAILED"
    OUT_OF_TIME = "out of time"
    STOPPED = "stopped"


@dataclasses.dataclass
class Phase:
    name: str
    command: list[str]
    share: float  # Of the time that is left when it starts. What it does not use goes to the rest.
    is_needed: bool = False  # Nothing later can run unless it succeeds.
    shows_log: bool = False
    successes: tuple[int, ...] = (0,)
    state: State = State.WAITING
    seconds: float = 0
    budget: float = 0


class Run:
    def __init__(self, phases: list[Phase], seconds: float, folder: Path) -> None:
        self.phases = phases
        self.has_ended = False
        self.stopped_by: signal.Signals | None = None
        self._deadline = time.monotonic() + seconds - GRACE_SECONDS
        self._folder = folder

    def log_of(self, phase: Phase) -> Path:
        return self._folder / f"{phase.name.replace(' ', '-')}.log"

    def go(self, on_progress: Callable[[], None]) -> None:
        """Calls `on_progress` about once a second, and at the end."""
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            signal.signal(number, self._stop)
        for phase in self.phases:
            self.log_of(phase).unlink(missing_ok=True)
        for phase in self.phases:
            phase.budget = phase.share * (self._deadline - time.monotonic())
            if self.stopped_by or phase.budget <= 0:
                break
            print(f"{phase.name}: at most {phase.budget:.0f} s", flush=True)
            self._run(phase, on_progress)
            if phase.is_needed and phase.state != State.DONE:
                break
        self.has_ended = True
        on_progress()

    def _stop(self, number: int, frame: object) -> None:
        self.stopped_by = signal.Signals(number)

    def _run(self, phase: Phase, on_progress: Callable[[], None]) -> None:
        start, phase.state = time.monotonic(), State.RUNNING
        with self.log_of(phase).open("w") as log:
            process = subprocess.Popen(
                ["sh", "-c", _TETHER, "sh", *phase.command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        while phase.state == State.RUNNING:
            on_progress()
            status = _wait(process, min(1, phase.budget - phase.seconds))
            phase.seconds = time.monotonic() - start
            if status is not None:
                phase.state = State.DONE if status in phase.successes else State.FAILED
            elif self.stopped_by:
                phase.state = State.STOPPED
            elif phase.seconds >= phase.budget:
                phase.state = State.OUT_OF_TIME
        on_progress()
        # The tether ignores this signal, so the group still exists for the next.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
            _wait(process, GRACE_SECONDS)
            os.killpg(process.pid, signal.SIGKILL)
        assert process.stdin is not None
        process.stdin.close()


def _wait(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
