"""What test_calls.py shows on the emulator, with PyTorch's own streams, allocator and graphs."""

import functools

import pytest
import torch

import spotweld
from harness.agreement import counting
from harness.scripting import jit

pytestmark = [
    pytest.mark.own_target,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
]
LONG_SLEEP = 10**9  # Cycles: half a second.
MEMORY = torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else 0

randn = functools.partial(torch.randn, device="cuda")


@pytest.fixture(params=["compile", "jit"])
def fuse(request):
    def fuse(function, **options):
        options |= {"cuda": True, "strict": True, "single_ops": True}
        if request.param == "jit":
            return jit(function, **options)
        return torch.compile(function, backend="spotweld", options=options, fullgraph=True)

    with counting() as counts:
        yield fuse
    assert counts["launched"] and not counts["fallbacks"]


def affine(x, y):
    return x * y + 1


def look_up(table, index):
    return table.index_select(0, index) * 2


def centred(x):
    return x - x.sum()


def dropped(x):
    return torch.dropout(x, 0.5, True)


def captured(call):
    """A graph of the call, and what it returned. PyTorch wants a warm-up on a side stream."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        call()
    with torch.cuda.graph(graph, stream=side):
        result = call()
    return graph, result


def test_kernels_run_on_the_current_stream_and_nothing_waits_for_them(fuse):
    x, fused, side = randn(1 << 16), fuse(affine), torch.cuda.Stream()
    for value in 2, 3, 4:  # The first rounds load code and take memory, and either may wait.
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(LONG_SLEEP)
            y = fused(x.fill_(value), x)
    assert not side.query()
    side.synchronize()
    assert (y == 17).all()


def test_a_program_may_enter_a_stream():
    def program(x, side):
        with torch.cuda.stream(side):
            return affine(x, x)

    x, side = randn(1 << 16), torch.cuda.Stream()
    fused = torch.compile(program, backend="spotweld", options={"cuda": True})
    for value in 2, 3, 4:
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(LONG_SLEEP)
            x.fill_(value)
        with counting() as counts:
            y = fused(x, side)
    torch.cuda.synchronize()
    assert counts["launched"] == 1 and (y == 17).all()


def test_scratch_comes_from_pytorchs_allocator(fuse):
    x, fused = torch.randint(9, (70_000,), device="cuda").float(), fuse(centred)
    fused(x)
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    y = fused(x)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before + 2
    assert torch.equal(y, centred(x))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is one GPU")
def test_kernels_follow_their_tensors_to_another_device(fuse):
    x = randn(40, device="cuda:1")
    torch.testing.assert_close(fuse(affine)(x, x), affine(x, x))
    assert torch.cuda.current_device() == 0


def test_a_cpu_scalar_is_an_argument_and_gets_its_gradient(fuse):
    x, scale = randn(40, requires_grad=True), torch.tensor(3.0, requires_grad=True)
    got, want = (torch.autograd.grad(f(x, scale).sum(), (x, scale)) for f in (fuse(affine), affine))
    torch.testing.assert_close(got, want)


def test_a_bad_index_raises_once_it_has_run_and_the_context_lives_on(fuse):
    table, index, fused = randn(5, 8), torch.tensor([4, 1 << 40, 2], device="cuda"), fuse(look_up)
    assert not fused(table, index)[1].any()
    index[1] = 0
    with pytest.raises(IndexError, match=rf"(?s)index {1 << 40} is out of.*An earlier call"):
        fused(table, index)
    torch.testing.assert_close(fused(table, index), look_up(table, index))


def test_synchronize_raises_at_once(fuse):
    with pytest.raises(IndexError, match="index -7 is out of"):
        fuse(look_up, synchronize=True)(randn(5, 8), torch.tensor([4, -7, 2], device="cuda"))


def test_a_replay_reads_new_data_and_can_fail(fuse):
    table, index, fused = randn(6, 8), torch.tensor([4, 0, 2], device="cuda"), fuse(look_up)
    graph, y = captured(lambda: fused(table, index))
    index[1] = 5
    graph.replay()
    torch.testing.assert_close(y, look_up(table, index))
    index[1] = 6
    graph.replay()
    torch.cuda.synchronize()
    with pytest.raises(IndexError, match="index 6 is out of"):
        fused(table, index)


def test_each_replay_draws_what_a_call_would_forward_and_backward(fuse):
    x, fused = torch.ones(4096, device="cuda", requires_grad=True), fuse(dropped)

    def step():
        y = fused(x)
        return torch.stack([y.detach(), *torch.autograd.grad(y.sum(), x)])

    def two_draws(call):
        torch.manual_seed(3)
        return torch.stack([call().clone() for _ in range(2)])

    graph, both = captured(step)
    draws = two_draws(lambda: graph.replay() or both)
    assert torch.equal(draws, two_draws(step))
    assert torch.equal(draws[:, 0], draws[:, 1]) and not torch.equal(*draws)


@pytest.mark.skipif(MEMORY < 16 << 30, reason="the GPU is too small")
def test_positions_beyond_32_bits(fuse):
    x = torch.ones((1 << 31) + 5, dtype=torch.uint8, device="cuda")
    x[-1] = 3
    y = fuse(affine)(x, x)
    assert (y[:-1].min().item(), y[:-1].max().item(), y[-1].item()) == (2, 2, 10)


def test_check_follows_the_gpus_generator():
    x = randn(64, 64, requires_grad=True)
    before = torch.cuda.get_rng_state()
    with spotweld.config(cuda=True):
        assert spotweld.testing.check(lambda x: dropped(x.sin()), x).kernels
    assert torch.equal(torch.cuda.get_rng_state(), before)
