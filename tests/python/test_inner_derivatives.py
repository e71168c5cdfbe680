"""Programs that take derivatives themselves, with `autograd.grad`, `backward` and torch.func."""

import concurrent.futures
import contextlib
import copy
import itertools
import time
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import func, nn
from torch.autograd import grad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.profiler import profile

import spotweld
from harness.agreement import counting
from harness.gradients import leaf
from harness.older_torch import skip_if_older
from harness.samples import table_entries

pytestmark = [pytest.mark.own_target, skip_if_older("the capture of autograd.grad")]

ARITHMETIC = {"aten::" + x for x in "mm addmm bmm mul add tanh sum convolution sigmoid".split()}


@contextlib.contextmanager
def in_our_kernels():
    with counting() as counts, profile() as profiler:
        yield
    ran = {event.name for event in profiler.events()}
    assert counts["launched"] and not counts["fallbacks"]
    assert not {x for x in ran if x in ARITHMETIC or x.endswith("_backward")}


def mlp(*widths, activation=nn.Tanh):
    pairs = itertools.pairwise(widths)
    layers = [layer for a, b in pairs for layer in (nn.Linear(a, b), activation())]
    return nn.Sequential(*layers[:-1]).double()


def with_gradients(program, args, weights):
    result = program(*args)
    return result, grad(result.square().sum(), weights, materialize_grads=True)


def assert_trains_like_eager(function, args, weights, compile=spotweld.compile):
    compiled = compile(function)
    want = with_gradients(function, args, weights)
    torch.testing.assert_close(with_gradients(compiled, args, weights), want)
    with in_our_kernels():
        result = compiled(*args)
        cotangent = torch.ones_like(result)
        grad(result, weights, cotangent, allow_unused=True)


def residual_of(net):
    def residual(x, t):
        u = net(torch.cat((x, t), 1))
        u_x, u_t = grad(u.sum(), (x, t), create_graph=True)
        (u_xx,) = grad(u_x, x, torch.ones_like(u_x), create_graph=True)
        return u_t + u * u_x - 0.01 * u_xx

    return residual


@pytest.mark.parametrize("activation", [nn.Tanh, nn.SiLU, nn.GELU, nn.Softplus, nn.ELU])
def test_a_physics_informed_network(activation):
    net = mlp(2, 40, 40, 1, activation=activation)
    assert_trains_like_eager(residual_of(net), (leaf(50, 1), leaf(50, 1)), [*net.parameters()])


def test_the_result_has_second_derivatives_of_its_own():
    net = mlp(2, 3, 1)
    assert torch.autograd.gradgradcheck(
        spotweld.compile(residual_of(net)), (leaf(2, 1), leaf(2, 1))
    )


def test_new_batch_sizes():
    net = mlp(2, 40, 1)
    compiled = spotweld.compile(residual_of(net))
    for size in 5, 9, 33:
        args, weights = (leaf(size, 1), leaf(size, 1)), [*net.parameters()]
        want = with_gradients(residual_of(net), args, weights)
        torch.testing.assert_close(with_gradients(compiled, args, weights), want)
    with in_our_kernels():
        compiled(leaf(21, 1), leaf(21, 1))


@pytest.mark.parametrize(
    "prepare", [torch.Tensor.requires_grad_, lambda x: x.clone().requires_grad_()]
)
def test_requires_grad_inside_the_function(prepare):
    net = mlp(3, 40, 1)

    def forces(positions):
        positions = prepare(positions)
        return -grad(net(positions).sum(), positions, create_graph=True)[0]

    def compile(function):
        return spotweld.compile(function, fullgraph=True)

    positions = torch.randn(30, 3).double()
    assert compile(forces)(positions).requires_grad
    assert positions.requires_grad == (prepare is torch.Tensor.requires_grad_)
    assert_trains_like_eager(forces, (positions,), [*net.parameters()], compile)
    net.requires_grad_(False)
    assert compile(forces)(torch.randn(30, 3).double()).requires_grad


