"""Random programs of ATen calls, which run in eager and print as Python."""

import math
import random
from typing import NamedTuple

import torch

from spotweld._torch.host import DTYPES

aten = torch.ops.aten

SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 17, 33, 70]
SPECIAL = [math.nan, math.inf, -math.inf, -0.0, 1e-30, 3e4, -3e4, 1e30, 0.1]
MOST_ELEMENTS = 3000
MOST_IN_PRODUCTS = 20_000  # Small products become plain reductions, and reach no tile.
WIDTHS = [*SIZES, 16, 16, 32, 48, 64, 130]


class Name(NamedTuple):
    """A tensor of a program: an argument, or what a step returns."""

    step: int  # Negative for an argument.
    result: int = 0

    def __repr__(self):
        return f"x{-self.step}" if self.step < 0 else f"t{self.step}" + "_b" * self.result


class Step(NamedTuple):
    number: int
    op: torch._ops.OpOverload
    args: tuple
    kwargs: dict

    def operands(self, values):
        def resolve(x):
            if isinstance(x, Name):
                return values[x]
            return [resolve(item) for item in x] if isinstance(x, list) else x

        return [resolve(x) for x in self.args]

    def run(self, values, call=None):
        """`call(op, args, kwargs)` stands in for the op."""
        args = self.operands(values)
        result = call(self.op, args, self.kwargs) if call else self.op(*args, **self.kwargs)
        results = result if isinstance(result, tuple | list) else [result]
        values.update({Name(self.number, i): x for i, x in enumerate(results)})

    def __str__(self):
        operands = [*map(repr, self.args), *(f"{k}={v!r}" for k, v in self.kwargs.items())]
        results = [repr(Name(self.number, i)) for i in range(len(self.op._schema.returns))]
        return f"{', '.join(results)} = {self.op}({', '.join(operands)})"


class Argument(NamedTuple):
    memory: int  # Arguments that name the same one may overlap.
    sizes: list
    strides: list
    offset: int
    needs_gradient: bool


class Program(NamedTuple):
    memories: list
    arguments: dict  # By Name.
    steps: list
    results: list

    def fresh_arguments(self):
        """The arguments, over copies of the memories; those copies; and the leaves behind them."""
        tracked = {x.memory for x in self.arguments.values() if x.needs_gradient}
        leaves = {i: self.memories[i].clone().requires_grad_() for i in sorted(tracked)}
        memories = [leaves.get(i, x).clone() for i, x in enumerate(self.memories)]
        views = [memories[x.memory].as_strided(*x[1:4]) for x in self.arguments.values()]
        return views, memories, list(leaves.values())

    def __call__(self, *arguments, call=None):
        values = dict(zip(self.arguments, arguments, strict=True))
        for step in self.steps:
            step.run(values, call)
        return [values[name] for name in self.results]

    def __str__(self):
        lines = []
        for i in sorted({x.memory for x in self.arguments.values()}):
            x = self.memories[i]
            is_tracked = any(a.memory == i and a.needs_gradient for a in self.arguments.values())
            tracking = ".requires_grad_().clone()" * is_tracked
            lines.append(f"m{i} = torch.tensor({x.tolist()}, dtype={x.dtype}){tracking}")
        for name, x in self.arguments.items():
            lines.append(f"{name} = m{x.memory}.as_strided({x.sizes}, {x.strides}, {x.offset})")
        return "\n".join([*lines, *map(str, self.steps), f"results = {self.results}"])


def ops(names):
    found = []
    for name in names.split():
        packet, _, overload = name.partition(".")
        found.append(getattr(getattr(aten, packet), overload or "default"))
    return found


