"""Random training programs, as source text that both Dynamo and TorchScript take."""

import math
import random
import re
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

MOST_ELEMENTS = 30_000
UNARY = "sin() cos() tanh() sigmoid() relu() abs() neg() mul(1.5) add(0.5) clone() clamp(-1.0,1.0)"
UNCHANGED = [
    "{}.contiguous()",
    "F.dropout({}, 0.5, False)",
    "{0}.to({0}.dtype)",
    "{0}.type_as({0})",
]


class Line(NamedTuple):
    text: str
    name: str | None = None  # Of the tensor that it defines.
    is_python: bool = False  # TorchScript cannot take it.


class Script(NamedTuple):
    arguments: dict  # By name: values, and whether they need a gradient.
    lines: list
    results: list
    hooked: list  # The results whose gradients the caller scales.
    checkpoint: str | None  # "inside" or "around".
    is_reentrant: bool
    disturbance: str | None  # What differs in the backward pass: "mode" or "eager".
    is_second_order: bool

    def source(self, for_python=True):
        lines = [x.text for x in self.lines if for_python or not x.is_python]
        lines.append(f"return {', '.join(self.results)},")
        return "\n    ".join([f"def f({', '.join(self.arguments)}):", *lines]) + "\n"

    def function(self, for_python=True):
        names = {"torch": torch, "F": F}
        exec(self.source(for_python), names)
        return names["f"]

    def scripted(self):
        source = self.source(for_python=False)
        source = re.sub(r"F\.(gelu|linear|scaled_dot)", r"torch._C._nn.\1", source)
        source = source.replace("F.", "torch.")
        # As it compiles, TorchScript deletes unused dropouts, and writes to supposed copies.
        source = re.sub(r"type_as\((\w+)\)", r"to(\1.dtype)", source)
        source = re.sub(r"torch.dropout\((\w+), 0.5, False\)", r"\1.to(\1.dtype)", source)
        source = re.sub(r"(\w+) = torch.dropout.*", r"\g<0>\n    assert \1.dim() >= 0", source)
        return torch._C.CompilationUnit(source).f

    def checkpointed(self, function):
        reentrant = self.is_reentrant
        return lambda *args: checkpoint(function, *args, use_reentrant=reentrant)

    def __str__(self):
        shapes = (
            f"# {name}: {x.dtype}{list(x.shape)} by {x.stride()}{' tracked' * tracked}"
            for name, (x, tracked) in self.arguments.items()
        )
        settings = {k: v for k, v in self._asdict().items() if k not in self._fields[:3]}
        return "\n".join([*shapes, f"# {settings}", self.source()])


