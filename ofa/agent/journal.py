"""Conversations on disk: a folder each, in which every sitting appends to a file of its own.

No two chats ever write to one file, so this needs no lock, which a shared file system may not honour.
"""

from __future__ import annotations

import base64
import contextlib
import errno
import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ofa.agent.conversation import NO_PLAN, Entry, Kind
from ofa.agent.events import Plan
from ofa.config.drafts import append, create_whole, is_removed
from ofa.errors import ConfigError, cause
from ofa.model.backend import Message, ToolCall

FORMAT = 1
_LISTED = 15
_TITLE_CHARS = 45


class Saved(NamedTuple):
    id: str
    mode: str
    title: str
    entries: list[Entry]
    plan: Plan


def new_conversation(mode: str) -> Saved:
    return Saved(f"{time.strftime('%y%m%d')}-{os.urandom(3).hex()}", mode, "", [], NO_PLAN)


class Journal:
    """Nothing is written until something is said. `rescue` creates a file where this process no longer can."""

    def __init__(
        self,
        folder: Path,
        start: Saved,
        warn: Callable[[str], None],
        rescue: Callable[[Path, bytes], int] | None = None,
    ) -> None:
        self.id = start.id
        self.folder = folder / start.id
        self._state = start._replace(entries=list(start.entries))
        self._warn = warn
        self._rescue = rescue
        self._file: int | None = None
        self._failing = False

    @property
    def is_saved(self) -> bool:
        return self._file is not None or any(self.folder.glob("*.jsonl"))

    def added(self, entry: Entry) -> None:
        self._state.entries.append(entry)
        if entry.kind is Kind.QUESTION and not self._state.title:  # which is in a file's first line
            self._state = self._state._replace(title=" ".join(entry.essence.split())[:_TITLE_CHARS])
            self._close()
        self._write(entry=_as_json(entry))

    def rewritten(self, entries: Sequence[Entry]) -> None:
        self._state.entries[:] = entries
        self._write(entries=list(map(_as_json, entries)))

    def planned(self, plan: Plan) -> None:
        self._state = self._state._replace(plan=plan)
        self._write(plan=plan)

    def catch_up(self) -> bool:
        """Save again what a full disk or a purge has kept from the file. Whether all that was said is saved."""
        if self._failing or (self._file is not None and is_removed(self._file)):
            self._write()
        return not self._failing

    def _write(self, **record: object) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):
                if not is_removed(self._file):
                    return append(self._file, _line(record))
            self._close()
        try:
            self._file = self._begin()
        except OSError as error:
            if not self._failing:
                self._warn(f"The conversation is not being saved: {cause(error)}. Make room in $OFA_SCRATCH.")
        self._failing = self._file is None
        return None

    def _close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(OSError):
                os.close(file)

    def _begin(self) -> int:
        """A new file, with all that went before."""
        state = self._state
        content = _line({"format": FORMAT, "mode": state.mode, "title": state.title})
        content += _line({"entries": list(map(_as_json, state.entries)), "plan": state.plan})
        path = self.folder / f"{time.time_ns()}.jsonl"
        try:
            return create_whole(path, content)
        except OSError as error:
            if self._rescue is None or error.errno not in (errno.ENOENT, errno.ESTALE):
                raise
            return self._rescue(path, content)


def _line(record: object) -> bytes:
    return json.dumps(record).encode() + b"\n"


def load(folder: Path, wanted: str) -> Saved:
    """The latest if no id is given. Any unambiguous part of an id will do."""
    files = _latest_files(folder)
    if not files:
        raise ConfigError(
            "This project has no saved conversation, or it was purged from scratch. "
            "Leave out --resume, or go to the chat's folder."
        )
    matching = [file for file in files if wanted in file.parent.name]
    if not matching or (wanted and len(matching) > 1):
        raise ConfigError(
            f"{wanted!r} is not the id of one conversation. Put a question before --resume, or choose from:\n"
            + listing(folder)
        )
    file, entries, plan = matching[0], list[Entry](), NO_PLAN
    try:
        *lines, _torn = file.read_bytes().split(b"\n")
        header, *records = map(json.loads, lines)
        if header["format"] != FORMAT:
            raise ValueError(f"it has format {header['format']}, and this version reads {FORMAT}")
        for record in records:
            entries = list(map(_from_json, record["entries"])) if "entries" in record else entries
            entries += [_from_json(record["entry"])] if "entry" in record else []
            plan = Plan(*record.get("plan", plan))
        return Saved(file.parent.name, header["mode"], header["title"], _with_every_result(entries), plan)
    except (ValueError, LookupError, TypeError) as error:
        raise ConfigError(f"The conversation {file.parent.name} cannot be read: {error}. Start a new one.") from None


def listing(folder: Path) -> str:
    lines = []
    for file in _latest_files(folder)[:_LISTED]:
        try:
            with file.open("rb") as journal:
                about = "{mode}  {title}".format_map(json.loads(journal.readline()))
        except (ValueError, LookupError, TypeError):
            about = "damaged"
        lines.append(
            f"{file.parent.name}  {time.strftime('%b %d %H:%M', time.localtime(file.stat().st_mtime))}  {about}"
        )
    return "\n".join(lines)


def _latest_files(folder: Path) -> list[Path]:
    """Each conversation's, newest first."""
    latest: dict[Path, Path] = {}
    for file in sorted(folder.glob("*/*.jsonl"), key=lambda file: (file.stat().st_mtime_ns, file.name), reverse=True):
        latest.setdefault(file.parent, file)
    return list(latest.values())


def _with_every_result(entries: list[Entry]) -> list[Entry]:
    """A chat that was killed during a call left it with none, which a server rejects."""
    unanswered: list[ToolCall] = []
    for entry in entries:
        unanswered = unanswered[1:] if entry.message.answers else list(entry.message.calls)
    lost = "ofa ended before this call's result was saved. Check what it did."
    return [*entries, *(Entry(Kind.OUTPUT, Message("tool", lost, answers=call)) for call in unanswered)]


def _as_json(entry: Entry) -> dict[str, Any]:
    images = [base64.b64encode(image).decode() for image in entry.message.images]
    return {**entry._asdict(), "message": {**entry.message._asdict(), "images": images}}


def _from_json(record: dict[str, Any]) -> Entry:
    message = Message(**record["message"])
    message = message._replace(
        calls=tuple(ToolCall(*call) for call in message.calls),
        answers=message.answers and ToolCall(*message.answers),
        images=tuple(map(base64.b64decode, message.images)),
    )
    return Entry(Kind(record["kind"]), message, record["spare"], record["label"])
