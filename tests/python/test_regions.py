"""Which nodes run together, and in what order."""

import pytest
import torch
import torch.nn.functional as F
from torch import randn

import spotweld
from harness.agreement import (
    assert_matches_eager,
    assert_matches_either_way,
    assert_same_call,
    counting,
    in_pytorch,
)
from harness.scripting import ops_of


def test_work_on_both_sides_of_a_foreign_op_shares_a_kernel():
    def gated(x, gate, up):
        return F.silu(F.linear(x, gate)) * F.linear(x, up)

    args = randn(5, 8), randn(9, 8), randn(9, 8)
    own, foreign = assert_matches_either_way(gated, *args, library=["linear"])
    assert ops_of(own) == [["linear", "silu", "linear", "mul"]]
    assert ops_of(foreign) == [["silu", "mul"]]


def test_unrelated_work_waits_for_its_own_reader():
    def f(x, y):
        waiting = y.sin()
        return torch.special.airy_ai(x.cos()) + waiting

    explanation = assert_matches_eager(f, randn(6, 6), randn(6, 6), fallbacks=["special_airy_ai"])
    assert [kernel.ops for kernel in explanation.kernels] == [["cos"], ["sin", "add"]]


def test_views_alone_make_no_region():
    def f(x):
        return x.t()[1:], torch.special.airy_ai(x.view(2, 3, 4).transpose(0, 1))

    with counting() as grown:
        assert_matches_eager(f, randn(4, 6), fallbacks=["special_airy_ai"], kernels=0)
    assert grown["planned"] == 0


def test_a_graph_of_one_primitive_is_left_to_pytorch_unless_asked():
    args = randn(7), randn(7)
    default = {"single_ops": False}
    assert_matches_eager(lambda a, b: a * b, *args, options=default, fallbacks=["mul"], kernels=0)
    assert_matches_eager(lambda a, b: a * b, *args, kernels=1)
    assert_matches_eager(lambda a, b: a * b * b, *args, options=default, kernels=1)


def test_one_primitive_beside_foreign_work_is_compiled():
    options = {"single_ops": False}
    assert_matches_eager(
        lambda x: torch.special.airy_ai(x) + x,
        randn(4, 4),
        options=options,
        fallbacks=["special_airy_ai"],
        kernels=1,
    )


def test_results_of_one_op_go_separate_ways():
    def f(x):
        top, where = (x * 2).max(1)
        left, right = (x + 1).chunk(2, 1)
        return left @ right.t(), top - 1, where

    assert_matches_either_way(f, randn(5, 6), library=["matmul"])


def test_indexed_assignment_and_in_place_operators():
    def f(x, y):
        x[0] = 1.5
        x[1:, ::2] = y[1:, ::2] * 2
        x += y
        y *= 3
        return x, x[2]

    assert_matches_eager(f, randn(4, 6), randn(4, 6))


def test_literal_tensors_are_fresh_on_each_call():
    def f(x):
        literal = torch.tensor([1.0, 2.0, 3.0])
        literal += x[[0, 2]].sum(0)
        return literal, torch.tensor(2)

    assert_matches_eager(f, randn(4, 3))
    compiled = torch.compile(f, backend="spotweld")
    compiled(randn(4, 3))[1].add_(5)
    assert_same_call(compiled, f, randn(4, 3))


def test_a_foreign_op_sees_an_earlier_write_through_another_view():
    def f(x):
        y = x @ x
        row = y.t()
        y.mul_(2).add_(1)
        return row @ x

    assert_matches_either_way(f, randn(5, 5), library=["matmul"])


def test_a_waiting_read_precedes_a_foreign_write():
    def f(x):
        before = x * 2 + 1
        x.addmm_(before.new_ones(4, 4), torch.ones(4, 4))
        return before, x.sin()

    assert_matches_eager(f, randn(4, 4), fallbacks=["addmm_"])


def test_a_waiting_read_precedes_a_write_that_is_needed_sooner():
    def f(x):
        before = x.sin()
        x.add_(1)
        return x @ x, before

    assert_matches_either_way(f, randn(4, 4), library=["matmul"])


@pytest.mark.parametrize("foreign", [[], ["matmul"]], ids=["one region", "around a foreign op"])
def test_arguments_that_overlap_only_on_a_later_call(foreign):
    def f(a, b):
        before = b * 2
        a.mul_(3).add_(1)
        return b @ b, before, b + 1

    compiled = torch.compile(f, backend="spotweld", options={"strict": True} | in_pytorch(*foreign))
    assert_same_call(compiled, f, randn(4, 4), randn(4, 4))
    whole = randn(6, 4)
    assert_same_call(compiled, f, whole[:4], whole[2:])


def test_running_statistics_are_updated_once_and_in_order():
    def f(x, mean, var):
        before = mean * 2
        y = F.batch_norm(x, mean, var, training=True)
        return before, y, mean + var

    assert_matches_eager(f, randn(8, 3, 5), randn(3), torch.rand(3))


