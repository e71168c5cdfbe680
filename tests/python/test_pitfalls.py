import pytest
import torch

import spotweld
from harness.agreement import assert_same_values, counting
from harness.pitfalls import CASES
from spotweld import sparse
from spotweld._explain.explainer import Explainer


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("sparse_")])
def test_dense_case_agrees_with_eager_and_runs_in_kernels(name):
    (function, args), (_, eager_args) = CASES[name](), CASES[name]()
    explainer = Explainer()
    with spotweld.config(strict=True):
        got = torch.compile(function, backend=explainer, fullgraph=True)(*args)

    assert_same_values((got, args), (function(*eager_args), eager_args))
    explanation = explainer.explanation
    assert explanation.kernels
    assert not explanation.fallbacks


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("sparse_")])
def test_sparse_case_agrees_with_eager_and_runs_in_kernels(name):
    """Dynamo makes no graph of sparse tensors, so only `install` brings them to Spotweld."""
    function, args = CASES[name]()
    want = function(*args)
    sparse.install()
    try:
        with counting() as grown:
            got = torch.compile(function, backend="spotweld")(*args)
    finally:
        sparse.uninstall()

    assert_same_values(got, want)
    assert grown["launched"] > 0
