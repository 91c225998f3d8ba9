"""Conversations on disk: a folder each, in which every sitting appends to a file of its own.

No two chats ever write to one file, so this needs no lock, which a shared file system may not honour.
A file's first line says how much of the other files its sitting started from. Loading adds what it had not seen.
"""

from __future__ import annotations

import base64
import errno
import functools
import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ofa.agent.events import Plan
from ofa.agent.history.conversation import NO_PLAN, Entry, EntryKind
from ofa.common.atomic_write import atomic_create, is_removed, write_all
from ofa.common.errors import ConfigError, cause, suppress, tell
from ofa.model.backend import Message, ToolCall
from ofa.storage.conversations import ChatStore

FORMAT = 1
EDITED = "edited-"  # starts the name of a file that says that text was taken out of the conversation
_TITLE_CHARS = 45
_SETTLED_SECONDS = 600  # by then, another node's writes to a shared file system can be seen


class SavedConversation(NamedTuple):
    id: str
    mode: str
    title: str
    entries: list[Entry]
    plan: Plan
    seen: Mapping[str, int] = {}  # by file name, how many of the entries that it added are accounted for
    superseded: Mapping[Path, int] = {}  # files that say nothing more than this, with their sizes


def new_conversation(mode: str) -> SavedConversation:
    return SavedConversation(f"{time.strftime('%y%m%d')}-{os.urandom(3).hex()}", mode, "", [], NO_PLAN)


class Journal:
    """Nothing is written until something is said. `rescue` creates a file in scratch where this process cannot."""

    def __init__(
        self,
        store: ChatStore,
        start: SavedConversation,
        warn: Callable[[str], None],
        rescue: Callable[[Path, bytes], int] | None = None,
    ) -> None:
        self.id = start.id
        self.folder = store.scratch / start.id  # for what is bulky
        self._store = store
        self._name = f"{time.time_ns()}.jsonl"
        self._start = start
        self._title = start.title
        self._records: list[dict[str, Any]] = []  # of this sitting
        self._warn = warn
        self._rescue = rescue
        self._file: int | None = None
        self._path: Path | None = None  # of the open file, unless it was rescued
        self._failing = self._is_in_scratch = False
        self._edits = self._edits_now()

    @property
    def is_outdated(self) -> bool:
        """Text was taken out of the saved conversation, so this chat must load it again and not write its own."""
        return bool(self._edits_now() - self._edits)

    def _edits_now(self) -> set[str]:
        return {mark.name for place in self._store.folders for mark in (place / self.id).glob(f"{EDITED}*")}

    @property
    def is_saved(self) -> bool:
        return self._file is not None or any(any(place.glob(f"{self.id}/*.jsonl")) for place in self._store.folders)

    def added(self, entry: Entry) -> None:
        if entry.kind is EntryKind.QUESTION and not self._title:  # which is in the file's first line
            self._title = " ".join(entry.core_text.split())[:_TITLE_CHARS]
            self._close()
        self._write(entry=_as_json(entry))

    def rewritten(self, entries: Sequence[Entry]) -> None:
        self._records = [record for record in self._records if "entries" not in record]
        self._write(entries=list(map(_as_json, entries)))

    def planned(self, plan: Plan) -> None:
        self._write(plan=plan)

    def catch_up(self) -> bool:
        """Save again what a full disk or a purge has kept from the file. Whether all that was said is saved."""
        if self._failing or (self._file is not None and self._is_lost(self._file)):
            self._begin()
        return not self._failing

    def _write(self, **record: object) -> None:
        self._records.append(record)
        if self._file is not None:
            with suppress(OSError):
                if not self._is_lost(self._file):
                    return write_all(self._file, _line(record))
        return self._begin()

    def _is_lost(self, file: int) -> bool:
        """NFS only renames a removed file while it is open, so the name is checked too."""
        try:
            return is_removed(file) or bool(self._path and not os.path.samestat(os.fstat(file), self._path.stat()))
        except OSError:
            return True

    def _close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                os.close(file)

    def _begin(self) -> None:
        """Write the sitting's whole file, with all that went before."""
        self._close()
        if self.is_outdated:
            return
        start = self._start
        header = {"format": FORMAT, "mode": start.mode, "title": self._title, "seen": start.seen}
        earlier = {"entries": list(map(_as_json, start.entries)), "plan": start.plan}
        try:
            self._file = self._create(b"".join(map(_line, [header, earlier, *self._records])))
        except OSError as error:
            if not self._failing:
                self._warn(f"The conversation is not being saved: {cause(error)}. Make room in your home or scratch.")
        self._failing = self._file is None

    def _create(self, content: bytes) -> int:
        problem = ""
        if self._store.persistent:
            self._path = self._store.persistent / self.id / self._name
            try:
                file = atomic_create(self._path, content)
            except OSError as error:
                problem = cause(error)
            else:
                self._remove_superseded(file)
                return file
        self._path = self.folder / self._name
        try:
            file = atomic_create(self._path, content)
        except OSError as error:
            if self._rescue is None or error.errno not in (errno.ENOENT, errno.ESTALE):
                raise
            file, self._path = self._rescue(self._path, content), None
        if not problem:  # a copy that lasts is never given up for one in scratch
            self._remove_superseded(file)
        elif not self._is_in_scratch:
            self._is_in_scratch = True
            self._warn(f"This conversation is saved in scratch, until your home folder can take it: {problem}.")
        return file

    def _remove_superseded(self, successor: int) -> None:
        """Or each sitting would add a whole copy. A chat that still has one open writes it again when it goes on."""
        for path, size in self._start.superseded.items():
            with suppress(OSError):
                found = path.stat()
                if found.st_size == size and time.time() - found.st_mtime > _SETTLED_SECONDS:
                    os.fsync(successor)
                    path.unlink()


