import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from harness.contractions import (
    Compiled,
    assert_differentiable_twice,
    assert_generated,
    assert_gradients_generated,
    assert_same_bits_on_any_threads,
    each,
    each_float,
    each_way,
    tensors,
)

pytestmark = pytest.mark.own_target


def einsum(equation):
    return lambda *operands: torch.einsum(equation, *operands)


PRODUCTS = {
    "mm": (lambda a, b: a.mm(b), (37, 45), (45, 67)),
    "bmm": (lambda a, b: a.bmm(b), (3, 19, 45), (3, 45, 35)),
    "mv": (lambda a, b: a.mv(b), (67, 131), (131,)),
    "vector by matrix": (lambda a, b: a @ b, (131,), (131, 67)),
    "broadcast matmul": (lambda a, b: a @ b, (2, 1, 19, 45), (3, 45, 35)),
    "addmm": (lambda c, a, b: c.addmm(a, b, beta=0.5, alpha=-2), (67,), (37, 45), (45, 67)),
    "addmv": (lambda c, a, b: c.addmv(a, b), (67,), (67, 131), (131,)),
    "baddbmm": (lambda c, a, b: c.baddbmm(a, b, beta=2), (19, 1), (3, 19, 45), (3, 45, 35)),
    "linear": (lambda x, w, b: F.linear(x, w, b), (2, 19, 45), (67, 45), (67,)),
    "linear of one row": (lambda x, w: F.linear(x, w), (1, 131), (67, 131)),
    "einsum": (einsum("bhqd,bkhd->bhqk"), (2, 3, 19, 24), (2, 35, 3, 24)),
}


@each_float
@each(PRODUCTS)
def test_each_product_runs_on_tiles(case, dtype):
    function, *shapes = case
    assert len(assert_generated(function, *tensors(*shapes, dtype=dtype)).tiled) == 1


@pytest.mark.parametrize("way", ["dynamo", "exported"])
def test_each_product_is_found_through_the_other_ways_in(way):
    cases = list(PRODUCTS.values())

    def all_of_them(*operands):
        given = iter(operands)
        return [function(*[next(given) for _ in shapes]) for function, *shapes in cases]

    operands = tensors(*(shape for _, *shapes in cases for shape in shapes))
    assert len(assert_generated(all_of_them, *operands, way=way).tiled) == len(cases)


def test_a_scripted_loop_of_products():
    def recur(x, weight, bias):
        for _ in range(3):
            x = torch.addmm(bias, x, weight.t() / 7).tanh()
        return x

    compiled = assert_generated(recur, *tensors((37, 48), (48, 48), (48,)), way="scripted")
    assert len(compiled.tiled) == 3


@pytest.mark.parametrize("way", ["dynamo", "traced"])
def test_a_lone_product_is_generated_under_the_default_options(way):
    operands = tensors((37, 45), (67, 45))
    assert assert_generated(lambda x, w: F.linear(x, w), *operands, way=way, single_ops=False).tiled


@each(
    {
        "outputs transposed": ("ik,kj->ji", (37, 45), (45, 35)),
        "two summed": ("ikl,lkj->ij", (37, 5, 9), (9, 5, 35)),
        "batch last": ("ikb,kjb->ijb", (19, 45, 3), (45, 35, 3)),
        "ellipsis": ("...ik,jk->...ij", (2, 3, 7, 45), (35, 45)),
        "three operands": ("bi,oij,bj->bo", (19, 17), (9, 17, 35), (19, 35)),
        "diagonal": ("iik,kj->ij", (19, 19, 45), (45, 35)),
        "summed in one operand": ("ikl,kj->ij", (19, 45, 3), (45, 35)),
        "outer": ("i,j->ij", (19,), (35,)),
    }
)
def test_einsum(case):
    equation, *shapes = case
    assert_generated(einsum(equation), *tensors(*shapes))


LAYOUTS = {
    "rows": lambda m, n: torch.randn(m, n),
    "columns": lambda m, n: torch.randn(n, m).t(),
    "gaps": lambda m, n: torch.randn(m + 1, 2 * n + 3)[1:, 3::2],
    "one row": lambda m, n: torch.randn(n).expand(m, n),
    "one column": lambda m, n: torch.randn(m, 1).expand(m, n),
    "overlapping": lambda m, n: torch.randn(m + n - 1).unfold(0, n, 1),
}


