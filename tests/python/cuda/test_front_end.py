"""What the front ends make of CUDA tensors. They are fake, so nothing runs."""

import contextlib
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_map_only

import spotweld
from harness import samples
from spotweld._dynamo.backend import compile_graph
from spotweld._dynamo.survey import name_of
from spotweld._options import Options
from spotweld._torch import conventions as _conventions
from spotweld._torch import devices as _devices
from spotweld._torch import probe as _probe
from spotweld._torch.connection import HOST
from spotweld._torch.examples import tensors_in
from spotweld._torch.fragment import Fragment

pytestmark = [
    pytest.mark.own_target,
    pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="PyTorch has no CUDA"),
]
CPU = _devices.CPU


@pytest.fixture(autouse=True)
def started_contexts():
    """Where there is a GPU, a fake tensor would start a context on its device."""
    with mock.patch("torch._subclasses.fake_tensor.init_gpu_context") as start:
        yield lambda: {call.args[0] for call in start.call_args_list}


def fake(*sizes, device="cuda:0", **rest):
    return lambda: torch.empty(sizes, device=device, **rest)


def regions_of(function, *makers, cuda=True):
    """The device and the ops of each region, and the reason for each op that is left."""
    regions, reasons = [], {}

    def note(region):
        regions.append((region.program.residence.device, [name_of(x) for x in region.nodes]))
        return region.core.run

    def backend(module, inputs):
        _, fallbacks = compile_graph(module, Options(cuda=cuda, single_ops=True), note)
        reasons.update({each.op: each.reason for each in fallbacks})
        return lambda *arguments: [None] * len(module.graph.output_node().args[0])

    with FakeTensorMode():
        arguments = [make() for make in makers]
    torch.compile(function, backend=backend, fullgraph=True)(*arguments)
    return regions, reasons


def test_cuda_tensors_are_left_with_a_reason_unless_the_option_is_on():
    def program(x):
        return (x + 1).relu()

    assert regions_of(program, fake(4)) == ([(0, ["add", "relu"])], {})
    reason = "a tensor is on cuda:0, and the option cuda is off"
    assert regions_of(program, fake(4), cuda=False) == ([], {"add": reason, "relu": reason})


def test_no_context_is_started_on_a_device_that_the_program_does_not_use(started_contexts):
    _conventions.of_cuda.cache_clear()
    assert regions_of(lambda x: x + 1, fake(4, device="cuda:1")) == ([(1, ["add"])], {})
    assert started_contexts() == {torch.device("cuda:1")}


def test_each_region_has_one_device():
    def program(x, y, step):
        step += 1
        scale = 1 - 0.9**step
        return (x / scale).sin(), (y * 2).cos()

    regions, reasons = regions_of(program, fake(4), fake(4, device="cuda:1"), fake(device="cpu"))
    assert not reasons
    assert regions == [(CPU, ["iadd", "pow", "sub"]), (0, ["truediv", "sin"]), (1, ["mul", "cos"])]


@pytest.mark.parametrize(
    "move",
    [
        lambda x, number: x.to("cpu"),
        lambda x, number: x.to("cuda:1", torch.half),
        lambda x, number: x.sum().cpu(),
        lambda x, number: number.to(x.device),
        lambda x, number: number.type_as(x),
        lambda x, number: number.copy_(x.sum()),
        lambda x, number: torch.zeros_like(x, device="cpu"),
    ],
)
def test_moves_between_devices_are_left_to_pytorch(move):
    _, reasons = regions_of(move, fake(4), fake(device="cpu"))
    assert list(reasons.values()) == ["its tensors are on several devices"]


def test_factories_fuse_on_the_device_that_they_name():
    def program(x):
        return x + torch.arange(4, device=x.device), torch.ones(3) * 2

    assert regions_of(program, fake(4)) == ([(CPU, ["ones", "mul"]), (0, ["arange", "add"])], {})


def test_a_factory_for_the_current_device_falls_back_when_that_changes():
    with FakeTensorMode() as mode:
        operands = {"device": torch.device("cuda")}
        fragment = _probe.probe_call(mode, torch.ops.aten.ones.default, [[3]], operands, [])
    region = spotweld._core.Region(
        HOST, fragment.program, Options().for_core(), [], lambda reason: reason
    )
    try:
        with mock.patch.object(_devices, "current_device", lambda: 1):
            HOST.reload_devices(_devices)
            assert "the current device has changed" in region.run()
    finally:
        HOST.reload_devices(_devices)


