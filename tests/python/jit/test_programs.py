"""What spotweld.jit takes and returns: functions, modules, exported programs and files."""

# ruff: noqa: UP006, UP035, UP045  (TorchScript on Python 3.10 needs the old spellings.)
import concurrent.futures
import copy
import enum
import gc
import weakref
from typing import Dict, List, Optional, Tuple

import numpy as np
import pytest
import torch
from torch import Tensor, nn, randn
from torch.utils.flop_counter import FlopCounterMode

import spotweld
from harness.agreement import assert_same_call, counting, in_pytorch
from harness.scripting import assert_runs, freeze, gradients_of, jit, ops_of, save, script, trace


def affine(x, scale: float = 2.0, bias: Optional[Tensor] = None, dims: List[int] = (0,)):
    return (x * scale if bias is None else x * scale + bias).sum(dims)


def test_keyword_and_default_arguments():
    jitted, x, bias = jit(affine), randn(3, 4), randn(4)
    for args, kwargs in [
        ((x,), {}),
        ((x, 3), {"dims": (1,)}),
        ((), {"bias": bias, "x": x, "scale": np.float32(0.5)}),
        ((x, torch.tensor(4.0), None, [np.int64(0), 1]), {}),
    ]:
        torch.testing.assert_close(jitted(*args, **kwargs), affine(*args, **kwargs))
    assert "aten::sum" in str(jitted.graph)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, r"affine\(\) is missing argument 'x'"),
        ((randn(1), 1, None, [0], 5), {}, "takes at most 4 arguments, but got 5"),
        ((randn(1),), {"x": 1}, "two values for argument 'x'"),
        ((randn(1),), {"size": 1}, "has no argument 'size'"),
        ((1.0,), {}, "'x' should be Tensor, but is a float"),
        ((randn(1),), {"dims": [0.5]}, r"'dims' should be List\[int\], but holds a float"),
    ],
)
def test_a_wrong_call_is_named(args, kwargs, message):
    with pytest.raises(RuntimeError, match=message):
        jit(affine)(*args, **kwargs)


def test_a_wrong_program_or_option_is_named():
    with pytest.raises(TypeError, match=r"but got function\. For Python code, use torch\.compile"):
        spotweld.jit(affine)
    with pytest.raises(ValueError, match="no option 'fast'"):
        jit(affine, fast=True)


def test_strict_objects_to_a_supported_op_in_pytorch():
    def f(x):
        return x.as_strided([2], [1], 1) * 2 + (x @ x)

    assert_runs(jit(f), f, randn(4), fallbacks=["as_strided"])
    with pytest.raises(spotweld.UnsupportedError, match="strict forbids leaving as_strided"):
        jit(f, strict=True)(randn(4))


def chain(x):
    return (x * 2 + 1).sin()


class Subclass(Tensor):
    pass


@pytest.mark.parametrize(
    "x",
    [randn(4, dtype=torch.cfloat), randn(4)._neg_view(), randn(4).as_subclass(Subclass)],
    ids=["complex", "negated", "subclass"],
)
def test_tensors_that_kernels_cannot_read(x):
    torch.testing.assert_close(jit(chain)(x), chain(x))
    assert type(jit(chain)(x)) is type(x)


def test_transforms_and_modes_see_each_op():
    jitted, x = jit(chain), randn(3, 4)
    torch.testing.assert_close(torch.vmap(jitted)(x), chain(x))
    torch.testing.assert_close(
        torch.func.jvp(jitted, (x,), (x,)), torch.func.jvp(chain, (x,), (x,))
    )
    with FlopCounterMode(display=False), counting() as grown:
        torch.testing.assert_close(jitted(x), chain(x))
    assert (grown["launched"], grown["fallbacks"]) == (0, 1)


def test_the_default_dtype_is_read_on_each_call():
    jitted, x = jit(chain), torch.arange(4)
    assert_runs(jitted, chain, x)
    torch.set_default_dtype(torch.float64)
    try:
        assert_runs(jitted, chain, x)
    finally:
        torch.set_default_dtype(torch.float32)


def test_threads_share_a_program():
    jitted = jit(chain)

    def work(size):
        x = randn(size, 4000)
        return all(torch.allclose(jitted(x), chain(x), atol=1e-5) for _ in range(20))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(1, 13)))


