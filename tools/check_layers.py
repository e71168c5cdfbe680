#!/usr/bin/env python3
"""Finds includes that the map in src/CMakeLists.txt forbids, and cycles among Python's imports."""

import ast
import graphlib
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
MAP = "src/CMakeLists.txt"

Uses = dict[str, set[str]]


def cycles_in(uses: Uses) -> list[str]:
    """One, if there are any."""
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        return [f"a cycle: {' uses '.join(reversed(error.args[1]))}"]
    return []


def include_faults(root: Path) -> list[str]:
    calls = re.findall(r"^\s*spotweld_folder\(([\w\s/]+)\)", (root / MAP).read_text("utf-8"), re.M)
    links = {folder: set(linked) for folder, *linked in map(str.split, calls)}
    if cycles := cycles_in(links):
        return cycles
    reach: Uses = {}
    for folder in graphlib.TopologicalSorter(links).static_order():
        reach[folder] = {folder}.union(*(reach[each] for each in links.get(folder, ())))

    def folder_of(path: str) -> str | None:
        return next((folder for folder in links if path.startswith(f"{folder}/")), None)

    faults = []
    for path in sorted(p for p in (root / "src/spotweld").glob("*/**/*") if p.is_file()):
        name = path.relative_to(root).as_posix()
        folder = folder_of(name.removeprefix("src/spotweld/"))
        if folder is None:
            faults.append(f"{name}: {MAP} does not list its folder")
            continue
        for number, line in enumerate(path.read_text("utf-8").split("\n"), 1):
            match = re.match(r'\s*#\s*include ["<](?:spotweld/(\w+/.*)|(bindings|\.\.)/)', line)
            used = match and (match[2] or folder_of(match[1]) or match[1].split("/")[0])
            if used and used not in reach[folder]:
                faults.append(f"{name}:{number}: {MAP} does not let {folder}/ use {used}/")
    return faults


def import_faults(root: Path) -> list[str]:
    """An import inside a function counts too: it hides a cycle, and does not remove it."""
    files = {
        ".".join(path.relative_to(root / "python").with_suffix("").parts): path
        for path in sorted((root / "python").rglob("*.py*"))
        if path.suffix in (".py", ".pyi")
    }
    modules = {name.removesuffix(".__init__") for name in files}
    uses: Uses = {module: set() for module in modules}
    for name, path in files.items():
        used = uses[name.removesuffix(".__init__")]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                used.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                package = name.split(".")[: -node.level] if node.level else []
                source = ".".join(filter(None, [*package, node.module]))
                members = (f"{source}.{alias.name}" for alias in node.names)
                used.update(member if member in modules else source for member in members)
    return cycles_in(uses)


def main() -> int:
    faults = include_faults(ROOT) + import_faults(ROOT)
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
