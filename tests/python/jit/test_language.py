"""TorchScript's constructs, through the executor."""

# ruff: noqa: UP006, UP007, UP035, UP045  (TorchScript on Python 3.10 needs the old spellings.)
import enum
import itertools
import math
from typing import Any, Dict, List, NamedTuple, Optional, Tuple, Union

import pytest
import torch
from torch import Tensor, nn, randn

import spotweld
from harness.agreement import assert_same_call, counting, in_pytorch
from harness.scripting import assert_runs, assert_scripts, jit, ops_of, script, trace


def test_a_branch_on_a_flag_does_not_split_a_kernel():
    def f(x, flag: bool):
        y = x + 1
        y = y.sin() if flag else y.cos()
        return y * 2

    jitted = jit(f)
    for flag, op in (True, "sin"), (False, "cos"), (True, "sin"):
        assert ops_of(assert_runs(jitted, f, randn(9), flag)) == [["add", op, "mul"]]


def test_a_branch_on_data_is_decided_on_each_call():
    def f(x):
        y = x * 2
        if bool(y.sum() > 0):
            return y.exp() + 1
        return y - 1

    jitted = jit(f, single_ops=True)
    for sign in 1, -1, 1:
        assert_runs(jitted, f, torch.rand(9) * sign)


def test_a_short_loop_is_one_kernel():
    def f(x, steps: int):
        for i in range(steps):
            x = x * 0.5 + i
        return x

    assert_scripts(f, randn(9), 5, kernels=1)
    assert_scripts(f, randn(9), 0, kernels=0)


def test_a_long_loop_plans_once_for_any_length():
    def f(xs, state):
        outputs = torch.empty_like(xs)
        for i in range(xs.size(0)):
            state = (xs[i] + state).tanh()
            outputs[i] = state
        return outputs, state

    jitted = jit(f)
    assert_same_call(jitted, f, randn(20, 5), randn(5))
    with counting() as grown:
        assert_same_call(jitted, f, randn(300, 5), randn(5))
    assert (grown["launched"], grown["planned"]) == (300, 0)


def test_while_with_break_and_continue():
    def f(x, limit: float):
        count = 0
        while count < 100:
            count += 1
            if count % 3 == 0:
                continue
            x = x * 1.5 + 1
            if float(x.abs().max()) > limit:
                break
        return x, count

    for limit in 1.0, 1e3:
        assert_scripts(f, randn(9), limit)


def test_a_trace_of_any_length_is_cut_into_pieces():
    def f(x):
        for _ in range(8):
            for _ in range(8):
                for _ in range(8):
                    for _ in range(8):
                        x = x.t() + 1
        return x

    assert_same_call(jit(f, interpret=True), f, torch.zeros(2, 3))


INTEGERS = [-(2**63), -7, -1, 0, 1, 3, 2**63 - 1]


def test_arithmetic_on_numbers_is_torchscripts():
    def integers(a: int, b: int):
        basic = (
            a + b,
            a - b,
            a * b,
            -a,
            min(a, b),
            max(a, b),
            a & b,
            a | b,
            a ^ b,
            float(a),
            bool(a),
        )
        return basic, (a < b, a <= b, a > b, a >= b, a == b, a != b)

    def division(a: int, b: int):
        return a // b, a % b, a / b

    def mixed(a: float, b: int):
        return a + b, b - a, a * b, a / b, a < b, a == b, int(a), math.sqrt(abs(a)), a**b, a % b

    def ranges(start: int, stop: int, step: int):
        return [i for i in range(start, stop, step)]  # noqa: C416

    for function, cases in [
        (integers, itertools.product(INTEGERS, INTEGERS)),
        (division, itertools.product([-7, -6, 0, 7, 2**63 - 1], [-3, -1, 1, 3])),
        (mixed, itertools.product([-2.5, 3.0], [-2, 3])),
        (ranges, itertools.product([-3, 4], [-4, 4, 5], [-3, -1, 1, 2])),
    ]:
        scripted, jitted = script(function), jit(function)
        for case in cases:
            assert repr(jitted(*case)) == repr(scripted(*case)), case
    with pytest.raises(RuntimeError, match="division by 0"):
        jit(division)(1, 0)


