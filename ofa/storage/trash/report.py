"""Describe to the user what an undo or a restore did."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

from ofa.storage.trash.revert import Reverter

_MAX_LINES = 30


def format_report(reverter: Reverter, display: Callable[[str], str]) -> list[str]:
    """Return a line for each path that was reverted or left alone. `display` shortens a path for the user."""
    reverted, refused = reverter.reverted, reverter.refused
    named = innermost([*reverted, *refused])
    done = [f"Moved {display(new)} back to {display(old)}." for old, new in reverter.folders_moved_back.items()]
    done += [f"{'Restored' if reverted[path] else 'Removed'} {display(path)}." for path in named if path not in refused]
    refusals = [
        f"{'Partly restored' if path in reverted else 'Left alone'} {display(path)}: {refused[path]}."
        for path in sorted(refused)
        if path in named or reverter.has_failed
    ]
    return [*truncate_lines(done, _MAX_LINES), *truncate_lines(refusals, _MAX_LINES)]


def innermost(paths: Iterable[str]) -> dict[str, None]:
    """Return the paths in order, as a dictionary's keys, without the folders that contain another of them."""
    ordered = sorted(paths)
    ancestors: set[str] = set()
    for path in ordered:
        while (path := os.path.dirname(path)) not in ancestors:
            ancestors.add(path)
    return dict.fromkeys(path for path in ordered if path not in ancestors)


def truncate_lines(lines: list[str], limit: int | None) -> list[str]:
    """Return the first `limit` lines, and one more that counts the rest."""
    return lines if limit is None or len(lines) <= limit else [*lines[:limit], f"And {len(lines) - limit:,} more."]
