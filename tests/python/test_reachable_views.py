"""Any tensor that the user can reach has eager's gradient, hooks and `retain_grad`."""

import pytest
import torch
from torch.autograd import grad

import spotweld
from harness.gradients import leaf
from harness.ways_in import assert_compiles_alike, assert_observes_the_same, each_way_in, program_of

VIEWS = {
    "plain": "(x * 2).view(4, 6)",
    "of an argument": "x.view(4, 6)[1:]",
    "contiguous": "(x * 2).view(4, 6).contiguous()",
    "converted": "(x * 2).view(4, 6).to(x.dtype)",
    "idle dropout": "torch.dropout((x * 2).view(4, 6), 0.5, False)",
    "written to": "(x * 2).view(4, 6).relu_()",
    "unbound": "(x * 2).view(4, 6).unbind(1)[2]",
    "by a composite": "torch.kron(x.view(4, 6), x[:2].view(1, 2))",
}


def observe_every_result(f):
    x = leaf(24)
    results = f(x)
    for number, result in enumerate(results):
        result.retain_grad()
        result.register_hook(lambda g, scale=number + 2: g * scale)
    sum(result.square().sum() for result in results).backward()
    return x.grad, [result.grad for result in results], [results[0] is x for x in results]


@each_way_in
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_returned_view_has_the_gradient_of_its_uses(way, view):
    source = f"def f(x):\n  v = {view}\n  return v, v.cos().sum(), v[1:], v.contiguous()\n"
    assert_observes_the_same(observe_every_result, program_of(source), program_of(source, way))


@each_way_in
def test_a_tensor_has_the_gradient_of_uses_of_a_part_that_was_written(way):
    source = """
    def f(x):
        h = (x * 2).view(4, 6).clone()
        row = h[1]
        row.mul_(3)
        return h, row.sin().sum(), h[2].cos().sum()
    """
    assert_observes_the_same(observe_every_result, program_of(source), program_of(source, way))


def test_a_hook_on_a_view_sees_its_earlier_uses():
    def f(x):
        rows = (x * 2).view(3, 4)
        early = rows.cos() + 1
        rows.register_hook(lambda g: g * 3)
        return (early + rows.sin()).sum()

    assert_compiles_alike(lambda f: grad(f(x := leaf(12)), x), f)


def test_a_hook_on_an_unused_value_is_not_called():
    def f(x):
        unused, used = (x * 2).sin(), (x * 2).cos()
        unused.register_hook(lambda g: g * 3)
        return unused, used.sum()

    assert_compiles_alike(lambda f: grad(f(x := leaf(12))[1], x), f)


def test_a_traced_grad_call_reaches_columns_of_its_input():
    def slopes(points):
        x, t = points.unbind(1)
        dx, dt = grad((x * t).sin().sum(), (x, t), materialize_grads=True)
        return (dx + dt).detach()

    if not hasattr(torch._dynamo.config, "trace_autograd_ops"):
        pytest.skip("this PyTorch traces no grad call")
    with torch._dynamo.config.patch(trace_autograd_ops=True):
        assert_compiles_alike(lambda f: f(leaf(5, 2)), slopes)


def test_a_script_differentiates_by_a_view():
    source = """
    def f(x):
        t = x[:, 0:1]
        u = (t * t).sum() + torch.mm(t, t.t()).sum()
        return torch.autograd.grad([u], [t])[0]
    """
    assert_observes_the_same(lambda f: f(leaf(4, 2)), program_of(source), program_of(source, "jit"))


def test_only_a_view_that_is_reached_and_tracked_ends_a_kernel():
    def returned(x):
        v = (x * 2).view(4, 6)
        return v, v.cos()

    def hidden(x):
        return (x * 2).view(4, 6).cos()

    assert len(spotweld.explain(returned, leaf(24)).kernels) == 2
    assert len(spotweld.explain(returned, torch.randn(24)).kernels) == 1
    assert len(spotweld.explain(hidden, leaf(24)).kernels) == 1


@each_way_in
@pytest.mark.parametrize(
    "body",
    [
        "v = (x * 2)[:12].view(3, 4); w = v.t(); w.add_(1); return v, (w * w).sum()",
        "v = (x * 2).view(4, 6); w = v[1:]; v.mul_(3); return w, v",
        "y = x.view(24, 1) * 2; v = y.select(1, 0); v.add_(1); return y, v[::2] * x[:12]",
    ],
)
def test_a_write_derives_the_other_views_from_the_base_again(way, body):
    source = f"def f(x):\n  {body.replace('; ', chr(10) + '  ')}\n"
    assert_observes_the_same(observe_every_result, program_of(source), program_of(source, way))


@each_way_in
def test_second_derivatives_pass_through_an_overwritten_argument(way):
    source = "def f(x, w):\n  x[3] = w.cos()\n  return x[::2] * w\n"

    def observe(f):
        start, w = leaf(4), leaf()
        x = start.clone()
        y = f(x, w)
        x.retain_grad()
        (slope,) = grad(y.sum(), w, create_graph=True)
        x.grad = None
        slope.sin().backward()
        return x.grad, start.grad

    assert_observes_the_same(observe, program_of(source), program_of(source, way))


@each_way_in
def test_a_hook_on_a_view_is_lost_when_the_view_is_overwritten(way):
    source = "def f(v, w):\n  v.mul_(w.cos())\n  return (w * 2).sin()\n"

    def observe(f):
        start = leaf(6)
        base = start.clone()
        view = base.view(2, 3)
        view.register_hook(lambda g: g * 3)
        f(view, leaf(3))
        base.sum().backward()
        return start.grad

    torch.manual_seed(0)
    want = observe(program_of(source))
    torch.manual_seed(0)
    torch.testing.assert_close(observe(program_of(source, way)), want)


@each_way_in
def test_each_repeat_of_an_expanded_view_has_its_own_gradient(way):
    source = """
    def f(x):
        repeated = (x[:2] * 2).sin().view(2, 1).expand([2, 2, 1])
        return repeated, repeated.select(2, 0).sort(1)[0] * x[:4].view(2, 2)
    """
    assert_observes_the_same(observe_every_result, program_of(source), program_of(source, way))
