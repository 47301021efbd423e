"""The base of the package's frozen dataclasses."""

import inspect
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from inspect import Parameter
from typing import Any, ClassVar, dataclass_transform


class _Signature:
    """For `help()`. It is made only when asked for."""

    def __get__(self, instance: Any, owner: type["Record"]) -> inspect.Signature:
        parameters = [
            Parameter(
                entry.name,
                Parameter.KEYWORD_ONLY if entry.kw_only else Parameter.POSITIONAL_OR_KEYWORD,
                default=Parameter.empty if entry.default is entry.default_factory else _default(entry),
                annotation=entry.type,
            )
            for entry in owner._fields
        ]
        return inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class Record:
    """Each subclass is a frozen dataclass, and equal only to itself unless it says `eq=True`.

    They share these methods. The decorator would compile a set for each, which takes a fifth of a small run.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    __match_args__: ClassVar[tuple[str, ...]]
    __signature__ = _Signature()
    _fields: ClassVar[tuple[Field[Any], ...]] = ()

    def __init_subclass__(cls, *, kw_only: bool = False, eq: bool = False) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__
        cls._fields = fields(dataclass(cls, init=False, repr=False, eq=False, kw_only=kw_only))
        if eq:
            cls.__eq__, cls.__hash__ = _equal, _hash  # type: ignore[assignment, method-assign]

    def __init__(self, *ordered: Any, **named: Any) -> None:
        given, state = dict(zip(self.__match_args__, ordered, strict=False), **named), vars(self)
        count = len(given)
        for entry in self._fields:
            state[entry.name] = given.pop(entry.name) if entry.name in given else _default(entry)
        if given or count < len(ordered) + len(named):
            raise TypeError(f"{type(self).__name__} takes {inspect.signature(type(self))}")
        self.__post_init__()

    def __post_init__(self) -> None:
        """A subclass may check its values here, and calls `super()`."""

    def __setattr__(self, name: str, value: Any = None) -> None:
        raise FrozenInstanceError(f"cannot change {name!r}")

    __delattr__ = __setattr__

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{f.name}={getattr(self, f.name)!r}' for f in self._fields)})"


def _default(entry: Field[Any]) -> Any:
    if entry.default_factory is not MISSING:
        return entry.default_factory()
    if entry.default is MISSING:
        raise TypeError(f"{entry.name} needs a value")
    return entry.default


def _values(record: Record) -> tuple[Any, ...]:
    return tuple(getattr(record, entry.name) for entry in record._fields)


def _equal(record: Record, other: Any) -> Any:
    return _values(other) == _values(record) if type(other) is type(record) else NotImplemented


def _hash(record: Record) -> int:
    return hash(_values(record))
