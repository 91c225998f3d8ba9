"""Finding which source files a command changed, by looking before and after. It needs no git."""

from __future__ import annotations

import contextlib
import difflib
import os
import re
import stat
import time
from pathlib import Path
from typing import NamedTuple

from ofa.agent.tools.base import ToolError
from ofa.agent.walk import Bounds, Walk, some_of
from ofa.agent.workspace import Workspace
from ofa.config.paths import AUTORUN_NAMES

MAX_FILE_BYTES = 1 << 20
_MAX_HELD_BYTES = 64 << 20
_BOUNDS = Bounds(entries=3000, entries_a_folder=500, seconds=0.5)
_CLOCK_SLACK_NS = 2 * 10**9  # Lustre stamps files in whole seconds
_SNIFFED_BYTES = 4096
_CONTEXT_LINES = 3


class Version(NamedTuple):
    content: bytes
    mode: int


class Change(NamedTuple):
    path: Path
    before: Version | None  # None: there was no such file
    after: Version | None


class _Seen(NamedTuple):
    stamp: tuple[int, int, int]
    modified_ns: int
    settled: bool  # old enough that any further write would change the stamp
    version: Version | None  # None for a file that is binary or too large


class Snapshot(NamedTuple):
    taken_ns: int
    files: dict[str, _Seen]
    others: set[str]  # folders, links and the like
    walk: Walk


class Watcher:
    """Holds the project's source files in memory, and reads one again only when its stamp has changed."""

    def __init__(self, workspace: Workspace, project: Path) -> None:
        self._workspace = workspace
        self._project = project
        self._known: dict[str, _Seen] = {}

    def snapshot(self) -> Snapshot:
        snapshot = Snapshot(time.time_ns(), {}, set(), Walk(self._workspace, self._project, _BOUNDS))
        room = _MAX_HELD_BYTES
        for name, entry in snapshot.walk:
            if not entry.is_file(follow_symlinks=False) or entry.name in AUTORUN_NAMES:
                snapshot.others.add(name)
                continue
            with contextlib.suppress(OSError):
                seen = snapshot.files[name] = self._look(name, entry.stat(follow_symlinks=False), snapshot, room)
                room -= len(seen.version.content) if seen.version else 0
        self._known = snapshot.files
        return snapshot

    def since(self, before: Snapshot) -> tuple[list[Change], list[str]]:
        """The changes that can be undone, and what cannot be or was not looked at."""
        after = self.snapshot()
        changes, lost = [], []
        for name, old in before.files.items():
            new = after.files.get(name)
            if new is old:
                continue
            if new is None and os.path.lexists(self._project / name):  # no longer a file, or beyond the bounds
                status = os.lstat(self._project / name)
                new = self._look(name, status, after, MAX_FILE_BYTES)
            if old.version and (new is None or new.version):
                changes.append(Change(self._project / name, old.version, new.version if new else None))
            elif new is None or new.stamp != old.stamp:
                lost.append(name)
        kept = {change.before.content for change in changes if change.before}
        for name, new in after.files.items():
            if name in before.files or not _was_absent(name, before):
                continue
            # An older file was moved here. Removing it must not destroy the only copy.
            is_fresh = new.modified_ns > before.taken_ns - _CLOCK_SLACK_NS
            if new.version and (is_fresh or new.version.content in kept):
                changes.append(Change(self._project / name, None, new.version))
            else:
                lost.append(name)
        gaps = [
            f"Binary, over {MAX_FILE_BYTES >> 20} MB or moved in: {some_of(lost)}." * bool(lost),
            before.walk.gaps(),
        ]
        return [change for change in changes if change.before != change.after], list(filter(None, gaps))

    def _look(self, name: str, status: os.stat_result, snapshot: Snapshot, room: int) -> _Seen:
        stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
        known = self._known.get(name)
        if known and known.settled and known.stamp == stamp:
            return known
        version = None
        if status.st_size <= min(MAX_FILE_BYTES, room):
            with contextlib.suppress(ToolError), self._workspace.open(self._project / name) as file:
                if b"\0" not in (start := file.read(_SNIFFED_BYTES)):
                    version = Version(start + file.read(status.st_size), stat.S_IMODE(status.st_mode))
        settled = status.st_ctime_ns < snapshot.taken_ns - _CLOCK_SLACK_NS
        return _Seen(stamp, status.st_mtime_ns, settled, version)


def _was_absent(name: str, snapshot: Snapshot) -> bool:
    """Only a folder that was seen whole can show that."""
    while name not in snapshot.others:
        folder = name.rpartition("/")[0]
        if f"{folder}/".lstrip("/") in snapshot.walk.whole:
            return True
        if not folder:
            break
        name = folder
    return False


def diff_lines(before: bytes, after: bytes) -> list[str]:
    """A unified diff's hunks."""
    old, new = (content.decode(errors="replace").replace("\r\n", "\n").split("\n") for content in (before, after))
    old, new = (lines if lines[-1] else lines[:-1] for lines in (old, new))
    # difflib takes seconds over a mesh with one changed line, so it is given only the part that differs.
    start = max(0, _equal_lines(old, new) - _CONTEXT_LINES)
    spared = max(0, _equal_lines(old[start:][::-1], new[start:][::-1]) - _CONTEXT_LINES)
    hunks = list(difflib.unified_diff(old[start : len(old) - spared], new[start : len(new) - spared], lineterm=""))[2:]
    return [
        re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), line) if line.startswith("@@") else line
        for line in hunks
    ]


def _equal_lines(old: list[str], new: list[str]) -> int:
    return next((index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
