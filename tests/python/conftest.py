import tempfile
from unittest import mock

import pytest
import torch

REWRITTEN = "agreement", "cases", "gradients", "scripting", "targets"
pytest.register_assert_rewrite(*(f"harness.{name}" for name in REWRITTEN))

from harness import targets  # noqa: E402
from harness.journal import Journal  # noqa: E402
from harness.recovery import Recovery  # noqa: E402


def pytest_addoption(parser):
    parser.addoption(
        "--target",
        choices=tuple(targets.BY_OPTION),
        default="cpu",
        help="where tensors are: on the CPU, on the emulated GPU, or on a real one",
    )
    parser.addoption(
        "--journal",
        help="run the most telling tests first, note each in this file, and skip those that it has",
    )


def pytest_configure(config):
    if path := config.getoption("--journal"):
        config.pluginmanager.register(Journal(path, is_worker=hasattr(config, "workerinput")))
    if hasattr(config, "workerinput") and config.getoption("--target") == "cuda":
        config.pluginmanager.register(Recovery())


def pytest_generate_tests(metafunc):
    on_cpu = metafunc.config.getoption("--target") == "cpu"
    if on_cpu and metafunc.definition.get_closest_marker("also_emulated"):
        metafunc.parametrize("chosen_target", ["cpu", "emulated"], indirect=True)


def pytest_collection_modifyitems(config, items):
    if "elsewhere" not in config.getoption("-m"):
        items[:] = [x for x in items if not x.get_closest_marker("elsewhere")]
    if config.getoption("--target") == "cpu":
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("on_gpu")])
        items[:] = [x for x in items if not x.get_closest_marker("on_gpu")]


@pytest.fixture(autouse=True)
def chosen_target(request):
    option = getattr(request, "param", request.config.getoption("--target"))
    if request.node.get_closest_marker("own_target"):
        option = "cpu"
    target = targets.BY_OPTION[option]()
    with mock.patch.object(targets, "current", target), target.entered():
        yield target


@pytest.fixture(autouse=True, scope="session")
def empty_disk_cache():
    """A warm cache would hide compilations from the tests that count them."""
    with tempfile.TemporaryDirectory() as empty, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPOTWELD_CACHE_DIR", empty)
        patch.delenv("SPOTWELD_CACHE_MB", raising=False)
        yield


@pytest.fixture(autouse=True, scope="session")
def no_matrix_units():
    """With AMX, PyTorch would run the bfloat16 products that tests expect in kernels."""
    with mock.patch.object(torch.cpu, "_is_amx_tile_supported", return_value=False):
        yield


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    torch.compiler.reset()
