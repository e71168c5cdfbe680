"""Compares random programs with eager, on the interpreter and on each target, and shrinks failures.

Most ops round exactly as eager's do, so most results must be equal. Where one differs, eager runs
again with rounding-sized noise around the ops that may round otherwise. An element may differ by a
few times what that noise moves it, and so not at all if the noise does not reach it.

The routes dynamo and jit take the training programs of scripts.py instead.
"""

import argparse
import collections
import contextlib
import faulthandler
import functools
import logging
import math
import resource
import sys
import time
import warnings

import torch

from harness import emulated
from harness.agreement import assert_same_memory
from spotweld._torch.examples import tensors_in
from sweeps import scripts, training
from sweeps.capture import Captured, NotCaptured
from sweeps.direct import Declined, Direct
from sweeps.programs import (
    ATTENTION,
    CONTRACTIONS,
    CONVOLUTION,
    Argument,
    Name,
    aten,
    generate,
    ops,
)

INEXACT = CONTRACTIONS | set(
    ops(
        "sqrt rsqrt exp log log1p tanh sin erf sigmoid silu atan2 pow.Tensor_Scalar div.Scalar"
        " sum.dim_IntList mean.dim logsumexp prod.dim_int cumsum softmax.int log_softmax.int"
        " var.correction scatter_add scatter_add_"
    )
)
# Eager's vector and scalar loops choose differently between 0 and -0.
EITHER_ZERO = set(
    ops(
        "maximum minimum fmax clamp_min clamp_max hardtanh relu relu_ amax amin max.dim min.dim"
        " remainder.Tensor remainder.Scalar fmod.Tensor frac sign"
    )
)
NOISY_RUNS = 24
SLACK = 4
BLOCK = 250  # Seeds between two lines of progress.
MOST_BYTES = 4 << 30
SECONDS_TO_HANG = 300


def as_one_region(program, **options):
    def run(*arguments):
        region = Direct()
        results = program(*(region.argument() for _ in arguments), call=region.call)
        return region.run(results, arguments, **options)

    return run


def through_backend(program):
    """With some kinds of op left to PyTorch, so that regions must be ordered around them."""
    theirs = {step.op.overloadpacket.__name__: False for step in program.steps[1::4]}
    return Captured(program.__call__, decompose=theirs)


ROUTES = {
    "interpreter": functools.partial(as_one_region, interpret=True),
    "cpu": as_one_region,
    "backend": through_backend,
    "emulated": functools.partial(as_one_region, synchronize=True),  # The CUDA target.
}


def observe(program, function):
    """The results and all of the arguments' memory, and then the gradients."""
    arguments, memories, leaves = program.fresh_arguments()
    values = [*function(*arguments), *memories]
    ends = [x for x in values if x.requires_grad]
    if not ends:
        return values, []
    weights = [torch.arange(x.numel(), dtype=x.dtype).view(x.shape) % 7 - 2.5 for x in ends]
    return values, torch.autograd.grad(ends, leaves, weights, materialize_grads=True)


def repeats(x):
    addresses = torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride())
    return len(addresses.unique()) < x.numel()


def strictly(op, args, kwargs):
    """Refuses the calls that eager leaves undefined, or gets wrong."""
    x = next(tensors_in(args))
    target = kwargs.get("dtype", x.dtype)
    source = args[1] if op is aten.copy_.default else x
    if source.is_floating_point() and not target.is_floating_point and target != torch.bool:
        low, high = torch.iinfo(target).min, torch.iinfo(target).max
        if not ((source.double() > low - 1.0) & (source.double() < float(high))).all():
            raise Declined("a float is out of range for an integer")
    if op is aten.copy_.default and x.requires_grad and x.is_set_to(source) and repeats(x):
        raise Declined("it counts a gradient once for each repeat of an element")
    if op is aten.prod.dim_int and x.is_floating_point():
        sizes, limits = x.double().abs().nan_to_num(1, 1), torch.finfo(x.dtype)
        largest, least = sizes.clamp_min(1), sizes.where((sizes > 0) & (sizes < 1), 1)
        if (op(largest, args[1]) > limits.max).any() or (op(least, args[1]) < limits.tiny).any():
            raise Declined("a partial product is out of range in some order")
    if op is aten.erf.default and ((op(x) == 0) & (x != 0)).any():
        raise Declined("eager gives 0 for a tiny bfloat16, unlike its own float32")
    if op is aten.copysign.Tensor and args[1].isnan().any():
        raise Declined("a NaN has either sign")
    if op in CONTRACTIONS and x.is_floating_point():
        refuse_ambiguous_contraction(op, args)
    return op(*args, **kwargs)


