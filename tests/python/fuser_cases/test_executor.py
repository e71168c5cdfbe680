"""Guards, control flow and switches."""

import pytest
import torch
import torch.nn.functional as F

import spotweld
from harness.agreement import counting
from harness.cases import IMAGES, new_kernels
from harness.scripting import jit, ops_of


@pytest.mark.also_emulated
def test_dynamic_size(target):
    def f(x, y, s: float):
        return x + y + s

    jitted = jit(f)

    def run(first, second):
        args = target.randn(*first), target.randn(*second), 2.0
        with counting() as grown:
            [kernel] = target.runs(jitted, f, *args, kernels=1).kernels
        return kernel.source, new_kernels(grown)

    source, _ = run(IMAGES, (32, 32))
    assert run((8, 32, 16, 8), (16, 8)) == (source, 0)
    assert run((8, 17, 8), (8, 17, 1))[0] != source


def test_profile_ivalue(target):
    def f(x, y, axes: list[int], keepdim: bool):
        return (x + y).sum(axes, keepdim)

    jitted, x, y = jit(f), target.randn(7, 4, 7), target.randn(7, 4, 7)
    for axes, keepdim in ([0, 1], False), ([1, 2], False), ([0, 1], True), ([2], False):
        target.runs(jitted, f, x, y, axes, keepdim, regions=1)


def test_branches(target):
    def f(x, w, b, flag: bool):
        if flag:
            return torch.relu(F.linear(x, w, b) + 1.0)
        return torch.relu(x.sum() + 2.0)

    jitted, args = jit(f), (target.randn(4, 2), target.randn(4, 2), target.randn(4))
    explanation = target.runs(jitted, f, *args, True, fallbacks=target.library("linear"))
    assert ops_of(explanation) == [["add", "relu"] if target.is_gpu else ["linear", "add", "relu"]]
    target.runs(jitted, f, args[0], target.randn(3), target.randn(5), False, kernels=1)


def test_graph_for_with_missing_optimized_engine(target):
    def f(x, flag: bool):
        a = torch.relu(x + 1.0)
        return torch.relu(a + 1.0) if flag else torch.relu(a + 2.0)

    jitted, x = jit(f), target.randn(8, 4, 2, grad=True)
    for flag in False, False, True:
        assert ops_of(target.explain(jitted, x, flag)) == [["add", "relu", "add", "relu"]]
        target.trains(jitted, f, x, flag)


@pytest.mark.also_emulated
def test_multiple_device_pw(target):
    """The CPU is one device, so there the only other is one that has no kernels."""

    def f(x):
        return torch.relu(x + 1.0)

    jitted, x = jit(f), target.randn(2)
    target.runs(jitted, f, x, kernels=1)
    with counting() as grown:
        assert jitted(x.to("meta")).is_meta
        assert jitted(x).device == x.device
    assert (grown["launched"], grown["planned"]) == (1, 0)
    if target.is_gpu:
        moved = target.to_second_device(x)
        target.runs(jitted, f, moved, kernels=1, regions=1)
        with counting() as grown:
            for each in x, moved:
                assert target.device_of(jitted(each)) == target.device_of(each)
        assert (grown["launched"], grown["planned"]) == (2, 0)


def test_singleton_fusion(target):
    def f(x):
        return torch.relu(x)

    jitted, x = jit(f), target.randn(4, 2)
    with spotweld.config(single_ops=True):
        target.runs(jitted, f, x, kernels=1)

    def product(x):
        return x * x

    target.runs(jit(product), product, x, kernels=0, fallbacks=["mul"])


def test_disable_sibling_fuse(target):
    def f(x, y, t):
        return x + t, y + t

    def of_one_tensor(x):
        return x + 1.0, x * 0.5

    x = target.randn(4, 2)
    with spotweld.config(fuse_siblings=False):
        target.runs(jit(f), f, x, target.randn(8), target.randn(), kernels=2)
        target.runs(jit(of_one_tensor), of_one_tensor, x, kernels=2)
    target.one_kernel(of_one_tensor, x)


@pytest.fixture
def switched_off():
    previous = spotweld.config.enable(False)
    yield
    spotweld.config.enable(previous)


def two_adds(x, y):
    return x + y + 2.0


def is_fused(target, jitted):
    x, y = target.randn(4, 8), target.randn(4, 8)
    torch.compiler.reset()
    launches = []
    for program in jitted, torch.compile(two_adds, backend="spotweld"):
        with counting() as grown:
            torch.testing.assert_close(program(x, y), two_adds(x, y))
        launches.append(grown["launched"])
    assert launches in ([0, 0], [1, 1])
    return all(launches)


def test_context_manager_test(target, switched_off):
    jitted = jit(two_adds)
    with spotweld.config(enabled=True):
        with spotweld.config(enabled=True):
            assert is_fused(target, jitted)
        assert is_fused(target, jitted)
        with spotweld.config(enabled=False):
            assert not is_fused(target, jitted)
        assert is_fused(target, jitted)
    assert not is_fused(target, jitted)


def test_register_fuser(target, switched_off):
    jitted = jit(two_adds)
    for wanted, previous in (True, False), (True, True), (False, True):
        assert spotweld.config.enable(wanted) is previous
        assert spotweld.config.enabled is wanted
        assert is_fused(target, jitted) is wanted
