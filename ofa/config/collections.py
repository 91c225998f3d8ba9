"""Read collections.toml, which says which documents make up each shared collection."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import ConfigError, did_you_mean
from ofa.config.toml_files import read_toml, validate_table

COLLECTION_NAME = re.compile(r"\w[\w-]{0,59}")
ALL_PAGES = (1, sys.maxsize)
_SOURCE_KEYS = {
    **dict.fromkeys(["path", "git", "rev", "type", "url"], ""),
    "extensions": (),
    "keep_missing": False,
    "page_ranges": {},
}


class Source(NamedTuple):
    """One folder, file or git repository that a collection's documents come from."""

    path: Path  # for a git source, this is inside its checkout
    extensions: tuple[str, ...] = ()  # lower case, with the dot; "" matches no extension; () matches every file
    url: str = ""
    keep_missing: bool = False  # whether files that have disappeared stay in the index
    page_ranges: Mapping[str, tuple[int, int]] = {}
    git: str = ""
    rev: str = ""
    checkout: Path = Path()

    def __str__(self) -> str:
        if not self.git:
            return str(self.path)
        inside = "" if self.path == self.checkout else f"{self.path.relative_to(self.checkout)} in "
        return f"{inside}{self.git} at {self.rev}"


class Collections(NamedTuple):
    """The content of one collections.toml. `sources` and `descriptions` are keyed by collection name."""

    file: Path
    embedder: str
    sources: dict[str, list[Source]]
    descriptions: dict[str, str]

    def only(self, names: Sequence[str] | None) -> Collections:
        """Return a copy with just the named collections, or with all if none is named."""
        for name in names or ():
            if name not in self.sources:
                raise ConfigError(f"{self.file} has no collection {name}. {did_you_mean(name, self.sources)}")
        if not self.sources:
            raise ConfigError(f"{self.file} names no collection. Add [[collections.NAME.sources]] with a path.")
        return self._replace(sources={name: self.sources[name] for name in names or self.sources})

    def all_sources(self) -> list[Source]:
        return [source for sources in self.sources.values() for source in sources]


def load_collections(path: Path, checkouts: Path) -> Collections:
    """Read and validate the file at `path`. Git sources are given folders below `checkouts`."""
    if not path.exists():
        raise ConfigError(
            f"There is no {path}. Name one with --config, or write it: "
            '[[collections.NAME.sources]] and, on the next line, path = "FOLDER".'
        )
    top = validate_table(read_toml(path), {"embedder": "", "collections": {}}, path)
    sources, descriptions = {}, {}
    for name, table in top.get("collections", {}).items():
        if not COLLECTION_NAME.fullmatch(name):
            raise ConfigError(f"{path}: rename the collection {name!r}, with letters, digits, _ and -.")
        entries = validate_table(table, {"description": "", "sources": []}, path, f"collections.{name}")
        label = f"collections.{name}.sources"
        sources[name] = [_parse_source(entry, path, label, checkouts) for entry in entries.get("sources", [])]
        descriptions[name] = entries.get("description", "")
    return Collections(path, top.get("embedder", "intfloat/e5-small-v2"), sources, descriptions)


def choose_collections_file(names: Sequence[str] | None, site_file: Path, shipped_file: Path) -> Path:
    """Return the site's file, unless only the shipped one has the named collections."""

    def has_collections(path: Path) -> bool:
        return path.exists() and set(names or ()) <= load_collections(path, path).sources.keys()

    return shipped_file if names and not has_collections(site_file) and has_collections(shipped_file) else site_file


def _parse_source(table: object, origin: Path, label: str, checkouts: Path) -> Source:
    entries = validate_table(table, _SOURCE_KEYS, origin, label)
    git, rev, path = (entries.get(key, "") for key in ("git", "rev", "path"))
    if not git and not path:
        raise ConfigError(f"{origin}: each of {label} needs either path or git.")
    if git and (os.path.isabs(path) or ".." in Path(path).parts):
        raise ConfigError(f'{origin}: in {label}, a path beside git is one inside the repository, such as "docs".')
    if bool(git) != bool(rev):
        raise ConfigError(f"{origin}: in {label}, git and rev (a branch, a tag or a commit) go together.")
    if entries.get("type", "code") not in ("code", "pdf"):
        raise ConfigError(f"{origin}: {label}.type must be 'code' or 'pdf', not {entries['type']!r}.")
    if "\0" in git + rev + path:
        raise ConfigError(f"{origin}: {label} holds a null character. Remove it.")
    local_path = os.path.abspath(origin.parent / os.path.expanduser(git or path))
    checkout = Path()
    if git:
        git = git if ":" in git else local_path
        repository = re.sub(r"[^\w-]", "_", re.split("[/:]", git.rstrip("/"))[-1].removesuffix(".git"))
        checkout = checkouts / hashlib.sha256(f"{git} {rev}".encode()).hexdigest()[:16] / (repository or "git")
    extensions = entries.get("extensions", ("pdf",) if entries.get("type") == "pdf" else ())
    return Source(
        path=checkout / path if git else Path(local_path),
        extensions=tuple(extension and "." + extension.lower().lstrip("*.") for extension in extensions),
        url=entries.get("url", ""),
        keep_missing=entries.get("keep_missing", False),
        page_ranges={
            name: _page_range(pages, f"{origin}: {label}.page_ranges, for {name},")
            for name, pages in entries.get("page_ranges", {}).items()
        },
        git=git,
        rev=rev,
        checkout=checkout,
    )


def _page_range(pages: object, label: str) -> tuple[int, int]:
    """Return the first and last page of a range, counting from 1."""
    text = "-".join(map(repr, pages)) if isinstance(pages, list) and len(pages) == 2 else str(pages)
    match = re.fullmatch(r"([0-9]{0,9})(-?)([0-9]{0,9})", re.sub(r" *[-\u2013] *", "-", text.strip()))
    if match and (match[1] or match[3]):
        first = int(match[1] or ALL_PAGES[0])
        last = int(match[3] or ALL_PAGES[1]) if match[2] else first
        if 1 <= first <= last:
            return first, last
    raise ConfigError(
        f'{label} is {pages!r}. Write N, "N-", "-M", "N-M" or [N, M], counting from 1, '
        "and put the file's name in quotes."
    )
