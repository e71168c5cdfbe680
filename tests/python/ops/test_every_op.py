"""Sweeps over the whole op table, many ops to a compiled program."""

import re

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import spotweld
from harness.agreement import assert_matches_eager, counting
from harness.gradients import derivatives
from harness.samples import cases, copies, is_contraction, table_entries, tracked, writable
from spotweld._dynamo.backend import compile_graph
from spotweld._options import current_options

BATCH = 16


def batches(chosen, in_ci, others=pytest.mark.long):
    """`make test` takes `in_ci` of them. Each has ops from all over the table."""
    count = -(-len(chosen) // BATCH)
    return [
        pytest.param(chosen[i::count], id=str(i), marks=[others] * (i >= in_ci))
        for i in range(count)
    ]


def on_default_device(case):
    """Samples are made on the CPU, and ATen's own factories ignore the default device."""
    device = torch.get_default_device()
    args = tree_map_only(str, lambda x: device.type if x == "cpu" else x, case.args)
    args = tree_map_only(torch.Tensor, lambda x: x.to(device), args)
    is_factory = case.entry and not any(map(torch.is_tensor, tree_leaves(args)))
    names_device = is_factory and any(x.name == "device" for x in case.op._schema.arguments)
    kwargs = case.kwargs | ({"device": device} if names_device else {})
    return case if device.type == "cpu" else case._replace(args=args, kwargs=kwargs)


def program_of(batch):
    """Takes each case's arguments and gives its results, both by the case's name."""
    batch = map(on_default_device, batch)
    named = {f"{i} {case.label}": case for i, case in enumerate(batch)}
    calls = [(name, case.op, case.kwargs, case.writes) for name, case in named.items()]

    def program(arguments):
        results = {}
        for name, op, kwargs, writes in calls:
            result = op(*arguments[name], **kwargs)
            if "empty" in name:  # Its elements are undefined.
                result = result.zero_()
            elif name.endswith("lift_fresh"):  # It is meant for constants, which a graph copies.
                result = result * 1
            elif "unsafe" in name:  # Eager hides from autograd that these are views.
                result = tree_map_only(torch.Tensor, torch.clone, result)
            results[name] = arguments[name][0] if writes else result
        return results

    return program, {name: copies(case.args) for name, case in named.items()}


def is_differentiable(case):
    program, arguments = program_of([case])
    with torch.random.fork_rng(devices=[]):
        return bool(tracked(program(writable(arguments))))


def is_packed(case):
    return re.search("rnn_|gru|lstm", case.label) and case.args[0].dim() == 2


def traceable(dtype):
    """Dynamo refuses these spellings. One has a keyword of Python in it."""
    refused = "random_.from", "x.random_", "torch._safe_softmax"
    # PyTorch runs a quantile in any program that has gradients, as a batch does.
    found = [x for x in cases(dtype) if x.label not in refused and "quantile" not in x.label]
    # Only spotweld.compile captures packed sequences, and test_recurrences.py has those.
    return [x for x in found if not is_packed(x)]


def compile_whole(program):
    def backend(module, inputs):
        options = current_options().updated({"single_ops": True, "strict": True})
        function, fallbacks = compile_graph(module, options, lambda region: region.core.run)
        assert not fallbacks
        return function

    return torch.compile(program, backend=backend, fullgraph=True, dynamic=False)


def test_every_op_of_the_table_has_a_sample():
    forward = {x for x in table_entries() if not x.endswith("_backward")}  # Those have their own.
    missing = sorted(forward - {case.entry for case in cases(torch.float32)})
    assert not missing, f"add a line to tests/python/samples.py for {missing}"


@pytest.mark.parametrize("batch", batches(traceable(torch.float32), in_ci=1))
def test_every_form_passes_the_consistency_check(chosen_target, batch):
    batch = fit_for_gpus(batch) if chosen_target.is_gpu else batch
    # Eager's second derivative of _weight_norm fails gradgradcheck, which ours passes below.
    program, arguments = program_of([x for x in batch if "_weight_norm" not in x.label])
    breaks = torch._dynamo.utils.counters["graph_break"]
    breaks.clear()
    with counting() as counts:
        explanation = spotweld.testing.check(program, writable(arguments))
    assert not breaks
    assert not explanation.fallbacks and not counts["fallbacks"], str(explanation)


ENTRIES = [case for case in traceable(torch.float32) if case.entry]


def fit_for_gpus(batch):
    """On a GPU, PyTorch runs the others."""
    cpu_only = (
        "cum[pm].*|logcumsumexp|(arg)?sort.*|topk|(nan)?median.*|(rnn_|gru|lstm).*"
        "|(scatter|index).*reduce.*|max_unpool.*|_batch_norm_with_update|_convert_indices.*"
        r"|index_fill_\..*|index_copy_?|scatter_?\.(src|value)"
    )
    # A form that names no entry may reach one of those.
    batch = [x for x in batch if x.entry or not re.search(cpu_only, x.label)]
    names = ((x, x.entry or "") for x in batch)
    return [x for x, name in names if not (is_contraction(name) or re.fullmatch(cpu_only, name))]


def outcome_of(function, arguments):
    torch.manual_seed(0)
    (_, results), *gradients = derivatives(lambda x: function(writable(x)), [arguments], 1)
    names = [name for name, own in arguments.items() for _ in tracked(own)]
    return results, [{name: x} for each in gradients for name, x in zip(names, each, strict=True)]


def outcome_of_kernels(program, arguments):
    with counting() as counts:
        outcome = outcome_of(compile_whole(program), arguments)
    assert counts["launched"] and not counts["fallbacks"]
    return outcome


@pytest.mark.also_emulated
@pytest.mark.parametrize("batch", batches(ENTRIES, in_ci=4, others=pytest.mark.on_gpu))
def test_every_entry_has_the_interpreters_values_and_gradients(chosen_target, batch):
    if chosen_target.device != "cpu":
        pytest.skip("the interpreter cannot read a real GPU's tensors")
    program, arguments = program_of(fit_for_gpus(batch) if chosen_target.is_gpu else batch)
    got = outcome_of_kernels(program, arguments)
    torch.compiler.reset()
    with chosen_target.interpreting():
        want = outcome_of(compile_whole(program), arguments)
    torch.testing.assert_close(got, want, equal_nan=True, rtol=1e-5, atol=1e-5)


@pytest.mark.on_gpu
@pytest.mark.parametrize("batch", batches(ENTRIES, in_ci=0, others=pytest.mark.on_gpu))
def test_every_entry_that_draws_nothing_has_eagers_values_and_gradients(batch):
    batch = [x for x in batch if torch.Tag.nondeterministic_seeded not in x.op.tags]
    program, arguments = program_of(fit_for_gpus(batch))
    got, want = outcome_of_kernels(program, arguments), outcome_of(program, arguments)
    torch.testing.assert_close(got, want, equal_nan=True, rtol=1e-5, atol=1e-5)


@pytest.mark.also_emulated
def test_every_contraction_has_eagers_values_and_is_generated_only_on_the_cpu(chosen_target):
    batch = {case.entry: case for case in ENTRIES if is_contraction(case.entry)}.values()
    program, arguments = program_of(batch)
    with torch.no_grad():
        left = {case.op.overloadpacket.__name__ for case in batch if chosen_target.is_gpu}
        assert_matches_eager(program, arguments, fallbacks=left)


@pytest.mark.own_target
@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="PyTorch brings no NVRTC")
@pytest.mark.parametrize("batch", batches(ENTRIES, in_ci=3))
def test_every_entry_compiles_with_nvrtc(batch):
    """The emulator's compiler is the host's, which may accept what NVIDIA's does not."""
    program, arguments = program_of(fit_for_gpus(batch))
    with spotweld.config(single_ops=True):
        explanation = spotweld.explain(program, writable(arguments), target="cuda")
    kernels = [*explanation.kernels, *explanation.backward_kernels]
    assert kernels and not explanation.fallbacks, str(explanation)
    assert all(kernel.grids[0].registers > 0 for kernel in kernels)