@pytest.mark.parametrize("between", ["zero_grad", "a branch", "nothing"])
def test_a_step_trains_whatever_comes_before_backward(between):
    ours, x = mlp(2, 8, 1), torch.randn(20, 2).double()
    theirs = copy.deepcopy(ours)

    def step(net, optimizer, x):
        slope = grad(net(x.requires_grad_()).sum(), x, create_graph=True)[0]
        loss = slope.square().mean()
        if between == "zero_grad":
            optimizer.zero_grad()
        if between != "a branch" or not loss.isnan():
            loss.backward()
        optimizer.step()

    for net, function in (ours, spotweld.compile(step)), (theirs, step):
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for _ in range(3):
            function(net, optimizer, x.clone())
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_backward_reaches_the_history_of_an_argument():
    compiled, x = spotweld.compile(lambda y: (y * y.sin()).sum().backward()), leaf(5)
    compiled(leaf(5))
    compiled(x * 2)
    torch.testing.assert_close(x.grad, grad((x * 2 * (x * 2).sin()).sum(), x)[0])


def test_backward_can_create_a_graph():
    x = leaf(5)
    with pytest.warns(UserWarning, match="create_graph"):
        spotweld.compile(lambda x: x.pow(3).sum().backward(create_graph=True))(x)
    torch.testing.assert_close(grad(x.grad.sum(), x)[0], 6 * x)


def test_forces_without_a_graph_need_no_gradient():
    net, positions = mlp(3, 40, 1), torch.randn(30, 3).double()

    def forces(positions):
        with torch.enable_grad():
            positions = positions.detach().requires_grad_()
            energy = net(positions).sum()
            return energy.detach(), -grad(energy, positions)[0]

    compiled = spotweld.compile(forces, fullgraph=True)
    for mode in torch.no_grad, torch.enable_grad:
        with mode():
            got = compiled(positions)
        torch.testing.assert_close(got, forces(positions))
        assert not any(x.requires_grad for x in got)
    with in_our_kernels():
        compiled(positions)


def cut_by_detach(x, w):
    y = (x * w).sin()
    return grad((y * y.detach()).sum(), x, create_graph=True)[0] * w


def cut_by_no_grad(x, w):
    with torch.no_grad():
        scale = (x * w).exp()[::2].mean()
    return grad((scale * x.pow(3) * w).sum(), x, create_graph=True)[0]


def cut_by_not_creating_a_graph(x, w):
    y = (x * w).tanh()
    return grad(y.sum(), x, retain_graph=True)[0] * y


def cut_by_a_new_leaf(x, w):
    z = (x * w).sin().detach().requires_grad_()
    return grad((z * z * w).sum(), z)[0] * w


def cut_by_a_view(x, w):
    with torch.no_grad():
        turned = w.view(3, 3).T
    return grad((x.view(3, 3) @ turned).sin().sum(), x, create_graph=True)[0] * w


def through_a_new_tensor(x, w):
    totals = torch.zeros(3).double().index_add_(0, torch.arange(9) % 3, (x * w).sin())
    return grad(totals.square().sum(), x, create_graph=True)[0]


def by_an_intermediate(x, w):
    h = (x * w).exp()
    return grad((h[1:] * h[:-1] * w[1:]).sum(), h, create_graph=True)[0]


def through_writes(x, w):
    y = torch.zeros_like(x)
    y[1:] = (x * w)[:-1].sigmoid()
    y.mul_(x.clone())
    return grad(y.square().sum(), x, create_graph=True)[0]


@pytest.mark.parametrize(
    "function",
    [
        cut_by_detach,
        cut_by_no_grad,
        cut_by_not_creating_a_graph,
        cut_by_a_new_leaf,
        cut_by_a_view,
        through_a_new_tensor,
        by_an_intermediate,
    ],
)
def test_gradients_flow_where_eagers_do(function):
    args = leaf(9), leaf(9)
    assert_trains_like_eager(function, args, args)


