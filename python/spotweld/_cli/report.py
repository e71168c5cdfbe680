"""What a command has to say when it ends."""

from typing import Any, NamedTuple


class Report(NamedTuple):
    text: str
    data: dict[str, Any]  # For --json.
    passed: bool = True
