"""Pointing out, once, each new file in a project that the user's other tools would run unasked."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from ofa.common.errors import suppress, tell
from ofa.common.state_files import read_state, write_state
from ofa.sandbox.context import Context


@contextlib.contextmanager
def reporting_changes(context: Context) -> Iterator[None]:
    """Tell the user what is bound and which auto-run files are new, and look again after the block."""
    for notice in (*context.view.notices, *autorun_notices(context)):
        tell(notice)
    try:
        yield
    finally:
        for notice in autorun_notices(context):
            tell(notice)


def autorun_notices(context: Context) -> list[str]:
    """Return a sentence for each file that has appeared since the last call, such as a new .envrc."""
    if not context.view.writable_sources():
        return []
    record, autorun = context.project_state() / "autorun.json", context.autorun(refresh=True)
    present = []
    for path in sorted({*autorun.named, *autorun.run_by_git}):
        # With its folder's inode: a command cannot change the file, but could put a look-alike in the folder's place.
        with suppress(OSError):
            if os.path.lexists(path):
                present.append([str(path), path.parent.stat().st_ino])
    unfinished = [[str(top)] for top in autorun.partly_searched]
    known = read_state(record, [list])
    if known != present + unfinished:
        with suppress(OSError):  # on a full disk the old record stays, and they are pointed out again
            write_state(record, present + unfinished)
    notices = [
        f"{entry[0]} is new, and your other tools may run what it holds. If you did not make it, read it first."
        for entry in present
        if known is not None and entry not in known
    ]
    return notices + [
        f"{entry[0]} has too many folders to search at once, so a repository deep in it may still be writable. "
        "The search goes on at each start and turn. A smaller folder, or a read-only bind, avoids this."
        for entry in unfinished
        if entry not in (known or ())
    ]
