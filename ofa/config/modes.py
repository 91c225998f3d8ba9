"""Modes are files: prompts/modes/NAME.toml, in the image or laid over it by the site."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ofa.common.errors import ConfigError, did_you_mean
from ofa.config.toml_files import read_text, read_toml, validate_table

DEFAULT_BUDGET = 6000  # how many characters of documentation are added to a question
_OPTIONAL_TOOLS = Path(__file__).parents[1] / "agent/tools/optional"  # only listed, since importing tools is slow
_DEFAULTS = {"description": "", "prompt": "", "collections": (), "shares": {}, "checks": (), "tools": ()}


class CollectionShare(NamedTuple):
    """A collection that a mode searches, and its share of the documentation budget."""

    collection: str
    budget_fraction: float = 1.0  # the most that it gets while the others have passages to give


class Mode(NamedTuple):
    """A subject, such as OpenFOAM, with its own prompt, collections, checks and extra tools."""

    name: str
    prompt: str
    collections: tuple[CollectionShare, ...]
    checks: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    description: str = ""


def mode_files(layers: Sequence[Path]) -> dict[str, Path]:
    """Return each mode's file by the mode's name. A later layer overrides an earlier one."""
    return {path.stem: path for layer in layers for path in sorted((layer / "prompts/modes").glob("*.toml"))}


def load_mode(name: str, layers: Sequence[Path], known_checks: Sequence[str]) -> Mode:
    """Read and validate a mode's file. `layers` are the folders to look in, such as the image's and the site's."""
    files = mode_files(layers)
    if name not in files:
        raise ConfigError(f"This image has no {name} mode. Choose from: {', '.join(sorted(files))}.")
    path = files[name]
    entries: dict[str, Any] = {
        **_DEFAULTS,
        "checks": tuple(known_checks),
        **validate_table(read_toml(path), _DEFAULTS, path),
    }
    known_tools = [module.stem for module in _OPTIONAL_TOOLS.glob("[!_.]*.py")]
    for key, valid in (("checks", known_checks), ("tools", known_tools)):
        for unknown in set(entries[key]) - set(valid):
            raise ConfigError(f"{path}: {key} cannot hold {unknown}. {did_you_mean(unknown, valid)}")
    full_shares = dict.fromkeys(entries["collections"], 1.0)
    shares = {**full_shares, **validate_table(entries["shares"], full_shares, path, "shares")}
    if not all(0 < share <= 1 for share in shares.values()):
        raise ConfigError(f"{path}: each of shares must be above 0 and at most 1, such as 0.3.")
    collections = tuple(CollectionShare(*item) for item in shares.items())
    return Mode(
        name, entries["prompt"].strip(), collections, entries["checks"], entries["tools"], entries["description"]
    )


def read_layered_text(relative_path: str, layers: Sequence[Path]) -> str:
    """Return the text of a file from the last layer that has it."""
    found = [layer / relative_path for layer in layers if (layer / relative_path).is_file()]
    return read_text(found[-1]).strip()
