"""Models load from .pt2 files and run in the library, which has no PyTorch to fall back on."""

import collections
import concurrent.futures
import dataclasses

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

from harness.deployed import Failed, Loaded, assert_near, run_natively, save, tensors_in

pytestmark = pytest.mark.own_target
either_form = pytest.mark.parametrize("decomposed", [False, True], ids=["plain", "decomposed"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt2"


def convolutions():
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)
    return nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(128, 5)).eval()


@either_form
@pytest.mark.parametrize("format", [torch.contiguous_format, torch.channels_last])
def test_a_convolutional_network_agrees_with_eager(path, decomposed, format):
    model, x = convolutions().to(memory_format=format), torch.randn(2, 3, 8, 8)
    save(model, path, [x.contiguous(memory_format=format)], decomposed=decomposed)
    assert_near(Loaded(path)(x), model(x))


@either_form
def test_a_transformer_takes_any_batch_and_length(path, decomposed):
    model = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    shapes = [{0: Dim("batch"), 1: Dim("length")}]
    save(model, path, [torch.randn(2, 5, 16)], decomposed=decomposed, dynamic_shapes=shapes)
    loaded = Loaded(path)
    for x in torch.randn(2, 5, 16), torch.randn(1, 33, 16), torch.randn(7, 2, 16):
        assert_near(loaded(x), model(x))


Pair = collections.namedtuple("Pair", "low high")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_load.Pair")


@dataclasses.dataclass
class Batch:
    image: torch.Tensor
    label: torch.Tensor


torch.export.register_dataclass(Batch, serialized_type_name="test_load.Batch")


class Nested(nn.Module):
    def forward(self, x, more, batch, times, *, scale, nothing=None):
        y = x * times * scale + more["a"][0] + more["a"][1].low + batch.image
        return {"y": y, "rest": (Pair(y.min(), batch.label + 1), None, x.shape[0], "text")}


@pytest.mark.parametrize("strict", [False, True])
def test_nested_inputs_and_outputs_have_pythons_names(path, strict):
    a, b, c, d, e = torch.randn(5, 3).clone().unbind()
    args = a, {"a": [b, Pair(c, d)]}, Batch(e, torch.tensor(4)), 2
    kwargs = {"scale": torch.tensor(0.5), "nothing": None}
    loaded = Loaded(save(Nested(), path, args, kwargs, strict=strict))
    inputs = "x more.a.0 more.a.1.low more.a.1.high batch.image batch.label scale".split()
    assert loaded.names("input") == inputs
    assert loaded.names("output") == [
        f"output.{x}" for x in "y rest.0.low rest.0.high rest.2".split()
    ]
    want = tensors_in(Nested()(*args, **kwargs))
    assert_close(loaded(*tensors_in((args, kwargs))), [*want, torch.tensor(3)])


