"""Runs PyTorch's own operator database through the backend, and compares each call with eager."""

import argparse
import collections
import contextlib
import fnmatch
import itertools
import json
import logging
import math
import pathlib
import random
import signal
import sys
import time
import warnings

import numpy
import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import spotweld
from harness.agreement import counting
from spotweld import _core
from spotweld._explain.explainer import Explainer, compile_apart
from spotweld.testing._compare import references_for
from spotweld.testing._draws import logging_seeds
from spotweld.testing._judge import Judge
from spotweld.testing._observe import Call, observe
from sweeps import op_db_report
from sweeps.capture import Captured, NotCaptured
from sweeps.direct import Declined, call_directly, table_name
from sweeps.eager_faults import fault_of
from sweeps.op_db_report import ERRORS

DTYPES = ["float32", "bfloat16", "int64", "bool"]
IDLE_SAMPLES = 3  # An entry is left after so many, if none of them reached a kernel.
HANG_SECONDS = 120  # Of processor time for one record. Then the signal ends the process.
LEAST_IN_KERNELS = 450
MOST_ELEMENTS = 20_000  # Of a reference input.
# As torch.testing.assert_close has them.
RELATIVE = {torch.float64: 1e-7, torch.float32: 1.3e-6, torch.float16: 1e-3, torch.bfloat16: 1.6e-2}
ABSOLUTE = 1e-5

# It seeds the generator on each call, which no graph can record. `observe` does as much.
database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


def name_of(entry):
    return f"{entry.name}.{entry.variant_test_name}".rstrip(".")


def spread(items):
    """With their positions, in an order whose first few come from all over the list."""
    # Samples come from nested loops, and an even step would keep meeting one inner value.
    return sorted(enumerate(items), key=lambda item: (item[0] + 1) * 0.6180339887 % 1)


def call_of(sample):
    return Call((sample.input, *sample.args), sample.kwargs, {})


def program_of(entry, function, copies_views=False):
    """A view launches no kernel, so its copy shows whether kernels would read it rightly."""

    def program(*args, **kwargs):
        result = function(*args, **kwargs)
        if "empty" in entry.name or entry.name.startswith("resize"):
            return result.detach().zero_()  # Its elements are undefined.
        if copies_views:
            return result, tree_map_only(torch.Tensor, torch.clone, result)
        return result

    return program


class ThroughDynamo:
    def __init__(self, program):
        torch.compiler.reset()
        self._explainer = Explainer()
        self._function = compile_apart(program, self._explainer)

    def __call__(self, *args, **kwargs):
        with spotweld.config(single_ops=True):
            return self._function(*args, **kwargs)

    @property
    def fallbacks(self):
        return self._explainer.explanation.fallbacks


class SampleJudge(Judge):
    def _allowance(self, eager, exact, tolerance):
        """Samples are small, so all of a gradient can be what is left of terms that cancel."""
        own_error = (eager - exact).abs().nan_to_num(0, 0)
        return own_error.clamp_min(max(super()._allowance(eager, exact, tolerance), ABSOLUTE))


class TableWatch(TorchDispatchMode):
    """Gives the op table the call that eager refuses. Under `jit`, nothing else would check it."""

    reached = accepted = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        try:
            return op(*args, **(kwargs or {}))
        except Exception:
            self._offer(op, args, kwargs or {})
            raise

    def _offer(self, op, args, kwargs):
        if not _core.is_known_op(table_name(op)):
            return
        self.reached = True
        try:
            call_directly(op, args, kwargs)
        except _core.InternalError:
            self.accepted = True
        except (Declined, RuntimeError, IndexError, ValueError, ZeroDivisionError):
            pass
        else:
            self.accepted = True