def test_lists_are_references():
    def f(x, sizes: List[int]):
        parts = [x + 1]
        same = parts
        same.append(x * 2)
        parts += [x.sin(), x.cos()]
        parts.insert(-1, parts.pop(0))
        parts[0] = parts[-1] - 1
        parts.reverse()
        sizes = sizes[1:] + sizes[:-2]
        sizes.sort()
        del sizes[0]
        return torch.stack(parts[1:]), len(same), sizes, 3 in sizes, sizes == [3, 4], same is parts

    assert_scripts(f, randn(5), [4, 3, 2], kernels=1)


def test_a_list_inside_a_container_stays_one_list():
    def f(x):
        groups: Dict[str, List[Tensor]] = {}
        for key in ["a", "b", "a", "c"]:
            groups.setdefault(key, []).append(x + 1)
        others = dict([("d", groups["b"])])  # noqa: C406
        others.update(dict(groups.copy()))
        others.pop("a").append(x * 2)
        others.pop("none", groups["c"]).append(x * 3)
        del others["c"]
        others["d"].append(x * 4)

        rows = [[1], [2], [3]]
        same, first = rows, rows[0]
        del rows[1]
        rows *= 2
        for row in rows[::2] + rows[::-3] + 2 * rows[1:] * 2:
            row.append(len(first))
        return torch.cat(groups["a"] + groups["b"] + groups["c"]), list(others.keys()), same

    assert_scripts(f, randn(5))


def test_slices_of_lists_and_popitem_are_torchscripts():
    def f(start: Optional[int], end: Optional[int], step: int):
        pairs = {1: 2, 3: 4, 5: 6}
        return [0, 1, 2, 3][start:end:step], pairs.popitem(), pairs[3]

    scripted, bounds = script(f), (None, -9, -4, -1, 0, 2, 4, 9)
    jitted = spotweld.jit(scripted)
    for args in itertools.product(bounds, bounds, (-9, -2, -1, 1, 3)):
        assert jitted(*args) == scripted(*args)


def test_a_tensor_is_one_key_under_any_name():
    def f(x, y):
        z = x * 2 + 1
        names = {x: "x", z: "z"}
        return y in names, bool(z.isfinite().all()), names[z]

    x = randn(3)
    assert jit(f)(x, x) == (True, True, "z")
    assert jit(f)(x, x.clone()) == (False, True, "z")


def test_requires_grad_takes_effect():
    def f(x):
        leaf = (x + 1).requires_grad_()
        return leaf, leaf * leaf + 1

    with counting() as grown:
        leaf, y = jit(f)(randn(3))
    y.sum().backward()
    torch.testing.assert_close(leaf.grad, 2 * leaf)
    assert grown["launched"] > 0


def test_a_list_literal_is_new_on_each_call():
    def f(x):
        seen = [1, 2]
        seen.append(len(seen))
        return x.view(-1, 1).repeat(seen[1:]) + 1

    assert_scripts(f, randn(5), kernels=1)


def test_dicts_tuples_and_strings():
    def f(named: Dict[str, Tensor], pair: Tuple[Tensor, int], key: str):
        x, n = pair
        made = {"sum": named[key] + x, key.upper(): x * n}
        for name, value in named.items():
            made["{}!".format(name)] = value.sin()  # noqa: UP032
        del made["sum"]
        return made, list(made.keys()), made.get("no") is None, "é" in named

    arguments = {"é": randn(5), "b": randn(5)}, (randn(5), 3), "b"
    assert_scripts(f, *arguments)
    assert list(jit(f)(*arguments)[0]) == ["B", "é!", "b!"]
    with pytest.raises(RuntimeError, match="KeyError"):
        jit(f)(*arguments[:2], "c")


