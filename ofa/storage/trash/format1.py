"""Migrate undo records of format 1, which held the text of each file before and after, into the trash."""

from __future__ import annotations

import json
import shutil
import time
from pathlib import Path

from ofa.common.errors import ConfigError, cause
from ofa.storage.trash.files import FileState, digest
from ofa.storage.trash.journal import CONTENT, Record, TurnHeader
from ofa.storage.trash.store import Trash


def migrate(trash: Trash, folder: Path, conversation: str) -> None:
    """Move each turn's records from `folder` into the trash. A turn's folder is removed once all of it is there."""
    for turn in sorted({file.parent for file in folder.glob("[0-9]*/*.json")}):
        try:
            stored = [json.loads(file.read_text()) for file in sorted(turn.glob("*.json"))]
            if any(stored_step["format"] != 1 for stored_step in stored):
                raise ValueError("another version of ofa wrote it")
            gaps = " ".join(stored[-1]["gaps"])
            title = time.strftime("the turn of %b %d %H:%M", time.localtime(int(turn.name) / 1e9))
            journal = trash.journal(turn.name, TurnHeader(title, conversation, note=gaps and f"Not covered. {gaps}"))
            records = []
            for step, stored_step in enumerate(stored):
                for change in stored_step["changes"]:
                    (old, before), (_, after) = _parse_version(change["before"]), _parse_version(change["after"])
                    kept = trash.add(turn.name, old) if before else ""
                    records.append(Record(step, change["path"], before, after, CONTENT, kept, len(old)))
            journal.write(records, durable=True)
        except OSError as error:
            raise ConfigError(f"{turn} cannot be moved to the trash: {cause(error)}. Make room.") from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ConfigError(
                f"The record {turn} cannot be used ({error}). Restore its files by hand, and remove it."
            ) from None
        shutil.rmtree(turn)


def _parse_version(stored: tuple[str, int] | None) -> tuple[bytes, FileState | None]:
    """Return the content and state of a file that was stored as its text and mode."""
    if stored is None:
        return b"", None
    content = stored[0].encode(errors="surrogateescape")
    return content, FileState("file", stored[1], len(content), time.time_ns(), 0, digest(content))