class Sweep:
    """One entry in one dtype. It goes on from the sample at which an earlier record stopped."""

    def __init__(self, entry, dtype, settings, earlier):
        self.entry, self.dtype, self.settings = entry, dtype, settings
        self.counts = collections.Counter(earlier.get("counts", {}))
        self.left = earlier.get("left", {})  # Why, for each op that PyTorch ran.
        self.wrong, self.excused = earlier.get("wrong", []), earlier.get("excused", [])

    def record(self):
        for generator in (random.seed, numpy.random.seed, torch.manual_seed):
            generator(self.settings.seed)
        with counting() as counts:
            (self._errors if self.dtype == ERRORS else self._samples)()
        self.counts["launched"] += counts["launched"]
        lists = {"wrong": self.wrong, "excused": self.excused}
        return {"counts": self.counts, "left": self.left} | lists

    def _turns(self, samples):
        self.counts["offered"] = len(samples)
        for number, sample in spread(samples)[self.counts["samples"] :]:
            if is_finished(self.counts, self.dtype, self.settings):
                return
            yield number, sample
            self.counts["samples"] += 1

    def _samples(self):
        entry, dtype = self.entry, getattr(torch, self.dtype)
        reference = self.settings.reference and entry.reference_inputs_func
        has_gradient = dtype in entry.supported_backward_dtypes("cpu") and not reference
        # The methods around these functions walk the stack, for longer than the samples take.
        make = reference or entry.sample_inputs_func
        samples = make(entry, "cpu", dtype, has_gradient)
        samples = list(filter(is_small, samples) if reference else samples)
        for number, sample in self._turns(samples):
            dynamo = self.counts["samples"] < self.settings.dynamo and self.dtype == DTYPES[0]
            self.counts[self._sample(f"sample {number}", sample, has_gradient, dynamo)] += 1

    def _sample(self, label, sample, has_gradient, dynamo):
        """Returns who did the work, in all of the sample's calls."""
        entry, call = self.entry, call_of(sample)
        program = program_of(entry, entry.op)
        if dynamo:
            self._compare(f"{label}, through Dynamo", program, call, int(has_gradient), dynamo)
        route = first = self._compare(label, program, call, 0)
        if first == "view":
            program = program_of(entry, entry.op, copies_views=True)
            route = self._compare(label, program, call, 0)
        if route in ("pytorch", "raises", "view"):
            return "raises" if route == "raises" else "pytorch"
        self.counts["reached"] += 1
        routes, scattered = {route}, call_of(sample.noncontiguous())
        if has_gradient:
            order = 2 if self.dtype == "float32" else 1
            routes.add(self._compare(f"{label}, gradients", program, call, order))
        routes.add(self._compare(f"{label}, non-contiguous", program, scattered, int(has_gradient)))
        if entry.inplace_variant and not sample.broadcasts_input and first == "kernels":
            in_place = program_of(entry, entry.inplace_variant)
            self._compare(f"{label}, in place", in_place, scattered, 0)
        return "mixed" if routes & {"mixed", "pytorch"} else first

    def _errors(self):
        for number, error in self._turns(list(self.entry.error_inputs_func(self.entry, "cpu"))):
            label, call = f"error input {number}", call_of(error.sample_input)
            program, watch = program_of(self.entry, self.entry.op), TableWatch()
            try:
                observe(program, call, 0)
            except Exception:
                self.counts["raises"] += 1
            else:
                continue  # It needs a gradient, or is an error in another version.
            with contextlib.suppress(Exception):
                self._run(program, call, 0)
                self._note(label, call, "it raises only in eager")
            with contextlib.suppress(Exception), torch._C._AutoDispatchBelowAutograd(), watch:
                program(*call.args, **call.kwargs)
            self.counts["table"] += watch.reached
            if watch.accepted:
                self._note(label, call, "the op table does not refuse it")

    def _run(self, program, call, order, dynamo=False):
        compiled = Captured(program, interpret=self.settings.interpret)
        if dynamo:
            self.counts["dynamo"] += 1
            compiled = ThroughDynamo(program)
        return observe(compiled, call, order), compiled.fallbacks

    def _compare(self, label, program, call, order, dynamo=False):
        """Returns who did the work."""
        seeds = set()
        try:
            with counting() as counts, logging_seeds(seeds):
                got, fallbacks = self._run(program, call, order, dynamo)
        except Exception as error:
            try:
                observe(program, call, order)
            except Exception:
                return "raises"
            if isinstance(error, NotCaptured):
                self.left.setdefault(self.entry.name, "it does not run on fake tensors")
                return "pytorch"
            self._note(label, call, f"it raises {type(error).__name__}: {error}")
            return "raises"
        self.counts["calls"] += 1
        self.counts["gradients"] += bool(order)
        try:
            eager, exact = references_for(program, call, order, seeds or None)
        except Exception as error:
            self._note(label, call, f"it raises only in eager: {error}")
            return "raises"
        coarsest = 3e-2 if self.dtype == "bfloat16" else 0
        differences = SampleJudge(eager, exact, coarsest).differences(got)
        if found := next(itertools.chain(differences, loose_elements(got, eager, exact)), None):
            self._note(label, call, found)

        if not dynamo and not label.endswith("in place"):
            self.left.update({x.op: x.reason for x in fallbacks})
        is_ours = not fallbacks and not counts["fallbacks"]
        if counts["planned"] > counts["fallbacks"]:
            return "kernels" if is_ours else "mixed"
        return "view" if is_ours else "pytorch"

    def _note(self, label, call, difference):
        text = f"{label} {summary_of(call)}: {difference}"[:700]
        if fault := fault_of(name_of(self.entry), text):
            self.excused.append([fault.name, text])
        else:
            self.wrong.append(text)


def is_finished(counts, dtype, settings):
    done, most = counts.get("samples", 0), counts["offered"]
    if dtype == ERRORS:
        return done >= min(most, settings.error_samples)
    return done >= min(most, settings.samples, math.inf if counts.get("reached") else IDLE_SAMPLES)


