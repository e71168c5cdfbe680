import copy
import runpy
from pathlib import Path

import pytest
import torch

from harness.agreement import counting
from harness.older_torch import skip_if_older
from spotweld._explain.explainer import Explainer

EXAMPLE = Path(__file__).parents[2] / "examples" / "gradient_penalty.py"


@skip_if_older("the second derivative of grid_sample")
def test_the_example_learns_as_eager_does_with_sampling_in_kernels():
    example = runpy.run_path(str(EXAMPLE))
    critic, train = example["Critic"](), example["train"]
    twin, explainer = copy.deepcopy(critic), Explainer()
    with counting() as grown:
        losses = train(critic, torch.compile(critic, backend=explainer, fullgraph=True), 4)

    assert losses == pytest.approx(train(twin, twin, 4), rel=1e-3, abs=1e-3)
    assert losses[-1] < losses[0]
    explanation = explainer.explanation
    assert not explanation.fallbacks
    assert any("grid_sampler" in kernel.ops for kernel in explanation.kernels)
    assert grown["fallbacks"] == 0
