"""Modes are files: prompts/modes/NAME.toml, in the image or laid over it by the site."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.config.tables import checked, read_text, read_toml
from ofa.errors import ConfigError


class Mode(NamedTuple):
    name: str
    prompt: str
    collections: tuple[str, ...]


def load_mode(name: str, layers: Sequence[Path]) -> Mode:
    """Later layers win."""
    files = {path.stem: path for layer in layers for path in (layer / "prompts/modes").glob("*.toml")}
    if name not in files:
        raise ConfigError(f"This image has no {name} mode. Choose from: {', '.join(sorted(files))}.")
    defaults = {"prompt": "", "collections": ()}
    entries = {**defaults, **checked(read_toml(files[name]), defaults, files[name])}
    return Mode(name, str(entries["prompt"]).strip(), tuple(entries["collections"]))


def layered_text(relative_path: str, layers: Sequence[Path]) -> str:
    found = [layer / relative_path for layer in layers if (layer / relative_path).is_file()]
    return read_text(found[-1]).strip()