class _Generator:
    """Proposes lines at random, and keeps those that eager can run and differentiate."""

    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        self.elements = torch.Generator().manual_seed(seed)
        self.dtype = pick.choice([torch.float32, torch.float32, torch.float64])
        self.is_deep = pick.random() < 0.04
        self.checkpoint = pick.choice([None] * 4 + ["inside", "around"])
        self.arguments, self.lines, self.values = {}, [], {}

    def script(self):
        pick = self.random
        sizes = [pick.randint(1, 5) for _ in range(pick.choice([1, 2, 2, 2, 3, 3]))]
        if pick.random() < 0.2:
            sizes[pick.randrange(len(sizes))] = 64
        elif pick.random() < 0.08 and not self.is_deep:
            sizes = [pick.choice([70, 90]), pick.choice([65, 128])]
        self.argument(sizes, True)
        length = pick.randint(20, 100) if self.is_deep else pick.randint(2, 10)
        families = [self.unary, self.binary, self.normalize] * (5 if self.is_deep else 1)
        families += [self.view] * 3 + [self.unchanged, self.write, self.write, self.other]
        families += [self.dropout] * (2 if self.checkpoint else 0)
        families += [self.product, self.convolution, self.attention] * (pick.random() < 0.4)
        families += [self.hook] * (not self.checkpoint)
        for _ in range(3 * length):
            if len(self.lines) < length:
                self.attempt(pick.choice(families))
        made = [x.name for x in self.lines if x.name] or list(self.arguments)
        share = 0.03 if self.is_deep else 0.35
        results = made[-1:] + [name for name in made[:-1] if pick.random() < share]
        return Script(
            self.arguments,
            self.lines,
            results,
            [name for name in results if pick.random() < 0.3],
            self.checkpoint,
            pick.random() < 0.5,
            pick.choice([None, "mode", "eager"]) if self.checkpoint else None,
            not self.checkpoint and not self.is_deep and pick.random() < 0.1,
        )

    def argument(self, sizes, is_tracked=None, values=None):
        pick, name = self.random, f"x{len(self.arguments)}"
        if values is None:
            values = torch.randn(sizes, dtype=self.dtype, generator=self.elements)
            if len(sizes) > 1 and pick.random() < 0.2:
                values = values.mT.contiguous().mT
            is_tracked = is_tracked or pick.random() < 0.6
        self.arguments[name] = values, bool(is_tracked)
        self.values[name] = values.clone().requires_grad_(bool(is_tracked)).clone()
        return name

    def attempt(self, family):
        names = [name for name, x in self.values.items() if x.is_floating_point()]
        name = names[-1] if self.random.random() < (0.9 if self.is_deep else 0.6) else None
        name = name or self.random.choice(names)
        if not (line := family(name, self.values[name])):
            return
        if isinstance(line, str):
            line = Line(f"t{len(self.lines)} = {line}", f"t{len(self.lines)}")
        if line.name:
            try:
                values = self.run(line, dict(self.values))
            except (RuntimeError, IndexError):
                return
            if not 0 < values[line.name].numel() <= MOST_ELEMENTS:
                return
            self.values = values
            self.lines.append(line)
        elif values := self.replay([*self.lines, line]):
            self.values = values
            self.lines.append(line)

    @staticmethod
    def run(line, values):
        exec(line.text, {"torch": torch, "F": F}, values)
        return values

    def replay(self, lines):
        """The values after these lines, unless a write has spoiled some backward pass."""
        values = {
            name: x.clone().requires_grad_(tracked).clone()
            for name, (x, tracked) in self.arguments.items()
        }
        try:
            for line in lines:
                self.run(line, values)
            sum(x.sum() for x in values.values() if x.requires_grad).backward()
        except (RuntimeError, IndexError):
            return None
        return values

    def partner(self, x, exact=False):
        def fits(y):
            pairs = zip(reversed(y.shape), reversed(x.shape), strict=False)
            broadcasts = y.dim() <= x.dim() and all(a in (1, b) for a, b in pairs)
            return y.is_floating_point() and (y.shape == x.shape if exact else broadcasts)

        known = [name for name, y in self.values.items() if fits(y)]
        if known and (self.is_deep or self.random.random() < 0.75):
            return self.random.choice(known)
        return self.argument([n if exact else self.random.choice([n, n, 1]) for n in x.shape])

    def dim(self, x):
        return self.random.randrange(x.dim()) if x.dim() else 0

    def unary(self, name, x):
        return self.random.choice(
            [f"{name}.{self.random.choice(UNARY.split())}", f"F.gelu({name})"]
        )

    def binary(self, name, x):
        return f"{name} {self.random.choice('+-**')} {self.partner(x)}"

    def normalize(self, name, x):
        dim = self.dim(x)
        return self.random.choice(
            [
                f"{name} - {name}.mean({dim}, True)",
                f"{name} * {name}.sum({dim}, True).cos()",
                f"{name}.softmax({dim})",
                f"{name}.log_softmax({dim})",
                f"{name} * ({name}.square().mean({dim}, True) + 0.5).rsqrt()",
                f"F.layer_norm({name}, {list(x.shape[-1:])}, None, None, 0.1)",
                f"{name}.sum({dim})" if not self.is_deep else f"{name}.cumsum({dim}).sin()",
            ]
        )

    def view(self, name, x):
        pick, dim = self.random, self.dim(x)
        size = x.shape[dim] if x.dim() else 1
        start = pick.randrange(size)
        keeping = [f"{name}.transpose({dim}, {self.dim(x)})", f"{name}.view({list(x.shape)})"]
        others = [
            f"{name}.reshape(-1)",
            f"{name}.flatten()",
            f"{name}.reshape({list(x.shape)[::-1]})",
            f"{name}.unsqueeze({dim})",
            f"{name}.select({dim}, {start})",
            f"{name}.narrow({dim}, {start}, {pick.randint(1, size - start)})",
            f"{name}.unbind({dim})[{start}]" if size <= 5 else None,
            f"{name}.chunk(2, {dim})[0]",
            f"{name}[::2]",
            f"{name}.expand({[2, *x.shape]})",
        ]
        return pick.choice(keeping if self.is_deep else keeping + others)

    def unchanged(self, name, x):
        return self.random.choice(UNCHANGED).format(name)

    def other(self, name, x):
        partner = self.partner(x, exact=True)
        choices = [f"{name} + {partner}.detach()", f"torch.where({name} > 0, {name}, {partner})"]
        if x.dim():
            width = x.shape[-1]
            choices.append(f"{name} @ {self.argument([width, width])}" if width <= 5 else None)
        if not self.is_deep:
            choices.append(f"torch.cat([{name}, {partner}], {self.dim(x)})")
            choices.append(f"torch.cosine_similarity({name}, {partner}, {self.dim(x)}, 0.5)")
        return self.random.choice(choices)

    def weight(self, sizes, depth):
        """Scaled so that a sum of `depth` products with it keeps its size."""
        name = self.argument(sizes)
        self.arguments[name][0].div_(math.sqrt(depth))
        self.values[name].data.div_(math.sqrt(depth))
        return name

    def product(self, name, x):
        if not x.dim():
            return None
        depth = x.shape[-1]
        width = depth if self.is_deep else self.random.choice([1, 3, depth, 17, 48])
        width = min(width, 1024)  # Or the weight alone could pass the cap on memory.
        match self.random.randrange(4):
            case 0 if x.dim() > 1 and not self.is_deep:
                return f"({name} @ {self.partner(x, exact=True)}.transpose(-1, -2)) / {depth}"
            case 1:
                return f"{name} @ {self.weight([*x.shape[:-2], depth, width], depth)}"
        return f"F.linear({name}, {self.weight([width, depth], depth)}, {self.argument([width])})"

    def convolution(self, name, x):
        """Of a batch of lines, or of one image."""
        pick = self.random
        if x.dim() not in (2, 3):
            return None
        sides = pick.randint(1, x.dim() - 1)
        channels, taps = x.shape[-1 - sides], [pick.choice([1, 3]) for _ in range(sides)]
        groups, stride = pick.choice([1, 1, channels]), 1 if self.is_deep else pick.randint(1, 2)
        sizes = [channels, channels // groups, *taps]
        weight, bias = self.weight(sizes, math.prod(sizes[1:])), self.argument([channels])
        operands = f"{name}, {weight}, {bias}"
        settings = f"stride={[stride] * sides}, padding={[n // 2 for n in taps]}, groups={groups}"
        return (
            f"F.{pick.choice(['conv', 'conv', 'conv_transpose'])}{sides}d({operands}, {settings})"
        )

    def attention(self, name, x):
        if x.dim() < 2:
            return None
        key, value = self.partner(x, exact=True), self.partner(x, exact=True)
        if self.random.random() < 0.5:
            return f"({name} @ {key}.transpose(-1, -2) / {x.shape[-1]}).softmax(-1) @ {value}"
        operands = f"{name}, {key}, {value}, None, 0.0, {self.random.random() < 0.5}"
        return f"F.scaled_dot_product_attention({operands})"

    def dropout(self, name, x):
        return f"F.dropout({name}, 0.5, True)"

    def hook(self, name, x):
        is_made = name not in self.arguments and x.requires_grad
        return is_made and Line(f"{name}.register_hook(lambda g: g * 3)", is_python=True)

    def write(self, name, x):
        pick = self.random
        held = {self.values[each].untyped_storage()._cdata for each in self.arguments}
        is_given = x.untyped_storage()._cdata in held
        if (self.checkpoint and is_given) or 0 in x.stride() or not x.dim():
            return None
        count = pick.randint(1, min(x.shape[0], 3))
        rows = torch.randperm(x.shape[0], generator=self.elements)[:count]
        match pick.randrange(9):
            case 0 | 1:
                return Line(f"{name}.{pick.choice(['mul_(2.0)', 'relu_()', 'add_(1.0)'])}")
            case 2:
                return Line(f"{name}.add_({self.partner(x)}.sin())")
            case 3:
                return Line(f"{name}[{int(rows[0])}] = {self.partner(x[0])}.cos()")
            case 4:
                return Line(f"{name}[{pick.randrange(2)}::2].mul_(0.5)")
            case 5:
                index = self.argument(None, values=rows)
                op = pick.choice(["index_copy_", "index_add_"])
                return Line(f"{name}.{op}(0, {index}, {self.partner(x[rows], True)}.cos())")
            case 6:
                index = self.argument(None, values=rows)
                return Line(f"{name}.index_put_([{index}], {self.partner(x[rows])}.cos())")
            case 7:
                spread = rows.view(-1, *[1] * (x.dim() - 1)).expand(x[rows].shape).contiguous()
                index = self.argument(None, values=spread)
                return Line(f"{name}.scatter_(0, {index}, {self.partner(x[rows], True)}.cos())")
        mask = torch.rand(x.shape, generator=self.elements) < 0.5
        source = self.argument([math.prod(x.shape)])
        return Line(f"{name}.masked_scatter_({self.argument(None, values=mask)}, {source})")


def generate(seed):
    with torch.random.fork_rng(devices=[]):
        return _Generator(seed).script()