def test_a_call_keeps_no_tensor_alive():
    jitted, x = jit(affine), randn(3, 4)
    references = [weakref.ref(x), weakref.ref(jitted(x))]
    del x
    gc.collect()
    assert [reference() for reference in references] == [None, None]


class Net(nn.Module):
    history: List[Tensor]
    seen: Dict[str, int]

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({"a b,(%": nn.Linear(4, 4), "é": nn.BatchNorm1d(4)})
        self.scale, self.calls, self.history, self.seen = 2.0, 0, [], {"rows": 0}

    def forward(self, x):
        self.calls += 1
        for layer in self.layers.values():
            x = layer(x)
        return x.relu() * self.scale

    @torch.jit.export
    def remember(self, x, fail: bool = False):
        self.history.append(x.sin() + 1)
        self.seen["rows"] += x.size(0)
        assert not fail
        return len(self.history)


def test_attributes_are_read_on_each_call():
    eager = Net()
    jitted = spotweld.jit(script(copy.deepcopy(eager)))

    def replace_weight(net):
        net.layers.é.weight = nn.Parameter(torch.arange(4.0))

    for change in [
        nn.Module.train,
        nn.Module.eval,
        lambda net: setattr(net, "scale", -3.0),
        lambda net: next(net.parameters()).mul_(2),
        replace_weight,
        nn.Module.train,
    ]:
        with torch.no_grad(), counting() as grown:
            change(eager)
            change(jitted)
            assert_same_call(jitted, eager, randn(6, 4))
        assert grown["launched"] > 0
        assert jitted.calls == eager.calls
        torch.testing.assert_close(jitted.state_dict(), eager.state_dict())


def test_methods_change_lists_and_dicts_in_the_module():
    scripted, x = script(Net()), randn(3)
    jitted = spotweld.jit(scripted)
    with counting() as grown:
        assert [jitted.remember(x), jitted.remember(x=x)] == [1, 2]
        with pytest.raises(torch.jit.Error, match="AssertionError"):
            jitted.remember(x, fail=True)
    assert grown["launched"] == 3
    assert scripted.seen == {"rows": 9}
    torch.testing.assert_close(scripted.history, [x.sin() + 1] * 3)


def test_a_jitted_module_is_a_module():
    scripted, x = script(Net().eval()), randn(6, 4)
    jitted = spotweld.jit(scripted)
    with torch.no_grad():
        assert_runs(jitted, scripted, x, kernels=1)
        twin = copy.deepcopy(jitted)
        twin.scale = 0.0
        assert_runs(twin.forward, lambda x: x * 0, x, kernels=1)
        assert scripted.scale == 2
        outer = nn.Sequential(spotweld.jit(scripted)).double()
        assert_same_call(outer, scripted, x.double())


def test_scripted_hooks_run():
    def negate(module, inputs: Tuple[Tensor], output):
        return -output

    eager = nn.Softplus()
    eager.register_forward_hook(negate)
    assert_runs(spotweld.jit(script(eager)), eager, randn(5), kernels=1)


def test_a_traced_module_keeps_its_hooks():
    traced = trace(nn.Softplus(), randn(5))
    traced.register_forward_pre_hook(lambda module, inputs: inputs[0] + 1)
    traced.register_forward_hook(lambda module, inputs, output: -output)
    assert_runs(spotweld.jit(traced), traced, randn(5), kernels=1)


def test_explain_leaves_a_modules_buffers_alone():
    scripted = script(Net())
    before = copy.deepcopy(scripted.state_dict())
    for program in scripted, scripted.forward:
        with torch.no_grad():
            assert spotweld.explain(program, randn(6, 4)).kernels
        torch.testing.assert_close(scripted.state_dict(), before, rtol=0, atol=0)


def test_explain_lists_the_backward_pass():
    x = randn(5, requires_grad=True)
    for program in chain, script(chain):
        explanation = spotweld.explain(program, x)
        assert len(explanation.kernels) == len(explanation.backward_kernels) == 1
        assert "in the backward pass: 1" in str(explanation)
        assert not spotweld.explain(program, x.detach()).backward_kernels


