"""What kernels cannot do runs in PyTorch, with the same result."""

import pytest
import torch
import torch.autograd.forward_ad as forward_ad
from torch import randn
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

import spotweld
from harness.agreement import assert_matches_eager, counting


def chain(x):
    return (x * 2 + 1).sin()


def compiled_graph(**options):
    """What the backend returns for `chain`, without Dynamo's guards in front of it."""
    graphs = []

    def backend(module, inputs):
        graphs.append(spotweld.backend(module, inputs, options=options))
        return graphs[0]

    torch.compile(chain, backend=backend, dynamic=False)(randn(6))
    return lambda x: graphs[0](x)[0]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: randn(6, device="meta"), "meta"),
        (lambda: TwoTensor(randn(6), randn(6)), "TwoTensor"),
    ],
)
def test_tensors_that_kernels_cannot_take(make, reason):
    x = make()
    torch.testing.assert_close(torch.compile(chain, backend="spotweld")(x), chain(x))
    explanation = spotweld.explain(chain, x)
    assert not explanation.kernels
    assert [each.op for each in explanation.fallbacks] == ["mul", "add", "sin"]
    assert all(reason in each.reason for each in explanation.fallbacks)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_complex_numbers_of_halves():
    z = randn(6, dtype=torch.complex64).chalf()
    explanation = assert_matches_eager(lambda z: z.clone().conj(), z, fallbacks=["clone", "conj"])
    assert all("complex32" in each.reason for each in explanation.fallbacks)


def test_negated_views():
    compiled = torch.compile(chain, backend="spotweld")
    z = randn(6, dtype=torch.complex64)
    for x in (z.imag, z.conj().imag):
        torch.testing.assert_close(compiled(x), chain(x))

    def f(z):
        return chain(z.conj().imag)

    torch.testing.assert_close(torch.compile(f, backend="spotweld")(z), f(z))


def test_real_work_around_complex_work_is_fused():
    def f(x):
        return (torch.fft.rfft(x.tanh() * 2).sin().abs() + 1).log()

    assert_matches_eager(f, randn(8), fallbacks=["fft_rfft", "sin"], kernels=2)


def test_an_inner_no_grad_is_fused_and_stays_outside_autograd():
    def f(w):
        with torch.no_grad():
            scale, same = chain(w), w.detach()
        return w * scale, scale, same

    assert_matches_eager(f, randn(6, requires_grad=True), fallbacks=["detach"], kernels=2)


def test_inference_mode():
    with torch.inference_mode():
        assert_matches_eager(lambda x: chain(x.add_(1))[1:], randn(6))
        assert torch.compile(chain, backend="spotweld")(randn(6)).is_inference()


def test_a_write_invalidates_what_autograd_saved():
    x, w = randn(6), randn(6, requires_grad=True)
    loss = (x * w).sum()
    with counting() as grown:
        torch.compile(lambda x: x.mul_(2).add_(1), backend="spotweld")(x)
    assert grown["launched"] == 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("transform", [torch.func.vmap, torch.func.jacrev, torch.func.jacfwd])
def test_function_transforms(transform):
    x = randn(6)
    want = transform(chain)(x)
    torch.testing.assert_close(torch.compile(transform(chain), backend="spotweld")(x), want)
    torch.testing.assert_close(transform(compiled_graph())(x), want)


def test_forward_mode_keeps_its_tangents():
    graph, x, tangent = compiled_graph(), randn(6), randn(6)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, tangent)
        want = tuple(forward_ad.unpack_dual(chain(dual)))
        torch.testing.assert_close(tuple(forward_ad.unpack_dual(graph(dual))), want)


def test_forward_mode_inside_the_program():
    def f(x):
        with forward_ad.dual_level():
            return tuple(forward_ad.unpack_dual(chain(forward_ad.make_dual(x, x))))

    x = randn(6)
    torch.testing.assert_close(torch.compile(f, backend="spotweld", fullgraph=True)(x), f(x))


def test_sparse_results():
    def f(x):
        return (chain(x).relu().to_sparse() * 2).to_dense() + 1

    x = randn(6)
    torch.testing.assert_close(torch.compile(f, backend="spotweld")(x), f(x))


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch._efficientzerotensor(6),
        lambda: randn(6, dtype=torch.complex64),
        lambda: randn(6, device="meta"),
        lambda: TwoTensor(randn(6), randn(6)),
    ],
)
def test_an_unexpected_argument_falls_back_at_run_time(make):
    graph, x = compiled_graph(), make()
    with counting() as grown:
        got = graph(x)
    torch.testing.assert_close(got, chain(x))
    assert (grown["fallbacks"], grown["launched"]) == (1, 0)


class FunctionLog(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.last = function.__name__
        return function(*args, **(kwargs or {}))


class DispatchLog(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.last = op.overloadpacket.__name__
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("mode", [FunctionLog, DispatchLog])
def test_modes_see_each_op(mode):
    graph, x = compiled_graph(), randn(6)
    with mode() as log:
        got = graph(x)
    assert log.last == "sin"
    torch.testing.assert_close(got, chain(x))


def test_a_default_device_does_not_move_results():
    x = randn(6)
    with torch.device("meta"), counting() as grown:
        got = torch.compile(lambda x: chain(x)[1:], backend="spotweld")(x)
    torch.testing.assert_close(got, chain(x)[1:])
    assert grown["launched"] == 1


def test_strict_raises_for_a_supported_op_only():
    def strictly(f):
        return torch.compile(f, backend="spotweld", options={"strict": True})

    x = randn(4, 4)
    torch.testing.assert_close(strictly(lambda x: chain(x @ x))(x), chain(x @ x))
    with pytest.raises(RuntimeError, match="leaving masked_scatter to PyTorch"):
        strictly(lambda x: chain(x).masked_scatter(x > 0, x))(randn(5000))
    with pytest.raises(spotweld.UnsupportedError, match="no memory"):
        compiled_graph(strict=True)(torch._efficientzerotensor(6))
