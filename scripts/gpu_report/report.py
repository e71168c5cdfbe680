"""Writes what a run has found so far, from its logs and the tests' journal."""

import collections
import json
import time
from collections.abc import Iterator
from pathlib import Path

from phases import Run, State

MOST_LINES = 40  # Of one failure. The journal and the logs have the rest.


class Tests:
    """Reads the file that tests/python/harness/journal.py writes."""

    def __init__(self, journal: Path) -> None:
        self.total = 0
        self.outcomes: dict[str, str] = {}
        self.failures: dict[str, str] = {}
        for line in _text_of(journal).split("\n")[:-1]:  # The last is empty, or is being written.
            event = json.loads(line)
            self.total = event.get("total", self.total)
            if "test" in event:
                self.outcomes[event["test"]] = event["outcome"]
            if "text" in event:
                self.failures.setdefault(event["test"], event["text"])
        self.counts = collections.Counter(self.outcomes.values())

    def __str__(self) -> str:
        if not self.outcomes:
            return "No test has run."
        counts = {x: self.counts[x] for x in ("passed", "failed", "skipped")}
        counts["not finished"] = max(self.total - sum(counts.values()), 0)
        return f"Tests: {', '.join(f'{count} {name}' for name, count in counts.items())}."


class Report:
    def __init__(self, folder: Path, description: str) -> None:
        self.folder = folder
        self.path = folder / "report.md"
        self.journal = folder / "tests.jsonl"
        self._description = f"Begun {time.strftime('%Y-%m-%d %H:%M:%S %Z')}. {description}"
        folder.mkdir(parents=True, exist_ok=True)
        for earlier in self.journal, *folder.glob("beside-*.json"):
            earlier.unlink(missing_ok=True)

    def is_good(self, run: Run) -> bool:
        tests = Tests(self.journal)
        has_fault = tests.failures or any(x.state == State.FAILED for x in run.phases)
        return tests.counts["passed"] > 0 and not has_fault and not run.stopped_by

    def verdict(self, run: Run) -> str:
        unfinished = [x.name for x in run.phases if x.state not in (State.DONE, State.FAILED)]
        failed = [x.name for x in run.phases if x.state == State.FAILED]
        if run.stopped_by:
            extent = f"Partial: the run was stopped by {run.stopped_by.name}."
        elif not run.has_ended:
            extent = "Partial: the run is still going, or was killed."
        elif unfinished:
            extent = f"The run has ended, and these did not finish: {', '.join(unfinished)}."
        else:
            extent = "The run is complete."
        faults = f" Failed: {', '.join(failed)}." if failed else ""
        return f"{extent}{faults} {Tests(self.journal)}"

    def write(self, run: Run) -> None:
        """The file is whole at every moment."""
        draft = self.path.with_suffix(".new")
        draft.write_text("\n\n".join(self._paragraphs(run)) + "\n", "utf-8")
        draft.replace(self.path)

    def _paragraphs(self, run: Run) -> Iterator[str]:
        yield "# Spotweld's CUDA target"
        yield self._description
        yield f"**{self.verdict(run)}**"
        rows = ["| Phase | State | Seconds | Budget |", "|---|---|---|---|"]
        for x in run.phases:
            times = " | " if x.state == State.WAITING else f"{x.seconds:.0f} | {x.budget:.0f}"
            rows.append(f"| {x.name} | {x.state.value} | {times} |")
        yield "\n".join(rows)

        tests = Tests(self.journal)
        for phase in run.phases:
            log = _text_of(run.log_of(phase))
            is_unexplained = phase.state == State.FAILED and not tests.failures
            is_blocking = phase.is_needed and phase.state != State.DONE
            if log and (phase.shows_log or is_unexplained or is_blocking):
                yield f"## {phase.name.capitalize()}"
                yield _block(log, 10 * MOST_LINES if phase.shows_log else MOST_LINES)
        if begun := [test for test, outcome in tests.outcomes.items() if outcome == "started"]:
            yield "## Tests that began and did not end"
            yield _block("\n".join(begun), len(begun))
        for test, text in tests.failures.items():
            yield f"## Failed: `{test}`"
            yield _block(text, MOST_LINES)


def _text_of(path: Path) -> str:
    return path.read_text("utf-8", errors="replace") if path.exists() else ""


def _block(text: str, last_lines: int) -> str:
    return "\n".join(["````text", *text.splitlines()[-last_lines:], "````"])
