"""What an undo or a restore did, in words."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

from ofa.storage.trash.revert import Reverter

_MAX_LINES = 30


def report(reverter: Reverter, shown: Callable[[str], str]) -> list[str]:
    reverted, refused = reverter.reverted, reverter.refused
    named = innermost([*reverted, *refused])
    done = [f"Moved {shown(new)} back to {shown(old)}." for old, new in reverter.moved_back.items()]
    done += [f"{'Restored' if reverted[path] else 'Removed'} {shown(path)}." for path in named if path not in refused]
    left = [
        f"{'Partly restored' if path in reverted else 'Left alone'} {shown(path)}: {refused[path]}."
        for path in sorted(refused)
        if path in named or reverter.has_failed
    ]
    return [*shown_at_most(done, _MAX_LINES), *shown_at_most(left, _MAX_LINES)]


def innermost(paths: Iterable[str]) -> dict[str, None]:
    """In order, without the folders that hold another of them."""
    ordered = sorted(paths)
    above: set[str] = set()
    for path in ordered:
        while (path := os.path.dirname(path)) not in above:
            above.add(path)
    return dict.fromkeys(path for path in ordered if path not in above)


def shown_at_most(lines: list[str], limit: int | None) -> list[str]:
    return lines if limit is None or len(lines) <= limit else [*lines[:limit], f"And {len(lines) - limit:,} more."]
