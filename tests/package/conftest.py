"""Installs Spotweld as users do, into clean environments outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
[OLDEST] = re.findall(r'"torch>=([\d.]+)"', (ROOT / "pyproject.toml").read_text())
TORCH = {"oldest": f"torch=={OLDEST}.*", "newest": "torch"}
COMPANIONS = "transformers", "numba", "mypy"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv/bin"
        self.variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")

    def add(self, *requirements):
        """With uv, which links PyTorch's gigabytes where pip would copy them."""
        uv = sys.executable, "-m", "uv", "pip", "install", "--python", self.bin / "python"
        run(*uv, *requirements, cwd=self.folder)

    def pip_install(self, source):
        """A build's commands are made to match build/dev's, so that ccache has their results."""
        variables = {"CXX": "c++", "SKBUILD_BUILD_DIR": "build/wheel"} | self.variables
        variables |= dict.fromkeys(("TMPDIR", "CCACHE_BASEDIR"), str(self.folder))
        run(self.bin / "pip", "install", source, cwd=self.folder, env=variables)

    def run(self, program, *args):
        """With no compiler on the PATH, and no machine code from an earlier run."""
        variables = self.variables | {"PATH": str(self.bin), "SPOTWELD_CACHE_MB": "0"}
        return run(self.bin / program, *args, cwd=self.folder, env=variables)

    def copy_in(self, path):
        return shutil.copy(ROOT / path, self.folder)


@pytest.fixture(scope="session")
def wheel():
    wheels = list(ROOT.glob("dist/spotweld-*.whl"))
    assert len(wheels) == 1, "run `make wheel` first"
    return wheels[0]


@pytest.fixture(scope="session")
def git():
    return f"git+{ROOT.as_uri()}@{run('git', 'rev-parse', 'HEAD', cwd=ROOT).strip()}"


@pytest.fixture(
    scope="session",
    params=[(source, torch) for source in ("wheel", "git") for torch in TORCH],
    ids="-".join,
)
def installed(request, tmp_path_factory):
    source, torch = request.param
    environment = Environment(tmp_path_factory.mktemp(f"{source}-{torch}"))
    environment.add("pip", TORCH[torch], *COMPANIONS)
    environment.pip_install(request.getfixturevalue(source))
    yield environment
    shutil.rmtree(environment.folder)
