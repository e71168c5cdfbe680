"""Turns the INPUT words of a command line into a value for each of a program's parameters."""

import dataclasses
import json
import os
import pathlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from spotweld._cli import tensor_files
from spotweld._cli.errors import UsageError
from spotweld._explain.flow import dtype_name, type_of
from spotweld._torch.examples import CORE_DTYPES

_SHAPE = re.compile(r"(?P<sizes>\d+([x,]\d+)*)?(:(?P<dtype>\w+)(:(?P<bound>\d+))?)?", re.ASCII)
_NAMED = re.compile(r"(?P<name>\w+)(\.(?P<key>[^=]+))?=(?P<word>.*)", re.DOTALL)
_ARCHIVE_KEY = re.compile(r"(.*?\.(?:safetensors|npz)):(.*)", re.DOTALL | re.IGNORECASE)
_DTYPES = {
    name: dtype
    for dtype in CORE_DTYPES
    for name in (dtype_name(dtype), str(dtype).removeprefix("torch."))
}


class Input(NamedTuple):
    value: Any
    source: str


@dataclasses.dataclass
class Parameter:
    name: str
    type: str = "Tensor"  # As Python writes it.
    dtype: torch.dtype | None = None
    sizes: Sequence[int | None] | None = None  # None for a size that may vary.
    is_optional: bool = False
    example: Input | None = None

    def takes_tensors(self) -> bool:
        return "Tensor" in self.type

    def takes_dict(self) -> bool:
        return self.type in ("Dict[str, Tensor]", "Optional[Dict[str, Tensor]]")

    def takes_several(self) -> bool:
        return self.takes_tensors() and any(x in self.type for x in ("List[", "Tuple["))

    def __str__(self) -> str:
        if self.dtype is None or self.sizes is None:
            return f"{self.name}: {self.type}"
        sizes = ", ".join("*" if size is None else str(size) for size in self.sizes)
        return f"{self.name}: {dtype_name(self.dtype)}[{sizes}]"


def random_tensor(sizes: Sequence[int], dtype: torch.dtype, bound: int = 2) -> torch.Tensor:
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(sizes, dtype=dtype)
    return torch.randint(bound, sizes, dtype=dtype)


def bind(
    parameters: Sequence[Parameter], words: Sequence[str]
) -> tuple[dict[str, Input], list[str]]:
    """The values in the parameters' order, and the files that were read.

    An optional parameter that was not given is left out.
    """
    binder = _Binder(parameters)
    named = [None if os.path.lexists(word) else _NAMED.fullmatch(word) for word in words]
    for pair in filter(None, named):
        parameter = binder.parameter_named(pair["name"])
        if pair["key"] is None:
            binder.add(pair["word"], parameter)
        else:
            binder.add_item(pair["word"], parameter, pair["key"])
    for word, match in zip(words, named, strict=True):
        if not match:
            binder.add(word, None)
    inputs = {}
    for parameter in parameters:
        if found := binder.found.get(parameter.name):
            inputs[parameter.name] = _joined(parameter, found)
        elif parameter.example and not (words and parameter.takes_tensors()):
            # Made-up data beside the user's own would give results that only look real.
            inputs[parameter.name] = parameter.example
        elif not words and parameter.dtype and parameter.sizes is not None:
            sizes = [2 if size is None else size for size in parameter.sizes]
            inputs[parameter.name] = Input(random_tensor(sizes, parameter.dtype), "random")
        elif not parameter.is_optional:
            raise UsageError(f"the input {parameter.name} is missing. {binder.expectation()}")
    return inputs, binder.files


def _joined(parameter: Parameter, found: list[Input]) -> Input:
    source = ", ".join(each.source for each in found)
    if parameter.takes_dict() and found[0].value is not None:
        return Input({key: x for each in found for key, x in each.value.items()}, source)
    if not parameter.takes_several() or found[0].value is None:
        return found[0]
    values = [each.value for each in found]
    is_list = parameter.type.removeprefix("Optional[").startswith("List[")
    return Input(values if is_list else tuple(values), source)


