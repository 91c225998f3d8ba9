"""Pointing out, once, each auto-run file that has appeared since ofa last looked at a project."""

from __future__ import annotations

import contextlib
import json
import os

from ofa.config.drafts import create_whole
from ofa.sandbox.context import Context


def autorun_notices(context: Context) -> list[str]:
    if not context.view.writable_sources():
        return []
    record = context.project_state() / "autorun.json"
    # With its folder's inode: a command cannot change the file, but could put a look-alike in the folder's place.
    present = sorted([str(path), path.parent.stat().st_ino] for path in context.view.autorun_files())
    try:
        known = json.loads(record.read_text())
    except (FileNotFoundError, ValueError):
        known = None
    if known != present:
        with contextlib.suppress(OSError):  # on a full disk the old record stays, and they are pointed out again
            os.close(create_whole(record, json.dumps(present).encode()))
    return [
        f"{entry[0]} is new, and your other tools may run what it holds. If you did not make it, read it first."
        for entry in present
        if known is not None and entry not in known
    ]
