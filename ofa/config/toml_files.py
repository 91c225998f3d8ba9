"""Reading TOML files, and checking their tables against typed defaults."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli

from ofa.common.errors import ConfigError, did_you_mean
from ofa.common.lookalikes import LOOKALIKE, lookalike_advice

_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "a whole number, 0 or more",
    float: "a number, 0 or more",
    str: "text in quotes",
    tuple: 'a list of text, such as ["a", "b"]',
    list: "a list of tables",
    dict: "a table",
}


def read_text(path: Path) -> str:
    """Read a UTF-8 file, raising a ConfigError that names the fix if that fails."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path and its rights.") from None


def parse_toml(text: str, origin: Path) -> dict[str, Any]:
    """Parse TOML. The error points out a pasted look-alike character, such as a curly quote."""
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        pasted = LOOKALIKE.match(text.replace("\r\n", "\n"), getattr(error, "pos", len(text)))  # new in tomli 2.1
        fix = lookalike_advice(pasted[0]) if pasted else "Correct that line."
        raise ConfigError(f"{origin} is not valid TOML: {error}. {fix}") from None


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), path)


def validate_table(table: object, defaults: Mapping[str, Any], origin: object, name: str = "") -> dict[str, Any]:
    """Return the table's entries, each of which must have a default and be of that default's type.

    Errors name `origin` as the file, and `name` as the table.
    """
    if not isinstance(table, dict):
        raise ConfigError(f"{origin}: {name or 'the top level'} must be a table.")
    entries = {}
    for key, value in table.items():
        full_key = f"{name}.{key}" if name else key
        if key not in defaults:
            raise ConfigError(f"{origin}: unknown key {full_key}. {did_you_mean(key, defaults)}")
        kind = type(defaults[key])
        if not _has_type(value, kind):
            raise ConfigError(f"{origin}: {full_key} must be {_TYPE_DESCRIPTIONS[kind]}, not {value!r}.")
        entries[key] = kind(value)
    return entries


def _has_type(value: Any, kind: type) -> bool:
    if kind is tuple:
        return isinstance(value, list) and all(isinstance(item, str) for item in value)
    if kind in (int, float):
        return type(value) in (int, kind) and (0 <= value < 2**63 or value == math.inf)
    return isinstance(value, kind)