UNARY = ops(
    "abs neg sign floor ceil round trunc frac relu square reciprocal logical_not bitwise_not isnan"
    " isinf nan_to_num clone contiguous hardtanh sqrt rsqrt exp log log1p tanh sin erf sigmoid silu"
)
BINARY = ops(
    "add.Tensor add.Tensor sub.Tensor mul.Tensor mul.Tensor div.Tensor maximum minimum fmax"
    " eq.Tensor ne.Tensor lt.Tensor ge.Tensor logical_and logical_xor bitwise_and.Tensor"
    " bitwise_or.Tensor bitwise_xor.Tensor __rshift__.Tensor __lshift__.Tensor floor_divide"
    " remainder.Tensor fmod.Tensor copysign.Tensor atan2"
)
WITH_NUMBER = ops(
    "add.Scalar mul.Scalar rsub.Scalar div.Scalar gt.Scalar eq.Scalar clamp_min clamp_max"
    " remainder.Scalar pow.Tensor_Scalar"
)
REDUCTIONS = ops("sum.dim_IntList sum.dim_IntList mean.dim amax amin any.dims all.dims logsumexp")
ALONG = ops("max.dim min.dim argmax argmin prod.dim_int cumsum softmax.int log_softmax.int")
WRITES = ops("add_.Tensor sub_.Tensor mul_.Tensor copy_ copy_ bitwise_xor_.Tensor")
PRODUCTS = ops("matmul dot mv mm bmm addmv addmm baddbmm linear")
CONVOLUTION, ATTENTION = ops("convolution scaled_dot_product_attention")
CONTRACTIONS = {*PRODUCTS, CONVOLUTION, ATTENTION}


