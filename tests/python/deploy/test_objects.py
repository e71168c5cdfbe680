"""The object files and headers of `spotweld build`."""

import concurrent.futures
import os
import platform
import shutil
import subprocess

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

from harness.deployed import STRICT, Failed, Loaded, Object, assert_near, build, declared, save
from spotweld._cli import main

pytestmark = [
    pytest.mark.own_target,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors"),
]
CAPABILITY = torch.backends.cpu.get_cpu_capability()
PROCESSORS = ["baseline", "native", "all", "avx2", "avx512"][
    : {"AVX512": 5, "AVX2": 4}.get(CAPABILITY, 3)
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt2"


class Varied(nn.Module):
    """It has a kernel of most schedules."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 64)
        self.layer = nn.TransformerEncoderLayer(64, 4, 200, activation="gelu", batch_first=True)
        self.full, self.depthwise = nn.Conv2d(3, 24, 3, 2), nn.Conv2d(24, 24, 3, 1, 1, groups=24)
        self.norm, self.head = nn.GroupNorm(4, 24), nn.Linear(24, 10)

    def forward(self, tokens, image):
        y = F.max_pool2d(self.depthwise(F.silu(self.norm(self.full(image)))), 2)
        scores = self.head(y.mean((2, 3))).softmax(-1)
        return self.layer(self.table(tokens)), scores, (image * 9).sin().var(1)


def varied(path):
    model, inputs = Varied().eval(), (torch.randint(50, (3, 70)), torch.randn(2, 3, 63, 65))
    save(model, path, inputs)
    return inputs, model(*inputs)


@pytest.mark.parametrize("cpu", PROCESSORS)
def test_it_agrees_with_eager_at_any_thread_count_and_needs_no_library(path, cpu):
    inputs, want = varied(path)
    built = Object(path, "--cpu", cpu, "--max-threads", "5")
    alone = built(*inputs)
    assert_near(alone, want)
    assert built.shared_steps.value == 0
    for threads in 2, 3, 9:
        assert_near(built(*inputs, threads=threads), alone, 0)
    assert built.shared_steps.value > 0
    # With no function to call, it cannot allocate, lock or enter the system.
    needed = subprocess.check_output(["nm", "-u", "-j", built.file], text=True).split()
    assert set(needed) <= {"memcpy", "memset", "_GLOBAL_OFFSET_TABLE_"}
    assert "syscall" not in subprocess.check_output(["objdump", "-d", built.file], text=True)
    if cpu == "native":
        assert_near(alone, Loaded(path)(*inputs), 0)


def test_threads_may_call_it_at_once(path):
    inputs, want = varied(path)
    built = Object(path, "--cpu", "native")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for got in pool.map(lambda _: built(*inputs), range(40)):
            assert_near(got, want)


def test_the_baseline_rounds_and_converts_exactly(path):
    def f(bits, x, wide):
        rounded = [
            g(y) for g in (torch.floor, torch.ceil, torch.trunc, torch.round) for y in (x, wide)
        ]
        return bits.float(), x.half(), *rounded

    halves = torch.arange(-(2**15), 2**15).short().view(torch.float16)
    x = torch.cat([halves.float() * factor for factor in (1, 1 + 2**-11, 1 - 2**-12, 0.5, 1001)])
    inputs = halves, x, x.double() * 2**30 + 0.5
    for got, want in zip(
        Object(save(f, path, inputs), "--cpu", "baseline")(*inputs), f(*inputs), strict=True
    ):
        assert_close(got, want, rtol=0, atol=0, equal_nan=True)
        assert torch.equal(got[~want.isnan()].signbit(), want[~want.isnan()].signbit())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_baselines_functions_are_accurate(path, dtype):
    def f(x):
        return x.exp(), x.log(), x.sin(), x.tanh(), x.erf(), x.abs() ** 1.7

    x = torch.cat([torch.randn(9000, dtype=dtype) * 20, torch.tensor([0, 1e30, -torch.inf, 1e-30])])
    got = Object(save(f, path, [x]), "--cpu", "baseline")(x)
    assert_close(got, list(f(x)), rtol=4 * torch.finfo(dtype).eps, atol=1e-37, equal_nan=True)


class Echo(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("history", torch.ones(4))

    def forward(self, x, at, divisor):
        y = x + self.history[at] + 6 // divisor
        self.history.copy_(y)
        x.neg_()
        return y


def test_state_is_the_callers_and_a_failed_check_changes_nothing(path):
    at, divisor = torch.tensor([3, 2, 1, 0]), torch.tensor(2)
    built, model = Object(save(Echo(), path, [torch.ones(4), at, divisor])), Echo()
    state, other = built.new_state(), built.new_state()
    for x in torch.randn(3, 4):
        ours = x.clone()
        for bad, status in ((at + 1, divisor), 1), ((at, divisor * 0), 2):
            with pytest.raises(Failed) as failure:
                built(ours, *bad, more=[state])
            assert failure.value.status == status
        assert_close(built(ours, at, divisor, more=[state]), [model(x, at, divisor)])
        assert_close(ours, x)
    assert_close(built(torch.ones(4), at, divisor, more=[other]), [torch.full([4], 5.0)])
    assert built.library.model_run(*[None] * 7) == 3
    assert "(float* x, const int64_t* at" in built.header.read_text()


def test_several_sizes_and_a_gradient(path):
    model = nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 1))
    save(model, path, [torch.ones(2, 64)], dynamic_shapes=[{0: Dim("rows")}])
    built = Object(path, *"--sizes input=1x64 --sizes input=99x64 --grad input".split())
    for rows in 1, 99:
        x = torch.randn(rows, 64, requires_grad=True)
        want = model(x), *torch.autograd.grad(model(x).sum(), x)
        assert_near(built(x, function=f"model_run_{rows}x64"), want)


def test_random_ops_take_seeds(path):
    built = Object(save(nn.Dropout(), path, [x := torch.ones(4000)]))
    a, b, c = (built(x, more=[torch.tensor([seed])])[0] for seed in (1, 1, 2))
    assert torch.equal(a, b) and not torch.equal(a, c) and 0.9 < a.mean() < 1.1


def test_the_processors_share_one_copy_of_the_weights(path):
    model = nn.Sequential(nn.Conv2d(64, 256, 3), nn.BatchNorm2d(256), nn.Conv2d(256, 512, 1)).eval()
    file, _ = build(save(model, path, [torch.ones(1, 64, 20, 20)]))
    assert 1 < file.stat().st_size / sum(x.nbytes for x in model.parameters()) < 1.2


class Named(nn.Module):
    def forward(self, int, workspace, more):
        return {"*/ #error": int + workspace + sum(more.values()), "x": int, "X": workspace}


def test_any_names_make_a_header_that_compiles_beside_another(path, tmp_path):
    more = {key: torch.ones(2) for key in ("a b", "a.b", "\u00e9\n")}
    save(Named(), path, [torch.ones(2), torch.ones(2), more])
    for stem in "2 odd", "other":
        assert main(["build", "-q", str(path), "-o", str(tmp_path / stem)]) == 0
    source = '#include "2 odd.h"\n#include "other.h"\nint main(void) {'
    source += "return x2_odd_workspace_bytes() != other_workspace_bytes(); }"
    for language in "cc -std=c89 -xc", "c++ -xc++":
        command = [*language.split(), "-", "-xnone", "2 odd.o", "other.o", *STRICT]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
        subprocess.run([tmp_path / "a.out"], check=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--sizes input=2x5", "input input must be f32[any, 4], but is f32[2, 5]"),
        ("--sizes input=99x4", "must be at most 9"),
        ("--sizes x=2x4", "there is no input x"),
        ("--sizes input=2x4 --sizes input=2x4", "both be called"),
        ("--grad y", "there is no input or weight y"),
        ("--cpu pentium", "has all, native, avx512, avx2, baseline"),
        ("--platform amiga", "the platforms are"),
    ],
)
def test_a_bad_request_writes_nothing(path, tmp_path, capsys, options, message):
    save(nn.Linear(4, 2), path, [torch.ones(2, 4)], dynamic_shapes=[{0: Dim("rows", max=9)}])
    assert main(["build", str(path), "-o", str(tmp_path / "m"), *options.split()]) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path]


# It cuts each kernel into tasks, and runs them in reverse.
PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
static void run(void* context, int tasks, void (*task)(void*, int), void* data) {
  while (tasks-- > 0) task(data, tasks);
}
int main(void) {
  size_t bytes[] = {BYTES}, count = sizeof bytes / sizeof *bytes, i;
  void* p[sizeof bytes / sizeof *bytes];
  spotweld_threads threads = {3, run, NULL};
  FILE *in = fopen("inputs", "rb"), *out = fopen("outputs", "wb");
  for (i = 0; i < count; ++i) fread(p[i] = malloc(bytes[i]), 1, bytes[i], in);
  int status = model_run(POINTERS, malloc(model_workspace_bytes()), &threads);
  for (i = 0; i < count; ++i) fwrite(p[i], 1, bytes[i], out);
  return fclose(out) != 0 ? 99 : status;
}
"""
ELSEWHERE = {
    "arm64": ("--platform linux-arm64", "aarch64-linux-gnu-gcc", "qemu-aarch64"),
    "windows": ("--platform windows-x64", "x86_64-w64-mingw32-gcc", "wine"),
    "old_x86": ("", "cc", "qemu-x86_64 -cpu qemu64"),
    "avx2_x86": ("", "cc", "qemu-x86_64 -cpu Haswell"),
}


def run_elsewhere(place, path, inputs, *more):
    """The status, and the outputs."""
    options, compiler, emulator = ELSEWHERE[place]
    assert shutil.which(compiler) and shutil.which(emulator.split()[0]), (
        "the make target installs them"
    )
    file, header = build(path, *options.split(), *more)
    tensors = [torch.empty(sizes, dtype=dtype) for _, dtype, sizes in declared(header)]
    source = PROGRAM.replace("BYTES", ", ".join(str(x.nbytes) for x in tensors))
    source = source.replace("POINTERS", ", ".join(f"p[{i}]" for i in range(len(tensors))))
    (file.parent / "inputs").write_bytes(
        b"".join(x.view(torch.uint8).numpy().tobytes() for x in inputs)
    )
    link = [compiler, "-static", "-w", file, "-xc", "-", "-o", "program.exe"]
    subprocess.run(link, input=source, text=True, cwd=file.parent, check=True)
    variables = os.environ | {"WINEDEBUG": "-all"}
    status = subprocess.call([*emulator.split(), "./program.exe"], cwd=file.parent, env=variables)
    with open(file.parent / "outputs", "rb") as results:
        for x in tensors:
            results.readinto(x.view(-1).view(torch.uint8).numpy())
    return status, tensors[len(inputs) :]


@pytest.mark.elsewhere
@pytest.mark.parametrize("place", ELSEWHERE)
class TestElsewhere:
    def test_kernels_of_most_schedules(self, place, path):
        (tokens, image), want = varied(path)
        status, got = run_elsewhere(place, path, [tokens, image])
        assert status == 0
        assert_near(got, want)
        assert run_elsewhere(place, path, [tokens + 1, image])[0] == 1

    @pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
    def test_gradients_in_other_dtypes(self, place, path, dtype):
        model = nn.Sequential(nn.Conv1d(8, 40, 3), nn.GELU(), nn.LayerNorm(30), nn.Linear(30, 9))
        x = torch.randn(4, 8, 32, dtype=dtype, requires_grad=True)
        status, got = run_elsewhere(
            place, save(model.to(dtype), path, [x]), [x.detach()], "--grad", "input"
        )
        assert status == 0
        want = model(x), *torch.autograd.grad(model(x).sum(), x)
        assert_near(got, want, 8 * torch.finfo(dtype).eps)

    def test_resnet(self, place, path):
        import torchvision

        model, x = torchvision.models.resnet18().eval(), torch.randn(1, 3, 64, 64)
        status, got = run_elsewhere(place, save(model, path, [x]), [x])
        assert status == 0
        assert_near(got, model(x))


@pytest.mark.elsewhere
def test_old_x86_refuses_an_object_without_its_code(path):
    save(nn.Tanh(), path, [x := torch.ones(3)])
    assert run_elsewhere("old_x86", path, [x], "--cpu", "avx2")[0] == 4
