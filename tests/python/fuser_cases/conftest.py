import pytest

from harness.cases import Target


@pytest.fixture
def target(chosen_target):
    return Target(chosen_target)
