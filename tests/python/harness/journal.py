"""The plugin behind `--journal`, for runs that may be stopped at any moment.

The file gets one line of JSON for each event: {"total": n} after collection, and
{"test": id, "outcome": ...} when a test starts and when it ends. A failure has a "text".
"""

import collections
import json
from pathlib import Path

import pytest

# What no emulator can show, and then what is particular to the build.
FIRST_FILES = "test_hardware.py", "test_cuda_only.py"


def most_telling_first(items):
    """Then come the tests that were picked to cover the CUDA target, and then the others. Within
    each of those, files take turns, and so do a file's functions."""
    seen = collections.Counter()

    def turn_in(*group):
        seen[group] += 1
        return seen[group]

    def rank(item):
        if item.path.name in FIRST_FILES:
            return FIRST_FILES.index(item.path.name)
        is_picked = any(map(item.get_closest_marker, ("also_emulated", "on_gpu")))
        return len(FIRST_FILES) + (not is_picked and item.path.name != "test_gpu.py")

    items = sorted(items, key=lambda x: turn_in(x.path, x.name.partition("[")[0]))
    return sorted(items, key=lambda x: (rank(x), turn_in(x.path, rank(x))))


class Journal:
    def __init__(self, path, is_worker):
        self._path, self._is_worker = Path(path), is_worker
        self._ended = set()
        self._outcomes = {}
        # Workers must agree on what is left, so they get it from the process that started them.
        if not is_worker and self._path.exists():
            events = map(json.loads, self._path.read_text().split("\n")[:-1])
            self._ended = {x["test"] for x in events if x.get("outcome", "started") != "started"}

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node):
        node.workerinput["ended"] = list(self._ended)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config, items):
        ended = set(config.workerinput["ended"]) if self._is_worker else self._ended
        items[:] = [x for x in most_telling_first(items) if x.nodeid not in ended]
        self._note(total=len(items) + len(ended))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids):
        self._note(total=len(ids) + len(self._ended))

    def pytest_collectreport(self, report):
        if report.failed:
            self._note(test=report.nodeid, outcome="failed", text=report.longreprtext)

    def pytest_runtest_logstart(self, nodeid):
        self._note(test=nodeid, outcome="started")

    def pytest_runtest_logreport(self, report):
        """A test has passed only after its teardown, which is where a GPU's faults show."""
        if report.failed:
            self._outcomes[report.nodeid] = "failed"
            self._note(test=report.nodeid, outcome="failed", text=report.longreprtext)
        elif report.skipped:
            self._outcomes[report.nodeid] = "skipped"
        if report.when == "teardown" and self._outcomes.get(report.nodeid) != "failed":
            self._note(test=report.nodeid, outcome=self._outcomes.get(report.nodeid, "passed"))

    def _note(self, **event):
        if not self._is_worker:
            with self._path.open("a") as file:
                file.write(json.dumps(event) + "\n")