@contextlib.contextmanager
def cuda_autocast():
    """torch.autocast switches itself off where there is no GPU."""
    torch.set_autocast_enabled("cuda", True)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cuda", False)


def test_cuda_autocast_is_followed():
    def program(x, w):
        return (x @ w).relu().softmax(-1).pow(2)

    with cuda_autocast():
        regions, reasons = regions_of(program, fake(4, 4), fake(4, 4))
    # A dtype that differed from eager's would have left its op out.
    assert (regions, list(reasons)) == ([(0, ["relu", "softmax", "pow"])], ["matmul"])


def test_the_cpus_rewrites_of_attention_and_convolutions_are_not_made():
    def program(q, x, w):
        attended = F.scaled_dot_product_attention(q, q, q, dropout_p=0.1)
        return attended, F.conv2d(F.conv2d(x, w).relu(), w)

    regions, _ = regions_of(program, fake(2, 2, 8, 8), fake(8, 32, 56, 56), fake(32, 32, 3, 3))
    assert regions == [(0, ["relu"])]


def test_nodes_run_on_the_stream_that_dynamo_labelled_them_with():
    events, streams = [], torch._dynamo.graph_bytecode_inputs
    first = 1 if hasattr(streams, "CURRENT_STREAM_INDEX") else 0

    @contextlib.contextmanager
    def stream(number):
        events.append(f"enter {number}")
        try:
            yield
        finally:
            events.append("leave")

    def program(x):
        y = x.sin()
        with torch.fx.traceback.annotate({"stream": first}):
            y = y.cos()
        return y.tan()

    def note(region):
        return lambda *given: events.append(name_of(*region.nodes)) or region.core.run(*given)

    compiled = torch.compile(program, backend=lambda gm, _: compile_graph(gm, Options(), note)[0])
    with mock.patch.object(streams, "get_external_object_by_index", stream):
        torch.testing.assert_close(compiled(torch.ones(3)), torch.ones(3).sin().cos().tan())
    assert events == ["sin", f"enter {first}", "cos", "leave", "tan"]


def layout_of(dtype, sizes, strides):
    return dtype, list(sizes), [y for x, y in zip(sizes, strides, strict=True) if x > 1]


def on_fakes(case, device):
    """The layouts of PyTorch's results, and the call as the op table has it."""

    def convert(x):
        dtype = torch.half if x.is_floating_point() else x.dtype
        format = torch.channels_last if x.dim() == 4 else torch.contiguous_format
        return torch.empty(x.shape, dtype=dtype, device=device, memory_format=format)

    with FakeTensorMode() as mode, torch._dispatch.python.enable_python_dispatcher():
        args, kwargs = tree_map_only(torch.Tensor, convert, (case.args, case.kwargs))
        results = tensors_in(case.op(*args, **kwargs))
        layouts = [layout_of(x.dtype, x.shape, x.stride()) for x in results]
        tensors = list(tensors_in([args, list(kwargs.values())]))
    return layouts, _probe.probe_call(mode, case.op, list(args), kwargs, tensors)


@pytest.mark.parametrize(
    "names", [("norm", "_pad", "shuffle"), pytest.param(("",), marks=pytest.mark.long)]
)
def test_results_are_laid_out_as_cudas_are_where_that_differs_from_the_cpu(names):
    differing = set()
    for case in samples.cases(torch.float32):
        if not case.entry or not any(name in case.entry for name in names):
            continue
        if "upsample" in case.entry:
            continue  # Only their fakes differ: one meta function in C++ serves every device.
        try:
            (on_cpu, _), (on_gpu, fragment) = on_fakes(case, "cpu"), on_fakes(case, "cuda:0")
        except (RuntimeError, ValueError, NotImplementedError):
            continue  # It has no half precision, or needs data.
        if on_cpu != on_gpu:
            differing.add(case.entry)
            assert isinstance(fragment, Fragment), f"{case.entry}: {fragment}"
            ours = [
                layout_of(spotweld._torch.host.DTYPES[dtype.value], sizes, strides)
                for dtype, sizes, strides in fragment.facts.results
            ]
            assert ours == on_gpu, case.entry
    assert differing >= {"native_layer_norm", "native_batch_norm"}
    # The fake tensors of PyTorch 2.11 pad alike on every device.
    assert "reflection_pad2d" in differing or torch.__version__ < "2.16"


@pytest.mark.skipif(torch.cuda.is_available(), reason="nothing is missing")
def test_asking_for_cuda_with_no_driver_says_what_is_missing():
    with pytest.raises(RuntimeError, match=r"libcuda|no CUDA-capable device"):
        spotweld._core.require_target(0)
