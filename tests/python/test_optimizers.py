"""`torch.compile(optimizer.step)`, and the foreach ops that it is made of."""

import copy

import pytest
import torch
from torch import optim

import spotweld
from harness.agreement import assert_matches_eager, counting
from harness.older_torch import skip_if_older
from spotweld._explain.explainer import Explainer

SHAPES = [(33, 17), (17,), (5, 4, 3, 3), (40,)]
OPTIMIZERS = {
    "sgd": (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    "adamw": (optim.AdamW, {}),
    "amsgrad": (optim.Adam, {"amsgrad": True, "weight_decay": 0.1, "maximize": True}),
    "rmsprop": (optim.RMSprop, {"momentum": 0.5, "centered": True}),
}
RARER = {
    name.lower(): (getattr(optim, name), {})
    for name in ["Adadelta", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "Rprop"]
}
CASES = [
    *(pytest.param(*case, id=name) for name, case in OPTIMIZERS.items()),
    *(pytest.param(*case, id=name, marks=pytest.mark.long) for name, case in RARER.items()),
]


def parameters(shapes):
    return [torch.nn.Parameter(torch.randn(shape)) for shape in shapes]


def give_gradients(*lists):
    for twins in zip(*lists, strict=True):
        gradient = torch.randn_like(twins[0])
        for parameter in twins:
            parameter.grad = gradient.clone()


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize(("kind", "settings"), CASES)
def test_steps_follow_eagers_in_one_sweep_of_each_parameter(kind, settings, foreach):
    ours = parameters(SHAPES)
    eagers = copy.deepcopy(ours)
    optimizer, reference = (kind(x, lr=0.01, foreach=foreach, **settings) for x in (ours, eagers))
    explainer = Explainer()
    step = torch.compile(optimizer.step, backend=explainer)
    for _ in range(4):
        explainer.explanation = spotweld.Explanation()
        give_gradients(ours, eagers)
        step()
        reference.step()
    torch.testing.assert_close(ours, eagers)
    torch.testing.assert_close(optimizer.state_dict()["state"], reference.state_dict()["state"])

    explanation = explainer.explanation
    assert not explanation.fallbacks, str(explanation)
    sweeps = [kernel for kernel in explanation.kernels if "axis" in kernel.ir]
    assert len(sweeps) == len(SHAPES), str(explanation)


def test_parameters_share_their_code_and_a_new_learning_rate_compiles_nothing():
    def counts_for(shapes):
        torch.compiler.reset()
        weights = parameters(shapes)
        optimizer = optim.Adam(weights, lr=torch.tensor(0.01), foreach=False)
        step = torch.compile(optimizer.step, backend="spotweld", options={"strict": True})
        give_gradients(weights)
        with counting() as first:
            step()
        optimizer.param_groups[0]["lr"].mul_(0.5)
        with counting() as later:
            step()
        assert later["planned"] == 0 and later["launched"] == 2 * len(shapes)
        return first

    counts_for([(8, 9)])
    assert counts_for([(n, 7) for n in range(20, 26)])["compiled"] == 0


@skip_if_older("a Dynamo that captures get_total_norm")
@pytest.mark.parametrize("foreach", [False, True])
def test_gradients_are_clipped_in_kernels(foreach):
    def clip(*gradients):
        norm = torch.nn.utils.get_total_norm(gradients, foreach=foreach)
        torch._foreach_mul_(gradients, (0.5 / (norm + 1e-6)).clamp(max=1))
        return norm

    assert_matches_eager(clip, *map(torch.randn, SHAPES))


def test_foreach_ops_treat_their_tensors_one_after_another():
    def program(x, y, counts):
        torch._foreach_add_([x, x.t(), y], [y[0], y[1], 2 * y], alpha=3)
        torch._foreach_mul_([y, counts], [0.5, 2])
        return torch._foreach_div([counts, y.half()], 4), torch._foreach_norm([x, y], 1)

    assert_matches_eager(program, torch.randn(3, 3), torch.randn(3), torch.arange(4))