def convolutions():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU(True)),
        *(nn.Conv2d(8, 4, 1, stride=2, bias=False), nn.Sigmoid()),
    )


def export(module, *args, **kwargs):
    return torch.export.export(module, args, **kwargs)


FORMS = {
    "scripted": lambda module, x: script(module),
    "traced": trace,
    "frozen": lambda module, x: freeze(script(module)),
    "exported": export,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_runs_fused_and_from_a_file(form, tmp_path):
    model, x = convolutions().eval(), randn(2, 3, 12, 12)
    program = FORMS[form](model, x)
    path = tmp_path / ("a b'.pt2" if form == "exported" else "a b'.pt")
    (torch.export.save if form == "exported" else save)(program, path)
    with torch.no_grad():
        for source in program, path, str(path):
            explanation = assert_runs(spotweld.jit(source), model, x, regions=1)
        assert spotweld.explain(path, x).kernels == explanation.kernels


@pytest.mark.parametrize("form", ["scripted", "traced", "exported"])
def test_training_matches_eager(form):
    eager, x = convolutions(), randn(2, 3, 12, 12, requires_grad=True)
    jitted = spotweld.jit(FORMS[form](copy.deepcopy(eager), x))
    jitted.load_state_dict(eager.state_dict())
    for _ in range(2):
        want = gradients_of(eager, x, parameters=eager.parameters())
        with counting() as grown:
            got = gradients_of(jitted, x, parameters=jitted.parameters())
        torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
        assert grown["launched"] >= 6 and not grown["fallbacks"]
    torch.testing.assert_close(jitted.state_dict(), eager.state_dict())


@pytest.mark.parametrize("form", ["scripted", "traced"])
def test_a_transformer_layer_at_changing_lengths(form):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, activation="gelu")
    jitted = spotweld.jit(FORMS[form](layer, randn(5, 2, 16)))
    with torch.no_grad():
        with counting() as first:
            assert_same_call(jitted, layer, randn(5, 2, 16))
        with counting() as later:
            for length in range(6, 20):
                assert_same_call(jitted, layer, randn(length, 2, 16))
    assert later["launched"] > 0
    assert later["compiled"] <= 2 * (first["compiled"] + first["reused"])


@pytest.mark.parametrize(
    ("op", "shapes", "rest"),
    [
        ("matmul", [(5, 1, 2, 3), (4, 3, 6)], ()),
        ("matmul", [(2, 3), (4, 3, 6)], ()),
        ("matmul", [(3,), (3, 6)], ()),
        ("bmm", [(4, 2, 3), (4, 3, 6)], ()),
        ("addmm", [(6,), (2, 3), (3, 6)], ()),
        ("conv1d", [(2, 4, 9), (6, 2, 3), (6,)], ([2], [1], [2], 2)),
        ("conv2d", [(4, 9, 8), (6, 4, 3, 2)], ()),
        ("conv3d", [(1, 2, 5, 6, 7), (3, 2, 2, 3, 1), (3,)], ([1, 2, 3], [0, 1, 1])),
        ("scaled_dot_product_attention", [(2, 3, 4, 8), (2, 3, 5, 8), (2, 3, 5, 8)], ()),
    ],
)
def test_a_library_op_has_its_sizes_before_it_runs(op, shapes, rest):
    def f(*tensors):
        y = getattr(torch.ops.aten, op)(*tensors, *rest)
        return (
            y.reshape(y.size(0), y.size(1) if y.dim() > 1 else 1, -1, y.size(-1) // y.size(-1)) + 1
        )

    tensors = tuple(map(randn, shapes))
    for left in [], ["_convolution" if "conv" in op else op]:
        jitted = spotweld.jit(trace(f, tensors), options={"single_ops": True} | in_pytorch(*left))
        assert_runs(jitted, f, *tensors, fallbacks=left)


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(randn(4), requires_grad=False)
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, batch, n, *, shift):
        self.steps += 1
        x = (batch["x"] * self.weight + shift).to(torch.float64)
        top, index = x.max(1)
        return {"top": [top * n, index], "flat": x.reshape(x.size(0) * 2, -1), "none": None}


