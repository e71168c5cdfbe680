"""Machine code that outlives the process. tests/cpp/runtime has the faults that files can have."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import spotweld
from harness.agreement import counting

# The float64 pow calls the C library, which each process has at another address.
PROGRAM = """
import json, torch, spotweld

def f(x, y):
    return (x.ceil() * x).softmax(0), y.pow(y.cosh()).sum(1) + 1

args = torch.randn(9, 40), torch.rand(5, 7, dtype=torch.float64)
torch.testing.assert_close(torch.compile(f, backend="spotweld")(*args), f(*args))
print(json.dumps(spotweld.stats()))
"""


def files_in(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def test_a_second_process_compiles_only_what_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("SPOTWELD_CACHE_DIR", str(tmp_path))

    def run():
        package_root = str(Path(spotweld.__file__).parents[1])
        environment = os.environ | {"PYTHONPATH": package_root}
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        stats = json.loads(done.stdout)
        return stats["compiled"], stats["loaded"], stats["launched"]

    assert run() == (2, 0, 2)
    entry, _ = files_in(tmp_path)
    whole = entry.read_bytes()
    entry.write_bytes(whole[: len(whole) // 2])
    with counting() as grown:
        exec(PROGRAM, {"__name__": __name__})
    assert (grown["compiled"], grown["loaded"]) == (1, 1)
    assert run() == (0, 2, 2)


_lengths = itertools.count(1)


def compile_a_new_kernel():
    length = next(_lengths)

    def f(x):
        for _ in range(length):
            x = x.ceil().neg().trunc()
        return x

    x = torch.randn(7)
    with counting() as grown:
        assert torch.equal(torch.compile(f, backend="spotweld")(x), f(x))
    assert grown["compiled"] == 1


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({}, "home/.cache/spotweld"),
        ({"XDG_CACHE_HOME": "xdg"}, "xdg/spotweld"),
        ({"XDG_CACHE_HOME": "xdg", "SPOTWELD_CACHE_DIR": "a b/é"}, "a b/é"),
    ],
)
def test_where_the_cache_is(tmp_path, monkeypatch, variables, place):
    monkeypatch.delenv("SPOTWELD_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    for name, value in ({"HOME": "home"} | variables).items():
        monkeypatch.setenv(name, str(tmp_path / value))
    compile_a_new_kernel()
    (entry,) = files_in(tmp_path)
    assert entry.parents[2] == tmp_path / place


def test_a_size_of_zero_turns_it_off(tmp_path, monkeypatch):
    monkeypatch.setenv("SPOTWELD_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("SPOTWELD_CACHE_MB", "0")
    compile_a_new_kernel()
    assert not list(tmp_path.iterdir())


def test_a_place_that_cannot_be_made_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SPOTWELD_CACHE_DIR", str(tmp_path / "file" / "cache"))
    compile_a_new_kernel()