@pytest.mark.parametrize(("left", "right"), list(itertools.product(LAYOUTS, repeat=2)))
def test_any_layout(left, right):
    assert_generated(lambda a, b: a @ b, LAYOUTS[left](21, 70), LAYOUTS[right](70, 35))


def sizes_of(*choices):
    return pytest.mark.parametrize(("rows", "depth", "columns"), list(itertools.product(*choices)))


def check_sizes(rows, depth, columns, dtype=torch.float32):
    shapes = (rows, depth), (columns, depth), (depth, columns), (columns,)
    assert_generated(lambda x, w, v, b: (F.linear(x, w, b), x @ v), *tensors(*shapes, dtype=dtype))


@sizes_of([1, 7, 65], [1, 129], [1, 17, 97])
def test_odd_sizes(rows, depth, columns):
    check_sizes(rows, depth, columns)


@pytest.mark.long
@each_float
@sizes_of([2, 13, 16, 63, 1031], [2, 33, 1025], [3, 16, 49, 257])
def test_more_odd_sizes(rows, depth, columns, dtype):
    check_sizes(rows, depth, columns, dtype)


@pytest.mark.parametrize("sizes", [(0, 40, 35), (37, 0, 35), (37, 40, 0), (0, 0, 0)], ids=str)
def test_empty_sizes(sizes):
    check_sizes(*sizes)


def test_one_program_takes_any_number_of_rows():
    def layer(x, weight):
        return F.linear(x, weight).relu()

    weight = torch.randn(67, 45)
    compiled = Compiled("scripted", layer, ())
    for rows in (1, 2, 5, 16, 17, 64, 100, 101, 3):
        x = torch.randn(rows, 45)
        torch.testing.assert_close(compiled(x, weight), layer(x, weight))
        assert compiled.tiled


def test_integers_are_exact_and_wrap_around():
    a, b = (torch.randint(-(2**20), 2**20, shape).int() for shape in [(19, 45), (45, 35)])
    assert_generated(lambda a, b: a @ b, a, b)


@each_float
@pytest.mark.parametrize("rows", [1, 37])
def test_nan_and_infinity_reach_only_their_own_row_or_column(rows, dtype):
    x, weight = tensors((rows, 45), (35, 45), dtype=dtype)
    weight[0, 0], weight[17, 44], weight[34, 44], weight[5, 3] = math.nan, math.inf, -math.inf, 0
    weight[6, :2] = math.inf
    x[-1, 44] = 0
    if rows > 1:
        x[1, 3], x[36, 0] = math.inf, math.nan
    assert_generated(lambda x, w: F.linear(x, w), x, weight)


def test_what_lies_beside_an_operand_is_not_multiplied():
    def framed(rows, columns):
        return torch.full((rows + 2, columns + 2), math.nan)[1:-1, 1:-1].normal_()

    operands = framed(21, 45), framed(35, 45), framed(45, 35)
    assert_generated(lambda x, w, v: (F.linear(x, w), x @ v, F.linear(x[0], w)), *operands)


