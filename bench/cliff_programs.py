"""Programs on which a fusing compiler can be many times slower than eager. See cliffs.py."""

import itertools

import torch
import torch.nn.functional as F
from torch import randint, randn

CASES = {}  # By name: from a scale, to a function and its arguments.


def case(make):
    CASES[make.__name__] = make
    return make


def _channels_last(*sizes):
    return randn(*sizes).contiguous(memory_format=torch.channels_last).requires_grad_()


@case
def index_add_then_read(scale):
    def fn(table, rows, values):
        table.index_add_(0, rows, values)
        return table[rows] * 2

    return fn, (randn(200_000 * scale, 64), randint(200_000, (256,)), randn(256, 64))


@case
def empty_cache(scale):
    def fn(x):
        cache = torch.empty(1600 * scale, 8192)
        cache[:1] = x * 2
        return cache

    return fn, (randn(8192),)


@case
def row_by_row_recurrence(scale):
    def fn(x):
        y = torch.zeros_like(x)
        for i in range(1, len(x)):
            y[i] = y[i - 1] * 0.9 + x[i]
        return y

    return fn, (randn(50 * scale, 4096),)


@case
def strided_writes(scale):
    def fn(x):
        y = x.clone()
        y[::2, ::2] = 0
        y[1::3] *= 2
        return y

    return fn, (randn(1500 * scale, 1500),)


@case
def positional_encoding(scale):
    def fn(positions, rates):
        table = torch.zeros(len(positions), 512)
        table[:, 0::2] = (positions * rates).sin()
        table[:, 1::2] = (positions * rates).cos()
        return table

    return fn, (randn(2048 * scale, 1), randn(256))


@case
def avg_pool_backward_channels_last(scale):
    return lambda x: F.avg_pool2d(x, 3, 1, 1), (_channels_last(4 * scale, 64, 56, 56),)


@case
def embedding_backward_bfloat16(scale):
    table = torch.ones(50_000 * scale, 256, dtype=torch.bfloat16, requires_grad=True)
    return lambda table, ids: F.embedding(ids, table) * 2, (table, randint(50_000, (512,)))


@case
def depthwise_convolutions_float64(scale):
    def fn(x, w):
        return F.conv2d(F.conv2d(x, w, padding=1, groups=16).relu(), w, padding=1, groups=16)

    return fn, (randn(scale, 16, 96, 96).double(), randn(16, 1, 3, 3).double())


@case
def fmod_large_quotient(scale):
    return lambda x: x.fmod(1.7) + 1, (randn(1_000_000 * scale) * 1e9,)


@case
def lgamma_negative(scale):
    return lambda x: x.lgamma() + 1, (randn(500_000 * scale),)


@case
def float64_fourth_power(scale):
    return lambda x: x**4 + 1, (randn(1_000_000 * scale).double(),)


@case
def int64_power(scale):
    count = 1_000_000 * scale
    return lambda x, y: x**y + 1, (randint(10, (count,)), randint(4, (count,)))


@case
def costly_narrow_piece_of_cat(scale):
    def fn(a, b):
        return torch.cat([a.sin().erf().exp().log1p().tanh().lgamma(), b], 1) + 1

    return fn, (randn(2000 * scale, 1), randn(2000 * scale, 1000))


@case
def ema_with_a_new_decay(scale):
    """An iterator gives each call's value."""

    def fn(averages, values, decay):
        for average, value in zip(averages, values, strict=True):
            average.mul_(decay).add_(value * (1 - decay))

    tensors = [[randn(32, 32 + i % 5) for i in range(20 * scale)] for _ in range(2)]
    return fn, (*tensors, itertools.count(0.99, 1e-6))


def _scripted(*lines):
    return torch._C.CompilationUnit("\n    ".join(lines) + "\n").f


@case
def jit_loop_that_grows_a_tensor(scale):
    lines = "y = x[:1]", "for i in range(400):", "    y = torch.cat([y, y[-1:].tanh()])"
    return _scripted("def f(x):", *lines, "return y"), (randn(500, 16 * scale),)


@case
def jit_loop_over_a_growing_window(scale):
    lines = "y = x[:1]", "for i in range(500):", "    y = y * .5 + (x[:i + 1] * 2).mean(0)"
    return _scripted("def f(x):", *lines, "return y"), (randn(500, 16 * scale),)


@case
def jit_loop_that_uses_its_step(scale):
    lines = "for i in range(500):", "    t = i * .01", "    x = x + .01 * (x * t).sin()"
    return _scripted("def f(x):", *lines, "return x"), (randn(500, 16 * scale),)
