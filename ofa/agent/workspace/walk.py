"""Going through a project, nearest folders first, with a bound on the work: it may hold millions of results."""

from __future__ import annotations

import functools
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

GENERATED = (*AUTORUN_NAMES, ".hg", ".svn", ".venv", ".mypy_cache", "__pycache__", "node_modules", "CMakeFiles")
_MAX_IGNORE_BYTES = 100 << 10


class Bounds(NamedTuple):
    entries: int
    entries_a_folder: int
    seconds: float


class Walk:
    """Follows no link, and enters no folder that a .gitignore names."""

    def __init__(self, workspace: Workspace, top: Path, bounds: Bounds) -> None:
        self._workspace = workspace
        self._top = top
        self._bounds = bounds
        self.unfinished: list[str] = []  # those that the bounds or their rights cut short
        self.passed_over: list[str] = []

    def __iter__(self) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """Each entry, with its path below the top."""
        room, deadline = self._bounds.entries, time.monotonic() + self._bounds.seconds
        folders: list[tuple[str, tuple[tuple[str, GitIgnoreSpec], ...]]] = [("", ())]
        for prefix, ignores in folders:  # grows as it goes
            limit = min(room, self._bounds.entries_a_folder)
            self.unfinished.append(prefix)
            if limit <= 0 or time.monotonic() > deadline:
                continue
            with suppress(ToolError), self._workspace.list_folder(self._top / prefix, limit + 1) as entries:
                room -= len(entries)
                if any(entry.name == ".gitignore" for entry in entries):
                    ignores = (*ignores, (prefix, self._ignored_in(prefix)))
                for entry in entries:
                    if time.monotonic() > deadline:
                        break
                    if entry.name.startswith(TRASH_PREFIX):
                        continue
                    name = prefix + entry.name
                    yield name, entry
                    if not entry.is_dir(follow_symlinks=False) or entry.name in GENERATED:
                        continue
                    if any(spec.match_file(f"{name.removeprefix(base)}/") for base, spec in ignores):
                        self.passed_over.append(f"{name}/")
                    else:
                        folders.append((f"{name}/", ignores))
                else:
                    if len(entries) <= limit:
                        self.unfinished.pop()

    def gaps(self) -> str:
        """What was not seen, in words."""
        kinds = {"Too large to go through": self.unfinished, "Left out by .gitignore": self.passed_over}
        return " ".join(
            f"{kind}: {some_of([name or './' for name in names])}." for kind, names in kinds.items() if names
        )

    def _ignored_in(self, prefix: str) -> GitIgnoreSpec:
        try:
            return _parsed(self._workspace.read_bytes(self._top / prefix / ".gitignore", _MAX_IGNORE_BYTES) or b"")
        except (ToolError, ValueError, re.error):
            return _parsed(b"")


@functools.lru_cache(maxsize=256)
def _parsed(content: bytes) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(content.decode("utf-8-sig", errors="replace").splitlines())


def some_of(names: list[str], count: int = 5) -> str:
    return ", ".join(names[:count]) + (f" and {len(names) - count:,} more" if len(names) > count else "")
