"""Streams, devices, graphs and errors, on the emulator. Few kernels, since each one is compiled."""

import os
import re
import subprocess
import sys
import threading
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

import spotweld
from harness import emulated, emulator
from harness.agreement import counting
from harness.scripting import jit
from spotweld import _core
from spotweld._torch import devices as _devices
from spotweld._torch.connection import HOST

pytestmark = pytest.mark.own_target


@pytest.fixture
def gpus():
    with emulated.cuda() as gpus:
        emulator.take_launches()
        yield gpus


@pytest.fixture(params=["compile", "jit"])
def fuse(request):
    def fuse(function, **options):
        options |= {"strict": True, "single_ops": True}
        if request.param == "jit":
            return jit(function, **options)
        return torch.compile(function, backend="spotweld", options=options, fullgraph=True)

    return fuse


def affine(x, y):
    return x * y + 1


def look_up(table, index):
    return table.index_select(0, index) * 2


def add_rows(total, table, index):
    total.add_(table.index_select(0, index))


def centred(x):
    return x - x.sum()


def dropped(x):
    return torch.dropout(x, 0.5, True)


def where_launched():
    return {(launch.device, launch.stream) for launch in emulator.take_launches()}


def test_cuda_tensors_stay_in_pytorch_unless_the_user_opts_in(gpus, fuse):
    x = torch.randn(40)
    spotweld.config.cuda = False
    fused = fuse(affine)
    torch.testing.assert_close(fused(x, x), affine(x, x))
    assert not where_launched()
    explanation = spotweld.explain(jit(affine), x, x)
    assert all("the option cuda is off" in each.reason for each in explanation.fallbacks)
    assert len(explanation.fallbacks) == 2
    assert spotweld.explain(affine, x, x, target="cuda").kernels[0].grids


def test_kernels_run_on_the_current_stream_and_nothing_waits_for_them(gpus, fuse):
    x, fused = torch.randn(40), fuse(affine)
    for stream in 0x10, 0x20:
        gpus.streams[0] = stream
        waits = emulator.synchronizations()
        with gpus.holding():
            y = fused(x, x)
            assert y.isnan().all() and emulator.synchronizations() == waits
        torch.testing.assert_close(y, affine(x, x))
        assert where_launched() == {(0, stream)}


def test_scratch_comes_from_pytorchs_allocator(gpus, fuse):
    x, fused = torch.randint(9, (70_000,)).float(), fuse(centred)
    blocks = emulator.library().emulator_allocations()
    with gpus.capturing() as replay:
        y = fused(x)
    replay()
    assert torch.equal(y, centred(x))
    assert len(replay.pool) == 2 and emulator.library().emulator_allocations() == blocks


def test_kernels_follow_their_tensors_to_another_device(gpus):
    x, fused = torch.randn(40), jit(affine, strict=True)
    gpus.streams = {0: 0x10, 1: 0x20}
    for device, stream in gpus.streams.items():
        y = fused(gpus.place(x, device), x)
        torch.testing.assert_close(y, affine(x, x))
        assert where_launched() == {(device, stream)}
        assert (gpus.device_of(y), gpus.current, emulator.library().emulator_current_device()) == (
            device,
            0,
            -1,
        )


def test_tensors_on_two_devices_are_left_to_pytorch(gpus):
    x, y = torch.randn(40), gpus.place(torch.randn(40), 1)
    with counting() as counts:
        torch.testing.assert_close(jit(affine)(x, y), affine(x, y))
    assert not counts["launched"]
    with pytest.raises(spotweld.UnsupportedError, match="not on the device that runs"):
        torch.compile(affine, backend="spotweld", options={"strict": True})(x, y)


def test_a_cpu_tensor_with_no_dimensions_is_read_when_the_call_is_made(gpus, fuse):
    x, fused = torch.randn(40), fuse(affine)
    scale = gpus.place(torch.tensor(3.0), emulated.CPU)
    with gpus.holding():
        y = fused(x, scale)
        scale.fill_(100)
    torch.testing.assert_close(y, x * 3 + 1)