def test_an_exported_program_keeps_its_calling_convention():
    eager = Nested()
    shapes = {"batch": {"x": {0: torch.export.Dim.DYNAMIC}}, "n": None, "shift": None}
    program = export(
        copy.deepcopy(eager),
        {"x": randn(3, 4)},
        2,
        kwargs={"shift": randn(4)},
        dynamic_shapes=shapes,
    )
    jitted = spotweld.jit(program)
    for rows in 3, 7:
        batch, shift = {"x": randn(rows, 4)}, randn(4)
        with counting() as grown:
            torch.testing.assert_close(jitted(batch, 2, shift=shift), eager(batch, 2, shift=shift))
        assert grown["launched"] > 0
        for module in jitted, eager:
            module.weight.add_(1)
    assert jitted.steps == 2
    assert not spotweld.explain(program, batch, 2, shift=shift).fallbacks
    torch.testing.assert_close(
        copy.deepcopy(jitted)(batch, 2, shift=shift), eager(batch, 2, shift=shift)
    )
    with pytest.raises((AssertionError, RuntimeError), match="4"):
        jitted({"x": randn(3, 5)}, 2, shift=shift)


class Flow(nn.Module):
    def forward(self, x):
        y = torch.cond(x.sum() > 0, lambda x: x.sin() + 1, lambda x: x.cos() - 1, (x,))
        _, y = torch.while_loop(
            lambda i, y: i < 3, lambda i, y: (i + 1, y * 2 + x), (torch.tensor(0), y)
        )
        with torch.no_grad():
            y = y.exp() * 0.5
        with torch.autocast("cpu", torch.bfloat16):
            return y @ y


def test_exported_control_flow():
    jitted = spotweld.jit(export(Flow(), randn(4)), options={"single_ops": True})
    for sign in 1, -1:
        x = torch.rand(4) * 0.1 * sign
        explanation = spotweld.explain(jitted, x)
        assert {fallback.op for fallback in explanation.fallbacks} <= {"detach_"}
        assert any(("sin" if sign > 0 else "cos") in ops for ops in ops_of(explanation))
        assert_same_call(jitted, Flow(), x)


class Mode(enum.Enum):
    SIN = 1
    COS = 2


class Switched(nn.Module):
    def __init__(self):
        super().__init__()
        self.mode = Mode.COS

    def forward(self, x):
        return (x.sin() if self.mode == Mode.SIN else x.cos()) + 1


def test_a_file_whose_classes_this_process_lacks_still_runs(tmp_path, monkeypatch):
    path, x = tmp_path / "model.pt", randn(5)
    save(script(Switched()), path)
    assert_runs(spotweld.jit(path), Switched(), x, kernels=1)
    monkeypatch.setattr(torch.jit._state, "_name_to_pyclass", {})
    with pytest.warns(UserWarning, match="runs forward unfused.*Mode"):
        jitted = spotweld.jit(path)
    assert_runs(jitted, Switched(), x, kernels=0, fallbacks=["forward"])


def test_a_stack_of_convolutions_on_large_and_small_images():
    model = nn.Sequential(
        nn.Conv2d(32, 32, 3, padding=1), nn.Tanh(), nn.Conv2d(32, 32, 3, padding=1)
    )
    jitted = spotweld.jit(script(model))
    with torch.no_grad():
        for side in 16, 3:
            assert_runs(jitted, model, randn(1, 32, side, side), regions=1)


def test_files_that_hold_no_program_are_named(tmp_path):
    path = tmp_path / "model.pt"
    with pytest.raises(FileNotFoundError):
        spotweld.jit(path)
    torch.save({"weight": randn(3)}, path)
    with pytest.raises(ValueError, match=r"written by torch\.save"):
        spotweld.jit(path)
    save(script(chain), str(path))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match="cut short"):
        spotweld.jit(path)


def printed(tmp_path, text):
    path = tmp_path / "graph.ir"
    path.write_bytes(text.encode())
    return path


