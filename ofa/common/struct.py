"""The base class of ofa's messages, and their encoding as JSON.

It stands in for dataclasses, whose import would add 10 ms to the start of every container and MPI rank.
"""

from __future__ import annotations

import json
import os

TYPE_CHECKING = False  # typing is slow to import too
if TYPE_CHECKING:
    from typing import Any, Self, dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda cls: cls


_TYPE_KEY = "="  # no field and no environment variable can have this name
_classes: dict[str, type[Struct]] = {}


@dataclass_transform(kw_only_default=True)
class Struct:
    """A record whose annotated attributes are its fields. mypy checks their types."""

    _fields = frozenset[str]()

    def __init_subclass__(cls) -> None:
        _classes[cls.__name__] = cls
        cls._fields = cls._fields.union(getattr(cls, "__annotations__", ()))

    def __init__(self, **fields: object) -> None:
        cls = type(self)
        values = {name: getattr(cls, name) for name in cls._fields if hasattr(cls, name)}
        values.update(fields)
        if wrong := values.keys() ^ cls._fields:
            raise TypeError(f"{cls.__name__} has missing or unknown fields: {sorted(wrong)}")
        vars(self).update(values)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        """Name the fields without their values, which may hold a key or the user's text."""
        return f"{type(self).__name__}({', '.join(vars(self))})"

    def replace(self, **changes: object) -> Self:
        return type(self)(**{**vars(self), **changes})


def encode(message: Struct) -> str:
    """Return one line of JSON. A field may hold JSON's own types, a Path, or another Struct."""
    return json.dumps(message, default=_to_json)


def decode(line: str | bytes) -> Any:
    """Undo `encode`. Raise ValueError for an unknown class or wrong fields. The values' types are not checked."""
    try:
        return json.loads(line, object_hook=_from_json)
    except (TypeError, KeyError, RecursionError) as error:
        raise ValueError("not a message") from error


def _to_json(value: Any) -> dict[str, object]:
    if isinstance(value, Struct):
        return {_TYPE_KEY: type(value).__name__, **vars(value)}
    return {_TYPE_KEY: "Path", "path": os.fspath(value)}


def _from_json(fields: dict[str, Any]) -> object:
    name = fields.pop(_TYPE_KEY, None)
    if name == "Path":
        from pathlib import Path

        return Path(fields["path"])
    return fields if name is None else _classes[name](**fields)