def test_a_backward_pass_takes_cpu_scalars_and_its_own_threads_stream(gpus, fuse):
    x = torch.randn(40, requires_grad=True)
    scale = gpus.place(torch.tensor(3.0), emulated.CPU)
    y = fuse(affine)(x, scale)
    emulator.take_launches()
    gpus.streams[0] = 0x30
    worker = threading.Thread(target=y.backward, args=(torch.ones(40),))
    worker.start()
    worker.join()
    assert torch.equal(x.grad, torch.full((40,), 3.0))
    assert where_launched() == {(0, 0x30)}


def test_a_kernel_never_writes_to_a_cpu_scalar(gpus):
    def accumulate(total, x):
        total.add_(x * 2)

    total, x = gpus.place(torch.tensor(1.0), emulated.CPU), torch.tensor(2.0)
    with counting() as counts:
        torch.compile(accumulate, backend="spotweld")(total, x)
    assert (total.item(), counts["fallbacks"], counts["launched"]) == (5, 1, 0)


def test_a_bad_index_raises_at_the_next_call_once(gpus, fuse):
    table, good, bad = torch.randn(5, 8), torch.tensor([4, 0, 2]), torch.tensor([4, 1 << 40, 2])
    fused, other = fuse(look_up), fuse(affine)
    fused(table, good)
    waits = emulator.synchronizations()
    with gpus.holding():
        fused(table, bad)
        assert emulator.synchronizations() == waits
    with pytest.raises(IndexError, match=rf"(?s)index {1 << 40} is out of.*An earlier call"):
        other(table.flatten(), table.flatten())
    torch.testing.assert_close(fused(table, good), look_up(table, good))


@pytest.mark.parametrize(
    "program",
    [
        lambda table, index: table.index_select(0, index),
        lambda table, index: table[index, index],
        lambda table, index: table.gather(1, index[:, None]),
        lambda table, index: F.nll_loss(table[:3], index, reduction="none"),
    ],
    ids=["index_select", "index", "gather", "nll_loss"],
)
def test_a_bad_index_reads_zero_and_passes_no_gradient(gpus, program):
    table = torch.randn(5, 5, requires_grad=True)
    want = program(table, torch.tensor([3, 0, 2])).clone()
    want[1] = 0
    fused = torch.compile(program, backend="spotweld", options={"single_ops": True})
    bad, ones = torch.tensor([3, 9, 2]), torch.ones_like(want)
    with gpus.holding():
        got = fused(table, bad)
        gradient = torch.autograd.grad(got, table, ones)
    with pytest.raises((IndexError, RuntimeError), match="9 is out of range"):
        _core.raise_gpu_failures()
    torch.testing.assert_close((got, gradient), (want, torch.autograd.grad(want, table, ones)))


def test_a_bad_index_adds_nothing(gpus):
    def accumulate(total, index, terms):
        total.index_add_(0, index, terms)

    total = torch.zeros(4)
    jit(accumulate, single_ops=True)(total, torch.tensor([1, 9, -3, 2]), torch.ones(4))
    with pytest.raises(IndexError, match=r"index (9|-3) is out of"):
        _core.raise_gpu_failures()
    assert total.tolist() == [0, 1, 1, 0]


def test_running_out_of_memory_for_scratch_raises_pytorchs_error_and_launches_nothing(gpus):
    def allocate(sizes, strides, dtype):
        if dtype == torch.uint8:
            raise torch.OutOfMemoryError("no room")
        return gpus.replacements()["empty_strided"](sizes, strides, dtype)

    x, fused = torch.randint(9, (70_000,)).float(), jit(centred, strict=True)
    gpus.place(x, 1)
    with mock.patch.object(_devices, "empty_strided", allocate):
        HOST.reload_devices(_devices)
        with pytest.raises(torch.OutOfMemoryError, match="no room"):
            fused(x)
    HOST.reload_devices(_devices)
    assert not where_launched() and gpus.current == 0
    assert torch.equal(fused(x), centred(x)) and where_launched() == {(1, 0)}


