"""Reads the pages of the manual, and checks their links and their blocks of code.

| A block in             | Is                                                                      |
| python                 | Run. A text block right after it is what it must print.                 |
|                        | One that starts with a line like `# name.py` is only saved, as that.    |
| pycon                  | Run by doctest.                                                         |
| console                | Run by the shell, a `$` line at a time, with the output that is shown.  |
| sh                     | Not run, as it builds or installs. Its make targets and files exist.    |
| c, cpp, cmake          | An excerpt of a file that is built. A comment of `...` marks a gap.     |
| spotweld               | A graph's text, which is parsed and planned.                            |
| dump                   | An excerpt of the `dump.txt` that a command wrote, but for its times.   |
| text                   | Not code.                                                               |

A page's blocks run in order, in one namespace and folder. In output, `...` stands for anything.
"""

import contextlib
import doctest
import functools
import io
import itertools
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from spotweld import _core

ROOT = Path(__file__).parents[3]
PAGES = [
    *(ROOT / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
]
FOLDERS = "bench/", "docs/", "examples/", "scripts/", "src/", "tests/", "tools/", ".ci/"


class Block(NamedTuple):
    page: Path
    line: int  # Of the opening fence, from 1.
    language: str
    code: str
    output: str | None

    @property
    def place(self):
        return f"{self.page.name}:{self.line}"


def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks_of(page):
    tokens = _tokens(page)
    for token, after in zip(tokens, [*tokens[1:], None], strict=True):
        if token.type in ("fence", "code_block"):
            output = after.content if after and after.info == "text" else None
            yield Block(page, token.map[0] + 1, token.info, token.content, output)


def anchors_of(page):
    """As GitHub names them."""
    tokens, anchors = _tokens(page), set()
    for token, inline in itertools.pairwise(tokens):
        if token.type == "heading_open":
            title = "".join(child.content for child in inline.children)
            name = anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            repeats = 0
            while anchor in anchors:
                anchor = f"{name}-{(repeats := repeats + 1)}"
            anchors.add(anchor)
    return anchors


def broken_links(page):
    broken = []
    for token in (x for parent in _tokens(page) for x in (parent, *(parent.children or ()))):
        links = [token.attrs[name] for name in ("href", "src") if name in token.attrs]
        if token.type.startswith("html"):
            links += re.findall(r'(?:href|src|srcset)="([^"]*)"', token.content)
        for link in links:
            scheme, _, path, _, anchor = urlsplit(link)
            target = page.parent / unquote(path) if path else page
            resolves = target.exists() and (not anchor or anchor in anchors_of(target))
            if not (scheme or resolves):
                broken.append(link)
    return broken


def check(block, namespace):
    """Raises if the block is wrong. Files are made in the current folder."""
    assert block.language in CHECKS, f"{block.place}: label it as one of {', '.join(CHECKS)}"
    CHECKS[block.language](block, namespace)


def _assert_shown(block, shown, printed):
    same = doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)
    assert same, f"{block.place} shows\n{shown}\nbut prints\n{printed}"


def _run_python(block, namespace):
    if name := re.match(r"# (\w+\.py)\n", block.code):
        Path(name[1]).write_text(block.code)
        return
    # At its own lines, so that tracebacks and TorchScript find the source.
    code = compile("\n" * block.line + block.code, block.page, "exec")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, namespace)
    if block.output is not None:
        _assert_shown(block, block.output, printed.getvalue())


def _run_session(block, namespace):
    test = doctest.DocTestParser().get_doctest(block.code, {}, block.place, block.page, block.line)
    assert test.examples, f"{block.place} has no prompt"
    test.globs, report = namespace, io.StringIO()
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    assert not runner.run(test, out=report.write, clear_globs=False).failed, report.getvalue()


@functools.cache
def _installed():
    prefix = tempfile.TemporaryDirectory()
    install = ["cmake", "--install", ROOT / "build/dev", "--prefix", prefix.name]
    subprocess.run(install, check=True, capture_output=True)
    return prefix


def _run_commands(block, _):
    commands = re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block.code)
    assert commands, f"{block.place} has no prompt"
    # This checkout's `spotweld`, whichever is installed.
    main = "import sys, spotweld._cli as cli; sys.exit(cli.main())"
    prelude = f'spotweld() {{ {shlex.join([sys.executable, "-c", main])} "$@"; }}\n'
    path = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"]))
    variables = os.environ | {"PYTHONPATH": str(ROOT / "python"), "SPOTWELD": str(ROOT)}
    if "$PREFIX" in block.code or "spotweld-run " in block.code:
        variables["PREFIX"] = prefix = _installed().name
        path = os.pathsep.join((f"{prefix}/bin", path))
    variables["PATH"] = path
    for command, shown in commands:
        done = subprocess.run(
            prelude + command, shell=True, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{block.place}: {command}\n{done.stdout}{done.stderr}"
        _assert_shown(block, shown, done.stdout)


def _check_names(block, _):
    targets = re.findall(r"(?m)^([\w -]+):(?!=)", (ROOT / "Makefile").read_text())
    for line in block.code.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        assert words[:1] != ["spotweld"], f"{block.place} can be run: make it a console block"
        if words[:1] == ["make"]:
            missing = {x for x in words[1:] if "=" not in x} - set(" ".join(targets).split())
        else:
            missing = {x for x in words if x.startswith(FOLDERS) and not (ROOT / x).exists()}
        assert not missing, f"{block.place}: there is no {missing}"


def _plan_graph(block, _):
    assert _core.Graph.parse(block.code.encode()).report(None, _core.Options())


def _find_in_dump(block, _):
    shown, dumped = (
        re.sub(r"\d+ us\n", "\n", x) for x in (block.code, Path("dump.txt").read_text())
    )
    assert shown in dumped, f"{block.place} is not in the dump:\n{dumped}"


def _squeezed(code):
    return "".join(code.split())


@functools.cache
def _sources(*patterns):
    folders = "src", "include", "examples", "tests"
    paths = (x for folder in folders for name in patterns for x in (ROOT / folder).rglob(name))
    return [_squeezed(path.read_text()) for path in paths]


def _excerpt_of(*patterns):
    def check(block, _):
        pieces = re.split(r"(?m)^\s*(?://|#) \.\.\.$", block.code)
        pattern = ".*".join(re.escape(_squeezed(piece)) for piece in pieces)
        found = any(re.search(pattern, source) for source in _sources(*patterns))
        assert found, f"{block.place} is in no {' or '.join(patterns)} file"

    return check


CHECKS = {
    "python": _run_python,
    "pycon": _run_session,
    "console": _run_commands,
    "sh": _check_names,
    "c": _excerpt_of("*.c"),
    "cpp": _excerpt_of("*.cpp", "*.h"),
    "cmake": _excerpt_of("CMakeLists.txt"),
    "spotweld": _plan_graph,
    "dump": _find_in_dump,
    "text": lambda block, namespace: None,
}
