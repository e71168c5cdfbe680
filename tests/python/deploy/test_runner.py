"""spotweld-run."""

import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from harness.deployed import DTYPES, LIBRARY, RUNNER, run_natively, runner, save

pytestmark = pytest.mark.own_target


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, x, rows):
        return x[rows] * self.scale


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("runner") / "model.pt2"
    return save(Lookup(), path, [torch.ones(3, 2), torch.tensor([0, 1])])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, rows = torch.arange(6.0).view(3, 2), torch.tensor([2, 0])
    np.save("x.npy", x)
    np.save("fortran.npy", np.asfortranarray(x))
    np.save("rows.npy", rows)
    np.save("far.npy", rows + 1)
    np.save("big.npy", x.numpy().astype(">f4"))
    np.save("objects.npy", np.array([None]))
    save_file({"x": x, "rows": rows}, "all.safetensors", {"by": "a test"})
    for name in "x.npy", "all.safetensors":
        (tmp_path / f"cut_{name}").write_bytes((tmp_path / name).read_bytes()[:-3])


@pytest.mark.parametrize(
    "inputs",
    [
        "x.npy rows.npy",
        "rows=rows.npy fortran.npy --threads 1",
        "all.safetensors",
        "all.safetensors:x rows=all.safetensors",
    ],
)
def test_inputs_come_from_either_format(model, inputs):
    done = runner(model, *inputs.split(), "-o", "y.npy")
    assert (done.returncode, done.stdout) == (0, "output: f32[2, 2], values 8 10 0 2\n")
    assert np.load("y.npy").tolist() == [[8, 10], [0, 2]]


def test_every_dtype_passes_through(tmp_path):
    inputs = [torch.arange(5).to(dtype) for dtype in DTYPES.values()]
    path = save(lambda *xs: [x.flip(0) for x in xs], tmp_path / "model.pt2", inputs)
    torch.testing.assert_close(
        list(run_natively(path, inputs).values()), [x.flip(0) for x in inputs]
    )


def test_weights_can_be_replaced_and_runs_timed(model):
    save_file({"scale": torch.tensor(-1.0)}, "new.safetensors")
    words = "all.safetensors --weights new.safetensors -o y.safetensors --time --seconds 0.01"
    assert "the median of" in runner(model, *words.split()).stdout
    assert load_file("y.safetensors")["output"].tolist() == [[-4, -5], [0, -1]]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("x.npy far.npy", 1, "index 3 is out of"),
        ("x.npy", 2, "the input rows is missing"),
        ("x.npy rows.npy rows.npy", 2, "too many inputs"),
        ("rows.npy x.npy", 2, "input x must be f32[3, 2], but is i64[2]"),
        ("z=x.npy", 2, "there is no input z. The model takes x, rows"),
        ("all.safetensors x=x.npy", 2, "given twice"),
        ("all.safetensors:z", 2, "has no tensor z"),
        ("absent.npy", 2, "cannot read absent.npy: No such file"),
        ("cut_x.npy", 2, "needs 24 bytes, but has 21"),
        ("cut_all.safetensors", 2, "truncated"),
        ("big.npy", 2, "its dtype is >f4"),
        ("objects.npy", 2, "its dtype is |O"),
        ("all.safetensors --threads 0", 2, "--threads"),
        ("all.safetensors --grad rows", 2, "cannot differentiate by rows"),
        ("all.safetensors --grad x --grad x", 2, "asked for twice"),
        ("all.safetensors --fast", 2, "--fast"),
    ],
)
def test_an_error_has_its_status_and_leaves_the_old_result(model, tmp_path, words, status, message):
    (tmp_path / "y.npy").write_text("old")
    done = runner(model, *words.split(), "-o", "y.npy")
    assert (done.returncode, done.stdout) == (status, "") and message in done.stderr
    assert (tmp_path / "y.npy").read_text() == "old"


@pytest.mark.parametrize(
    ("output", "message"), [("x.npy", "reads it"), ("y.txt", "must end in"), ("no/y.npy", "no dir")]
)
def test_a_bad_destination_is_refused(model, output, message):
    done = runner(model, "x.npy", "rows.npy", "-o", output)
    assert done.returncode == 2 and message in done.stderr


def test_it_describes_itself_and_the_model(model):
    assert runner("--help").returncode == 0 and "--threads" in runner("--help").stdout
    assert runner().returncode == 2
    assert runner(model, "--describe").stdout.splitlines() == [
        "input x: f32[3, 2]",
        "input rows: i64[2]",
        "output output: f32[2, 2]",
        "weight scale: f32[]",
    ]
    assert "index mul" in runner(model, "--explain").stdout


def test_it_links_neither_python_nor_pytorch():
    libraries = subprocess.check_output(["ldd", RUNNER, LIBRARY], text=True).split("=>")
    assert not [x for x in libraries if "libtorch" in x or "libpython" in x or "libc10" in x]
