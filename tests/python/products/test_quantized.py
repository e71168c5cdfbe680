"""The option quantize, products of bytes, and the models that torchao has quantised."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import spotweld
from harness.agreement import assert_matches_eager, counting
from harness.contractions import aten_kernels
from harness.deployed import Loaded, Object, save

pytestmark = pytest.mark.own_target
either_width = pytest.mark.parametrize("kind", ["int8", "int4"])


def quantized(model, x, kind):
    with torch.no_grad(), spotweld.config(freeze=True, quantize=kind, single_ops=True):
        schedules = [kernel.schedule for kernel in spotweld.explain(model, x).kernels]
        return torch.compile(model, backend="spotweld", dynamic=False)(x), schedules


def rounded(x, bits, group):
    """In float64, as the manual says that each group is rounded."""
    groups = F.pad(x.float(), (0, -x.shape[-1] % group)).unflatten(-1, (-1, group))
    top = groups.abs().amax(-1, keepdim=True)
    if bits == 4:
        top = torch.where(groups.amax(-1, keepdim=True) < top, top, -top)
    most = 127 if bits == 8 else 8
    numbers = (groups * (torch.full_like(top, most) / top)).nan_to_num(0).round()
    return (numbers.clamp(max=most - (bits == 4)).double() * top / most).flatten(-2)


@either_width
@pytest.mark.parametrize(
    ("rows", "terms", "columns", "group"),
    [
        (1, 576, 192, 64),
        (2, 64, 16, 32),
        (7, 100, 17, 32),
        (130, 1536, 96, 64),
        (25, 256, 301, 64),
    ],
)
def test_a_product_is_that_of_the_rounded_matrices(kind, rows, terms, columns, group):
    model, x = nn.Sequential(nn.Linear(terms, columns), nn.ReLU()), torch.randn(rows, terms)
    x[0, :32] = 0
    got, schedules = quantized(model, x, kind)
    group = group if kind == "int8" else 32
    weight = rounded(model[0].weight, int(kind[3]), group)
    assert_close(got, F.linear(rounded(x, 8, group), weight, model[0].bias.double()).relu().float())
    assert schedules.count("integer tiles") == 1


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.window = nn.Conv2d(8, 64, 4, 4), nn.Conv2d(64, 64, 3, padding=1)
        self.gate, self.up = nn.Conv2d(64, 128, 1), nn.Conv2d(64, 128, 1)
        self.matrix, self.small = nn.Parameter(torch.randn(48, 128) / 9), nn.Linear(48, 4)

    def forward(self, x):
        x = self.window(self.patches(x))
        x = F.silu(self.gate(x)) * self.up(x)
        return self.small((self.matrix @ x.flatten(2)).mT)


@either_width
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_applies_to_any_product_with_a_weight(kind, dtype):
    model, x = Mixed().to(dtype), torch.randn(2, 8, 20, 24, dtype=dtype)
    got, schedules = quantized(model, x, kind)
    assert schedules.count("integer tiles") >= 3
    want = model(x)
    assert got.stride() == want.stride()
    assert 0 < (got - want).norm() / want.norm() < (0.02 if kind == "int8" else 0.15)


@either_width
def test_every_way_in_and_every_processor_agree(kind, tmp_path):
    model = nn.Linear(256, 128)
    # The largest numbers of one sign would saturate a sum of 16 bits.
    x = torch.randn(9, 256)
    x[0], model.weight.data[0], model.weight.data[1] = 1, 1, -1
    want, _ = quantized(model, x, kind)
    assert_close(want[0, :2] - model.bias[:2], torch.tensor([256.0, -256]))
    with torch.no_grad():
        options = {"freeze": True, "quantize": kind}
        assert_close(spotweld.jit(torch.export.export(model, (x,)), options=options)(x), want)
    path = save(model, tmp_path / "model.pt2", [x])
    assert_close(Loaded(path, f"quantize={kind}".encode())(x)[0], want)
    widest = torch.backends.cpu.get_cpu_capability()
    for cpu in ["all", "baseline", "avx2", "avx512"][: {"AVX512": 4, "AVX2": 3}.get(widest, 2)]:
        built = Object(path, "--quantize", kind, "--cpu", cpu)
        assert_close(built(x, threads=2)[0], want)
        assert built.file.stat().st_size < model.weight.nbytes


@either_width
def test_a_value_that_is_not_finite_spoils_only_its_row(kind):
    x = torch.randn(4, 128)
    x[0, 5], x[1, 70], x[2] = torch.nan, torch.inf, 1e-42
    got, _ = quantized(nn.Linear(128, 32), x, kind)
    assert not got[:2].isfinite().any() and got[2:].isfinite().all()


def test_it_needs_freeze_and_leaves_training_exact():
    with pytest.raises(ValueError, match="needs 'freeze'"):
        spotweld.compile(torch.sin, options={"quantize": "int8"})
    with pytest.raises(ValueError, match="'int8' or 'int4', not 8"):
        spotweld.compile(torch.sin, options={"quantize": 8, "freeze": True})
    model, x = nn.Linear(128, 64), torch.randn(3, 128)
    assert_close(spotweld.compile(model, options={"quantize": "int4", "freeze": True})(x), model(x))


@pytest.mark.parametrize("sizes", [(1, 64, 32), (40, 4100, 70), (8, 256, 64), (9, 5, 3)])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_product_of_bytes_is_exact(sizes, transposed):
    rows, terms, columns = sizes
    a, b = (
        torch.randint(-128, 128, x, dtype=torch.int8) for x in ((rows, terms), (terms, columns))
    )
    a[0], b[:, 0] = -128, -128
    b = b.T.contiguous().T if transposed else b
    explanation = assert_matches_eager(lambda a, b: torch._int_mm(a, b) + 1, a, b)
    assert any(x.schedule == "integer tiles" for x in explanation.kernels) == (
        sizes[0] >= 8 < terms
    )


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize(
    "config", ["Int8WeightOnlyConfig", "Int8DynamicActivationInt8WeightConfig"]
)
@torch.no_grad()
def test_torchaos_models_run_in_kernels(config, freeze):
    torchao = pytest.importorskip("torchao.quantization")
    model = nn.Sequential(nn.Linear(128, 96), nn.ReLU(), nn.Linear(96, 64, bias=False))
    exact = copy.deepcopy(model)
    torchao.quantize_(model, getattr(torchao, config)())
    compiled = spotweld.compile(model, options={"freeze": freeze, "strict": True})
    for x in torch.randn(2, 9, 128), torch.randn(1, 2, 128):
        with counting() as counts:
            got = compiled(x)
        assert_close(got, model(x))
        assert not torch.allclose(got, exact(x), atol=1e-4)
        assert counts["launched"] >= 2 and not aten_kernels(lambda x=x: compiled(x))
