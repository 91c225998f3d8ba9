"""Conversations on disk. Each has a folder, in which every session (one run of ofa) appends to a file of its own.

No two chats ever write to one file, so this needs no lock, which a shared file system may not honour. A file's first
line says how much of the other files its session started from. Loading adds what it had not seen.
"""

from __future__ import annotations

import base64
import errno
import functools
import json
import logging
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

log = logging.getLogger(__name__)

FORMAT = 1
EDIT_MARKER_PREFIX = "edited-"  # starts the name of an empty file which marks that --forget-private removed text
_TITLE_CHARS = 45
_SETTLED_SECONDS = 600  # by then, another node's writes to a shared file system can be seen


class SavedConversation(NamedTuple):
    """A conversation as it was loaded from disk, or an empty one to start from."""

    id: str
    mode: str
    title: str
    entries: list[Entry]
    plan: Plan
    seen: Mapping[str, int] = {}  # by session file, how many of its added entries are included here
    superseded: Mapping[Path, int] = {}  # session files that hold nothing more than this, with their sizes


def new_conversation(mode: str) -> SavedConversation:
    return SavedConversation(f"{time.strftime('%y%m%d')}-{os.urandom(3).hex()}", mode, "", [], NO_PLAN)


class Journal:
    """Saves one session's changes to a conversation. It creates no file until the first change."""

    def __init__(
        self,
        store: ChatStore,
        start: SavedConversation,
        warn: Callable[[str], None],
        create_via_launcher: Callable[[Path, bytes], int] | None = None,
    ) -> None:
        """`create_via_launcher` creates a file in scratch when a purge has left this process unable to."""
        self.id = start.id
        self.folder = store.scratch / start.id  # for bulky data
        self._store = store
        self._name = f"{time.time_ns()}.jsonl"
        self._start = start
        self._title = start.title
        self._records: list[dict[str, Any]] = []  # all that this session has written
        self._warn = warn
        self._create_via_launcher = create_via_launcher
        self._file: int | None = None
        self._path: Path | None = None  # of the open file, unless the launcher created it
        self._is_failing = self._is_in_scratch = False
        self._edit_markers = self._find_edit_markers()

    @property
    def is_outdated(self) -> bool:
        """Whether text was removed from the saved conversation, so that this chat must reload it and not write."""
        return bool(self._find_edit_markers() - self._edit_markers)

    def _find_edit_markers(self) -> set[str]:
        return {
            marker.name
            for folder in self._store.folders
            for marker in (folder / self.id).glob(f"{EDIT_MARKER_PREFIX}*")
        }

    @property
    def is_saved(self) -> bool:
        return self._file is not None or any(any(folder.glob(f"{self.id}/*.jsonl")) for folder in self._store.folders)

    def entry_added(self, entry: Entry) -> None:
        if entry.kind is EntryKind.QUESTION and not self._title:  # the title is in the header, so the file starts again
            self._title = " ".join(entry.core_text.split())[:_TITLE_CHARS]
            self._close()
        self._write(entry=_as_json(entry))

    def entries_rewritten(self, entries: Sequence[Entry]) -> None:
        self._records = [record for record in self._records if "entries" not in record]
        self._write(entries=list(map(_as_json, entries)))

    def plan_changed(self, plan: Plan) -> None:
        self._write(plan=plan)

    def ensure_saved(self) -> bool:
        """Save again what a full disk or a purge has kept from the file, and return whether all is saved."""
        if self._is_failing or (self._file is not None and self._is_lost(self._file)):
            self._rewrite_file()
        return not self._is_failing

    def _write(self, **record: object) -> None:
        self._records.append(record)
        if self._file is not None:
            with suppress(OSError):
                if not self._is_lost(self._file):
                    return write_all(self._file, _json_line(record))
        return self._rewrite_file()

    def _is_lost(self, file: int) -> bool:
        """Return whether the file was removed. NFS only renames an open file, so the name is checked too."""
        try:
            return is_removed(file) or bool(self._path and not os.path.samestat(os.fstat(file), self._path.stat()))
        except OSError:
            log.debug("The conversation's file cannot be examined", exc_info=True)
            return True

    def _close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                os.close(file)

    def _rewrite_file(self) -> None:
        """Write this session's whole file, including the turns that it started from."""
        self._close()
        if self.is_outdated:
            return
        start = self._start
        header = {"format": FORMAT, "mode": start.mode, "title": self._title, "seen": start.seen}
        earlier = {"entries": list(map(_as_json, start.entries)), "plan": start.plan}
        try:
            self._file = self._create(b"".join(map(_json_line, [header, earlier, *self._records])))
        except OSError as error:
            if not self._is_failing:
                log.warning("The conversation cannot be saved", exc_info=True)
                self._warn(f"The conversation is not being saved: {cause(error)}. Make room in your home or scratch.")
        self._is_failing = self._file is None

    def _create(self, content: bytes) -> int:
        """Create the file in the home folder, or else in scratch, and return its descriptor."""
        problem = ""
        if self._store.persistent:
            self._path = self._store.persistent / self.id / self._name
            try:
                file = atomic_create(self._path, content)
            except OSError as error:
                log.debug("The conversation cannot be saved in the home folder", exc_info=True)
                problem = cause(error)
            else:
                self._remove_superseded(file)
                return file
        self._path = self.folder / self._name
        try:
            file = atomic_create(self._path, content)
        except OSError as error:
            if self._create_via_launcher is None or error.errno not in (errno.ENOENT, errno.ESTALE):
                raise
            file, self._path = self._create_via_launcher(self._path, content), None
        if not problem:  # a copy in the home folder is never given up for one in scratch
            self._remove_superseded(file)
        elif not self._is_in_scratch:
            self._is_in_scratch = True
            self._warn(f"This conversation is saved in scratch, until your home folder can take it: {problem}.")
        return file

    def _remove_superseded(self, successor: int) -> None:
        """Remove older session files, since each session would otherwise add a whole copy.

        A chat that still has one open writes it again when it goes on.
        """
        for path, size in self._start.superseded.items():
            with suppress(OSError):
                found = path.stat()
                if found.st_size == size and time.time() - found.st_mtime > _SETTLED_SECONDS:
                    os.fsync(successor)
                    path.unlink()


