"""A quick run of sweeps/fuzz.py, and proof that it finds and shrinks a fault."""

import pytest
import torch

from harness.agreement import counting
from sweeps import fuzz, training
from sweeps.programs import aten, generate

pytestmark = pytest.mark.own_target


@pytest.mark.parametrize(
    ("route", "count"),
    [
        ("interpreter", 300),
        ("cpu", 60),
        ("backend", 15),
        ("emulated", 5),
        ("dynamo", 20),
        ("jit", 40),
    ],
)
def test_random_programs_agree_with_eager(route, count):
    with counting() as grown:
        counts, failures = fuzz.run(range(count), {route: 1})
    assert not failures, failures[0]
    assert counts[route, "right"] >= 0.75 * count
    assert route == "interpreter" or grown["launched"] >= count / 2


def test_a_fault_is_found_and_shrunk_to_a_script(monkeypatch):
    def faulty(op, args, kwargs):
        return args[0].clone() if op is aten.flip.default else op(*args, **kwargs)

    monkeypatch.setitem(fuzz.ROUTES, "faulty", lambda f: lambda *args: f(*args, call=faulty))
    report = next(x for seed in range(200) for x in fuzz.run([seed], {"faulty": 1})[1])
    assert report.count("aten.") == report.count("aten.flip") == 1, report
    names = {"torch": torch, "aten": aten, "nan": torch.nan, "inf": torch.inf}
    exec(report, names)
    assert names["results"][0].numel() > 1


def test_a_lost_sign_of_zero_is_found(monkeypatch):
    def faulty(op, args, kwargs):
        result = op(*args, **kwargs)
        return result.add_(0) if op is aten.neg.default and result.is_floating_point() else result

    monkeypatch.setitem(fuzz.ROUTES, "faulty", lambda f: lambda *args: f(*args, call=faulty))
    seeds = (seed for seed in range(3000) if "aten.neg." in str(generate(seed)))
    report = next(x for seed in seeds for x in fuzz.run([seed], {"faulty": 1})[1])
    assert "is 0.0, and in eager -0.0" in report, report


def test_a_gradient_that_bypasses_a_returned_view_is_found(monkeypatch):
    def faulty(script, route):
        function = script.function(for_python=False)
        return lambda *args: [x[...] if x._is_view() else x for x in function(*args)]

    monkeypatch.setattr(training, "compiled", faulty)
    report = next(x for seed in range(200) for x in fuzz.run([seed], {"jit": 1})[1])
    assert "the gradient of" in report, report