def detached_in_place(x, w):
    y = (x * w).sin()
    return grad(y.sum(), x, create_graph=True)[0] * (y * 2).detach_()


@pytest.mark.parametrize("function", [through_writes, detached_in_place])
def test_gradients_around_changes_in_place(function):
    assert spotweld.testing.check(function, leaf(9), leaf(9)).kernels


def test_attention_and_convolutions_under_transforms():
    def loss(w, x):
        tokens = F.conv1d(x[None], w)[None]
        return F.scaled_dot_product_attention(tokens, tokens, tokens).square().sum()

    def per_sample(w, x):
        return func.vmap(func.grad(loss), (None, 0))(w, x)

    compiled, args = spotweld.compile(per_sample), (leaf(8, 3, 3).detach(), leaf(4, 3, 12).detach())
    with sdpa_kernel(SDPBackend.MATH):
        want = per_sample(*args)
    torch.testing.assert_close(compiled(*args), want)
    with in_our_kernels():
        compiled(*args)


def transforms(net):
    def scalar(x):
        return net(x).sum()

    weights = dict(net.named_parameters())

    def loss(weights, x):
        return func.functional_call(net, weights, (x,)).square().sum()

    return {
        "grad": func.grad(scalar),
        "vjp": lambda x: func.vjp(net, x)[1](x[:, :2])[0],
        "jvp": lambda x: func.jvp(net, (x,), (x.cos(),))[1],
        "vmap": func.vmap(lambda x: net(x) * x[0]),
        "jacrev": func.vmap(func.jacrev(net)),
        "jacfwd": func.vmap(func.jacfwd(net)),
        "hessian": func.vmap(func.hessian(scalar)),
        "third order, forward": func.vmap(func.jacfwd(func.jacfwd(func.jacfwd(scalar)))),
        "third order, reverse": func.vmap(func.jacrev(func.jacrev(func.grad(scalar)))),
        "per sample": lambda x: func.vmap(func.grad(loss), (None, 0))(weights, x)["0.weight"],
    }


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", transforms(mlp(3, 2)))
def test_torch_func_under_plain_torch_compile(name):
    net = mlp(3, 24, 2)
    function = transforms(net)[name]
    assert_trains_like_eager(
        lambda x: function(x),
        (leaf(7, 3),),
        [*net.parameters()],
        lambda f: torch.compile(f, backend="spotweld"),
    )


def test_a_whole_training_step():
    ours = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten())
    ours = ours.append(nn.Linear(8 * 16, 5)).double()
    theirs, x, y = copy.deepcopy(ours), torch.randn(6, 3, 6, 6).double(), torch.randint(5, (6,))

    def step(model, x, y):
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        return loss.detach()

    compiled = spotweld.compile(step)
    for _ in range(3):  # The gradients add up.
        torch.testing.assert_close(compiled(ours, x, y), step(theirs, x, y))
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(a.grad, b.grad)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    with in_our_kernels():
        compiled(ours, x, y)


def resized(mode):
    return lambda x, w: F.interpolate(x, scale_factor=1.5, mode=mode)


def sampled(x, w):
    points = x[:, 0, ..., : x.dim() - 2].tanh()
    return F.grid_sample(x, points.unsqueeze(-2), align_corners=False)


def padded(mode):
    return lambda x, w: F.pad(x, [1, 2] * (x.dim() - 2), mode)


def lookup(x, w):
    return F.embedding(torch.arange(6).flip(0) % 3, x[0], padding_idx=1)


def labelled(x, w):
    return F.nll_loss(x, torch.ones_like(x[:, 0], dtype=torch.int64), reduction="none")


def running_norm(x, w):
    return F.batch_norm(x, torch.arange(4.0).double(), torch.arange(1.0, 5).double(), w, w.cos())