def cudas_conventions():
    """Emulated tensors are the CPU's, so kernels otherwise follow the CPU's."""
    residence = _core.Residence(0, False, _core.Conventions(*[True] * 6))
    return mock.patch.object(_devices, "residence_on", return_value=residence)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_cudas_conventions_keep_numbers_wide_and_multiply_by_reciprocals(gpus, dtype):
    def program(x):
        return [x + 0.3, 0.3 - x, x.add(1, alpha=0.3), x / 0.3]

    x = torch.linspace(-4, 4, 321).to(dtype)
    with cudas_conventions(), counting() as counts:
        got = jit(program, strict=True, single_ops=True)(x)
    wide = x.float()
    want = [
        y.to(dtype) for y in (wide + 0.3, 0.3 - wide, wide + 0.3, wide * (1 / torch.tensor(0.3)))
    ]
    assert counts["launched"] and not counts["fallbacks"]
    torch.testing.assert_close(got, want, rtol=0, atol=0)
    assert not all(map(torch.equal, want, program(x)))


def test_cudas_conventions_change_dtypes_and_layouts_but_no_value(gpus):
    def program(x):
        norm, mean, scale = torch.native_layer_norm(x, [5], None, None, 1e-5)
        padded = F.pad(x, [1, 2, 2, 1], mode="reflect")
        return [norm, F.group_norm(x, 2), padded, F.pixel_shuffle(x, 2), mean, scale]

    def drop(x):
        return F.dropout(x, 0.3, True)

    def outcome(function, x):
        results = function(x.requires_grad_())
        weights = [torch.linspace(-1, 1, y.numel()).view(y.shape).to(y.dtype) for y in results[:4]]
        return [*results, *torch.autograd.grad(results[:4], x, weights)]

    x = torch.randn(2, 4, 3, 5).half().contiguous(memory_format=torch.channels_last)
    with cudas_conventions(), counting() as counts:
        got = outcome(jit(program, strict=True, single_ops=True), x)
        dropped = jit(drop, strict=True, single_ops=True)(x.detach())
    want = outcome(program, x.detach().float())
    assert counts["launched"] and not counts["fallbacks"]
    assert got[1].is_contiguous() and got[2].is_contiguous()
    torch.testing.assert_close(got[4:6], want[4:6])
    torch.testing.assert_close(got, want, check_dtype=False, rtol=4e-3, atol=4e-3)
    kept = dropped != 0
    assert kept.any() and torch.equal(dropped[kept], (x.float() * (1 / 0.7)).half()[kept])


def test_cudas_conventions_round_a_lone_value_by_its_device(gpus):
    def program(h, s, t):
        return [s * h, h * s, h + t, s / (h + 4)]

    h, s, t = torch.tensor([0.25, 0]).half(), torch.tensor(65536.0), torch.tensor(2049.0)
    on_cpu = [gpus.place(x.clone(), emulated.CPU) for x in (s, t)]
    with cudas_conventions(), counting() as counts:
        fused = jit(program, strict=True, single_ops=True)
        wide, rounded = fused(h, *on_cpu), fused(h, s, t)
    assert counts["launched"] and not counts["fallbacks"]
    for got, dtype in (wide, torch.float32), (rounded, torch.float16):
        want = program(h.float(), s.to(dtype).float(), t.to(dtype).float())
        torch.testing.assert_close(got, [y.half() for y in want], rtol=0, atol=0, equal_nan=True)


def test_cudas_conventions_give_zeros_for_what_is_not_finite(gpus):
    def program(image, grid):
        return F.grid_sample(image, grid, align_corners=False), torch.native_dropout(
            grid, 1.0, True
        )

    grid = torch.tensor([[[[0, 0], [torch.nan, 0], [0, torch.inf], [-torch.inf, 0]]]])
    with cudas_conventions(), counting() as counts:
        sampled, dropped = jit(program, strict=True, single_ops=True)(torch.ones(1, 1, 3, 3), grid)
    assert counts["launched"] and not counts["fallbacks"]
    assert sampled.flatten().tolist() == [1, 0, 0, 0]
    assert not any(x.any() for x in dropped)


def test_two_failed_checks_are_both_reported(gpus):
    def divide(a, b):
        return a // b + 1

    table, index = torch.randn(5, 8), torch.tensor([4, 5, 0])
    with gpus.holding():
        jit(look_up, single_ops=True)(table, index)
        jit(divide)(index, index)
    with pytest.raises((IndexError, RuntimeError)) as raised:
        _core.raise_gpu_failures()
    assert "index 5 is out of" in str(raised.value) and "ZeroDivision" in str(raised.value)


