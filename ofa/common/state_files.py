"""Small JSON files of state, which a crash or a full disk can leave empty or damaged."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ofa.common.atomic_write import atomic_write


def read_state(path: Path, shape: object) -> Any:
    """Return the file's value, or None if it is missing, unreadable or of another shape.

    A shape is a type, `[shape]` for a list, `{str: shape}` for any keys, or a dictionary of the required keys.
    """
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return value if _fits(value, shape) else None


def write_state(path: Path, value: object) -> None:
    atomic_write(path, json.dumps(value).encode())


def _fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, type):
        return isinstance(value, shape) and not (isinstance(value, str) and "\0" in value)
    if not isinstance(value, type(shape)):
        return False
    if isinstance(shape, list):
        return all(_fits(item, shape[0]) for item in value)
    if str in shape:
        return all(_fits(key, str) and _fits(item, shape[str]) for key, item in value.items())
    return all(key in value and _fits(value[key], wanted) for key, wanted in shape.items())