def refuse_ambiguous_contraction(op, args):
    floats = [x.detach().double() for x in tensors_in(args) if x.is_floating_point() and x.numel()]
    bound = math.prod(float(x.abs().nan_to_num(1, 1).max().clamp_min(1)) for x in floats)
    if bound > 1e30 and next(tensors_in(args)).dtype != torch.float64:
        raise Declined("a partial sum may be out of range in some order")
    if op is CONVOLUTION and not args[1].isfinite().all():
        raise Declined("only some of eager's routes multiply the weight by the padding")
    if op is ATTENTION and not all(x.isfinite().all() for x in floats):
        raise Declined("eager's routes pass on different NaNs")


def noisily(op, args, kwargs):
    def disturbed(x, roundings=1.0, is_absolute=False):
        if not torch.is_tensor(x) or not x.is_floating_point():
            return x
        noise = torch.randint(-2, 3, x.shape).double() * torch.finfo(x.dtype).eps
        moved, wide = x.clone(), x.detach().double()
        # Not in the gradient's path, where 0 times infinity would add NaNs.
        if is_absolute:
            wide = wide + noise * torch.ones_like(wide).copysign(wide)
        moved.detach().copy_(wide * (1 + noise * roundings))
        return moved

    if op in INEXACT:
        result = op(*map(disturbed, args), **kwargs)
        # A reduction rounds once for each term. These two take the logarithm of a sum near 1.
        terms = args[0].numel() / max(result.numel(), 1) if result.element_size() > 2 else 1
        is_absolute = op in (aten.log_softmax.int, aten.logsumexp.default)
        result.data.copy_(disturbed(result.detach(), max(math.sqrt(terms) / 2, 1), is_absolute))
    else:
        result = op(*args, **kwargs)
    first = next(tensors_in(result))
    if (op in EITHER_ZERO or op in INEXACT) and first.is_floating_point():
        flips = (first == 0) & (torch.rand(first.shape) < 0.5)
        first.data.copy_(torch.where(flips, -first.data, first.data))
    return result


def are_equal(a, b):
    if not torch.equal(a, b) and not ((a == b) | (a.isnan() & b.isnan())).all():
        return False
    return not a.is_floating_point() or not differ_in_a_zeros_sign(a, b).any()


def differ_in_a_zeros_sign(a, b):
    return (a == 0) & (b == 0) & (a.double().signbit() != b.double().signbit())


def distance(a, b):
    equal = (a == b) | (a.isnan() & b.isnan())
    apart = (a.double() - b.double()).abs().nan_to_num(math.inf, math.inf)
    apart = torch.where(equal, 0, apart if a.is_floating_point() else apart.clamp_min(1))
    return apart.masked_fill(differ_in_a_zeros_sign(a, b), 1e-300)


def difference(program, route):
    """What is wrong, or None. Raises Declined."""
    try:
        want, want_gradients = observe(program, functools.partial(program, call=strictly))
    except (RuntimeError, IndexError, KeyError, ValueError, TypeError) as error:
        raise Declined("eager raises") from error
    try:
        with emulated.cuda() if route == "emulated" else contextlib.nullcontext():
            got, gradients = observe(program, ROUTES[route](program))
        assert_same_memory(got, want)
    except NotCaptured as error:
        raise Declined("it does not run on fake tensors") from error
    except Declined:
        raise
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    if all(map(are_equal, [*got, *gradients], [*want, *want_gradients])):
        return None

    names = [f"result {x}" for x in program.results]
    names += [f"m{i}" for i in range(len(program.memories))]
    names += [f"gradient {i}" for i in range(len(gradients))]
    got, want = [*got, *gradients], [*want, *want_gradients]
    errors = [distance(a.detach(), b.detach()) for a, b in zip(got, want, strict=True)]
    allowed = [torch.zeros_like(x) for x in errors]
    for i in range(len(want) - len(gradients), len(want)):
        # Derivatives are summed in another order. Where eager's meet a pole, any form may differ.
        is_finite = all(x.isfinite().all() for x in want)
        allowed[i] += 1e-10 * (1 + want[i].abs().max()) if is_finite else math.inf
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for _ in range(NOISY_RUNS):
            if all((e <= a).all() for e, a in zip(errors, allowed, strict=True)):
                return None
            try:
                noisy = observe(program, functools.partial(program, call=noisily))
            except (RuntimeError, IndexError) as error:
                raise Declined("eager raises if it rounds otherwise") from error
            for i, x in enumerate(tensors_in(noisy)):
                allowed[i] = allowed[i].maximum(SLACK * distance(x.detach(), want[i].detach()))
    for name, a, b, error, most in zip(names, got, want, errors, allowed, strict=True):
        if (wrong := error > most).any():
            at = wrong.nonzero()[0].tolist()
            return f"{name} at {at} is {a[tuple(at)].item()}, and in eager {b[tuple(at)].item()}"
    return None


