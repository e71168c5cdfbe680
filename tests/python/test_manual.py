"""The code in the manual works, and its links lead somewhere."""

import contextlib
import re
import sys
from types import ModuleType
from unittest import mock

import pytest
import torch

import spotweld._options
from harness import manual, targets

each_page = pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    """That of a script in an empty folder. What it sets for the process is undone."""
    script = ModuleType(tmp_path.name)  # Dynamo remembers a module by its name.
    monkeypatch.setitem(sys.modules, script.__name__, script)
    monkeypatch.setattr(spotweld._options, "_process", spotweld._options._process)
    monkeypatch.chdir(tmp_path)
    threads = torch.get_num_threads()
    yield vars(script)
    torch.set_num_threads(threads)


@contextlib.contextmanager
def emulated_gpu():
    with targets.Emulated().entered(), mock.patch.object(torch.Tensor, "cuda", lambda x, *_: x):
        yield


@pytest.mark.own_target
@each_page
def test_its_code_works(page, namespace):
    namespace["__file__"] = str(page)
    if page.name != "README.md":
        namespace |= {"torch": torch, "spotweld": spotweld}
    for block in manual.blocks_of(page):
        needs_gpu = ".cuda()" in block.code and not torch.cuda.is_available()
        with emulated_gpu() if needs_gpu else contextlib.nullcontext():
            manual.check(block, namespace)


@each_page
def test_its_links_resolve(page):
    assert not manual.broken_links(page)


def test_the_readme_lists_every_page():
    readme, *pages = manual.PAGES
    assert not [
        x.name for x in pages if f"]({x.relative_to(manual.ROOT)}" not in readme.read_text()
    ]


@pytest.mark.parametrize(
    ("markdown", "complaint"),
    [
        ("```python\nassert 1 == 2, 'it ran'\n```", "it ran"),
        ("```python\nprint(1)\n```\n\n```text\n2\n```", "page.md:1 shows"),
        ("```pycon\n>>> 1 + 1\n3\n```", "Expected"),
        ("```pycon\n1 + 1\n```", "no prompt"),
        ("```console\n$ echo 1\n1\n$ echo 2\n3\n```", "but prints\n2"),
        ("```console\n$ false\n```", "page.md:1: false"),
        ("```sh\nmake test tset\n```", "no {'tset'}"),
        ("```sh\npython bench/absent.py\n```", "absent.py"),
        ("```cpp\n#pragma once\n// ...\nint never_built;\n```", "is in no"),
        ("```\nx = 1\n```", "label it"),
        ("    x = 1", "label it"),
    ],
)
def test_a_wrong_block_fails(markdown, complaint, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(markdown + "\n")
    with pytest.raises(AssertionError, match=re.escape(complaint)):
        manual.check(next(manual.blocks_of(page)), {})


def test_a_dump_may_differ_only_in_its_times(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dump.txt").write_text("== partition: 33 us\nkernel %2\n")
    page = tmp_path / "page.md"
    page.write_text("".join(f"```dump\n== partition: 5 us\nkernel %{n}\n```\n" for n in (2, 3)))
    right, wrong = manual.blocks_of(page)
    manual.check(right, {})
    with pytest.raises(AssertionError, match="is not in the dump"):
        manual.check(wrong, {})


def test_a_wrong_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# What `jit` isn't\n# A\n# A\n"
        "[a](#what-jit-isnt) [b](page.md#a-1) [c](#a-2) ![d](chart.svg) [e](https://example.org)\n\n"
        '| Table |\n|---|\n| [f](other.md) |\n\n<img src="logo.png">\n'
    )
    assert manual.broken_links(page) == ["#a-2", "chart.svg", "other.md", "logo.png"]
