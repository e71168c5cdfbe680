import pytest
import torch

pytest.register_assert_rewrite("agreement")


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    torch.compiler.reset()
