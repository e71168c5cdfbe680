"""What a user can do after `pip install`."""

import re
from pathlib import Path

import pytest


def test_it_needs_nothing_of_the_checkout_or_of_llvm(installed):
    # The extension is loaded at its first use.
    script = "import spotweld; spotweld.stats(); print(spotweld.__file__)"
    script += "; print(open('/proc/self/maps').read())"
    location, _, mapped = installed.run("python", "-c", script).partition("\n")
    assert Path(location).is_relative_to(installed.folder)
    assert "spotweld/_core" in mapped
    assert "libLLVM" not in mapped


def test_the_demo_runs(installed):
    output = installed.run("python", installed.copy_in("examples/demo.py"))
    assert output.count("matches eager") == 4
    assert len(re.findall(r"kernels: [1-9]", output)) == 4


def test_the_command_runs(installed):
    assert "explain" in installed.run("spotweld", "--help")


@pytest.mark.parametrize("order", ["spotweld triton numba", "numba triton spotweld"])
def test_three_llvms_share_a_process(installed, order):
    script = installed.copy_in("tests/package/three_compilers.py")
    assert installed.run("python", script, *order.split()).split() == order.split() * 2


def test_a_users_script_passes_mypy(installed):
    script = installed.copy_in("tests/package/typed_user.py")
    installed.run("mypy", "--strict", script)
    installed.run("python", script)