# By the backward op that each calls: the input's rank, and a function of it and of a vector.
FORWARDS = {
    **{
        f"{name}_backward": (2, lambda x, w, name=name: getattr(F, name)(x * 2))
        for name in "elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu mish"
        " sigmoid silu softplus softshrink tanh".split()
    },
    **{
        f"{name}_loss_backward": (
            2,
            lambda x, w, name=name: getattr(F, name + "_loss")(x, torch.ones_like(x)),
        )
        for name in ("huber", "mse", "smooth_l1")
    },
    **{
        f"{mode}_pad{n}d_backward": (n + 2, padded(word))
        for mode, word in (("reflection", "reflect"), ("replication", "replicate"))
        for n in (1, 2, 3)
    },
    **{f"upsample_nearest{n}d_backward": (n + 2, resized("nearest")) for n in (1, 2, 3)},
    "upsample_linear1d_backward": (3, resized("linear")),
    "upsample_bilinear2d_backward": (4, resized("bilinear")),
    "upsample_bicubic2d_backward": (4, resized("bicubic")),
    "upsample_trilinear3d_backward": (5, resized("trilinear")),
    "threshold_backward": (2, lambda x, w: x.relu()),
    "_adaptive_avg_pool2d_backward": (4, lambda x, w: F.adaptive_avg_pool2d(x, 3)),
    "_adaptive_avg_pool3d_backward": (5, lambda x, w: F.adaptive_avg_pool3d(x, 3)),
    "avg_pool2d_backward": (4, lambda x, w: F.avg_pool2d(x, 3, 2, 1)),
    "avg_pool3d_backward": (5, lambda x, w: F.avg_pool3d(x, 2)),
    "max_pool2d_with_indices_backward": (4, lambda x, w: F.max_pool2d(x, 3, 2, 1)),
    "max_pool3d_with_indices_backward": (5, lambda x, w: F.max_pool3d(x, 2)),
    "nll_loss_backward": (2, labelled),
    "nll_loss2d_backward": (4, labelled),
    "diagonal_backward": (3, lambda x, w: x.diagonal(1, 1, 2)),
    "select_backward": (2, lambda x, w: x[:, -1]),
    "slice_backward": (2, lambda x, w: x[1::2, :-1]),
    "grid_sampler_2d_backward": (4, sampled),
    "grid_sampler_3d_backward": (5, sampled),
    "embedding_dense_backward": (3, lookup),
    "convolution_backward": (4, lambda x, w: F.conv2d(x, x[:, :2, :3, :2], w, 2, 1, groups=2)),
    "native_layer_norm_backward": (3, lambda x, w: F.layer_norm(x, (4,), w, w.cos(), eps=0.1)),
    "native_group_norm_backward": (4, lambda x, w: F.group_norm(x, 2, w, w.cos(), eps=0.1)),
    "native_batch_norm_backward": (3, lambda x, w: F.batch_norm(x, None, None, w, w, True)),
    "native_batch_norm_backward, in evaluation": (3, running_norm),
}


def test_every_backward_op_of_the_table_has_a_case():
    tested_alone = {"native_dropout_backward"}
    assert {x for x in table_entries() if x.endswith("_backward")} <= {*FORWARDS, *tested_alone}


@pytest.mark.parametrize("name", FORWARDS)
def test_backward_ops(name):
    rank, forward = FORWARDS[name]

    def gradients(x, w):
        both = grad(forward(x, w).sin().sum(), (x, w), create_graph=True, materialize_grads=True)
        return both[0] + both[1].sum()

    args = leaf(*[4] * rank), leaf(4)
    explanation = spotweld.explain(gradients, *args)
    assert not explanation.fallbacks, str(explanation)
    compiled = spotweld.compile(gradients)
    torch.testing.assert_close(compiled(*args), gradients(*args))
    # Eager has no second derivative for some of them.
    assert torch.autograd.gradcheck(compiled, args, fast_mode=True)