def test_optionals_and_unions():
    def f(x, bias: Optional[Tensor], scale: Union[int, Tensor], extra: Any):
        if bias is not None:
            x = x + bias
        x = x * scale if isinstance(scale, int) else x / scale
        return x.exp() if isinstance(extra, str) else x.sin()

    jitted = jit(f)
    for arguments in (None, 2, "a"), (randn(5), randn(5), 1):
        assert_runs(jitted, f, randn(5), *arguments, kernels=1)


class Point(NamedTuple):
    x: Tensor
    rest: Tuple[int, float]


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Tally:
    def __init__(self, total: Tensor):
        self.total = total
        self.count = 0

    def add(self, x: Tensor):
        self.total = self.total + x
        self.count += 1


def test_named_tuples_enums_and_classes():
    def f(point: Point, colour: Colour):
        tally = Tally(point.x)
        tally.add(point.x.sin())
        return Point(tally.total * colour.value, (tally.count, 0.5)), tally

    x = randn(5)
    with counting() as grown:
        point, tally = jit(f)(Point(x, (1, 2.0)), Colour.BLUE)
    assert grown["launched"] > 0
    torch.testing.assert_close((point.x, tally.total), ((x + x.sin()) * 2, x + x.sin()))
    assert (point.rest, type(tally), tally.count) == ((1, 0.5), Tally, 1)


def test_writes_are_seen_through_every_alias():
    def f(x, y):
        row = x[0]
        before = y * 2
        x.add_(1)
        private = before.t()
        private.mul_(3)
        return row + 1, before, y.sin(), row

    x = randn(4, 4)
    jitted = jit(f)
    for y in randn(4, 4), x, x.t():
        assert_runs(jitted, f, x, y)


def test_an_op_in_pytorch_sees_earlier_writes_and_no_later_ones():
    def f(x, y):
        x.mul_(2).sin_()
        foreign = torch.special.airy_ai(y)
        product = y @ y
        x.add_(1)
        return foreign, product

    x = randn(4, 4)
    assert_scripts(f, x, x, fallbacks=["special_airy_ai"])
    assert_runs(jit(f, **in_pytorch("matmul")), f, x, x, fallbacks=["special_airy_ai", "matmul"])


def test_an_op_in_pytorch_on_other_tensors_does_not_split_a_kernel():
    def f(x, y):
        a = x.sin()
        return a + torch.special.airy_ai(y)

    assert ops_of(assert_scripts(f, randn(5), randn(5), fallbacks=["special_airy_ai"])) == [
        ["sin", "add"]
    ]


def test_a_shape_that_changes_in_place_is_seen():
    def f(x):
        before = x.sin() * x.size(0)
        x.t_()
        return before, x.sin() * x.size(0)

    assert_scripts(f, randn(2, 3), fallbacks=["t_"], kernels=2)


def test_a_short_loop_may_change_sizes():
    def f(x):
        for _ in range(3):
            x = torch.cat([x, x.sin()])
        return x

    assert_scripts(f, randn(2))


def test_composites_are_looked_into():
    def f(x, y):
        return nn.functional.kl_div(x.movedim(0, 1), y.softmax(0), reduction="sum")

    assert_scripts(f, randn(3, 4), randn(4, 3))


def test_casts_and_factories_take_dtypes_and_devices_at_run_time():
    def f(x, like):
        ones = torch.ones(x.shape, dtype=like.dtype, device=like.device)
        return x.to(like.device).to(like.dtype) + ones + torch.arange(x.size(0))

    jitted = jit(f)
    for dtype in torch.float64, torch.int32:
        assert_runs(jitted, f, randn(5) * 9, torch.ones(1, dtype=dtype), kernels=1)