DIFFERENTIABLE = [x for x in traceable(torch.float64) if x.entry and is_differentiable(x)]


@pytest.mark.parametrize("batch", batches(DIFFERENTIABLE, in_ci=1))
def test_derivatives_match_finite_differences(chosen_target, batch):
    batch = fit_for_gpus(batch) if chosen_target.is_gpu else batch
    program, arguments = program_of(batch)
    compiled = compile_whole(program)
    for name in arguments:

        def one_op(*leaves, name=name):
            given = iter(leaves)
            own = tree_map_only(
                torch.Tensor, lambda x: next(given) if x.requires_grad else x, arguments[name]
            )
            torch.manual_seed(0)
            return tuple(tracked(compiled(writable(arguments | {name: own}))[name]))

        # A sample is not a function of its parameters, though eager calls its gradient zero.
        if "normal" in name or "bernoulli" in name:
            continue
        with counting() as counts:
            for verify in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
                assert verify(one_op, tracked(arguments[name]), fast_mode=True), name
        assert counts["launched"] and not counts["fallbacks"], name


def gradients_after_a_write(program, arguments, position):
    """By case, with None where autograd objects. The write is to one of its inputs or results."""
    leaves = copies(arguments)
    inputs = writable(leaves)
    torch.manual_seed(0)
    found = {}
    for name, results in program(inputs).items():
        ends = tracked(results)
        loss = sum((y * 1).sum() for y in ends)
        tensors = [x for x in tree_leaves((inputs[name], results)) if torch.is_tensor(x)]
        if position is not None and position < len(tensors):
            alias = tensors[position].detach()
            alias.fill_(1)
        try:
            found[name] = torch.autograd.grad(loss, tracked(leaves[name]), allow_unused=True)
        except RuntimeError as error:
            assert re.search("modified (by an )?inplace", str(error))
            found[name] = None
    return found


@pytest.mark.parametrize("batch", batches(DIFFERENTIABLE, in_ci=1))
def test_a_write_before_backward_raises_only_where_eager_does_and_changes_no_gradient(
    chosen_target, batch
):
    batch = fit_for_gpus(batch) if chosen_target.is_gpu else batch
    program, arguments = program_of(batch)
    compiled = compile_whole(program)
    undisturbed = gradients_after_a_write(compiled, arguments, None)
    for position in range(8):
        eagers = gradients_after_a_write(program, arguments, position)
        for name, ours in gradients_after_a_write(compiled, arguments, position).items():
            if ours is None:
                assert eagers[name] is None, f"{name}: tensor {position} is saved"
            else:
                torch.testing.assert_close(ours, undisturbed[name], msg=f"{name}: {position}")
