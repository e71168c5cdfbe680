"""The options, and the three places that set them: the process, a `with` block, and one compile."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, NamedTuple

from spotweld import _core


class _Choices(Mapping[str, bool]):
    """A choice for each of some ops. It cannot change, so it can be part of a key."""

    def __init__(self, choices: Mapping[str, bool]) -> None:
        self._choices = dict(choices)

    def __getitem__(self, op: str) -> bool:
        return self._choices[op]

    def __iter__(self) -> Iterator[str]:
        return iter(self._choices)

    def __len__(self) -> int:
        return len(self._choices)

    def __hash__(self) -> int:
        return hash(frozenset(self._choices.items()))

    def __repr__(self) -> str:
        return repr(self._choices)


class Options(NamedTuple):
    single_ops: bool = False
    strict: bool = False
    keep_float32: bool = False
    fuse_siblings: bool = True
    interpret: bool = False
    enabled: bool = True
    decompose: Mapping[str, bool] = _Choices({})
    cuda: bool = False
    synchronize: bool = False
    eager_random: bool = False
    freeze: bool = False
    winograd: bool = False
    quantize: str | None = None

    def updated(self, changes: Mapping[str, object]) -> "Options":
        return self._replace(**{name: _checked(name, value) for name, value in changes.items()})

    def consistent(self) -> "Options":
        if self.quantize and not self.freeze:
            raise ValueError("Spotweld's option 'quantize' needs 'freeze' too.")
        return self

    def for_core(self) -> _core.Options:
        core = _core.Options()
        core.keep_float32 = self.keep_float32
        core.fuse_siblings = self.fuse_siblings
        core.interpret = self.interpret
        core.decompose = dict(self.decompose)
        core.synchronize = self.synchronize
        core.eager_random = self.eager_random
        core.strict = self.strict
        core.freeze = self.freeze
        core.winograd = self.winograd
        core.quantized_bits = _BITS[self.consistent().quantize]
        return core


def _checked(name: str, value: object) -> Any:
    if name not in _NAMES:
        raise ValueError(f"Spotweld has no option {name!r}. It has: {', '.join(_NAMES)}.")
    if name == "quantize":
        if value not in tuple(_BITS):
            raise ValueError(f"Spotweld's option 'quantize' is 'int8' or 'int4', not {value!r}.")
        return value
    if name != "decompose":
        if not isinstance(value, bool):
            raise TypeError(f"Spotweld's option {name!r} is True or False, not {value!r}.")
        return value
    if not isinstance(value, Mapping) or not all(isinstance(x, bool) for x in value.values()):
        raise TypeError(
            "Spotweld's option 'decompose' gives True or False for each op, as in "
            f"{{'layer_norm': False}}, not {value!r}."
        )
    for op in value:
        if not isinstance(op, str) or not _core.is_known_name(op):
            raise ValueError(
                f"Spotweld's option 'decompose' names {op!r}, which is not in the op table. "
                "Name an op as explain lists it, such as 'layer_norm'."
            )
    return _Choices(value)


_BITS = {None: 0, "int8": 8, "int4": 4}
_NAMES = Options._fields
_process = Options()
_block: ContextVar[Mapping[str, object]] = ContextVar("options", default=MappingProxyType({}))


def current_options() -> Options:
    return _process.updated(_block.get())


class Config:
    """The options of `jit`'s calls, and of graphs that torch.compile compiles, from now on.

    spotweld.config.strict = True           # for the process
    with spotweld.config(strict=True): ...  # for a block, in this thread
    """

    def __getattr__(self, name: str) -> Any:
        if name not in _NAMES:
            raise AttributeError(f"Spotweld has no option {name!r}.")
        return getattr(current_options(), name)

    def __setattr__(self, name: str, value: object) -> None:
        global _process
        _process = _process.updated({name: value})

    def __delattr__(self, name: str) -> None:
        """Goes back to the default, which is how `mock.patch.object` undoes itself."""
        setattr(self, name, getattr(Options(), name))

    def enable(self, enabled: bool = True) -> bool:
        """Sets `enabled` for the process, and returns what it was."""
        previous = _process.enabled
        self.enabled = enabled
        return previous

    @contextlib.contextmanager
    def __call__(self, **changes: object) -> Iterator[None]:
        # Reports a mistake here, and not from inside Dynamo.
        checked = {name: _checked(name, value) for name, value in changes.items()}
        token = _block.set({**_block.get(), **checked})
        try:
            yield
        finally:
            _block.reset(token)

    def __repr__(self) -> str:
        return repr(current_options())


config = Config()
