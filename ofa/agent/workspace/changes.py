"""A file's versions, and how they differ."""

from __future__ import annotations

import difflib
import re
from pathlib import Path
from typing import NamedTuple

from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.walk import Bounds, Walk
from ofa.common.errors import suppress

_BOUNDS = Bounds(entries=3000, entries_a_folder=500, seconds=0.5)
_CONTEXT_LINES = 3


class Version(NamedTuple):
    content: bytes
    mode: int


def stamps(workspace: Workspace) -> dict[Path, tuple[int, int]]:
    """Of the project's nearest files. They show what a command changed where the kernel cannot report it."""
    found = {}
    for name, entry in Walk(workspace, workspace.start_folder, _BOUNDS):
        with suppress(OSError):
            if not entry.is_dir(follow_symlinks=False):
                status = entry.stat(follow_symlinks=False)
                found[workspace.start_folder / name] = (status.st_size, status.st_ctime_ns)
    return found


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
