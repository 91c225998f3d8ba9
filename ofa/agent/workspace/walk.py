"""Walking a project breadth first, with limits on the work, since it may hold millions of files."""

from __future__ import annotations

import functools
import logging
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from ofa.agent.tools.base import ToolError
from ofa.agent.workspace.files import Workspace
from ofa.common.errors import suppress
from ofa.config.paths import AUTORUN_NAMES, TRASH_PREFIX

log = logging.getLogger(__name__)

GENERATED_FOLDERS = (*AUTORUN_NAMES, ".hg", ".svn", ".venv", ".mypy_cache", "__pycache__", "node_modules", "CMakeFiles")
_MAX_IGNORE_BYTES = 100 << 10


class Bounds(NamedTuple):
    """The limits of one walk."""

    entries: int
    entries_per_folder: int
    seconds: float


class Walk:
    """An iterable over a folder's tree. It follows no link, and enters no folder that a .gitignore names."""

    def __init__(self, workspace: Workspace, root: Path, bounds: Bounds) -> None:
        self._workspace = workspace
        self._root = root
        self._bounds = bounds
        self.unfinished: list[str] = []  # folders that a limit or a missing permission cut short
        self.ignored: list[str] = []

    def __iter__(self) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """Yield each entry with its path relative to the root."""
        entries_left, deadline = self._bounds.entries, time.monotonic() + self._bounds.seconds
        folders: list[tuple[str, tuple[tuple[str, GitIgnoreSpec], ...]]] = [("", ())]
        for prefix, ignores in folders:  # the list grows during the loop
            limit = min(entries_left, self._bounds.entries_per_folder)
            self.unfinished.append(prefix)
            if limit <= 0 or time.monotonic() > deadline:
                continue
            with suppress(ToolError), self._workspace.list_folder(self._root / prefix, limit + 1) as entries:
                entries_left -= len(entries)
                if any(entry.name == ".gitignore" for entry in entries):
                    ignores = (*ignores, (prefix, self._gitignore_in(prefix)))
                for entry in entries:
                    if time.monotonic() > deadline:
                        break
                    if entry.name.startswith(TRASH_PREFIX):
                        continue
                    name = prefix + entry.name
                    yield name, entry
                    if not entry.is_dir(follow_symlinks=False) or entry.name in GENERATED_FOLDERS:
                        continue
                    if any(spec.match_file(f"{name.removeprefix(base)}/") for base, spec in ignores):
                        self.ignored.append(f"{name}/")
                    else:
                        folders.append((f"{name}/", ignores))
                else:
                    if len(entries) <= limit:
                        self.unfinished.pop()

    def describe_omissions(self) -> str:
        """Describe the folders that were skipped or cut short."""
        kinds = {"Too large to go through": self.unfinished, "Left out by .gitignore": self.ignored}
        return " ".join(
            f"{kind}: {abbreviated_list([name or './' for name in names])}." for kind, names in kinds.items() if names
        )

    def _gitignore_in(self, prefix: str) -> GitIgnoreSpec:
        try:
            return _parse_gitignore(
                self._workspace.read_bytes(self._root / prefix / ".gitignore", _MAX_IGNORE_BYTES) or b""
            )
        except (ToolError, ValueError, re.error):
            log.debug("A .gitignore could not be read", exc_info=True)
            return _parse_gitignore(b"")


@functools.lru_cache(maxsize=256)
def _parse_gitignore(content: bytes) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(content.decode("utf-8-sig", errors="replace").splitlines())


def abbreviated_list(names: list[str], count: int = 5) -> str:
    """Join the first few names, and say how many more there are."""
    return ", ".join(names[:count]) + (f" and {len(names) - count:,} more" if len(names) > count else "")


def folder_suffix(entry: os.DirEntry[str]) -> str:
    """Return the slash that marks a folder in a listing, or "" for a file or a link."""
    return "/" if entry.is_dir(follow_symlinks=False) else ""