def test_printed_graphs_run(tmp_path):
    def f(x, steps: int, name: str):
        parts = x.chunk(2)
        y = nn.functional.layer_norm(parts[0] + 1.5, [4]) * parts[1]
        for i in range(steps):
            y = y.softmax(-1) / (i + 1) if name == 'é "#' else y.to(torch.float64)
        return y, y.size()

    text = str(script(f).inlined_graph)
    for variant in text, "\ufeff" + text.replace("\n", "\r\n\r\n").replace("  ", "\t"):
        jitted = spotweld.jit(printed(tmp_path, variant))
        for name in 'é "#', "other":
            assert_runs(jitted, f, randn(6, 4), 2, name)
    traced = printed(tmp_path, str(trace(chain, randn(3)).graph))
    assert_runs(spotweld.jit(traced), chain, randn(5), kernels=1)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("%y : Tensor = aten::relu(%z)", r"graph\.ir: line 2, column 28: %z is not defined"),
        ("%y : Tensor = aten::mm(%x)", r"line 2, column 17: aten::mm is no op that takes"),
        ("%y : Tensor = prim::Constant[value=<Tensor>]()", "line 2, column 17: .* does not hold"),
        ("%y : Tensor = prim::If(%x)", "line 2, column 17: prim::If has 0 blocks"),
    ],
)
def test_a_mistake_in_a_printed_graph_is_located(tmp_path, node, message):
    with pytest.raises((ValueError, spotweld.UnsupportedError), match=message):
        spotweld.jit(printed(tmp_path, f"graph(%x : Tensor):\n  {node}\n  return (%y)\n"))


SIZE_ARITHMETIC = {
    "mul": lambda n: n * n * n * n / (n * n * n + 1),
    "add": lambda n: (n * 2**46 + n * 2**46) / 2**46,
    "sub": lambda n: (-n * 2**46 - n * 2**46) / 2**46,
    "neg": lambda n: -((n - 70_001) * 2**62 * 2) / 2**62,
    "floordiv": lambda n: n * n * n * n // (n * n * n + 1),
    "mod": lambda n: n * n * n * n % (n + 7),
    "pow": lambda n: n**5 % (n + 7),
    "truediv": lambda n: ((n - 69_999) * 2**53 + 1) / 3 - 3002399751580330,
    "max": lambda n: torch.sym_max(n * n * n * n, n + 9) / (n * n * n + 1),
}


@pytest.mark.parametrize("name", SIZE_ARITHMETIC)
def test_an_exported_programs_integers_are_pythons(name):
    class Scale(nn.Module):
        def forward(self, x):
            return x * SIZE_ARITHMETIC[name](x.size(0)) + 1

    sizes = ({0: torch.export.Dim.DYNAMIC},)
    program = export(Scale(), torch.ones(6, dtype=torch.float64), dynamic_shapes=sizes)
    for size in 6, 70_000:
        x = torch.ones(size, dtype=torch.float64)
        assert_runs(spotweld.jit(program), program.module(), x, kernels=1)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "constant", "circular"])
@pytest.mark.parametrize("form", ["scripted", "exported"])
def test_autocast_reaches_inside_a_composite(form, mode):
    class Pad(nn.Module):
        def __init__(self):
            super().__init__()
            self.mode = mode

        def forward(self, x):
            return nn.functional.pad(x, (1, 1), self.mode).flatten().softmax(0) * 2 + 1

    x = randn(2, 3, 8, dtype=torch.bfloat16)
    jitted = spotweld.jit(FORMS[form](Pad(), x))
    is_cast = mode in ("reflect", "replicate")
    with torch.autocast("cpu"):
        assert jitted(x).dtype == (torch.float32 if is_cast else torch.bfloat16)
        assert_runs(jitted, Pad(), x, fallbacks=["pad"] * is_cast)


def test_calls_are_inlined_with_torchscripts_optimizer_off(tmp_path):
    model = nn.Sequential(nn.Sequential(nn.Linear(4, 4), nn.Softmin(1)), nn.Tanh())
    save(script(model), tmp_path / "model.pt")
    with torch.jit.optimized_execution(False), torch.no_grad():
        jitted = spotweld.jit(tmp_path / "model.pt")
        assert_runs(jitted, model, randn(2, 4), kernels=1)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_printed_graph_in_utf_16(tmp_path, encoding):
    path, text = tmp_path / "graph.ir", str(script(chain).graph)
    path.write_text("\ufeff" + text, encoding)
    assert_runs(spotweld.jit(path), chain, randn(5), kernels=1)
    path.write_text(text, encoding)
    with pytest.raises(ValueError, match=r"UTF-16.*Save it as UTF-8"):
        spotweld.jit(path)
