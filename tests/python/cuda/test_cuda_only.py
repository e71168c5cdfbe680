"""A build with SPOTWELD_CPU=OFF, which `make test-cuda-only` and `make test-gpu` make."""

import warnings
from unittest import mock

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import spotweld
from harness.agreement import counting
from harness.scripting import jit
from spotweld import _core, sparse
from spotweld._dynamo.backend import compile_graph
from spotweld._options import Options

pytestmark = pytest.mark.skipif(_core.HAS_CPU_TARGET, reason="this build has the CPU target")
needs_cuda_build = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs CUDA")
front_ends = pytest.mark.parametrize(
    "fuse", [lambda f: torch.compile(f, backend="spotweld"), jit], ids=["compile", "jit"]
)


def chain(x):
    return (x * 2 + 1).relu()


def corrected(x, step):
    step += 1
    return x / (1 - 0.9**step)


@pytest.mark.own_target
@front_ends
def test_the_cpus_ops_are_left_to_pytorch_from_the_start_and_quietly(fuse):
    x = torch.randn(9, requires_grad=True)
    with counting() as counts, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        y = fuse(chain)(x)
    assert torch.equal(y, chain(x)) and y.grad_fn.name() == "ReluBackward0"
    assert not counts["planned"] and not counts["fallbacks"]
    assert not [x for x in caught if "Spotweld" in str(x.message)]


@pytest.mark.own_target
def test_explain_gives_the_reason():
    reasons = {x.reason for x in spotweld.explain(chain, torch.ones(3)).fallbacks}
    assert reasons == {"this build of Spotweld has no CPU target"}


@pytest.mark.own_target
@needs_cuda_build
@pytest.mark.parametrize("wrap", [lambda f: f, jit], ids=["compile", "jit"])
def test_explain_still_shows_a_gpus_kernels_for_the_cpus_tensors(wrap):
    program, x = wrap(chain), torch.ones(3)
    program(x)
    explanation = spotweld.explain(program, x, target="cuda")
    assert [kernel.ops for kernel in explanation.kernels] == [["mul", "add", "relu"]]


@pytest.mark.own_target
@needs_cuda_build
def test_the_backend_fuses_a_gpus_op_that_reads_a_number_from_the_cpu():
    left = []

    def backend(module, inputs):
        options = Options(cuda=True, single_ops=True)
        left.extend(x.op for x in compile_graph(module, options, lambda x: x.core.run)[1])
        return lambda *arguments: [None]

    with mock.patch("torch._subclasses.fake_tensor.init_gpu_context"):
        with FakeTensorMode():
            x, step = torch.empty(9, device="cuda:0"), torch.empty(())
        torch.compile(corrected, backend=backend, fullgraph=True)(x, step)
    assert left == ["iadd", "pow", "sub"]


def test_a_step_counter_on_the_cpu_serves_a_kernel(chosen_target):
    x, step = torch.randn(40), chosen_target.to_host(torch.tensor(2.0))
    with chosen_target.with_host(x, step), counting() as counts:
        y = jit(corrected, single_ops=True)(x, step)
    torch.testing.assert_close(y, x / (1 - 0.9**3))
    assert (step.item(), counts["launched"], counts["fallbacks"]) == (3, 1, 0)


@pytest.mark.own_target
def test_sparse_products_on_the_cpu_are_left_to_pytorch():
    x = torch.eye(3).to_sparse()
    with pytest.raises(spotweld.UnsupportedError, match="no CPU target"):
        sparse.mul(x, x)
    sparse.install()
    try:
        assert torch.equal((x * x).to_dense(), torch.eye(3))
    finally:
        sparse.uninstall()
