"""Files that the user's other tools run unasked, and that a workbench therefore may not change."""

from __future__ import annotations

import contextlib
import itertools
import os
from pathlib import Path

from ofa.config.paths import AUTORUN_NAMES

# A project can hold millions of results on a slow file system, and every start pays for this search.
_DEPTH = 3
_MAX_FOLDERS = 300
_MAX_ENTRIES = 2000


def autorun_files(top: Path, depth: int = _DEPTH) -> list[Path]:
    found: list[Path] = []
    folders = [(str(top), 0)]
    for folder, level in folders:  # grows as it goes, so the nearest come first
        found += [Path(folder, name) for name in AUTORUN_NAMES if os.path.lexists(f"{folder}/{name}")]
        if level == depth or len(folders) >= _MAX_FOLDERS:
            continue
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            below = [
                (entry.path, level + 1)
                for entry in itertools.islice(entries, _MAX_ENTRIES)
                if entry.name not in AUTORUN_NAMES and entry.is_dir(follow_symlinks=False)
            ]
            folders += sorted(below)[: _MAX_FOLDERS - len(folders)]
    return found
