"""List, restore and empty the trash, for `ofa trash` and /trash."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from ofa.common.errors import ConfigError
from ofa.storage.trash.files import is_inside, status_of
from ofa.storage.trash.journal import CONTENT, Journal, Record, TurnHeader
from ofa.storage.trash.recorder import Recorder
from ofa.storage.trash.report import format_report, truncate_lines
from ofa.storage.trash.revert import Reverter
from ofa.storage.trash.store import Trash, format_size

DisplayPath = Callable[[str], str]


class TrashItem(NamedTuple):
    """One old version of a file that the trash holds."""

    record: Record
    journal: Journal
    version: int  # counts the versions of its path; 1 is the newest

    @property
    def time(self) -> float:
        return max(self.record.step, int(self.journal.turn)) / 1e9

    def as_json(self) -> dict[str, object]:
        record = self.record
        return {
            "path": record.path,
            "version": self.version,
            "bytes": record.before.size if record.before else 0,
            "time": self.time,
            "how": "replaced" if record.after or record.scope == CONTENT else "deleted",
            "turn": self.journal.header.title,
        }


def list_items(trash: Trash) -> list[TrashItem]:
    """Return what the trash holds, newest first."""
    items, versions = [], Counter[str]()
    for journal in reversed(trash.journals()):
        for record in reversed(journal.records()):
            if record.kept and not (record.is_unchanged and record.scope != CONTENT) and status_of(record.kept):
                versions[record.path] += 1
                items.append(TrashItem(record, journal, versions[record.path]))
    return items


def format_listing(trash: Trash, display: DisplayPath, limit: int | None = None) -> str:
    """Return one line for each item, up to `limit`, and a total. `display` shortens a path for the user."""
    items = list_items(trash)
    if not items:
        return "The trash is empty. Each folder in which ofa is started has its own."
    lines = []
    for item in items:
        details = item.as_json()
        when = time.strftime("%b %d %H:%M", time.localtime(item.time))
        version = f" (version {item.version})" if item.version > 1 else ""
        size = format_size(item.record.before.size if item.record.before else 0)
        lines.append(
            f"{when}  {details['how']:8}  {size:>8}  {display(item.record.path)}{version}  by {details['turn']}"
        )
    total = f"{len(items):,} kept, {format_size(sum(item.record.disk_bytes for item in items))} in all."
    return "\n".join([*truncate_lines(lines, limit), f"{total} `ofa trash restore PATH` brings one back."])


def resolve_path(name: str, folder: str) -> str:
    """Return the absolute path with links resolved, except in its last part, which may be the link to restore."""
    parent, last = os.path.split(os.path.normpath(os.path.join(folder, os.path.expanduser(name))))
    return os.path.join(os.path.realpath(parent), last)


def restore(trash: Trash, path: str, display: DisplayPath, version: int | None = None) -> tuple[str, bool]:
    """Put back a file, or a folder's files, as they were before the last turn that deleted or replaced any.

    Return the report for the user, and whether everything is back.
    """
    below = [item for item in list_items(trash) if is_inside(item.record.path, path)]
    chosen = [item for item in below if version is None or (item.version == version and item.record.path == path)]
    if not chosen:
        which = f"version {version} of " if version else ""
        raise ConfigError(f"The trash has no {which}{display(path)}. See `ofa trash`.")
    journal = chosen[0].journal
    records = {item.record.path: item.record for item in chosen if item.journal is journal}  # The earliest wins.
    for record in journal.records() if version is None else ():
        was_folder = record.before and record.before.kind == "folder" and not record.moved_to
        if was_folder and not record.after and is_inside(record.path, path) and not status_of(record.path):
            records.setdefault(record.path, record)
    recorder = Recorder(trash, trash.start_turn(TurnHeader(f"restoring {os.path.basename(path)}")))
    reverter = Reverter(trash, recorder)
    reverter.revert([record._replace(step=0, is_open=True, is_unchanged=False) for record in records.values()])
    lines = format_report(reverter, display)
    if any(record.kept for record in recorder.journal.records()):
        lines.append("What was there is now in the trash.")
    return "\n".join(lines), not reverter.refused


def empty(trash: Trash) -> str:
    """Delete everything in the trash, and return a message that says how much that was."""
    items = list_items(trash)
    trash.empty()
    return (
        f"Deleted for good: {len(items):,} kept, {format_size(sum(item.record.disk_bytes for item in items))} in all."
    )
