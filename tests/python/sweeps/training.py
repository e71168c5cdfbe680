"""Compares all that a caller can observe of autograd with eager, through Dynamo and through `jit`.

That is the results, the arguments, the gradient of each of those, and what hooks do to them.
"""

import contextlib
import functools
import time

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import spotweld
from spotweld.testing._draws import Drawing, logging_seeds
from sweeps.direct import Declined

ROUTES = "dynamo", "jit"
MOST_SECONDS = 30  # Of the processor's time, for one program.
NOISY_RUNS = 6
SLACK = 8


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return op(*args, **(kwargs or {}))


class Rounding(TorchDispatchMode):
    """Moves each new float by about a rounding of the largest of its op's operands."""

    def __init__(self, seed):
        super().__init__()
        self._noise = torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        is_exact = any(x.alias_info for x in op._schema.returns) or "empty" in op.__name__
        sizes = [float(x.abs().max()) for x in _floats_in(args) if x.numel() and not is_exact]
        for x in _floats_in(result) if sizes else ():
            noise = torch.randn(x.shape, generator=self._noise, dtype=x.dtype)
            x.add_(noise * torch.finfo(x.dtype).eps * (x.abs() + max(sizes)))
        return result


def _floats_in(values):
    return [x for x in tree_leaves(values) if torch.is_tensor(x) and x.is_floating_point()]


def observe(script, function, forward=None, disturbs=False):
    """By name. `forward` is a context for the call."""
    leaves = {k: x.clone().requires_grad_(tracked) for k, (x, tracked) in script.arguments.items()}
    arguments = {name: x.clone() for name, x in leaves.items()}
    torch.manual_seed(0)
    with forward or contextlib.nullcontext():
        results = dict(zip(script.results, function(*arguments.values()), strict=True))
    seen = {name: x.detach().clone() for name, x in (results | arguments).items()}
    tracked = {name: x for name, x in (results | arguments).items() if x.requires_grad}
    for name in filter(tracked.__contains__, script.hooked):
        tracked[name].register_hook(lambda g: None if g is None else g * 0.25)
    for x in tracked.values():
        if x.grad_fn:  # Asking renews the node of a view whose base was written.
            x.retain_grad()
    loss = sum((x * _weights_for(x, i)).sum() for i, x in enumerate(tracked.values()))
    with _disturbance(script) if disturbs else contextlib.nullcontext():
        if script.is_second_order:
            inputs = [x for x in leaves.values() if x.requires_grad]
            slopes = torch.autograd.grad(loss, inputs, create_graph=True, materialize_grads=True)
            for x in tracked.values():
                x.grad = None
            loss = loss + sum(x.sin().sum() for x in slopes)
        loss.backward()
    tracked |= {f"the leaf of {name}": x for name, x in leaves.items() if x.requires_grad}
    for name, x in tracked.items():
        seen[f"the gradient of {name}"] = torch.zeros_like(x) if x.grad is None else x.grad
    return seen


def _weights_for(x, number):
    return (torch.arange(x.numel(), dtype=x.dtype).view(x.shape) + number) % 7 - 2.5


def _disturbance(script):
    if script.disturbance == "eager":
        return torch.compiler.set_stance("force_eager")
    return Watching() if script.disturbance == "mode" else contextlib.nullcontext()


def compiled(script, route):
    if route == "jit":
        function = spotweld.jit(script.scripted())
        return script.checkpointed(function) if script.checkpoint else function
    torch.compiler.reset()
    function = script.function()
    if script.checkpoint == "inside":
        return torch.compile(script.checkpointed(function), backend="spotweld")
    function = torch.compile(function, backend="spotweld")
    return script.checkpointed(function) if script.checkpoint else function


def difference(script, route):
    """What is wrong, or None. Raises Declined."""
    if route == "dynamo" and script.checkpoint == "inside":
        # Dynamo makes a checkpoint that it traces one that is not reentrant.
        script = script._replace(is_reentrant=False)
    plain = script.function(for_python=route == "dynamo")
    eager = script.checkpointed(plain) if script.checkpoint else plain
    try:
        want = observe(script, eager)
    except (RuntimeError, NameError) as error:
        raise Declined("eager raises") from error

    seeds, start = set(), time.process_time()
    try:
        got = observe(script, compiled(script, route), logging_seeds(seeds), disturbs=True)
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:300]}"
    if (seconds := time.process_time() - start) > MOST_SECONDS:
        return f"it took {seconds:.0f} s"
    reference = functools.partial(observe, script, eager)
    if seeds:  # Eager must draw the kernels' numbers, and so only once.

        def reference():
            return observe(script, plain, Drawing(seeds, []))

        want = reference()
    return _compare(got, want, reference)


def _compare(got, want, reference):
    if list(got) != list(want) or any(got[name].shape != x.shape for name, x in want.items()):
        return f"the shapes or the tracked tensors differ: {list(got)}, and in eager {list(want)}"
    if not all(x.isfinite().all() for x in want.values()):
        raise Declined("eager overflows")

    def error_of(seen, name):
        return float((seen[name].double() - want[name].double()).abs().nan_to_num(1e300).max())

    def rounding_of(x):
        return 200 * torch.finfo(x.dtype).eps * (1 + float(x.abs().max()))

    allowed = {k: rounding_of(x) if x.is_floating_point() else 0 for k, x in want.items()}
    for seed in range(NOISY_RUNS + 1):
        wrong = [name for name in want if error_of(got, name) > allowed[name]]
        if not wrong or seed == NOISY_RUNS:
            break
        with Rounding(seed):
            noisy = reference()
        allowed = {k: max(x, SLACK * error_of(noisy, k)) for k, x in allowed.items()}
    if not wrong:
        return None
    return f"{wrong[0]} is off by {error_of(got, wrong[0]):.3g}, of {allowed[wrong[0]]:.3g} allowed"


def simpler(script):
    """Scripts with one thing fewer."""
    for change in {"disturbance": None}, {"is_second_order": False}, {"hooked": []}:
        if script._replace(**change)[3:] != script[3:]:
            yield script._replace(**change)
    for name in script.results if len(script.results) > 1 else ():
        yield script._replace(results=[x for x in script.results if x != name])
    for i, line in reversed(list(enumerate(script.lines))):
        if line.name not in script.results:
            yield script._replace(lines=script.lines[:i] + script.lines[i + 1 :])


def shrink(script, route):
    def still_fails(candidate):
        try:
            return difference(candidate, route)
        except Declined:
            return False

    deadline = time.monotonic() + MOST_SECONDS
    while time.monotonic() < deadline and (
        smaller := next(filter(still_fails, simpler(script)), 0)
    ):
        script = smaller
    return script
