"""Small programs that fusing compilers tend to get wrong without saying so.

Each entry of CASES returns `(f, args)` with fresh, seeded inputs. Pass the inputs as they are:
cloning loses the strides and shared storage that several cases are about.
"""

import torch
import torch.nn.functional as F

CASES = {}


def case(make):
    CASES[make.__name__] = make
    return make


INF = float("inf")
NAN = float("nan")


def randn(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def randint(seed, low, high, *shape, dtype=torch.int64):
    g = torch.Generator().manual_seed(seed)
    return torch.randint(low, high, shape, generator=g, dtype=dtype)


# NaN, infinity and signed zero


@case
def argmax_first_nan_wins():
    """argmax and argmin give the first NaN of a row, or else the first of a tie."""

    def f(x):
        y = x * 2 - 1
        return y.argmax(1), y.argmin(1), y.amax(1)

    x = randn(1, 4, 37)
    x[0, 36] = NAN
    x[1, 5] = x[1, 18] = NAN
    x[1, 2] = INF
    x[2, 7] = x[2, 16] = x[2, 33] = 9.0
    x[3] = -INF
    return f, (x,)


@case
def clamp_and_minimum_propagate_nan():
    """A NaN in either operand or in a bound comes out as NaN; fmin alone skips it."""

    def f(a, b):
        a = a + 0.5
        return (
            torch.minimum(a, b),
            torch.maximum(b, a),
            a.clamp(-1, 1),
            a.clamp(min=b),
            torch.relu(a),
            torch.fmin(a, b),
        )

    a, b = randn(2, 21), randn(3, 21)
    a[[1, 9, 20]] = NAN
    b[[4, 9, 19]] = NAN
    return f, (a, b)


@case
def adding_zero_clears_negative_zero():
    """-0.0 + 0.0 is +0.0, and 0.0 - x is not -x: the reciprocal shows the sign."""

    def f(x):
        return 1 / (x + 0.0), 1 / (0.0 - x), 1 / (-x)

    return f, (torch.tensor([-0.0, 0.0, 4.0]).repeat(7),)


# Division, remainder and overflow


@case
def floor_divide_negative_ints():
    """// rounds down and % takes the divisor's sign, for data and for positions alike."""

    def f(a, b):
        pos = torch.arange(a.shape[0], device=a.device) - 13
        return (a - 3) // b, (a - 3) % b, torch.fmod(a - 3, b), pos // 4 + a, pos % -5 + a

    a = randint(4, -40, 40, 27)
    b = torch.tensor([-7, 2, -1, 5, -3, 9, 1, -2, 4]).repeat(3)
    return f, (a, b)


@case
def floor_divide_float_just_below_integer():
    """Float // floors the exact quotient, even where a / b rounds up to an integer."""

    def f(x, width):
        return (x.abs() // width).long()

    return f, (torch.arange(-11.0, 12.0), torch.full((23,), 0.05))


@case
def int32_wraps_before_widening():
    """int32 arithmetic wraps before a later cast or comparison sees it."""

    def f(a, s):
        return (a * 5).long() + 1, a + 1000 > a, (s * 5).long() + 1, s + 1000 > s

    a = 2**31 - 1 - randint(5, 0, 2000, 19, dtype=torch.int32)
    return f, (a, torch.tensor(2**31 - 300, dtype=torch.int32))


# 8-bit and boolean values


@case
def uint8_stays_uint8_between_ops():
    """Each uint8 step is modulo 256, also when a wider sum consumes it."""

    def f(a, b):
        d = (a - b).abs()
        return (-d).sum(1), (d * 3) // 2, (~d).float().mean()

    return f, (
        randint(6, 0, 256, 3, 35, dtype=torch.uint8),
        randint(7, 0, 256, 3, 35, dtype=torch.uint8),
    )


@case
def bool_extremes_give_first_index():
    """min and max of a mask give the first False and the first True; True + True is True."""

    def f(x, m):
        k = (x > 0) + m
        return (*k.min(0), *k.max(0), k.sum(0))

    return f, (randn(8, 11, 43), randn(9, 11, 43) > 0.7)


# Vector tails


@case
def int8_extremes_ignore_unused_lanes():
    """A zero that is not in the data never wins a minimum or a maximum."""

    def f(x):
        up, down = x + 1, -x
        return up.amin(1), up.argmin(1), down.amax(1), down.argmax(1)

    return f, (randint(10, 20, 110, 3, 45, dtype=torch.int8),)


@case
def mixed_layout_reduction_with_tails():
    """A reduction over operands of different layouts is right when no size fills a vector."""

    def f(a, b):
        return (a.permute(2, 1, 0) * b).sum(2)

    return f, (randn(11, 21, 3, 19), randn(12, 19, 3, 21))


# Empty and 0-dim tensors


@case
def reductions_over_nothing():
    """Over no elements a sum is 0, a product 1, a mean NaN, all True and any False."""

    def f(x, bias):
        y = x.exp() + 1
        return (
            y.sum(1) + bias,
            y.prod(1) * bias,
            y.mean(1),
            y.sum(0),
            (y > 0).all(1),
            (y > 0).any(1),
            torch.softmax(y, 1),
        )

    return f, (torch.empty(6, 0), randn(13, 6))


@case
def zero_dim_accepts_a_dim():
    """A 0-dim tensor takes dim 0 or -1 in softmax and reductions, and stays 0-dim."""

    def f(s, t):
        p = s * t
        return torch.softmax(p, -1) + t, p.sum(0, keepdim=True), p.argmax(0)

    return f, (torch.tensor(-1.75), torch.tensor(0.5))


# Aliasing and mutation


@case
def overwrite_with_own_transpose():
    """An input overwritten from its own transpose or mirror is read in full first."""

    def f(x, v):
        x.copy_(x.t() * 2 + 1)
        v.add_(v.flip(0) * 3)
        return x.sum(1), v - 1

    return f, (randint(14, -9, 9, 33, 33).float(), randint(15, -9, 9, 75).float())


@case
def write_shows_through_second_argument():
    """Two arguments share storage: a write to one shows in the other and in its views."""

    def f(whole, part):
        before = part * 2
        whole.mul_(3).sub_(1)
        return before, part + 1, part[1]

    whole = randn(16, 7, 5)
    return f, (whole, whole[3:6])


# Strides


@case
def argmax_counts_in_logical_order():
    """A flat argmax counts in row-major order of the shape, whatever the strides."""

    def f(x):
        return (x.permute(2, 0, 1).abs() * 3).argmax()

    x = randn(17, 3, 5, 7)
    x[1, 3, 2] = -50.0
    return f, (x,)


@case
def reduce_over_expanded_and_overlapping():
    """Elements repeated by a zero stride or an overlapping window each count."""

    def f(e, w):
        return (e + 1).sum(0), (e * e).mean(1), (w * e).sum(1), (w - e).amax(0)

    return f, (randn(18, 1, 9).expand(13, 9), randn(19, 36)[3:].unfold(0, 9, 2))


@case
def result_keeps_input_layout():
    """A pointwise result has the strides eager gives it, so its storage reads the same."""

    def f(x, bias):
        y = torch.tanh(x) + bias
        return y, y.as_strided((y.numel(),), (1,)) * 2

    x = randn(20, 2, 5, 3, 4).contiguous(memory_format=torch.channels_last)
    return f, (x, randn(21, 5, 1, 1))


# Variance, long sums and softmax


@case
def variance_of_data_far_from_zero():
    """A small spread around a large mean keeps its variance."""

    def f(x):
        y = x - 8
        return y.var(1), y.std(1, correction=0)

    return f, (randn(22, 3, 4099) * 2 + 4e6,)


@case
def long_sum_keeps_small_terms():
    """Millions of equal float32 terms sum without drift, along either axis."""

    def f(x):
        y = x * 0.3
        return y.sum(), y.mean(0)

    return f, (torch.ones(1_500_000, 3),)


@case
def softmax_with_infinite_rows():
    """A row of -inf, or one that overflows to +inf, is NaN; masked entries elsewhere are 0."""

    def f(x, keep):
        y = x.masked_fill(~keep, -INF)
        return (
            torch.softmax(y, 1),
            torch.log_softmax(y, 1),
            torch.logsumexp(y, 1),
            torch.softmax(x * 1024, 1),
        )

    x = randint(23, -5, 5, 4, 29).float()
    x[3, 11] = 1e36
    keep = torch.ones(4, 29, dtype=torch.bool)
    keep[0] = False
    keep[1, :24] = False
    return f, (x, keep)


# Half precision and Python scalars


@case
def explicit_narrowing_cast_rounds():
    """A cast to bfloat16 or float16 and back really rounds, and can overflow."""

    def f(x):
        return (x - x.bfloat16().float()) * 256, (x * 4096).half().float().isinf()

    return f, (randint(24, -40000, 40000, 41) / 997,)


@case
def python_scalar_takes_tensor_precision():
    """A Python float is rounded to bfloat16 before a bfloat16 remainder or comparison."""

    def f(x):
        y = x.abs()
        return y % 0.3, y == 0.3

    step = torch.tensor(0.3, dtype=torch.bfloat16)
    return f, (step * torch.tensor([1, -2, 4, -8, 16, 3], dtype=torch.bfloat16).repeat(3),)


# Indexing


@case
def negative_indices_wrap_once():
    """Computed indices from -n to n - 1 pick the right rows and columns."""

    def f(table, i):
        j = i - 6
        return table[j] * 2, table[j, -1 - i % 3] + 1

    return f, (randn(25, 6, 10), torch.tensor([0, 11, 5, 6, 3, 0, 9, 1, 10]))


@case
def offsets_past_two_to_the_31():
    """A small view may span over 2**31 elements (2 GiB reserved, a few pages touched)."""

    def f(x):
        return (x.int() * 3 + 1).sum(1), x[2] // 2

    step = 2**30 + 24
    x = torch.empty(2 * step + 50, dtype=torch.uint8).as_strided((3, 50), (step, 1))
    x.copy_(randint(26, 0, 256, 3, 50, dtype=torch.uint8))
    return f, (x,)


# Sparse and grid_sample


@case
def sparse_duplicates_are_summed_first():
    """Entries at one coordinate are summed before a product or a nonlinear op."""

    def f(a, b):
        return (a * b * 2).to_dense(), (a.abs() * b).to_dense()

    a = torch.sparse_coo_tensor(
        [[2, 0, 2, 1, 0, 2], [3, 1, 3, 0, 1, 3]],
        [4.0, 1.5, -7.0, 2.0, -1.5, 1.0],
        (3, 4),
        check_invariants=True,
    )
    b = torch.sparse_coo_tensor(
        [[1, 2, 0, 2, 1], [2, 3, 1, 3, 0]],
        [9.0, 2.0, 6.0, 3.0, -1.0],
        (3, 4),
        check_invariants=True,
    )
    return f, (a, b)


@case
def grid_sample_far_outside():
    """Coordinates too large for an int32 pixel index give zero padding or the border."""

    def f(image, grid):
        g = grid * 2
        return (
            F.grid_sample(image, g, padding_mode="zeros", align_corners=False) + 1,
            F.grid_sample(image, g, padding_mode="border", align_corners=True) + 1,
        )

    grid = randn(27, 1, 3, 7, 2) * 0.3
    grid[0, 0, 1, 0] = 3e9
    grid[0, 1, 4, 1] = -7e11
    grid[0, 2, 6] = torch.tensor([-(2.0**31), 2.0**32])
    return f, (randn(28, 1, 2, 5, 6), grid)
