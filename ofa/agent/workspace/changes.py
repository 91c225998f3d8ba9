"""Finding which files changed, and how."""

from __future__ import annotations

import difflib
import re
from pathlib import Path
from typing import NamedTuple

from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.walk import Bounds, Walk
from ofa.common.errors import suppress

_BOUNDS = Bounds(entries=3000, entries_per_folder=500, seconds=0.5)
_CONTEXT_LINES = 3


class Version(NamedTuple):
    """A file's content and permission bits at one moment."""

    content: bytes
    mode: int


def file_stamps(workspace: Workspace) -> dict[Path, tuple[int, int]]:
    """Return the size and change time of the project's shallowest files.

    Two snapshots show what a command changed where the kernel cannot report it.
    """
    found = {}
    for name, entry in Walk(workspace, workspace.start_folder, _BOUNDS):
        with suppress(OSError):
            if not entry.is_dir(follow_symlinks=False):
                status = entry.stat(follow_symlinks=False)
                found[workspace.start_folder / name] = (status.st_size, status.st_ctime_ns)
    return found


def diff_lines(before: bytes, after: bytes) -> list[str]:
    """Return the hunks of a unified diff, without its header."""
    old, new = (content.decode(errors="replace").replace("\r\n", "\n").split("\n") for content in (before, after))
    old, new = (lines if lines[-1] else lines[:-1] for lines in (old, new))
    # difflib takes seconds over a mesh with one changed line, so it is given only the part that differs.
    start = max(0, _common_prefix_length(old, new) - _CONTEXT_LINES)
    common_end = max(0, _common_prefix_length(old[start:][::-1], new[start:][::-1]) - _CONTEXT_LINES)
    hunks = list(
        difflib.unified_diff(old[start : len(old) - common_end], new[start : len(new) - common_end], lineterm="")
    )[2:]
    return [
        re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), line) if line.startswith("@@") else line
        for line in hunks
    ]


def _common_prefix_length(old: list[str], new: list[str]) -> int:
    return next((index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