def _line(record: object) -> bytes:
    return json.dumps(record).encode() + b"\n"


def load(store: ChatStore, wanted: str) -> SavedConversation:
    """The latest if no id is given, with the turns of every window that had it open."""
    chat = store.find(wanted)
    sittings = [sitting for file in chat.files if (sitting := _read(file))]
    if not sittings:
        raise ConfigError(
            f"The conversation {chat.id} is damaged. Start a new one, or choose another from `ofa chats`."
        )
    if not all(sitting.is_whole for sitting in sittings) or len(sittings) < len(chat.files):
        tell(f"Part of the conversation {chat.id} is damaged, and is left out.")
    current = [sitting for sitting in sittings if not sitting.is_old]
    if not current:  # in 0.1.0, the newest file was the whole conversation
        return sittings[-1].state._replace(seen={sitting.name: len(sitting.added) for sitting in sittings})
    # The one that knew the most files also has the turns of any that has been removed since.
    return functools.reduce(_merged, sittings, max(current, key=lambda sitting: len(sitting.state.seen)).state)


class _Sitting(NamedTuple):
    name: str
    state: SavedConversation  # at its end
    added: list[Entry]
    is_old: bool  # it does not say what it had seen
    is_whole: bool


def _read(file: Path) -> _Sitting | None:
    """Up to the first damaged line. None if that comes before the earlier turns."""
    content = file.read_bytes()
    *lines, _torn = content.split(b"\n")
    entries, added, plan, read = list[Entry](), list[Entry](), NO_PLAN, 0
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        header = json.loads(lines[0])
        if header["format"] != FORMAT:
            raise ConfigError(
                f"The conversation {file.parent.name} has format {header['format']}, and this version reads {FORMAT}. "
                "Use the newer ofa that wrote it, or start a new one."
            )
        mode, title, is_old, seen = header["mode"], header["title"], "seen" not in header, {**header.get("seen", {})}
        for record in map(json.loads, lines[1:]):
            if "entries" in record:
                entries = list(map(_from_json, record["entries"]))
            if is_old and not read:  # 0.1.0 wrote a sitting's first entry with the earlier ones
                added += entries[-1:]
            if "entry" in record:
                entries.append(_from_json(record["entry"]))
                added.append(entries[-1])
            plan = Plan(*record.get("plan", plan))
            read += 1
    if not read:
        return None
    is_whole = read == len(lines) - 1
    sizes = {file: len(content)} if is_whole and not is_old else {}
    seen[file.name] = len(added)
    state = SavedConversation(file.parent.name, mode, title, _with_every_result(entries), plan, seen, sizes)
    return _Sitting(file.name, state, added, is_old, is_whole)


def _merged(saved: SavedConversation, sitting: _Sitting) -> SavedConversation:
    later, superseded = sitting.state, {**saved.superseded, **sitting.state.superseded}
    count = saved.seen.get(sitting.name, 0)
    entries = list(saved.entries)
    unseen = sitting.added[count:]
    while unseen and unseen[0].message.answers:  # the other window resumed during this call, and has closed it
        result = unseen.pop(0).message.content
        entries.append(Entry(EntryKind.NOTE, Message("user", f"An earlier call went on in another window:\n{result}")))
    seen = {**saved.seen, sitting.name: max(count, len(sitting.added))}
    plan = later.plan if unseen and later.plan.steps else saved.plan
    entries = _with_every_result(entries + unseen)
    return SavedConversation(saved.id, saved.mode, saved.title or later.title, entries, plan, seen, superseded)


def _with_every_result(entries: list[Entry]) -> list[Entry]:
    """A chat that was killed during a call left it with none, which a server rejects."""
    unanswered: list[ToolCall] = []
    for entry in entries:
        unanswered = unanswered[1:] if entry.message.answers else list(entry.message.calls)
    lost = "ofa ended before this call's result was saved. Check what it did."
    return [*entries, *(Entry(EntryKind.OUTPUT, Message("tool", lost, answers=call)) for call in unanswered)]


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
    return Entry(EntryKind(record["kind"]), message, record["spare"], record["label"])
