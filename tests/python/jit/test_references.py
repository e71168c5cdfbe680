"""A list, dict or object is one thing under all of its names, as in TorchScript."""

# ruff: noqa: UP006, UP035, UP045  (TorchScript on Python 3.10 needs the old spellings.)
from types import MappingProxyType
from typing import Dict, List, Optional, Tuple

import numpy as np
import pytest
import torch
from torch import Tensor, nn, randn

import spotweld
from harness.agreement import counting
from harness.scripting import assert_scripts, jit, script


class Child(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = [7]


class Twins(nn.Module):
    maybe: Optional[List[int]]

    def __init__(self):
        super().__init__()
        self.first, self.second, self.maybe, self.child = [1], [2], None, Child()
        self.left, self.right = {"a": 1}, {"b": 2}

    def forward(self, x):
        self.first.append(len(self.second))
        self.left[str(len(self.right))] = 3
        return (x * len(self.second) + len(self.right)).sin(), self.first is self.child.items

    @torch.jit.export
    def tie(self):
        self.second = self.first
        self.maybe = self.first
        self.child.items = self.second
        self.right = self.left

    @torch.jit.export
    def replace(self):
        old = self.first
        fresh = [5]
        self.first = fresh
        self.maybe = fresh
        old.append(6)
        fresh.append(8)

    @torch.jit.export
    def change_after_an_effect(self):
        held = self.first
        with torch.no_grad():
            held.append(9)
            return len(self.first), len(self.second)


@pytest.mark.parametrize("is_tied_outside", [False, True])
def test_attributes_that_hold_one_list(is_tied_outside):
    def history(module, original):
        states = []
        tie = original.tie if is_tied_outside else module.tie

        def forward():
            return module(torch.ones(3))[1]

        for step in forward, tie, forward, module.change_after_an_effect, module.replace, forward:
            result = step()
            names = "first", "second", "maybe", "left", "right"
            states.append([result, module.child.items, *(getattr(module, x) for x in names)])
        return states

    reference, scripted = script(Twins()), script(Twins())
    with counting() as grown:
        assert history(spotweld.jit(scripted), scripted) == history(reference, reference)
    assert grown["launched"] == 3


class Rows(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = [[1], [2]]

    def forward(self, x):
        sizes = [-1]
        sizes.append(len(self.rows[0]))
        return x.view(sizes).sin() + 1

    @torch.jit.export
    def grow(self):
        self.rows[0].append(3)
        self.rows[1] = self.rows[0]

    @torch.jit.export
    def turn(self):
        self.rows.reverse()


def test_a_list_that_is_in_an_attribute_twice():
    module = spotweld.jit(script(Rows()))
    with pytest.warns(UserWarning, match=r"runs grow unfused.*List\[int\]"):
        module.grow()
    with pytest.warns(UserWarning, match="runs turn unfused"):
        module.turn()
    module.grow()
    assert module.rows == [[1, 3, 3], [1, 3, 3]]
    with counting() as grown:
        assert module(randn(6)).shape == (2, 3)
    assert grown["launched"] == 1


class Ranked:
    def __init__(self, rank: int, value: Tensor):
        self.rank = rank
        self.value = value

    def __lt__(self, other: "Ranked") -> bool:
        return self.rank < other.rank


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.only = Ranked(0, torch.ones(3))

    def forward(self, x):
        self.only.rank += 1
        return (x * self.only.rank).sin()


def test_an_object_that_has_one_place_stays_fused():
    script(Ranked)
    module = spotweld.jit(script(Holder()))
    with counting() as grown:
        torch.testing.assert_close(module(torch.ones(3)), torch.ones(3).sin())
    assert (grown["launched"], module.only.rank) == (1, 1)


@pytest.mark.parametrize("is_reversed", [False, True])
def test_sorting_keeps_the_objects_themselves(is_reversed):
    def f(x, ranks: List[int], is_reversed: bool):
        made = [Ranked(rank, x * i) for i, rank in enumerate(ranks)]
        in_place = made.copy()
        in_place.sort(reverse=is_reversed)
        pairs = sorted([(str(each.rank % 2), each) for each in made])
        for each in made:
            each.value = each.value + 1
        ordered = in_place + sorted(made) + [pair[1] for pair in pairs]
        return torch.stack([each.value for each in ordered])

    assert_scripts(f, randn(3), [3, 1, 4, 1, 5, 2], is_reversed)


def test_any_sequence_or_mapping_is_an_argument():
    def f(x, sizes: List[int], pair: Tuple[int, int], table: Dict[str, List[float]]):
        return x.repeat(sizes) * pair[1] + table["a"][0]

    scripted, x = script(f), randn(3)
    for arguments in [
        (range(1, 3), range(2), MappingProxyType({"a": range(4, 6)})),
        (np.array([2, 1]), [1, 2], {"a": np.ones(1)}),
        (script([1, 2]), (1, 2), script({"a": [0.5]})),
    ]:
        with counting() as grown:
            got = spotweld.jit(scripted)(x, *arguments)
        torch.testing.assert_close(got, scripted(x, *arguments))
        assert grown["launched"] == 1


def test_script_lists_and_dicts_are_passed_by_reference():
    def f(x, a: List[Tensor], b: List[Tensor], table: Dict[str, int]):
        a.append(x.sin() + 1)
        table["new"] = table.pop("old") + len(b)

    x = randn(3)
    items, table = script([x]), script({"old": 5})
    with counting() as grown:
        jit(f)(x, items, items, table)
    assert grown["launched"] == 1
    torch.testing.assert_close(list(items), [x, x.sin() + 1])
    assert dict(table.items()) == {"new": 7}