def test_a_call_that_reports_an_earlier_failure_draws_no_seed(gpus, fuse):
    def drop(x):
        return F.dropout(x, 0.5, True) * 2

    x = torch.ones(8)
    fuse(look_up)(torch.randn(5, 8), torch.tensor([4, 5, 2]))
    state = torch.get_rng_state()
    with pytest.raises(IndexError, match="An earlier call"):
        fuse(drop)(x)
    assert torch.equal(torch.get_rng_state(), state)


LAST_CALL_FAILS = """
import torch, spotweld
from harness import emulated
contexts = [emulated.cuda()]
contexts.append(contexts[0].__enter__().holding())
contexts[1].__enter__()
table, index = torch.randn(5, 8), torch.tensor([4, 5, 2])
result = torch.compile(lambda table, index: table[index] * 2, backend="spotweld")(table, index)
print("returned")
"""


def test_a_failure_that_is_still_queued_is_printed_at_exit():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", LAST_CALL_FAILS]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout == "returned\n"
    assert re.search(r"atexit callback.*\n.*index 5 is out of", done.stderr), done.stderr


def test_synchronize_raises_at_once_with_nothing_written(gpus, fuse):
    total, table, fused = torch.zeros(3, 8), torch.randn(5, 8), fuse(add_rows, synchronize=True)
    with gpus.holding():
        with pytest.raises(IndexError, match="index -7 is out of") as raised:
            fused(total, table, torch.tensor([4, -7, 2]))
        assert "earlier call" not in str(raised.value)
        fused(total, table, torch.tensor([4, 0, 2]))
        assert torch.equal(total, table[[4, 0, 2]])


def test_a_first_call_can_be_captured_and_a_replay_can_fail(gpus, fuse):
    table, index = torch.randn(6, 8), torch.tensor([4, 0, 2])
    fused = fuse(look_up, synchronize=True)
    with gpus.capturing() as replay:
        y = fused(table, index)
    assert not where_launched()
    del fused
    torch.compiler.reset()
    index[1] = 5
    replay()
    torch.testing.assert_close(y, look_up(table, index))
    index[1] = 6
    replay()
    with gpus.capturing():  # An error now would need a wait, which would spoil this graph.
        fuse(affine)(table.flatten(), table.flatten())
    with pytest.raises(IndexError, match="index 6 is out of"):
        fuse(affine)(table.flatten(), table.flatten())


def test_each_replay_draws_what_a_call_would_and_the_cpu_does(fuse):
    x = torch.ones(64)

    def two_draws(call):
        torch.manual_seed(3)
        return torch.stack([call().clone() for _ in range(2)])

    on_cpu = fuse(dropped)
    wanted = two_draws(lambda: on_cpu(x))
    torch.compiler.reset()
    with emulated.cuda() as gpus:
        with gpus.capturing() as replay:
            y = fuse(dropped)(x)
        assert torch.equal(two_draws(lambda: replay() or y), wanted)
    assert not torch.equal(*wanted)


def test_a_gpus_seeds_are_drawn_one_at_a_time():
    pieces = mock.Mock(), mock.Mock()
    seeds = mock.MagicMock(is_cpu=False, unbind=lambda: pieces, __len__=lambda _: 2)
    _devices.draw_into(seeds)
    assert [x.random_.call_count for x in (seeds, *pieces)] == [0, 1, 1]


def test_code_is_shared_between_calls_but_not_between_architectures(gpus):
    x = torch.randn(40).double()

    def compilations(device):
        with counting() as counts:
            jit(affine)(gpus.place(x, device), x)
        return counts["compiled"] + counts["loaded"]

    assert [compilations(device) for device in (0, 0, 1)] == [1, 0, 1]


def test_the_interpreter_is_refused(gpus, fuse):
    with pytest.raises(spotweld.UnsupportedError, match="interpret works only on the CPU"):
        fuse(affine, interpret=True)(torch.randn(40), torch.randn(40))


def test_a_script_sees_its_tensors_device_and_reads_no_element_itself(gpus):
    def program(x):
        return x + torch.ones(40, device=x.device), x.is_cuda, float(x[0])

    x = torch.randn(40)
    explanation = spotweld.explain(jit(program), x)
    assert [kernel.ops for kernel in explanation.kernels] == [["add"]]
    y, is_cuda, first = jit(program)(x)
    assert torch.equal(y, x + 1) and is_cuda and first == x[0]