def _json_line(record: object) -> bytes:
    return json.dumps(record).encode() + b"\n"


def load(store: ChatStore, wanted: str) -> SavedConversation:
    """Load a conversation, or the latest if `wanted` is empty, with the turns of every window that had it open."""
    chat = store.find(wanted)
    sessions = [session for file in chat.files if (session := _read_session_file(file))]
    if not sessions:
        raise ConfigError(
            f"The conversation {chat.id} is damaged. Start a new one, or choose another from `ofa chats`."
        )
    if not all(session.is_intact for session in sessions) or len(sessions) < len(chat.files):
        tell(f"Part of the conversation {chat.id} is damaged, and is left out.")
    current = [session for session in sessions if not session.is_legacy]
    if not current:  # in 0.1.0, the newest file was the whole conversation
        return sessions[-1].state._replace(seen={session.name: len(session.added) for session in sessions})
    # The session that had seen the most files also has the turns of any that has been removed since.
    return functools.reduce(_merged, sessions, max(current, key=lambda session: len(session.state.seen)).state)


class _SessionFile(NamedTuple):
    name: str
    state: SavedConversation  # the conversation at the file's end
    added: list[Entry]
    is_legacy: bool  # written by 0.1.0, whose header has no "seen"
    is_intact: bool


def _read_session_file(file: Path) -> _SessionFile | None:
    """Read up to the first damaged line. Return None if that comes before the earlier turns."""
    content = file.read_bytes()
    *lines, _unfinished_line = content.split(b"\n")
    entries, added, plan, records_read = list[Entry](), list[Entry](), NO_PLAN, 0
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        header = json.loads(lines[0])
        if header["format"] != FORMAT:
            raise ConfigError(
                f"The conversation {file.parent.name} has format {header['format']}, and this version reads {FORMAT}. "
                "Use the newer ofa that wrote it, or start a new one."
            )
        mode, title, is_legacy, seen = header["mode"], header["title"], "seen" not in header, {**header.get("seen", {})}
        for record in map(json.loads, lines[1:]):
            if "entries" in record:
                entries = list(map(_from_json, record["entries"]))
            if is_legacy and not records_read:  # 0.1.0 wrote a session's first entry with the earlier ones
                added += entries[-1:]
            if "entry" in record:
                entries.append(_from_json(record["entry"]))
                added.append(entries[-1])
            plan = Plan(*record.get("plan", plan))
            records_read += 1
    if not records_read:
        return None
    is_intact = records_read == len(lines) - 1
    sizes = {file: len(content)} if is_intact and not is_legacy else {}
    seen[file.name] = len(added)
    state = SavedConversation(file.parent.name, mode, title, _with_missing_results(entries), plan, seen, sizes)
    return _SessionFile(file.name, state, added, is_legacy, is_intact)


def _merged(saved: SavedConversation, session: _SessionFile) -> SavedConversation:
    """Add to `saved` the session's entries that it does not have yet."""
    later, superseded = session.state, {**saved.superseded, **session.state.superseded}
    count = saved.seen.get(session.name, 0)
    entries = list(saved.entries)
    unseen = session.added[count:]
    while unseen and unseen[0].message.answers:  # the other window resumed during this call, and has closed it
        result = unseen.pop(0).message.content
        entries.append(Entry(EntryKind.NOTE, Message("user", f"An earlier call went on in another window:\n{result}")))
    seen = {**saved.seen, session.name: max(count, len(session.added))}
    plan = later.plan if unseen and later.plan.steps else saved.plan
    entries = _with_missing_results(entries + unseen)
    return SavedConversation(saved.id, saved.mode, saved.title or later.title, entries, plan, seen, superseded)


def _with_missing_results(entries: list[Entry]) -> list[Entry]:
    """Add a result to each call that a killed chat left without one, since a server rejects such a call."""
    unanswered: list[ToolCall] = []
    for entry in entries:
        unanswered = unanswered[1:] if entry.message.answers else list(entry.message.calls)
    lost = "ofa ended before this call's result was saved. Check what it did."
    return [*entries, *(Entry(EntryKind.OUTPUT, Message("tool", lost, answers=call)) for call in unanswered)]


def _as_json(entry: Entry) -> dict[str, Any]:
    images = [base64.b64encode(image).decode() for image in entry.message.images]
    message = {**entry.message._asdict(), "images": images}
    return {"kind": entry.kind, "message": message, "spare": entry.short_content, "label": entry.label}


def _from_json(record: dict[str, Any]) -> Entry:
    message = Message(**record["message"])
    message = message._replace(
        calls=tuple(ToolCall(*call) for call in message.calls),
        answers=message.answers and ToolCall(*message.answers),
        images=tuple(map(base64.b64decode, message.images)),
    )
    return Entry(EntryKind(record["kind"]), message, record["spare"], record["label"])
