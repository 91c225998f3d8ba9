"""collections.toml: which documents make up each shared collection."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from ofa.config.tables import checked, read_toml
from ofa.errors import ConfigError

_NOT_BUILT = {"git": "", "rev": "", "keep_missing": False, "page_ranges": {}}


class Source(NamedTuple):
    path: Path
    extensions: tuple[str, ...]  # lower case, with the dot; empty: every kind that ofa reads
    url: str


class Collections(NamedTuple):
    embedder: str
    sources: dict[str, list[Source]]

    def paths(self) -> list[Path]:
        return [source.path for sources in self.sources.values() for source in sources]


def load_collections(path: Path) -> Collections:
    top = checked(read_toml(path), {"embedder": "", "collections": {}}, path)
    sources = {}
    for name, table in top.get("collections", {}).items():
        if not re.fullmatch(r"\w[\w-]*", name):
            raise ConfigError(f"{path}: rename the collection {name!r}, with letters, digits, _ and -.")
        entries = checked(table, {"description": "", "sources": []}, path, f"collections.{name}")
        label = f"collections.{name}.sources"
        sources[name] = [_source(entry, path, label) for entry in entries.get("sources", [])]
    return Collections(top.get("embedder", "intfloat/e5-small-v2"), sources)


def _source(table: object, origin: Path, label: str) -> Source:
    known = {"path": "", "type": "", "extensions": (), "url": "", **_NOT_BUILT}
    entries = checked(table, known, origin, label)
    for key in _NOT_BUILT:
        if entries.get(key):
            raise ConfigError(f"{origin}: {label}.{key} is not supported by this version. Remove it.")
    if not entries.get("path"):
        raise ConfigError(f"{origin}: each of {label} needs a path.")
    if entries.get("type", "code") not in ("code", "pdf"):
        raise ConfigError(f"{origin}: {label}.type must be 'code' or 'pdf'.")
    extensions = entries.get("extensions", ("pdf",) if entries.get("type") == "pdf" else ())
    return Source(
        path=Path(os.path.abspath(origin.parent / os.path.expanduser(entries["path"]))),
        extensions=tuple("." + extension.lower().lstrip("*.") for extension in extensions),
        url=entries.get("url", ""),
    )
