"""A model is one plan, which an exported program replays and `explain` describes."""

import inspect
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import spotweld
from harness import scripting
from harness.agreement import counting
from harness.contractions import aten_kernels

pytestmark = pytest.mark.own_target


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(64, 256), nn.Linear(256, 64)

    def forward(self, x):
        return x + self.down(F.gelu(self.up(x)))


def stack(depth=2):
    return nn.Sequential(*(Block() for _ in range(depth))).eval()


def exported(model, *args, **settings):
    return spotweld.jit(torch.export.export(model, args, **settings))


def program_of(way, model, x):
    if way == "dynamo":
        return torch.compile(model, backend="spotweld")
    return exported(model, x) if way == "exported" else spotweld.jit(scripting.script(model))


@pytest.mark.parametrize("way", ["dynamo", "scripted", "exported"])
def test_a_model_is_one_plan_whose_like_layers_share_their_code(way):
    model, x = stack(6), torch.randn(37, 64)
    program = program_of(way, model, x)
    with counting() as counts:
        torch.testing.assert_close(program(x), model(x))
    assert (counts["planned"], counts["launched"], counts["fallbacks"]) == (1, 12, 0)
    assert counts["compiled"] + counts["loaded"] <= 6
    assert not aten_kernels(lambda: program(x))


def calls_during(function, *args):
    """How many functions, of Python or of C, Python enters."""
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")


def test_calling_an_exported_program_runs_no_python_for_each_op():
    class Sines(nn.Linear):
        def forward(self, x):
            for _ in range(self.steps):
                x = F.linear(x, self.weight).sin()
            return x

    counts, x = [], torch.randn(37, 64)
    for steps in 1, 20:
        model = Sines(64, 64)
        model.steps = steps
        program = exported(model, x)
        for _ in range(2):
            torch.testing.assert_close(program(x), model(x))
        counts.append(calls_during(program, x))
    assert counts[0] == counts[1] < 40


def warm(program, *args):
    for _ in range(3):
        program(*args)
    return program


def test_a_replayed_program_still_checks_its_inputs():
    model, x = stack(), torch.randn(37, 64)
    rows = torch.export.Dim("rows", min=2, max=50)
    program = warm(exported(model, x, dynamic_shapes=[{0: rows}]), x)
    for _ in range(2):
        for wrong in [torch.randn(51, 64)], [torch.randn(37, 63)], [x.double()], [x, x], [], [1.0]:
            with pytest.raises(
                (RuntimeError, AssertionError, ValueError, TypeError, AttributeError)
            ):
                program(*wrong)
        for right in torch.randn(50, 64), torch.randn(64, 37).t(), x:
            with counting() as counts:
                torch.testing.assert_close(program(right), model(right))
            assert counts["launched"] and not counts["fallbacks"]


def test_each_replay_gives_new_results():
    model, (x, y) = stack(), torch.randn(2, 37, 64)
    program = warm(exported(model, x), x)
    torch.testing.assert_close([program(x), program(y)], [model(x), model(y)])


def test_a_replay_tells_arguments_that_alias_from_those_that_do_not():
    class Updating(Block):
        def forward(self, x, y):
            x.mul_(2)
            return {"sum": self.up(x + y), "same": x, "view": y[1:]}

    model, (x, y) = Updating(), torch.randn(2, 37, 64)
    program = exported(model, x.clone(), y.clone())
    for aliases in False, False, True, True, False:
        outcomes = []
        for each in program, model:
            first = x.clone()
            second = first if aliases else y.clone()
            outcomes.append(each(first, second))
            assert outcomes[-1]["same"] is first
            assert outcomes[-1]["view"].data_ptr() == second[1:].data_ptr()
        torch.testing.assert_close(*outcomes)


def test_a_replay_follows_the_gradient_mode_and_autocast():
    model, x = stack(), torch.randn(37, 64)
    program = warm(exported(model, x), x)
    with torch.enable_grad():
        weights = list(model.parameters())
        got, want = (torch.autograd.grad(f(x).mean(), weights) for f in (program, model))
    torch.testing.assert_close(got, want)
    assert not program(x).requires_grad
    with torch.inference_mode():
        assert program(x).is_inference()
    layer = warm(exported(model[0].up, x), x)
    with torch.autocast("cpu"):
        torch.testing.assert_close(layer(x), model[0].up(x))
    torch.testing.assert_close(layer(x), model[0].up(x))


def test_a_replay_draws_new_numbers_and_updates_buffers():
    model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.Dropout()).train()
    x = torch.randn(37, 64)
    program = warm(exported(model, x), x)
    assert not torch.equal(program(x), program(x))
    assert program.state_dict()["1.num_batches_tracked"] == 5


def test_a_hook_that_is_added_later_runs():
    model, x = stack(), torch.randn(37, 64)
    program = warm(exported(model, x), x)
    with program.register_forward_hook(lambda module, args, y: y * 2):
        torch.testing.assert_close(program(x), model(x) * 2)
    torch.testing.assert_close(program(x), model(x))


@pytest.mark.parametrize("way", ["dynamo", "scripted", "exported"])
def test_explain_gives_each_kernels_module_and_source_line(way):
    model, x = stack(), torch.randn(37, 64)
    kernels = spotweld.explain(model if way == "dynamo" else program_of(way, model, x), x).kernels
    assert [kernel.module for kernel in kernels] == ["0.up", "0.down", "1.up", "1.down"]
    line = inspect.getsourcelines(Block.forward)[1] + 1
    # TorchScript tells only the innermost line.
    place = "linear.py:" if way == "scripted" else f"test_whole_models.py:{line}"
    assert all(kernel.location.startswith(place) for kernel in kernels)
    assert {kernel.flops for kernel in kernels} == {2 * 37 * 64 * 256}
    assert not any(kernel.measurement for kernel in kernels)


@pytest.fixture
def one_thread():
    """On a busy machine, a kernel's time would be that of waiting for its other threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize("way", ["dynamo", "exported"])
def test_explain_measures_each_kernel(way):
    model = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 16)).eval()
    x = torch.randn(256, 512)
    program = model if way == "dynamo" else exported(model, x)
    explanation = spotweld.explain(program, x, measure=True)
    large, small = (kernel.measurement for kernel in explanation.kernels)
    assert large.seconds > small.seconds > 0
    assert large.share + small.share == pytest.approx(1)
    assert large.arithmetic > 0 and large.bandwidth > 0
    slowest = explanation.table().splitlines()[0]
    assert "of peak" in slowest and "linear, relu" in slowest and slowest in str(explanation)


def test_explain_measures_only_on_the_cpu():
    with pytest.raises(ValueError, match="only on the CPU"):
        spotweld.explain(stack(), torch.randn(37, 64), target="cuda", measure=True)