class _Generator:
    """Proposes calls at random, and keeps those that eager takes."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.elements = torch.Generator().manual_seed(seed)
        self.trains = self.random.random() < 0.25
        self.has_special = not self.trains and self.random.random() < 0.4
        count = self.random.randint(1, 3)
        self.dtypes = [torch.float64] if self.trains else self.random.choices(DTYPES, k=count)
        self.dtypes += [torch.float32] * (not self.trains and self.random.random() < 0.5)
        self.multiplies = self.random.random() < 0.3
        if self.multiplies and self.random.random() < 0.9:
            self.dtypes = [x for x in self.dtypes if x.is_floating_point] or [torch.float32]
        self.most = MOST_IN_PRODUCTS if self.multiplies else MOST_ELEMENTS
        self.memories, self.live, self.arguments, self.steps, self.values = [], [], {}, [], {}

    def program(self):
        pick = self.random
        sizes = [pick.choice(SIZES) for _ in range(pick.choice([0, 1, 1, 2, 2, 2, 3, 3, 4]))]
        if self.multiplies:
            sizes = [pick.choice(WIDTHS) for _ in range(pick.choice([1, 2, 2, 3, 3, 4, 4, 5]))]
        while math.prod(sizes) > self.most // 3:
            sizes[sizes.index(max(sizes))] //= 3
        if sizes and pick.random() < 0.04:
            sizes[pick.randrange(len(sizes))] = 0
        self.argument(sizes)
        length = pick.randint(1, 12)
        families = [self.elementwise] * 4 + [self.view] * 3 + [self.reduction, self.write] * 2
        families += [self.movement, self.lookup]
        families += [self.product, self.product, self.convolution, self.attention] * (
            3 * self.multiplies
        )
        for _ in range(3 * length):
            if len(self.steps) < length:
                self.attempt(pick.choice(families))
        made = [name for name in self.values if name.step >= 0]
        results = made[-1:] + [name for name in made[:-1] if pick.random() < 0.25]
        return Program(self.memories, self.arguments, self.steps, results)

    def attempt(self, family):
        names = list(self.values)
        name = names[-1] if self.random.random() < 0.6 else self.random.choice(names)
        if not (call := family(name, self.values[name])):
            return
        op, *args = call
        kwargs = args.pop() if isinstance(args[-1], dict) else {}
        step, values = Step(len(self.steps), op, tuple(args), kwargs), dict(self.values)
        try:
            step.run(values)
        except (RuntimeError, IndexError, TypeError, ValueError):
            return
        if values[Name(step.number)].numel() <= self.most or op._schema.is_mutable:
            self.values = values
            self.steps.append(step)

    def memory(self, count, dtype, bound):
        if bound is not None:
            return torch.randint(bound, (count,), generator=self.elements)
        # Quarters, so that most arithmetic is exact and ties are common.
        whole = torch.randint(-12, 13, (count,), generator=self.elements)
        x = whole > 0 if dtype == torch.bool else (whole / 4 if dtype.is_floating_point else whole)
        x = x.to(dtype)
        if self.has_special and dtype != torch.bool:
            extremes = SPECIAL if dtype.is_floating_point else None
            extremes = extremes or [torch.iinfo(dtype).min + 1, torch.iinfo(dtype).max]
            for _ in range(min(count, 3)):
                special = torch.tensor(self.random.choice(extremes))
                x[self.random.randrange(count)] = special.to(dtype)
        return x

    def argument(self, sizes, dtype=None, bound=None):
        """In any order of dimensions, perhaps with gaps, expanded, or over another's memory."""
        pick, dtype = self.random, dtype or self.random.choice(self.dtypes)
        order = list(reversed(range(len(sizes))))
        if pick.random() < 0.4:
            pick.shuffle(order)
        strides, stride = [0] * len(sizes), 1
        for dim in order:
            if pick.random() > 0.04:
                stride = stride * pick.choice([1] * 8 + [2]) + (pick.random() < 0.08)
                strides[dim], stride = stride, stride * max(sizes[dim], 1)
        offset = pick.choice([0, 0, 0, 1, 3])
        shared = [i for i, x in enumerate(self.memories) if x.dtype == dtype and len(x) >= stride]
        if shared and bound is None and pick.random() < 0.3:
            memory = pick.choice(shared)
            offset = pick.randint(0, len(self.memories[memory]) - stride)
        else:
            memory = len(self.memories)
            self.memories.append(self.memory(offset + stride + pick.choice([0, 2]), dtype, bound))
            is_tracked = self.trains and dtype.is_floating_point and pick.random() < 0.8
            self.live.append(self.memories[-1].clone().requires_grad_(is_tracked).clone())
        name = Name(-1 - len(self.arguments))
        live = self.live[memory]
        self.arguments[name] = Argument(memory, list(sizes), strides, offset, live.requires_grad)
        self.values[name] = live.as_strided(sizes, strides, offset)
        return name

    def partner(self, x, dtype=None, exact=False):
        """A tensor that broadcasts to `x`, or is as large."""

        def fits(y):
            pairs = zip(reversed(y.shape), reversed(x.shape), strict=False)
            broadcasts = y.dim() <= x.dim() and all(a in (1, b) for a, b in pairs)
            return (y.shape == x.shape if exact else broadcasts) and dtype in (None, y.dtype)

        known = [name for name, y in self.values.items() if fits(y)]
        if known and self.random.random() < 0.55:
            return self.random.choice(known)
        sizes = list(x.shape)
        if not exact and self.random.random() < 0.5:
            sizes = [self.random.choice([n, n, 1]) for n in sizes][self.random.randrange(2) :]
        return self.argument(sizes, dtype)

    def dim(self, x):
        return self.random.randrange(-x.dim(), x.dim()) if x.dim() else 0

    def dims(self, x):
        return self.random.sample(range(x.dim()), self.random.randint(min(x.dim(), 1), x.dim()))

    def number(self):
        return self.random.choice([0, 1, 2, 3, -1, -2, 0.5, 1.0, -1.5, True])

    def elementwise(self, name, x):
        pick = self.random
        match pick.randrange(10):
            case 0 | 1:
                return pick.choice(UNARY), name
            case 2 | 3:
                return pick.choice(WITH_NUMBER), name, self.number()
            case 4 if not self.trains:
                return aten._to_copy.default, name, {"dtype": pick.choice(DTYPES)}
            case 5:
                return aten.where.self, self.partner(x, torch.bool), name, self.partner(x)
        return pick.choice(BINARY), *pick.sample([name, self.partner(x)], 2)

    def view(self, name, x):
        pick, dim = self.random, self.dim(x)
        size = x.shape[dim] if x.dim() else 1
        match pick.randrange(10):
            case 0:
                return aten.permute.default, name, pick.sample(range(x.dim()), x.dim())
            case 1 | 2:
                start, end = sorted(pick.randint(0, size) for _ in range(2))
                return aten.slice.Tensor, name, dim, start, end + 1, pick.choice([1, 1, 2, 3])
            case 3:
                return aten.select.int, name, dim, pick.randint(-size, size)
            case 4:
                return aten.unsqueeze.default, name, dim
            case 5:
                sizes = [pick.choice([1, 3, 8]) if n == 1 else n for n in (1, *x.shape)]
                return aten.expand.default, name, sizes[pick.randrange(2) :]
            case 6:
                return aten.diagonal.default, name, pick.randint(-1, 1), dim, self.dim(x)
            case 7:
                return aten.unfold.default, name, dim, pick.randint(1, 3), pick.randint(1, 3)
        sizes, rest = [], x.numel()
        for _ in range(pick.randrange(3)):
            sizes.append(pick.choice([n for n in range(1, 71) if rest % n == 0]))
            rest //= sizes[-1]
        return aten.reshape.default, name, pick.sample([*sizes, rest], len(sizes) + 1)

    def reduction(self, name, x):
        pick = self.random
        match pick.randrange(8):
            case 0:
                return aten.var.correction, name, self.dims(x), {"correction": 0, "keepdim": True}
            case 1 | 2 | 3:
                return pick.choice(ALONG), name, self.dim(x)
        return pick.choice(REDUCTIONS), name, self.dims(x), pick.random() < 0.6

    def write(self, name, x):
        pick = self.random
        match pick.randrange(8):
            case 0:
                return pick.choice(ops("fill_.Scalar mul_.Scalar add_.Scalar")), name, self.number()
            case 1:
                return pick.choice(ops("neg_ relu_ abs_ zero_")), name
            case 2:
                return aten.masked_fill_.Scalar, name, self.partner(x, torch.bool), self.number()
        return pick.choice(WRITES), name, self.partner(x)

    def movement(self, name, x):
        pick, dim = self.random, self.dim(x)
        match pick.randrange(7):
            case 0 | 1:
                pieces = [name, self.partner(x, exact=True)]
                return pick.choice([aten.cat.default, aten.stack.default]), pieces, dim
            case 2:
                amounts = [pick.randint(-1, 3) for _ in range(2 * pick.randint(1, 2))]
                return aten.constant_pad_nd.default, name, amounts, self.number()
            case 3:
                return aten.flip.default, name, self.dims(x)
            case 4:
                return aten.roll.default, name, [pick.randint(-9, 9)], [dim]
            case 5:
                return aten.repeat.default, name, [pick.randint(1, 2) for _ in x.shape]
        return pick.choice(ops("tril triu")), name, pick.randint(-2, 2)

    def lookup(self, name, x):
        pick, dim = self.random, self.dim(x)
        bound = max(x.shape[dim], 1) if x.dim() else 1
        sizes = [pick.choice([1, 3, 9])] if pick.random() < 0.4 else None
        index = self.argument(sizes or list(x.shape), torch.int64, bound)
        if sizes:
            return aten.index_select.default, name, dim, index
        if pick.random() < 0.4:
            return aten.gather.default, name, dim, index
        op = pick.choice(ops("scatter_add scatter_add scatter_add_ scatter.src scatter_.src"))
        return op, name, dim, index, self.partner(x, x.dtype, exact=True)

    def factor(self, sizes, dtype):
        """A tensor of these very sizes, which the program may have already."""
        known = [k for k, y in self.values.items() if (list(y.shape), y.dtype) == (sizes, dtype)]
        if known and self.random.random() < 0.5:
            return self.random.choice(known)
        return self.argument(sizes, dtype)

    def width(self, beside):
        """A size for a tensor whose other sizes multiply to `beside`."""
        return self.random.choice([n for n in WIDTHS if n == 1 or n * beside <= self.most])

    def product(self, name, x):
        pick = self.random
        if not x.dim() or x.dtype == torch.bool:
            return None
        *batch, depth = x.shape
        width = self.width(max(math.prod(batch), math.prod(batch[:-1]) * depth))

        def other(*sizes):
            return self.factor(list(sizes), x.dtype)

        def scaled_sum(op, right, *sizes):
            addend = other(*[pick.choice([n, n, 1]) for n in sizes][pick.randrange(2) :])
            scales = {"beta": pick.choice([1, 1, 0, -2]), "alpha": pick.choice([1, 1, 3])}
            return op, addend, name, right, scales

        match pick.randrange(8), x.dim():
            case 0 | 1 | 2, _:
                bias = other(width) if pick.random() < 0.6 else None
                return aten.linear.default, name, other(width, depth), bias
            case 3, 1:
                return aten.dot.default, name, other(depth)
            case 3, 2 if pick.random() < 0.5:
                return aten.mv.default, name, other(depth)
            case 3, 2:
                return scaled_sum(aten.addmv.default, other(depth), *batch)
            case 4, 2:
                return aten.mm.default, name, other(depth, width)
            case 5, 2:
                return scaled_sum(aten.addmm.default, other(depth, width), *batch, width)
            case 3 | 4, 3:
                return aten.bmm.default, name, other(batch[0], depth, width)
            case 5, 3:
                right = other(batch[0], depth, width)
                return scaled_sum(aten.baddbmm.default, right, *batch, width)
            case 6, _:
                return aten.matmul.default, other(width, x.shape[-min(x.dim(), 2)]), name
        outer = [pick.choice([n, 1]) for n in batch[:-1]][pick.randrange(2) :]
        return aten.matmul.default, name, other(*outer, depth, width)

    def convolution(self, name, x):
        pick = self.random
        if not 3 <= x.dim() <= 5 or not x.numel() or not x.is_floating_point():
            return None

        def per_side(*choices):
            return [pick.choice(choices) for _ in x.shape[2:]]

        channels, is_transposed = x.shape[1], pick.random() < 0.25
        groups = pick.choice([n for n in (1, 1, 1, 2, 3, channels) if channels % n == 0])
        taps, stride, padding = per_side(1, 1, 2, 3, 3, 5), per_side(1, 1, 2, 3), per_side(0, 1, 2)
        filters = self.width(max(x.numel() // channels * groups, channels * math.prod(taps)))
        filters = 1 if groups == channels > 1 and pick.random() < 0.6 else filters
        sides = [channels, filters] if is_transposed else [filters * groups, channels // groups]
        weight = self.factor([*sides, *taps], x.dtype)
        bias = self.factor([filters * groups], x.dtype) if pick.random() < 0.5 else None
        extra = [pick.randrange(n) * is_transposed for n in stride]
        geometry = stride, padding, per_side(1, 1, 1, 2), is_transposed, extra, groups
        return CONVOLUTION, name, weight, bias, *geometry

    def attention(self, name, x):
        pick = self.random
        if x.dim() < 2 or not x.numel() or not x.is_floating_point():
            return None
        *batch, queries, depth = x.shape
        keys = self.width(math.prod(batch) * max(queries, depth))
        shared, settings = list(batch), {"scale": pick.choice([None, None, 0.25])}
        if batch and pick.random() < 0.25:
            shared[-1] = pick.choice([n for n in (1, 2, 3, 4) if batch[-1] % n == 0])
            settings["enable_gqa"] = True
        width = depth if pick.random() < 0.6 else self.width(math.prod(batch) * keys)
        key, value = (self.factor([*shared, keys, n], x.dtype) for n in (depth, width))
        mask = None
        if pick.random() < 0.4:
            sizes = [pick.choice([n, 1]) for n in (*batch, queries)] + [keys]
            mask = self.factor(pick.choice([sizes, sizes[-2:]]), pick.choice([torch.bool, x.dtype]))
        return ATTENTION, name, key, value, mask, 0.0, not mask and pick.random() < 0.4, settings


def generate(seed):
    return _Generator(seed).program()
