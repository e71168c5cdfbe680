"""Weights are read where they lie on each call, unless the option `freeze` says otherwise."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn

import spotweld
from harness.agreement import counting
from harness.contractions import Compiled, assert_generated

pytestmark = pytest.mark.own_target
each_way = pytest.mark.parametrize("way", ["dynamo", "scripted", "exported"])
TOLERANCES = {"rtol": 1e-4, "atol": 1e-5}


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def network():
    model = nn.Sequential(
        nn.Conv2d(16, 32, 3, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Flatten(2),
        nn.Linear(64, 48),
    )
    model[1].running_mean.normal_()
    model[1].running_var.uniform_(0.5, 2)
    return model.eval()


def images(count=2):
    return torch.randn(count, 16, 8, 8)


def assert_agrees(compiled, model, x):
    torch.testing.assert_close(compiled(x), model(x), **TOLERANCES)
    assert len(compiled.tiled) >= 2


def through_data(model):
    for x in model.parameters():
        x.data.mul_(-1.5)


def through_numpy(model):
    for x in (*model.parameters(), model[1].running_var):
        x.detach().numpy()[-1] += 0.5


def by_a_fused_optimizer(model):
    for x in model.parameters():
        x.grad = torch.randn_like(x)
    torch.optim.Adam(model.parameters(), lr=0.1, fused=True).step()


def by_loading(model):
    model.load_state_dict(network().state_dict())


def by_new_memory(model):
    for x in model.parameters():
        x.data = torch.randn(x.shape[::-1]).permute(*reversed(range(x.dim()))) / 8


@each_way
@pytest.mark.parametrize("winograd", [False, True])
def test_any_change_to_a_weight_is_seen_by_the_next_call(winograd, way):
    model, x = network(), images(32 if winograd else 2)
    compiled = Compiled(way, model, [x], winograd=winograd)
    for change in through_data, through_numpy, by_a_fused_optimizer, by_loading, by_new_memory:
        for _ in range(2):
            before = compiled.unobserved(x)
        change(model)
        after = compiled.unobserved(x)
        assert not torch.allclose(after, before), change.__name__
        torch.testing.assert_close(after, model(x), rtol=1e-4, atol=1e-4, msg=change.__name__)
        assert torch.equal(compiled(x), after) and compiled.tiled


@each_way
@pytest.mark.parametrize("freeze", [False, True])
def test_a_parameter_that_is_replaced_is_seen(freeze, way):
    model, x = network(), images()
    compiled = Compiled(way, model, [x], freeze=freeze)
    owner = model if way == "dynamo" else compiled.function
    for _ in range(4):  # The allocator hands the addresses of freed weights out again.
        for _ in range(2):
            torch.testing.assert_close(compiled.unobserved(x), model(x), **TOLERANCES)
        for name in "0", "4":
            weight = nn.Parameter(torch.randn_like(getattr(model, name).weight) / 8)
            getattr(owner, name).weight = getattr(model, name).weight = weight
    assert_agrees(compiled, model, x)


@each_way
@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.long)], ids=str
)
def test_freezing_keeps_the_results(dtype, way):
    assert_generated(network().to(dtype), images().to(dtype), way=way, roundings=4, freeze=True)


@each_way
def test_freezing_computes_once_what_depends_on_weights_alone(way):
    class Scaled(nn.Linear):
        def forward(self, x):
            return x @ (self.weight / self.weight.norm(dim=1, keepdim=True)).t() + self.bias

    model, x = Scaled(64, 48).eval(), torch.randn(37, 64)
    compiled = Compiled("traced" if way == "scripted" else way, model, [x], freeze=True)
    for _ in range(2):
        torch.testing.assert_close(compiled(x), model(x))
    assert compiled.counts["launched"] == 1, str(compiled)


@each_way
def test_freezing_does_not_take_an_input_for_a_weight(way):
    model, x = network(), images()
    compiled = Compiled(way, model, [x], freeze=True)
    for _ in range(3):
        assert_agrees(compiled, model, x.normal_())


def test_freezing_with_winograd():
    model = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()).eval()
    x = torch.randn(2, 64, 28, 28)
    direct = assert_generated(model, x, freeze=True, roundings=4)
    fast = assert_generated(model, x, freeze=True, winograd=True, roundings=25)
    flops = [max(kernel.flops for kernel in each.explanation.kernels) for each in (fast, direct)]
    assert flops[0] < flops[1] / 2


def test_frozen_weights_serve_other_batch_sizes():
    model = network()
    compiled = Compiled("scripted", model, (), freeze=True)
    for count in 1, 5, 2, 40, 1:
        assert_agrees(compiled, model, images(count))


def frozen_caller():
    return torch.compile(lambda m, x: m(x), backend="spotweld", options={"freeze": True})


def test_two_models_that_share_a_graph_keep_their_own_frozen_weights():
    models, x, call = [network(), network()], images(), frozen_caller()
    for model in models * 2:
        with counting() as counts:
            torch.testing.assert_close(call(model, x), model(x), **TOLERANCES)
        assert counts["launched"] and not counts["fallbacks"]


def test_a_model_at_a_freed_models_addresses_has_its_own_frozen_weights():
    x, call, model = images(), frozen_caller(), network()
    memory = {name: value.numpy() for name, value in model.state_dict().items()}
    for _ in range(3):
        for name, value in network().state_dict().items():
            memory[name][...] = value.numpy()
        state = {name: torch.from_numpy(array) for name, array in memory.items()}
        model.load_state_dict(state, assign=True)
        with counting() as counts:
            torch.testing.assert_close(call(model, x), model(x), **TOLERANCES)
        assert counts["launched"] and not counts["fallbacks"]


@each_way
def test_freezing_keeps_no_weight_alive(way):
    model, x = network(), images()
    compiled = Compiled(way, model, [x], freeze=True)
    assert_agrees(compiled, model, x)
    storage = weakref.ref(model[4].weight.untyped_storage())
    model[4].weight.data = torch.randn(48, 64) / 8
    gc.collect()
    assert storage() is None
    assert_agrees(compiled, model, x)


@pytest.mark.parametrize("way", ["dynamo", "scripted"])
def test_a_frozen_model_in_training_still_gets_gradients_and_statistics(way):
    model, x = network().train(), images()
    twin = copy.deepcopy(model)
    compiled = Compiled(way, model, [x], freeze=True)
    with torch.enable_grad():
        for program in (compiled, twin) * 2:
            program(x).square().mean().backward()
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), **TOLERANCES)
    gradients = ([x.grad for x in each.parameters()] for each in (model, twin))
    torch.testing.assert_close(*gradients, **TOLERANCES)


def test_a_buffer_that_the_model_writes_is_not_frozen():
    class Accumulating(nn.Linear):
        def __init__(self):
            super().__init__(64, 48)
            self.register_buffer("total", torch.zeros(48, 64))

        def forward(self, x):
            self.total += self.weight
            return x @ self.total.t()

    model, x = Accumulating(), torch.randn(37, 64)
    twin = copy.deepcopy(model)
    compiled = torch.compile(model, backend=spotweld.backend, options={"freeze": True})
    with counting() as counts:
        for _ in range(3):
            torch.testing.assert_close(compiled(x), twin(x), **TOLERANCES)
    assert counts["launched"] and not counts["fallbacks"]