def test_arithmetic_on_traced_sizes_runs_no_kernel():
    def f(x):
        rows = x.size(0) * x.size(1)
        rows += 0
        return (x + 1).view(rows // 2, -1) / x.size(2)

    jitted = spotweld.jit(trace(f, randn(2, 3, 4)))
    for shape in (2, 3, 4), (4, 5, 6):
        assert_runs(jitted, f, randn(shape), kernels=1)


def test_raise_comes_after_the_writes_before_it():
    def f(x, n: int):
        x.add_(1).mul_(2)
        if n < 0:
            raise ValueError("got {}, {{not}} %s".format(n))  # noqa: UP032
        x.sub_(5)

    x = torch.zeros(3)
    with pytest.raises(torch.jit.Error, match=r"ValueError: got -1.*\n  at test_language.py:\d+"):
        jit(f)(x, -1)
    assert x.tolist() == [2] * 3


def test_a_failed_check_keeps_the_writes_before_it_and_no_others():
    def one_region(x, w, index):
        x.add_(1).mul_(2)
        y = x.index_select(0, index) + 1
        x.sub_(5)
        return y

    def write_in_a_later_region(x, w, index):
        z = w @ w
        x.add_(1).mul_(2)
        return z.index_select(0, index) @ z

    def write_that_could_run_first(x, w, index):
        x.add_(2)
        positions = index + 0
        z = (w + x) @ (w * positions)
        y = z.index_select(0, positions)
        x.sub_(5)
        return y + x.view(1, 3) @ z

    for f in one_region, write_in_a_later_region, write_that_could_run_first:
        assert jit(f)(torch.zeros(3), randn(3, 3), torch.tensor([2])).numel() > 0
        x = torch.zeros(3)
        with pytest.raises(IndexError, match=r"test_language\.py"):
            jit(f)(x, randn(3, 3), torch.tensor([3]))
        assert x.tolist() == [2] * 3


def test_a_bad_call_raises_eagers_error_and_the_next_works():
    def f(x, y, index):
        return (x.sin() + y)[index] * 2

    jitted = jit(f)
    with pytest.raises(RuntimeError, match="must match the size"):
        jitted(randn(3), randn(4), torch.tensor([0]))
    with pytest.raises(IndexError, match=r"test_language\.py"):
        jitted(randn(3), randn(3), torch.tensor([3]))
    assert_runs(jitted, f, randn(3), randn(3), torch.tensor([2]))


def test_with_blocks_end_on_any_exit():
    def f(x, fail: bool):
        with torch.no_grad():
            inside = x.sin() * 2
            assert not fail, "stop"
        return inside, x.cos() * 2

    jitted = jit(f)
    x = randn(5, requires_grad=True)
    assert_runs(jitted, f, x, False, kernels=2)
    with pytest.raises(torch.jit.Error, match="stop"):
        jitted(x, True)
    assert torch.is_grad_enabled()


def test_autocast_inside_a_script():
    def f(x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            y = (x @ x).sin() + 1
        return y, x @ x

    assert_runs(jit(f, single_ops=True), f, randn(4, 4), kernels=2)
    jitted = jit(f, **in_pytorch("matmul"))
    assert_runs(jitted, f, randn(4, 4), fallbacks=["matmul", "matmul"], kernels=1)
    assert not torch.is_autocast_enabled("cpu")


calls = []


@torch.jit.ignore
def note(x: Tensor) -> Tensor:
    calls.append(x.clone())
    return x.neg_()


def test_side_effects_happen_once_and_in_order(capfd):
    def f(x):
        y = x * 2 + 1
        print("before", y.size(0))
        return note(y) + y.abs()

    jitted = jit(f)
    for size in 2, 2, 3:
        calls.clear()
        assert jitted(torch.ones(size)).tolist() == [0] * size
        assert [x.tolist() for x in calls] == [[3] * size]
        assert capfd.readouterr().out == f"before {size}\n"


def test_fork_runs_in_line():
    def double(x):
        return x * 2

    def f(x):
        return torch.jit._wait(torch.jit._fork(double, x)) + 1

    assert_runs(jit(f), lambda x: x * 2 + 1, randn(5), kernels=1)
