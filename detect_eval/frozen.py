"""Immutable containers for results, with short representations."""

import reprlib
from dataclasses import dataclass, fields
from typing import Any, NoReturn, TypeVar

import numpy as np

Key = TypeVar("Key")
Value = TypeVar("Value")

_NUMBERS_SHOWN = 6


class FrozenDict(dict[Key, Value]):
    """A dict that cannot be changed. Unlike `MappingProxyType`, it can be pickled and written as JSON."""

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("A result cannot be changed. Make a copy with dict(...).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


def read_only(value: Value) -> Value:
    """Return an immutable view of an array, or copy of a dict. Anything else is returned as it is."""
    guarded: Any = value
    if isinstance(value, np.ndarray):
        guarded = value.view()
        guarded.flags.writeable = False
    elif isinstance(value, dict):
        guarded = FrozenDict({key: read_only(item) for key, item in value.items()})
    return guarded  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False, repr=False)
class Frozen:
    """The base of frozen dataclasses whose arrays and dicts must be immutable too."""

    def __post_init__(self) -> None:
        for entry in fields(self):
            object.__setattr__(self, entry.name, read_only(getattr(self, entry.name)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: read_only(value) for name, value in state.items()})

    def __repr__(self) -> str:
        shown = (entry.name for entry in fields(self) if not entry.name.startswith("_"))
        return f"{type(self).__name__}({', '.join(f'{name}={_brief(getattr(self, name))}' for name in shown)})"


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        few = value.size <= _NUMBERS_SHOWN and value.ndim < 2
        return np.array2string(value, precision=3, separator=", ") if few else f"<{value.size:,} values>"
    return f"{type(value).__name__}(...)" if isinstance(value, Frozen) else reprlib.repr(value)