def test_random_ops_left_to_pytorch_keep_their_order():
    def f(x):
        first = torch.randperm(5) * x
        second = torch.poisson(x.abs())
        return second - 1, first + torch.randperm(5)

    assert_matches_eager(f, randn(5), fallbacks=["randperm", "poisson"])


@torch.library.custom_op("spotweld_test::transposed", mutates_args=())
def transposed(x: torch.Tensor) -> torch.Tensor:
    """Its fake is contiguous and its result is not, as may happen with a convolution."""
    return x.t().contiguous().t().clone()


transposed.register_fake(lambda x: x.new_empty(x.shape))


def test_real_strides_decide_whether_contiguous_copies():
    def f(x):
        y = transposed(x)
        dense = y.contiguous()
        return (dense.view(-1) * 2).sum(), dense, y + 1, y.reshape(-1)

    explanation = assert_matches_eager(f, randn(3, 5), fallbacks=["transposed"])
    assert explanation.kernels


def test_in_place_view_ops_stay_in_pytorch_with_their_neighbours():
    def f(x):
        y = x * 2
        total = y.sum(0)
        y.t_()
        return y.sum(0), total.exp() + 1

    explanation = assert_matches_eager(f, randn(3, 5), fallbacks=["mul", "sum", "t_"])
    assert [kernel.ops for kernel in explanation.kernels] == [["exp", "add"]]


def test_an_out_argument_is_written_by_the_kernel_that_computes_it():
    def f(x):
        out = torch.empty(3, 5)
        torch.add(x.sin() * 2, 1, out=out)
        return out

    assert_matches_eager(f, randn(3, 5), kernels=1)


def test_higher_order_ops_are_barriers():
    def f(x):
        y = x.sin() + 1
        return torch.cond(y.sum() > 0, lambda y: y * 2, lambda y: y * 3, (y,)).cos() - 1

    assert_matches_eager(f, randn(6), fallbacks=["cond"])


@pytest.mark.parametrize("inside", [False, True])
def test_autocast_casts_as_eager_does(inside):
    def f(x, w):
        with torch.autocast("cpu", dtype=torch.bfloat16, enabled=inside or outside):
            y = F.linear(x * 2, w).relu() * 3
            loss = F.mse_loss(y, y * 0.5)
        return y, loss, F.prelu(x, w[0, :1]) + 1

    outside = not inside
    with torch.autocast("cpu", dtype=torch.bfloat16, enabled=outside):
        assert_matches_either_way(f, randn(4, 8), randn(8, 8), library=["linear"])


def test_the_default_dtype_is_honoured():
    torch.set_default_dtype(torch.float64)
    try:
        assert_matches_eager(lambda i: (i / 3).sin() + torch.ones(5), torch.arange(5), kernels=1)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_composite_outside_the_table_is_looked_into():
    assert not spotweld._core.is_known_op("cartesian_prod")
    assert_matches_eager(lambda a, b: torch.cartesian_prod(a, b) * 2, randn(3), randn(4))


def test_a_detach_that_cuts_no_gradient_does_not_split_a_kernel():
    assert_matches_eager(lambda x: (x * 2).detach() + 1, torch.randn(9), kernels=1)
    needs_gradient = torch.randn(9, requires_grad=True)
    assert_matches_eager(lambda x: x.detach() * 2 + 1, needs_gradient, fallbacks=["detach"])


@pytest.mark.parametrize(
    "change",
    [
        lambda y, w: setattr(y, "data", w.detach() * 2),
        lambda y, w: y.set_(w.detach() * 2),
        lambda y, w: y.t_(),
        lambda y, w: y.unsqueeze_(0),
        lambda y, w: y.add_(w).detach_(),
    ],
    ids=["data", "set_", "t_", "unsqueeze_", "detach_"],
)
def test_a_detached_tensor_does_not_follow_changes_to_its_source(change):
    def f(y, w):
        old = y.detach()
        change(y, w)
        return (old * 3).sin() + w

    def run(program):
        w = torch.ones(2, 2, requires_grad=True)
        result = program(torch.arange(4.0).view(2, 2).clone(), w)
        return result, torch.autograd.grad(result.sum(), w)

    with counting() as grown:
        torch.testing.assert_close(run(torch.compile(f, backend="spotweld")), run(f))
    assert grown["launched"]


def test_attention_takes_a_bool_mask_that_hides_a_whole_row():
    def attend(q, mask):
        return torch.nn.functional.scaled_dot_product_attention(q, q, q, attn_mask=mask)

    mask = torch.rand(2, 1, 5, 5) < 0.6
    mask[0, 0, 2] = False
    q = torch.randn(2, 3, 5, 8)
    assert_matches_either_way(attend, q, mask, library=["scaled_dot_product_attention"])

    def rounded_once(q, mask):
        """Eager also rounds the attention weights to bfloat16, and is further from the truth."""
        return attend(q.double(), mask).to(q.dtype)

    compiled = torch.compile(attend, backend="spotweld", options={"single_ops": True})
    with counting() as grown:
        assert_same_call(compiled, rounded_once, q.bfloat16(), mask)
    assert grown["launched"] and not grown["fallbacks"]