def _simpler(program):
    steps, results = program.steps, program.results
    for name in results if len(results) > 1 else ():
        yield program._replace(results=[x for x in results if x != name])
    for i, step in reversed(list(enumerate(steps))):
        # Its users take its first operand instead.
        first = step.args[0][0] if isinstance(step.args[0], list) else step.args[0]
        yield _without(program, i, first)
        head = program._replace(steps=steps[: i + 1], results=[Name(step.number)])
        yield head
        # Or a new argument with its values, since the operand may have another shape.
        (value,) = head(*program.fresh_arguments()[0])
        name = Name(min(x.step for x in program.arguments) - 1)
        layout = list(value.shape), list(torch.empty(value.shape).stride()), 0
        argument = Argument(len(program.memories), *layout, value.requires_grad)
        yield _without(program, i, name)._replace(
            memories=[*program.memories, value.detach().flatten().clone()],
            arguments=program.arguments | {name: argument},
        )
    for name, x in program.arguments.items():
        yield program._replace(arguments={k: v for k, v in program.arguments.items() if k != name})
        for size in {n for n in x.sizes if n > 2}:
            yield _resized(program, size, size // 2)
    for i, memory in enumerate(program.memories):
        ends = [
            x.offset + sum(max(n - 1, 0) * s for n, s in zip(x.sizes, x.strides, strict=True))
            for x in program.arguments.values()
            if x.memory == i
        ]
        memories = list(program.memories)
        memories[i] = memory[: max(ends, default=0) + 1]
        yield program._replace(memories=memories)


def _without(program, position, substitute):
    steps = list(program.steps)
    number = steps.pop(position).number

    def bypass(x):
        if isinstance(x, list):
            return [bypass(item) for item in x]
        return substitute if isinstance(x, Name) and x.step == number else x

    steps = [step._replace(args=tuple(map(bypass, step.args))) for step in steps]
    return program._replace(steps=steps, results=bypass(program.results))


def _resized(program, old, new):
    def resize(x):
        return x._replace(sizes=[new if n == old else n for n in x.sizes])

    return program._replace(arguments={k: resize(x) for k, x in program.arguments.items()})


def size_of(program):
    sizes = sum(sum(x.sizes) + 1 for x in program.arguments.values())
    return len(program.steps), len(program.results), sizes, sum(map(len, program.memories))


def shrink(program, fails):
    def still_fails(candidate):
        try:
            return size_of(candidate) < size_of(program) and fails(candidate)
        except Declined:
            return False

    while smaller := next(filter(still_fails, _simpler(program)), None):
        program = smaller
    return program


def run(seeds, routes):
    """`routes` says, for each, how many seeds lie between those that take it."""
    counts, failures = collections.Counter(), []
    for seed in seeds:
        for route in (name for name, every in routes.items() if seed % every == 0):
            is_script = route in training.ROUTES
            program = scripts.generate(seed) if is_script else generate(seed)
            if not (program.lines if is_script else program.steps):
                continue
            differs = functools.partial(
                training.difference if is_script else difference, route=route
            )
            try:
                found = differs(program)
            except Declined:
                counts[route, "declined"] += 1
                continue
            counts[route, "wrong" if found else "right"] += 1
            if found:
                small = training.shrink(program, route) if is_script else shrink(program, differs)
                failures.append(f"# Seed {seed}, {route}: {differs(small)}\n{small}\n")
                break
    return counts, failures


def watched(seeds):
    """Ends the process, and shows where it was, if one seed hangs."""
    for seed in seeds:
        faulthandler.dump_traceback_later(SECONDS_TO_HANG, exit=True)
        print(f"Seed {seed}", end="\r", file=sys.stderr, flush=True)
        yield seed
    faulthandler.cancel_dump_traceback_later()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add, known = parser.add_argument, [*ROUTES, *training.ROUTES]
    add("seeds", help="first:last")
    add("routes", nargs="+", help=f"of {', '.join(known)}. cpu/10 takes every tenth seed")
    add("--seconds", type=float, default=math.inf, help="stop after about so long")
    settings = parser.parse_args()
    first, last = map(int, settings.seeds.split(":"))
    routes = {name: int(n or 1) for name, _, n in (x.partition("/") for x in settings.routes)}
    if unknown := set(routes) - set(known):
        parser.error(f"there is no route {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    logging.disable()  # Fake tensors log each error that they raise.
    torch.set_num_threads(1)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    totals, deadline = collections.Counter(), time.monotonic() + settings.seconds
    for start in range(first, last + 1, BLOCK):
        end = min(start + BLOCK - 1, last)
        counts, failures = run(watched(range(start, end + 1)), routes)
        totals += counts
        told = ", ".join(f"{route} {n} {verdict}" for (route, verdict), n in sorted(totals.items()))
        print(*failures, f"Seeds {first}:{end}: {told}", sep="\n", flush=True)
        if time.monotonic() > deadline:
            break
    is_idle = any(totals[route, "right"] < 3 * totals[route, "declined"] for route in routes)
    return int(is_idle or end < last or any(verdict == "wrong" for _, verdict in totals))


if __name__ == "__main__":
    sys.exit(main())