def test_sizes_are_computed_with_as_in_python(path):
    def f(x):
        n = x.shape[0]
        part = x.reshape(n * 3)[: n // 2 + n % 3] * n**-0.5
        return part, torch.arange(torch.sym_max(n, 9)), x.new_ones(-(-n // 4)) / x.numel()

    loaded = Loaded(save(f, path, [torch.randn(11, 3)], dynamic_shapes=[({0: Dim.AUTO},)]))
    for rows in 8, 11, 30:
        x = torch.randn(rows, 3)
        assert_close(loaded(x), list(f(x)))


class Related(nn.Module):
    def forward(self, x, y):
        return x + y[1::2]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ((2, 5), "dimension 0 of input x must be at least 3, but is 2"),
        ((11, 23), "dimension 0 of input x must be at most 10, but is 11"),
        ((4, 8), "dimension 0 of input y is tied to dimension 0 of input x, .* it is 8"),
    ],
)
def test_sizes_are_checked_as_pytorch_checks_them(path, rows, message):
    n = Dim("n", min=3, max=10)
    save(Related(), path, [torch.ones(5), torch.ones(11)], dynamic_shapes=[{0: n}, {0: 2 * n + 1}])
    loaded = Loaded(path)
    assert_close(loaded(torch.ones(3), torch.arange(7.0)), [torch.tensor([2.0, 4, 6])])
    with pytest.raises(Failed, match=message):
        loaded(*map(torch.ones, rows))


def test_a_size_may_appear_only_as_a_multiple(path):
    shapes = [({0: 4 * Dim("n", max=8)},)]
    loaded = Loaded(
        save(lambda x: x.view(-1, 4).sum(1), path, [torch.ones(12)], dynamic_shapes=shapes)
    )
    assert_close(loaded(torch.ones(8)), [torch.full([2], 4.0)])
    for size, message in (10, "not a size that the model was exported for"), (36, "at most 32"):
        with pytest.raises(Failed, match=message):
            loaded(torch.ones(size))


class Branching(nn.Module):
    def forward(self, batch, **more):
        x = batch["x"]
        return x + 1 if x.shape[0] % 2 == 0 and more["y"].shape[0] != 7 else x - 1


@pytest.mark.parametrize("strict", [False, True])
def test_a_branch_that_tracing_took_is_guarded(path, strict):
    shapes = {"batch": {"x": {0: Dim.AUTO}}, "y": {0: Dim.AUTO}}
    args, kwargs = [{"x": torch.ones(4)}], {"y": torch.ones(5)}
    loaded = Loaded(save(Branching(), path, args, kwargs, dynamic_shapes=shapes, strict=strict))
    assert_close(loaded(torch.ones(6), torch.ones(9)), [torch.full([6], 2.0)])
    for sizes in (5, 9), (6, 7):
        with pytest.raises(Failed, match="exported"):
            loaded(*map(torch.ones, sizes))


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)
        self.register_buffer("last", torch.zeros(4, 3))
        self.register_buffer("calls", torch.zeros(2, dtype=torch.long), persistent=False)
        self.offset = torch.arange(6.0)[1:4]

    def forward(self, x):
        y = self.norm(x) + self.last + self.offset + torch.tensor([1.0, 2, 3])
        self.last.copy_(x)
        with torch.no_grad():
            self.calls.detach()[1:].add_(1)
        x.mul_(2)
        return y * self.calls[1]


@either_form
def test_buffers_and_inputs_are_mutated_as_in_eager(path, decomposed):
    loaded = Loaded(save(Running(), path, [torch.randn(4, 3)], decomposed=decomposed))
    model = Running()
    for x in torch.randn(3, 4, 3):
        ours = x.clone()
        assert_close(loaded(ours), [model(x)])
        assert_close(ours, x)
    for name, buffer in model.named_buffers():
        assert_close(loaded.weight(name), buffer)
    loaded.set_weight("calls", torch.tensor([0, -1]))
    assert not loaded(torch.randn(4, 3))[0].any()


def test_threads_take_turns_at_a_model_with_state(path):
    loaded = Loaded(save(Running(), path, [torch.randn(4, 3)]))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(loaded, torch.randn(400, 4, 3)))
    assert loaded.weight("calls").tolist() == [0, 400]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_tied_weight_is_replaced_by_either_name(path, is_compiled):
    model = nn.Sequential(nn.Embedding(70, 64), nn.Linear(64, 70, bias=False))
    model[1].weight = model[0].weight
    x = torch.randint(70, [40])
    loaded = Loaded(save(model, path, [x]))
    assert loaded.names("weight") == ["0.weight", "1.weight"]
    if is_compiled:
        assert_near(loaded(x), model(x))
    loaded.set_weight("1.weight", nn.init.normal_(model[0].weight))
    assert_close(loaded.weight("0.weight"), model[0].weight.data)
    assert_near(loaded(x), model(x))
    with pytest.raises(Failed, match=r"0.weight is f32\[70, 64\], but got f32\[64\]"):
        loaded.set_weight("0.weight", torch.ones(64))
    with pytest.raises(Failed, match=r"there is no weight wieght\. The model has 0.weight"):
        loaded.set_weight("wieght", torch.ones(64))


