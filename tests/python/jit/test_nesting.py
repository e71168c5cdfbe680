"""Containers that hold themselves, or that are nested deeper than any stack."""

# ruff: noqa: UP006, UP035  (TorchScript on Python 3.10 needs the old spellings.)
import contextlib
import sys
import weakref
from typing import Any, Dict, List

import pytest
import torch
from torch import Tensor, nn, randn

import spotweld
from harness.scripting import assert_scripts, jit, script

TOO_DEEP = "holds itself, or is nested over 4096 deep"


class Box:
    def __init__(self, content: Any):
        self.content = content


def list_in_itself(x: Tensor) -> Any:
    items: List[Any] = [x]
    items.append(items)
    return items


def dict_in_itself(x: Tensor) -> Any:
    table: Dict[str, Any] = {"x": x}
    table["table"] = table
    return table


def object_in_itself(x: Tensor) -> Any:
    box = Box(x)
    box.content = (x, [box])
    return box


def extended_by_itself(x: Tensor) -> Any:
    items: List[Any] = [x]
    more: List[Any] = [items, items]
    items.extend(more)
    return items


def nested(x: Tensor, depth: int) -> Any:
    value: List[Any] = [x]
    for _ in range(depth - 1):
        outer: List[Any] = [value]
        value = outer
    return value


def deep_lists(x: Tensor) -> Any:
    return nested(x, 200_000)


def deep_objects(x: Tensor) -> Any:
    value = Box(x)
    for _ in range(70_000):
        table: Dict[int, Any] = {0: (value, value)}
        value = Box(table)
    return value


MAKERS = [
    list_in_itself,
    dict_in_itself,
    object_in_itself,
    extended_by_itself,
    deep_lists,
    deep_objects,
]


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("use", ["none", "return", "print", "raise"])
def test_a_script_frees_what_it_cannot_hand_over(make, use):
    def f(x: Tensor, use: str) -> Any:
        value = make(x)
        if use == "return":
            return value
        if use == "print":
            print(value)
        assert use != "raise", "on purpose"
        return x + 1

    jitted, x = jit(f), randn(3)
    outcomes = {
        "none": contextlib.nullcontext(),
        "raise": pytest.raises(torch.jit.Error, match="on purpose"),
    }
    with outcomes.pop(use, None) or pytest.raises(RecursionError, match=TOO_DEEP):
        assert torch.equal(jitted(x, use), x + 1)
    watched = weakref.ref(x)
    del x
    assert watched() is None


def test_a_cycle_in_use_survives_the_freeing_of_others():
    def f(x: Tensor):
        kept: List[Any] = []
        kept.append(kept)
        kept.append(x.sin())
        for _ in range(1000):
            dropped: List[Any] = [kept]
            dropped.append(dropped)
        y = kept[1]
        assert isinstance(y, Tensor)
        return y.cos() * len(kept)

    assert_scripts(f, randn(5))


def test_a_long_loop_does_not_pile_up_cycles():
    made = []

    @torch.jit.ignore
    def make(x: Tensor) -> Tensor:
        assert sum(each() is not None for each in made) < 200
        y = x.clone()
        made.append(weakref.ref(y))
        return y

    def f(x: Tensor):
        for _ in range(1000):
            list_in_itself(make(x))

    jit(f)(randn(3))
    assert len(made) == 1000
    assert not any(each() is not None for each in made)


def test_the_deepest_value_goes_out_and_comes_in():
    def same(value: Any) -> Any:
        return value

    x = randn(3)
    value = jit(same)(jit(nested)(x, 4096))
    for _ in range(4096):
        (value,) = value
    assert value is x
    with pytest.raises(RecursionError, match=TOO_DEEP):
        jit(nested)(x, 4097)


@pytest.mark.parametrize("make", [*MAKERS[:4], deep_lists])
def test_an_argument_is_refused_whatever_pythons_own_limit(make):
    def f(value: Any) -> Any:
        return value

    script(Box)
    jitted, limit = jit(f), sys.getrecursionlimit()
    sys.setrecursionlimit(10**8)
    try:
        with pytest.raises(RecursionError, match=TOO_DEEP):
            jitted(make(randn(3)))
    finally:
        sys.setrecursionlimit(limit)


def test_comparing_cycles_raises_as_in_python(tmp_path):
    # TorchScript's compiler would refuse this.
    (tmp_path / "graph.ir").write_text("""
        graph():
          %empty : int[] = prim::ListConstruct()
          %cycle : int[] = aten::append(%empty, %empty)
          %equal : bool = aten::eq(%cycle, %cycle)
          return (%equal)""")
    with pytest.raises(RecursionError, match=TOO_DEEP):
        spotweld.jit(tmp_path / "graph.ir")()


def test_a_module_keeps_its_attribute_rather_than_take_a_cycle():
    class Keeper(nn.Module):
        items: List[Any]

        def __init__(self):
            super().__init__()
            self.items = []

        def forward(self, x: Tensor, in_place: bool):
            if in_place:
                self.items.append(self.items)
            else:
                self.items = [list_in_itself(x)]

    module = spotweld.jit(script(Keeper()))
    for in_place in False, True:
        with pytest.raises(RecursionError, match=TOO_DEEP):
            module(randn(3), in_place)
        assert module.items == []