def is_small(sample):
    tensors = filter(torch.is_tensor, tree_leaves((sample.input, sample.args)))
    return all(x.is_nested or x.numel() <= MOST_ELEMENTS for x in tensors)


def summary_of(call):
    def brief(x):
        return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"

    return str(tree_map_only(torch.Tensor, brief, (call.args, call.kwargs))).replace("'", "")


def loose_elements(got, eager, exact):
    """The judge measures errors by a tensor's largest value. This holds each result to its own."""
    for name, want in eager.values.items():
        if not torch.is_tensor(want) or want.dtype not in RELATIVE or want.layout != torch.strided:
            continue
        mine = got.values[name]
        if torch.equal(mine, want):
            continue
        truth = exact.values.get(name, want) if exact else want
        rtol, mine, want, truth = RELATIVE[want.dtype], mine.double(), want.double(), truth.double()
        # Where terms cancel, eager's own error shows how much is to be expected.
        atol = ABSOLUTE + 2 * float((want - truth).nan_to_num(0, 0, 0).abs().max())
        close = mine.isclose(want, rtol, atol, True) | mine.isclose(truth, rtol, atol, True)
        if not close.all():
            values = (float(x[~close][0]) for x in (mine, want, truth))
            yield "{} has {:.9g} where eager has {:.9g}, and float64 {:.9g}".format(name, *values)


def work_for(settings):
    for entry in database.op_db:
        if any(fnmatch.fnmatchcase(name_of(entry), pattern) for pattern in settings.entries):
            for dtype in settings.dtypes:
                if dtype == ERRORS:
                    applies = entry.error_inputs_func is not None
                else:
                    applies = entry.supports_dtype(getattr(torch, dtype), "cpu")
                if applies:
                    yield entry, dtype


def run(settings):
    """Says whether it finished. A record is also written before its work, so a crash shows."""
    settings.log.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + settings.seconds
    with settings.log.open("a" if settings.resume or settings.again else "w") as log:
        records = op_db_report.read(settings.log)
        for entry, dtype in work_for(settings):
            key = {"entry": name_of(entry), "dtype": dtype}
            earlier = records.get(tuple(key.values()), {})
            if settings.again and (earlier.get("wrong") or not settings.resume):
                earlier = {}
            if earlier and (earlier["wrong"] or is_finished(earlier["counts"], dtype, settings)):
                continue
            if time.monotonic() > deadline:
                print(f"Stopped before {name_of(entry)}. Go on with --resume.")
                return False
            dead = {"counts": {}, "left": {}, "wrong": ["the process died or hung"], "excused": []}
            print(json.dumps(key | dead), file=log, flush=True)
            start = time.process_time()
            signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
            try:
                record = key | Sweep(entry, dtype, settings, earlier).record()
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            record["seconds"] = round(time.process_time() - start + earlier.get("seconds", 0), 2)
            print(json.dumps(record), file=log, flush=True)
            for text in record["wrong"][:3]:
                print(f"{name_of(entry)}, {dtype}, {text}", flush=True)
    return True


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("entries", nargs="*", default=["*"], help="names, with * as a wildcard")
    add("--dtypes", type=lambda text: text.split(","), default=[*DTYPES, ERRORS])
    add("--samples", type=int, default=math.inf, help="the most for an entry in a dtype")
    add("--error-samples", type=int, default=math.inf, help="the same for its error inputs")
    add("--dynamo", type=int, default=1, help="how many of its float32 samples Dynamo captures")
    add("--reference", action="store_true", help="the set with NaNs and extremes; no gradients")
    add("--interpret", action="store_true", help="the interpreter in place of machine code")
    add("--seed", type=int, default=0, help="of the samples' values")
    add("--log", type=pathlib.Path, default=pathlib.Path("build/op-db.jsonl"))
    add("--resume", action="store_true", help="add to the log, perhaps with more --samples")
    add("--again", action="store_true", help="redo these entries; with --resume, the wrong ones")
    add("--seconds", type=float, default=math.inf, help="start no entry after so long")
    add("--table", type=pathlib.Path, help="write the operator table to this file")
    settings = parser.parse_args(arguments)

    finished = run(settings)
    records = op_db_report.read(settings.log)
    print(op_db_report.summary(records))
    if settings.table and finished:
        settings.table.write_text(op_db_report.page(records))
    is_whole = settings.entries == ["*"]
    if is_whole and len(op_db_report.grouped(records)["In kernels"]) < LEAST_IN_KERNELS:
        print(f"Fewer than {LEAST_IN_KERNELS} entries ran wholly in kernels.")
        return 1
    return int(not finished or any(record["wrong"] for record in records.values()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable()  # Fake tensors log each error that they raise.
    torch.set_num_threads(1)
    sys.exit(main())