class Energy(nn.Module):
    def __init__(self):
        super().__init__()
        self.pair = nn.Sequential(nn.Linear(1, 16), nn.SiLU(), nn.Linear(16, 1))

    def forward(self, positions):
        with torch.no_grad():
            reach = positions.abs().max()
        gaps = (positions[:, None] - positions).square().sum(-1, keepdim=True)
        energy = self.pair((gaps + torch.ones(1)).sqrt() / reach).sum()
        return {"spread": positions.std(), "energy": energy * positions.detach().T.mean().exp()}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_an_exported_energy_gives_forces(path, dtype):
    torch.set_default_dtype(dtype)
    try:
        model, x = Energy(), torch.randn(9, 3, requires_grad=True)
        save(model, path, [torch.randn(5, 3)], dynamic_shapes=[{0: Dim("atoms")}])
        want = torch.autograd.grad(model(x)["energy"], [x, model.pair[0].weight])
    finally:
        torch.set_default_dtype(torch.float32)
    options = "--grad positions --grad pair.0.weight --of output.energy".split()
    got = run_natively(path, [x], *options)
    assert list(got)[2:] == ["grad.positions", "grad.pair.0.weight"]
    assert_near(list(got.values())[2:], want, 100 * torch.finfo(dtype).eps)


class Overwriting(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3))

    def forward(self, x):
        x -= x.mean()
        x[0] = 5
        y = x * 2
        with torch.no_grad():
            self.weight.clamp_(-0.1, 0.1)
            y.clamp_(max=3)
        y.detach().mul_(3)
        return y * x * self.weight


def test_gradients_pass_through_writes_as_in_eager(path):
    model, x = Overwriting(), torch.randn(3, requires_grad=True)
    save(model, path, [torch.ones(3)])
    got = run_natively(path, [x], "--grad", "x", "--grad", "weight")
    y = model(x.clone())
    assert_near(list(got.values()), [y, *torch.autograd.grad(y.sum(), [x, model.weight])])


def test_a_view_of_memory_around_an_input_is_refused(path):
    with pytest.raises(Failed, match="memory around an input"):
        Loaded(save(lambda x: x.as_strided([2], [1], 2), path, [torch.arange(5.0)[1:]]))


class Lacking(nn.Module):
    def forward(self, x):
        y = torch.linalg.inv(x).sin()
        z = torch.linalg.det(y) + torch.linalg.inv(y)
        return torch.cond(z.sum() > 0, torch.sin, torch.cos, (z,))


def test_every_op_that_we_lack_is_listed_with_its_line(path):
    with pytest.raises(Failed) as failure:
        Loaded(save(Lacking(), path, [torch.randn(3, 3)]))
    line, lines = Lacking.forward.__code__.co_firstlineno, str(failure.value).splitlines()
    assert failure.value.status == 3 and len(lines) == 4
    assert lines[1] == f"  aten.linalg_inv, at test_load.py:{line + 1}, test_load.py:{line + 2}"
    assert lines[2] == f"  aten.linalg_det, at test_load.py:{line + 2}"
    assert "cond: control flow" in lines[3]


def test_a_bad_index_is_an_error_with_its_line(path):
    loaded = Loaded(save(nn.Embedding(3, 2), path, [torch.tensor([0])]))
    with pytest.raises(Failed, match=r"(?s)index 3 .*at \w+.py:") as failure:
        loaded(torch.tensor([3]))
    assert failure.value.status == 1


def test_the_c_interface_refuses_misuse(path):
    loaded = Loaded(save(nn.Linear(2, 2), path, [torch.ones(2)]))
    for name, arguments, message in [
        ("run", (None, 1, None, 1), "is NULL"),
        ("run", (None, -1, None, 0), "the model has 1"),
        ("describe_input", (5, None), "no input 5"),
        ("get_weight", (None, None), "is NULL"),
        ("add_gradient", (None, b"input"), "before the model is compiled"),
        ("compile", (1,), "already compiled"),
    ]:
        with pytest.raises(Failed, match=message):
            loaded.call(name, *arguments)
    with pytest.raises(Failed, match=r"input input must be f32\[2\], but is f64\[2\]"):
        loaded(torch.ones(2).double())
    with pytest.raises(Failed, match="there is no option fast"):
        Loaded(path, b"winograd fast")
    assert loaded.library.spotweld_run(None, None, 0, None, 0) == 2