def test_an_argument_whose_history_leads_to_another():
    def slope(x, y):
        return grad((x * y).sin().sum(), (x, y), create_graph=True)[0]

    compiled, x = spotweld.compile(slope), leaf(5)
    for y in leaf(5) * 2, x * 2:
        torch.testing.assert_close(compiled(x, y), slope(x, y))


def test_hooks_on_what_is_differentiated_by_are_called():
    compiled, x = spotweld.compile(lambda x: grad((x * x.sin()).sum(), x)[0]), leaf(5)
    plain = compiled(x)
    x.register_hook(lambda gradient: gradient * 2)
    torch.testing.assert_close(compiled(x), plain * 2)


def test_hooks_that_wait_for_an_accumulated_gradient_are_called():
    def step(w):
        (w * w.sin()).sum().backward()

    compiled, w, calls = spotweld.compile(step), leaf(5), []
    compiled(w)
    w.register_post_accumulate_grad_hook(calls.append)
    compiled(w)
    assert len(calls) == 1


@pytest.mark.filterwarnings("ignore:Spotweld cannot compile")
def test_a_custom_function_under_nested_transforms():
    class Cube(torch.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda x: x**3)

        @staticmethod
        def setup_context(context, inputs, output):
            context.save_for_backward(*inputs)

        @staticmethod
        def backward(context, gradient):
            return gradient * 5 * context.saved_tensors[0] ** 2

    def curvature(x):
        return func.grad(lambda y: func.grad(lambda z: Cube.apply(z).sum())(y).sum())(x)

    x = torch.arange(1.0, 4)
    torch.testing.assert_close(spotweld.compile(curvature)(x), 10 * x)


def test_a_custom_function_keeps_its_own_derivatives():
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(context, gradient):
            return gradient * 5 * context.saved_tensors[0] ** 2

    def slope(x):
        return grad(Cube.apply(x.sin()).sum(), x, create_graph=True)[0]

    x = leaf(5)
    want = with_gradients(slope, (x,), x)
    torch.testing.assert_close(with_gradients(spotweld.compile(slope), (x,), x), want)


def test_autocast():
    net, x = mlp(8, 64, 1).float(), leaf(64, 8, dtype=torch.float32)

    def slope(x):
        with torch.autocast("cpu"):
            y = net(x).sum()
        return grad(y, x, create_graph=True)[0]

    compiled = spotweld.compile(slope, options={"decompose": {"mm": True, "addmm": True}})
    torch.testing.assert_close(compiled(x), slope(x), atol=0.01, rtol=0.02)
    with in_our_kernels():
        compiled(x)


def test_sizes_and_numbers_that_depend_on_data():
    def function(x):
        chosen = x[x > 0]
        return (chosen * 2).tanh() * x.max().item() + chosen.sum()

    compiled = spotweld.compile(function, fullgraph=True)
    for x in torch.randn(100), torch.randn(100), -torch.rand(100):
        torch.testing.assert_close(compiled(x), function(x))
    ops = [op for kernel in spotweld.explain(function, x.abs()).kernels for op in kernel.ops]
    assert {"tanh", "sum"} <= set(ops)


def test_a_branch_on_data():
    def function(x):
        y = (x * 2).sin()
        return (y + 1).exp() if y.sum().item() > 0 else (y - 1).cos()

    compiled = spotweld.compile(function)
    for x in torch.full((5,), 0.5), torch.full((5,), -0.5):
        torch.testing.assert_close(compiled(x), function(x))


def test_the_settings_hold_only_during_a_call():
    names = "trace_autograd_ops", "capture_scalar_outputs", "capture_dynamic_output_shape_ops"

    @spotweld.compile(dynamic=False)
    def function(x):
        """Its docstring."""
        return (x * 2).sin().view(3)

    function(torch.ones(3))
    with pytest.raises(RuntimeError):
        function(torch.ones(4))
    assert not any(getattr(torch._dynamo.config, name, False) for name in names)
    assert function.__doc__ == "Its docstring."