def test_a_beta_of_zero_ignores_nan():
    addend = torch.full((37, 35), math.nan)
    assert_generated(lambda c, a, b: c.addmm(a, b, beta=0), addend, *tensors((37, 45), (45, 35)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_sixteen_bits_are_added_up_in_float32_and_rounded_where_the_op_ends(dtype):
    def function(x, w):
        return F.linear(x, w) - 4096

    x, weight = torch.ones(19, 4097, dtype=dtype), torch.ones(35, 4097, dtype=dtype)
    compiled = Compiled("traced", function, (x, weight))
    assert not compiled(x, weight).any()  # 4097 rounds to 4096.
    assert len(compiled.tiled) == 1 and compiled.schedules[-1:] == compiled.tiled


@each_float
@each(
    {
        "gelu": lambda x, w, b, r: F.gelu(F.linear(x, w, b)),
        "residual": lambda x, w, b, r: r + F.linear(x, w, b).relu(),
        "gate and scale": lambda x, w, b, r: F.linear(x, w).sigmoid() * r * b * 0.5,
        "cast": lambda x, w, b, r: F.linear(x, w, b).float() * 2,
    }
)
def test_an_epilogue_runs_on_the_tile(case, dtype):
    operands = tensors((2, 37, 45), (67, 45), (67,), (2, 37, 67), dtype=dtype)
    operands[1] /= 7
    roundings = 2 if dtype != torch.float64 else 4
    schedules = assert_generated(case, *operands, roundings=roundings).schedules
    # No instruction multiplies by an element of float16, so the rows are widened first.
    assert schedules == ["pointwise"] * (dtype == torch.float16) + ["tiles"]


@each(
    {
        "cast": lambda x, w: F.linear(x, w.half().to(w.dtype)),
        "scale": lambda x, w: F.linear(x, w * w[0]),
        "mask": lambda x, w: F.linear(x, w.where(w > 0, 0)),
    }
)
def test_what_feeds_the_packed_factor_runs_while_packing(case):
    compiled = assert_generated(case, *tensors((128, 96), (192, 96)))
    assert compiled.schedules == ["tiles"], str(compiled)


def test_products_that_share_an_input_and_an_epilogue_share_a_kernel():
    def gate(x, u, v):
        return F.silu(F.linear(x, u)) * F.linear(x, v)

    compiled = assert_generated(gate, *tensors((60, 130), (96, 130), (96, 130)))
    assert compiled.schedules == ["tiles"], str(compiled)


def test_a_product_may_be_written_over_its_own_operand():
    def function(x, w):
        return x.copy_(x @ w)

    x, weight = tensors((150, 130), (130, 130))
    compiled = Compiled("traced", function, (x.clone(), weight))
    want = x @ weight
    assert compiled(x, weight) is x
    torch.testing.assert_close(x, want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("depth", [256, pytest.param(4096, marks=pytest.mark.long), 65_536])
@pytest.mark.parametrize("mean", [0, 1])
def test_the_error_is_at_most_twice_eagers(mean, depth, dtype):
    """Terms with a mean make the total grow, so that each addition loses more."""

    def function(x, w, v):
        return F.linear(x, w), x @ v, F.linear(x[0], w), x[0] @ v

    shapes = (24, depth), (64, depth), (depth, 64)
    operands = [((x + mean) / 4).to(dtype) for x in tensors(*shapes)]
    got = Compiled("traced", function, operands)(*operands)
    exact = function(*(x.double() for x in operands))
    pairs = zip(got, function(*operands), exact, strict=True)
    ratios = [float((mine - truth).norm() / (eager - truth).norm()) for mine, eager, truth in pairs]
    assert max(ratios) <= 2, ratios


@each(
    {
        "square": ((301, 300), (299, 300)),
        "deep": ((20, 30_001), (33, 30_001)),
        "one row": ((1, 1025), (2049, 1025)),
        "batched": ((7, 65, 130), (7, 67, 130)),
    }
)
def test_the_same_bits_on_any_number_of_threads(case):
    assert_same_bits_on_any_threads(lambda a, b: (a @ b.mT).relu(), *tensors(*case))


def test_a_large_product_has_tasks_for_64_cores():
    operands = tensors((512, 768), (3072, 768))
    compiled = Compiled("traced", lambda x, w: F.linear(x, w), operands)
    compiled(*operands)
    assert compiled.explanation.kernels[0].tasks >= 64


@each(PRODUCTS)
def test_gradients(case):
    function, *shapes = case
    assert_gradients_generated(function, *tensors(*shapes))


@each_way
def test_gradients_through_an_epilogue_in_bfloat16(way):
    operands = tensors((2, 19, 45), (67, 45), (67,), dtype=torch.bfloat16)
    assert_gradients_generated(lambda x, w, b: F.linear(x, w, b) * 0.5, *operands, way=way)


@each({name: PRODUCTS[name] for name in ("mv", "broadcast matmul", "addmm", "linear")})
def test_derivatives_match_finite_differences(case):
    assert_differentiable_twice(*case)


@each_way
def test_operands_that_do_not_suit_raise(way):
    compiled = Compiled(way, lambda a, b: (a @ b).relu(), tensors((37, 45), (45, 35)))
    with pytest.raises((RuntimeError, AssertionError), match=r"4[45]"):
        compiled(*tensors((37, 45), (44, 35)))