class _Binder:
    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.found: dict[str, list[Input]] = {}
        self.files: list[str] = []
        self._parameters = {parameter.name: parameter for parameter in parameters}

    def expectation(self) -> str:
        return f"The program takes {', '.join(map(str, self._parameters.values())) or 'none'}."

    def parameter_named(self, name: str) -> Parameter:
        if name not in self._parameters:
            raise UsageError(f"there is no input named {name}. {self.expectation()}")
        return self._parameters[name]

    def add(self, word: str, parameter: Parameter | None) -> None:
        """With no `parameter`, the word names its own, or is for the first that has no value."""
        upcoming = parameter or self._first_free()
        is_literal = word == "null" or (upcoming is not None and not upcoming.takes_tensors())
        if upcoming is not None and upcoming.takes_dict() and word == "{}":
            self._give(upcoming, Input({}, word))
        elif os.path.isfile(word) and (not is_literal or _holds_tensors(word, upcoming)):
            self._add_file(word, parameter)
        elif is_literal and not _names_tensor_file(word):
            self._give(upcoming, Input(_literal(word, upcoming), word))
        elif word and (shape := _SHAPE.fullmatch(word)):
            self._give(upcoming, Input(_random_like(shape, upcoming), f"random {word}"))
        else:
            self._add_file(word, parameter)

    def add_item(self, word: str, parameter: Parameter, key: str) -> None:
        if not parameter.takes_dict():
            raise UsageError(
                f"{parameter.name}.{key} names an item, but the program takes {parameter}"
            )
        item = Parameter(key)
        binder = _Binder([item])
        binder.add(word, item)
        self.files += binder.files
        [given] = binder.found[key]
        self._give(parameter, Input({key: given.value}, given.source))

    def _first_free(self) -> Parameter | None:
        return next((x for x in self._parameters.values() if x.name not in self.found), None)

    def _add_file(self, word: str, parameter: Parameter | None) -> None:
        path, key = word, None
        if not os.path.lexists(word) and (match := _ARCHIVE_KEY.fullmatch(word)):
            path, key = match.groups()
        if not os.path.lexists(path) and not pathlib.Path(path).suffix[1:].isalpha():
            raise UsageError(f"{word!r} is neither a file nor a shape such as 8x128 or 8x128:f16")
        held = tensor_files.read(pathlib.Path(path))
        self.files.append(path)
        upcoming = parameter or self._first_free()
        if isinstance(held, torch.Tensor):
            self._give(upcoming, Input(held, path))
            return
        if upcoming is not None and upcoming.takes_dict() and (key is None or key in held):
            items = held if key is None else {key: held[key]}
            self._give(upcoming, Input(items, word))
            return
        if key is None and parameter is None and held and held.keys() <= self._parameters.keys():
            for name, x in held.items():
                self._give(self._parameters[name], Input(x, f"{path}:{name}"))
            return
        if key is None and len(held) == 1:
            (key,) = held
        elif key is None and parameter is not None:
            key = parameter.name
        listing = ", ".join(sorted(held)[:20] + ["..."] * (len(held) > 20)) or "nothing"
        if key is None:
            raise UsageError(
                f"{path} holds {listing}. {self.expectation()} Pick each as NAME={path}:KEY."
            )
        if key not in held:
            raise UsageError(f"{path} has no tensor named {key}. It holds {listing}.")
        self._give(upcoming, Input(held[key], f"{path}:{key}"))

    def _give(self, parameter: Parameter | None, given: Input) -> None:
        if parameter is None:
            raise UsageError(f"{given.source} is one input too many. {self.expectation()}")
        earlier = self.found.setdefault(parameter.name, [])
        if (
            isinstance(given.value, dict)
            and all(isinstance(x.value, dict) for x in earlier)
            and parameter.takes_dict()
        ):
            if twice := [key for each in earlier for key in each.value if key in given.value]:
                raise UsageError(f"the input {parameter.name}.{twice[0]} is given twice")
        elif earlier and not parameter.takes_several():
            raise UsageError(
                f"the input {parameter.name} is given twice: {earlier[0].source} and {given.source}"
            )
        if isinstance(given.value, torch.Tensor) and (fault := _mismatch(given.value, parameter)):
            raise UsageError(
                f"{given.source} is {type_of(given.value)}, but the program takes {parameter}: "
                f"{fault}"
            )
        earlier.append(given)


def _holds_tensors(path: str, parameter: Parameter | None) -> bool:
    takes_text = parameter is not None and parameter.type in ("str", "Optional[str]")
    return not takes_text and tensor_files.is_one(pathlib.Path(path))


def _names_tensor_file(word: str) -> bool:
    return word.endswith((".npy", ".npz", ".safetensors")) or bool(_ARCHIVE_KEY.fullmatch(word))


def _mismatch(x: torch.Tensor, parameter: Parameter) -> str | None:
    if parameter.takes_dict():
        return f"give each item as {parameter.name}.KEY=INPUT, or a .safetensors or .npz file"
    if not parameter.takes_tensors():
        return None if x.numel() == 1 else "give it as JSON, such as 3 or [1, 2]"
    if parameter.sizes is not None:
        if x.dim() != len(parameter.sizes):
            return f"it has {x.dim()} dimensions, not {len(parameter.sizes)}"
        for dim, (size, wanted) in enumerate(zip(x.shape, parameter.sizes, strict=True)):
            if wanted not in (None, size):
                return f"dimension {dim} is {size}, not {wanted}"
    return None if parameter.dtype in (None, x.dtype) else "the dtypes differ"


def _literal(word: str, parameter: Parameter | None) -> Any:
    try:
        value = json.loads({"True": "true", "False": "false", "None": "null"}.get(word, word))
    except (ValueError, RecursionError):
        value = word
    if parameter is None:
        return value
    wanted = parameter.type.removeprefix("Optional[").partition("[")[0].rstrip("]")
    if value is None and parameter.type.startswith(("Optional", "None")):
        return None
    if wanted in ("str", "Device"):
        return value if isinstance(value, str) else word
    kinds: dict[str, tuple[type, ...]] = {
        "int": (int,),
        "float": (int, float),
        "bool": (bool,),
        "List": (list,),
        "Tuple": (list,),
        "Dict": (dict,),
        "Tensor": (),
    }
    if type(value) not in kinds.get(wanted, (type(value),)):
        raise UsageError(f"the program takes {parameter}, and {word!r} is not one")
    return tuple(value) if wanted == "Tuple" else float(value) if wanted == "float" else value


def _random_like(shape: re.Match[str], parameter: Parameter | None) -> torch.Tensor:
    dtype = (parameter and parameter.dtype) or torch.float32
    if name := shape["dtype"]:
        if name not in _DTYPES:
            names = " ".join(map(dtype_name, CORE_DTYPES))
            raise UsageError(f"{shape[0]}: there is no dtype {name}. There are: {names}.")
        dtype = _DTYPES[name]
    if shape["bound"] and dtype.is_floating_point:
        raise UsageError(f"{shape[0]}: only integers have a bound")
    try:
        sizes = [int(size) for size in re.findall(r"\d+", shape["sizes"] or "")]
        return random_tensor(sizes, dtype, int(shape["bound"] or 2))
    except (RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"cannot make {shape[0]}: {str(error).splitlines()[0]}") from error