def test_a_module_stays_a_module():
    net, x = mlp(3, 40, 2), leaf(30, 3)
    compiled = spotweld.compile(net)
    assert [*compiled.parameters()] == [*net.parameters()]
    torch.testing.assert_close(compiled(x), net(x))
    with in_our_kernels():
        compiled(x)


def test_bad_arguments():
    with pytest.raises(ValueError, match="no option 'fast'"):
        spotweld.compile(torch.sin, options={"fast": True})
    with pytest.raises(TypeError, match="takes no backend"):
        spotweld.compile(torch.sin, backend="inductor")


def test_torch_compile_says_once_that_it_captures_nothing():
    compiled = torch.compile(residual_of(mlp(2, 8, 1)), backend="spotweld")
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for _ in range(3):
            compiled(leaf(4, 1), leaf(4, 1))
    (message,) = (str(x.message) for x in said if "Spotweld" in str(x.message))
    assert "residual (test_inner_derivatives.py:" in message and "spotweld.compile" in message


def test_strict_raises_when_nothing_is_captured():
    function = residual_of(mlp(2, 8, 1))
    compiled = torch.compile(function, backend="spotweld", options={"strict": True})
    with pytest.raises(spotweld.UnsupportedError, match="strict forbids"):
        compiled(leaf(4, 1), leaf(4, 1))


def test_tracing_on_every_call_is_reported_once():
    compiled = spotweld.compile(lambda x, name: (x * len(name)).sin())
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for i in range(12):
            compiled(torch.ones(3), "a" * i)
    (message,) = (str(x.message) for x in said if "Dynamo has traced" in str(x.message))
    assert "name ==" in message


def test_threads_that_trace_at_once_are_not_taken_for_changing_arguments():
    compiled = spotweld.compile(lambda x: (x * 3).cos(), options={"strict": True})
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        with torch._dynamo.convert_frame.compile_lock:
            results = [pool.submit(compiled, torch.ones(3)) for _ in range(8)]
            time.sleep(0.5)
        for result in results:
            torch.testing.assert_close(result.result(), torch.full([3], 3.0).cos())


def test_explain_lists_what_was_not_captured():
    def broken(x):
        y = (x * 2).sin()
        torch._dynamo.graph_break()
        return (y + 1).cos()

    def looping(x):
        for _ in range(2):
            x = (x * 2).sin()
            torch._dynamo.graph_break()
        return x

    (split,) = spotweld.explain(broken, torch.ones(3)).graph_breaks
    assert split.function == "broken" and "graph break" in split.reason
    explanation = spotweld.explain(looping, torch.ones(3))
    assert [x.function for x in explanation.uncaptured] == ["looping"]
    assert "Ops left to PyTorch: 0" not in str(explanation)
    nothing = spotweld.explain(torch.compiler.disable(broken), torch.ones(3))
    assert nothing.uncaptured and "Ops left to PyTorch: 0" not in str(nothing)


def test_check_takes_programs_that_differentiate():
    net = mlp(2, 8, 1)
    explanation = spotweld.testing.check(residual_of(net), leaf(4, 1), leaf(4, 1))
    assert explanation.kernels and not explanation.fallbacks

    def step(x):
        net(x).square().sum().backward()

    assert spotweld.testing.check(step, torch.randn(4, 2).double()).kernels
    assert all(x.grad is None for x in net.parameters())


def test_the_gradient_of_a_linear_op_keeps_its_input_in_its_history():
    def f(x):
        return torch.ops.aten.avg_pool2d_backward(
            torch.ones(1, 2, 2), x, [2, 2], [2, 2], [0, 0], False, True, None
        )

    x = torch.randn(1, 4, 4, requires_grad=True)
    y = spotweld.compile(f, options={"strict": True})(x)
    assert torch.equal(y, f(x)) and not torch.autograd.grad(y.sum(), x)[0].any()
