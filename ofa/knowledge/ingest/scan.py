"""Finds the files of a collection's sources, without opening them."""

from __future__ import annotations

import os
import re
import unicodedata
import urllib.parse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ofa.common.errors import printable
from ofa.config.collections import ALL_PAGES, Source

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

SECRET = "it may hold a key or a password"
_SECRET_NAME = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519).*|\.env(\..*)?|.*\.(env|pem|key|p12|pfx|ppk|keytab|kdbx|jks)"
    r"|(credentials|secrets?|tokens?|passwords?|.*api[-_]?keys?)(\.(json|ya?ml|toml|ini|txt|csv))?",
    re.IGNORECASE,
)
_IgnoreRules = tuple[tuple[str, "GitIgnoreSpec"], ...]  # each with its folder, the innermost first


class File(NamedTuple):
    """A file to index."""

    name: str  # the name by which it is cited
    path: str
    url: str
    pages: tuple[int, int]
    size: int
    stamp: str  # changes when the file does


class Scan:
    """The files that a collection's sources hold, and those that are left out."""

    def __init__(self, sources: Sequence[Source], private_label: str = "") -> None:
        self.files: dict[str, File] = {}
        self.left_out: dict[str, list[str]] = defaultdict(list)  # names, by cause
        self.notices: list[str] = []
        self.kept: list[str] = []  # what the index has under these names stays, even if it is gone
        self._honours_gitignore = bool(private_label)
        tops = [source.path for source in sources]
        for source in sources:
            self._add(source, private_label or _label(source.path, tops))

    def keeps(self, name: str) -> bool:
        """Return whether a file's passages stay in the index although the scan did not find it."""
        return any(f"{name}/".startswith(f"{kept.rstrip('/')}/") for kept in self.kept)

    def _add(self, source: Source, label: str) -> None:
        top = str(source.path)
        if source.keep_missing:
            self.kept.append(label)
        if os.path.isfile(top):
            found = [(source.path.name, top)]
        elif os.path.isdir(top) and (not os.access(top, os.R_OK) or os.listdir(top)):
            found = list(self._walk(top, "", label, source, ()))
        else:  # an empty folder is what an unmounted file system looks like
            self.notices.append(f"Skipped {source.git or top}: it is missing or empty. Its passages are kept.")
            self.kept.append(label)
            return
        unused = set(source.page_ranges)
        for relative, path in found:
            name = label if path == top and not self._honours_gitignore else _cited_name(label, relative)
            keys = [key for key in (relative, os.path.basename(relative)) if key in source.page_ranges]
            unused.difference_update(keys)
            try:
                status = os.stat(path)
            except OSError as error:
                self.left_out[str(error.strerror).lower()].append(name)
                continue
            url = source.url and f"{source.url.rstrip('/')}/{urllib.parse.quote(os.fsencode(relative))}"
            pages = source.page_ranges[keys[0]] if keys else ALL_PAGES
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {pages}"
            self.files.setdefault(name, File(name, path, url, pages, status.st_size, stamp))
        self.notices += [f"page_ranges names {name}, which is not in {top}." for name in sorted(unused)]

    def _walk(
        self, folder: str, prefix: str, label: str, source: Source, rules: _IgnoreRules
    ) -> Iterator[tuple[str, str]]:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            if self._honours_gitignore and os.path.isfile(f"{folder}/.gitignore"):
                rules = ((prefix, _gitignore(Path(folder, ".gitignore"))), *rules)
        except OSError as error:
            self.notices.append(f"Skipped {folder}: {error.strerror}. Its passages are kept.")
            self.kept.append(_cited_name(label, prefix))
            return
        for entry in entries:
            relative = prefix + entry.name
            is_folder = os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()
            if not is_folder and not _has_extension(entry.name, source.extensions):
                continue
            if cause := _exclusion_cause(entry, f"{relative}/" if is_folder else relative, source.path, rules):
                self.left_out[cause].append(_cited_name(label, relative))
            elif not is_folder:
                yield relative, entry.path
            elif not entry.is_symlink():  # the walk comes to a link's folder by its own name
                yield from self._walk(entry.path, f"{relative}/", label, source, rules)


def _exclusion_cause(entry: os.DirEntry[str], relative: str, top: Path, rules: _IgnoreRules) -> str:
    """Return why an entry is not indexed, or an empty string if it is."""
    name = entry.name
    if entry.is_symlink():
        target = Path(os.path.realpath(entry))
        if not target.is_relative_to(top.resolve()):
            return "it is a link that leads out of the folder"
        if not target.exists():
            return "it is a broken link"
        relative, name = str(target.relative_to(top.resolve())), target.name
    if not entry.is_dir() and _SECRET_NAME.fullmatch(name):
        return SECRET
    if "/." in f"/{relative}" or name.startswith("~$") or name.endswith("~") or name == "__pycache__":
        return "it is hidden or temporary"
    verdicts = (spec.check_file(relative.removeprefix(prefix)).include for prefix, spec in rules)
    if next((verdict for verdict in verdicts if verdict is not None), False):
        return ".gitignore lists it"
    return "" if entry.is_dir() or entry.is_file() else "it is not a regular file"


def _gitignore(path: Path) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    lines = path.read_text("utf-8-sig", "surrogateescape").splitlines()
    # Like git, pass over the patterns that cannot match.
    return GitIgnoreSpec.from_lines(line for line in lines if line.strip("! ") and not line.endswith("\\"))


def _has_extension(name: str, extensions: Sequence[str]) -> bool:
    spellings = (name.lower(), name.lower().removesuffix(".gz"))
    return not extensions or any(
        spelling.endswith(extension) if extension else "." not in spelling
        for extension in extensions
        for spelling in spellings
    )


def _label(top: Path, tops: Sequence[Path]) -> str:
    """Return the source's name, with as many of its parents as tell it from the others."""
    count = 1
    while any(other != top and other.parts[-count:] == top.parts[-count:] for other in tops):
        count += 1
    return _cited_name(*top.parts[-count:])


def _cited_name(*parts: str) -> str:
    return printable(unicodedata.normalize("NFC", "/".join(parts))).replace("\n", r"\n")
