"""A chat's turns, with /undo, /redo and /diff. The agent calls these methods, through the launcher if it has one."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ofa.common.errors import ConfigError, cause, suppress
from ofa.storage.trash import contents, files, format1
from ofa.storage.trash.files import SMALL_BYTES, FileState, is_inside
from ofa.storage.trash.journal import CONTENT, Journal, Record, TurnHeader
from ofa.storage.trash.recorder import Recorder
from ofa.storage.trash.report import format_report, innermost
from ofa.storage.trash.revert import Reverter
from ofa.storage.trash.store import CannotKeepError, Trash

_CALLS = ("start_turn", "begin_command", "begin_edit", "end", "undo", "redo", "turn_changes", "trash")
_EDIT_MARK = -1  # No command has this mark.
_EDIT_SECONDS = 30
_MAX_REPORTED_PATHS, _MAX_LISTED = 3000, 40
_MAX_FILE_BYTES, _MAX_DIFF_BYTES = 5 * SMALL_BYTES, 10 * SMALL_BYTES


class UndoHistory:
    """Records each edit and command of a chat in the trash, and reverts them turn by turn.

    A `mark` is the number that tells one command's processes from another's. They carry it as their limit on file
    locks.
    """

    def __init__(self, trash: Trash, binds: Mapping[str, str], conversations: Path) -> None:
        """Take `binds`, which maps each writable folder, as a container names it, to its real path."""
        self.store = trash
        self._to_host = binds
        self._to_container = {source: target for target, source in reversed(list(binds.items()))}
        self._conversations = conversations  # This is where records of format 1 are.
        self.lock = threading.RLock()
        self._turn: Journal | None = None
        self._recorders: dict[int, Recorder] = {}
        self._has_kept = False
        self._edit_began = 0.0

    def call(self, name: str, *arguments: Any) -> Any:
        """Run one of the methods that the agent may call, under the lock."""
        if name not in _CALLS:
            raise ConfigError(f"The launcher has no {name}. Use the launcher that came with this image.")
        try:
            with self.lock:
                return getattr(self, name)(*arguments)
        except OSError as error:
            raise ConfigError(f"{cause(error)}.") from None

    def start_turn(self, conversation: str, title: str) -> None:
        self._turn = self.store.start_turn(TurnHeader(title, conversation))
        with suppress(OSError):  # The header lets /undo know of a turn that changes nothing.
            self._turn.write()

    def begin_command(self, mark: int, own_title: str = "") -> None:
        """Start recording a command. With `own_title`, it gets a journal of its own and is no part of the turn."""
        journal = self._turn if self._turn and not own_title else self.store.start_turn(TurnHeader(own_title))
        self._recorders[mark] = Recorder(self.store, journal)

    def recorder(self, mark: int) -> Recorder:
        """Return the recorder for a process with this mark. All unknown marks share one recorder."""
        if mark not in self._recorders and 0 not in self._recorders:
            self.begin_command(0, "a command")
        return self._recorders.get(mark) or self._recorders[0]

    def begin_edit(self, path: str) -> None:
        """Keep a file's content before the agent writes to it."""
        assert self._turn
        recorder, real = Recorder(self.store, self._turn, durable=True), _translate_path(path, self._to_host)
        missing = real
        while not os.path.lexists(missing):
            recorder.create(missing)
            missing = os.path.dirname(missing)
        try:
            recorder.change(real, CONTENT)
        except CannotKeepError as error:
            raise ConfigError(f"{path} was left alone, since its old content cannot be kept: {error}.") from None
        self._recorders[_EDIT_MARK], self._edit_began = recorder, time.monotonic()

    def end(self, mark: int = _EDIT_MARK) -> dict[str, Any]:
        """Finish an edit or command. Return the paths that it changed, and the reason if it cannot be undone."""
        recorder = self._recorders.get(mark)
        if recorder is None:
            return {"changed": [], "problem": ""}
        records = self._finish(mark)
        changed = {
            path for record in records if not record.is_unchanged for path in (record.path, record.moved_to) if path
        }
        shallowest = sorted(innermost(changed), key=lambda path: path.count("/"))[:_MAX_REPORTED_PATHS]
        paths = [_translate_path(path, self._to_container) for path in shallowest]
        return {"changed": paths, "problem": cause(recorder.error) if recorder.error else ""}

    def close(self) -> None:
        """Roll back an edit that was interrupted, finish all recordings, and expire old items."""
        with self.lock, suppress(OSError, ConfigError):
            is_recent = time.monotonic() - self._edit_began < _EDIT_SECONDS
            if _EDIT_MARK in self._recorders and is_recent:  # The agent was killed while it wrote.
                records = [record for record in self._finish(_EDIT_MARK) if record.before]
                Reverter(self.store, Recorder(self.store, self.store.start_turn(TurnHeader("a crash")))).revert(records)
            self._finish_all()
            self.store.expire_by_age()
            if self._has_kept:
                self.store.expire_by_size()

    def undo(self, conversation: str, folder: str) -> tuple[str, bool]:
        """Revert the last turn. Return the report, with paths relative to `folder`, and whether any file changed."""
        done, _ = self._stacks(conversation)
        empty_turns: list[Journal] = []
        while done and not _changes(done[-1]):
            empty_turns.append(done.pop())
        if not done:
            raise ConfigError("No turn of this conversation has a change on record.")
        if not empty_turns:
            return self._revert(done[-1], folder, is_redo=False)
        self._start_journal(TurnHeader("/undo", conversation, [journal.turn for journal in empty_turns]))
        return (
            f"Nothing was taken back, since {empty_turns[0].header.title} changed no file. "
            f"/undo again takes back {done[-1].header.title}."
        ), False

    def redo(self, conversation: str, folder: str) -> tuple[str, bool]:
        """Revert the last undo. Return the same as `undo`."""
        undone = [journal for journal in self._stacks(conversation)[1] if _changes(journal)]
        if not undone:
            raise ConfigError("No /undo of this conversation is left to take back.")
        return self._revert(undone[-1], folder, is_redo=True)

    def turn_changes(self, conversation: str, turns_back: int) -> dict[str, Any]:
        """Return what /diff shows: each path's mode and text, before and after. Text that is unknown is None."""
        turns = [turn for turn in self._stacks(conversation)[0] if _changes(turn)]
        if not turns:
            raise ConfigError("No turn of this conversation has a change on record.")
        if turns_back > len(turns):
            raise ConfigError(f"Only {len(turns)} turns have changes on record. Give a number up to that.")
        journal, bytes_left = turns[-turns_back], _MAX_DIFF_BYTES
        records = _changes(journal)
        later = [
            record for turn in self.store.journals() if int(turn.turn) > int(journal.turn) for record in turn.records()
        ]
        copies: dict[str, list[str]] = {}
        for record in later:
            copies.setdefault(record.path, []).append(record.kept)
        first, last = {record.path: record for record in reversed(records)}, {record.path: record for record in records}
        changes, moves = [], []
        for path in sorted(first):
            old, new, container_path = first[path], last[path], _translate_path(path, self._to_container)
            if old.is_folder_move:
                moves.append([container_path, _translate_path(old.moved_to, self._to_container)])
                continue
            after = files.state_of(path, with_digest=True) if new.is_open else new.after
            before = _diff_side(old.before, [old.kept or old.moved_to or path], bytes_left)
            pair = before, _diff_side(after, [path, *filter(None, copies.get(path, ()))], bytes_left)
            bytes_left -= sum(len(side[1] or "") for side in pair if side)
            changes.append([container_path, *pair])
        details = {"title": journal.header.title, "note": journal.header.note}
        return {**details, "changes": changes[:_MAX_REPORTED_PATHS], "moves": moves}

    def trash(self, action: str, path: str, folder: str) -> str:
        """Run /trash, whose action is "restore", "empty" or else a listing, and return its output."""
        self._finish_all()
        if action == "restore":
            real = contents.resolve_path(_translate_path(path, self._to_host), _translate_path(folder, self._to_host))
            return contents.restore(self.store, real, self._display_relative_to(folder))[0]
        if action == "empty":
            return contents.empty(self.store)
        return contents.format_listing(self.store, self._display_relative_to(folder), _MAX_LISTED)

    def _finish(self, mark: int) -> list[Record]:
        recorder = self._recorders[mark]
        records = recorder.finish()
        self._has_kept |= any(record.kept for record in records)
        if not recorder.is_running():
            del self._recorders[mark]
        return records

    def _finish_all(self) -> None:
        for mark in list(self._recorders):
            self._finish(mark)

    def _stacks(self, conversation: str) -> tuple[list[Journal], list[Journal]]:
        """Return the turns that /undo can revert, and the undos that /redo can. Both are oldest first."""
        self._finish_all()
        if os.path.basename(conversation) == conversation:
            format1.migrate(self.store, self._conversations / conversation / "undo", conversation)
        journals = [journal for journal in self.store.journals() if journal.header.conversation == conversation]
        reverted = {turn for journal in journals for turn in journal.header.reverts}
        in_effect = [journal for journal in journals if journal.turn not in reverted]
        undos = [journal for journal in in_effect if journal.header.reverts and not journal.header.is_redo]
        return [journal for journal in in_effect if journal not in undos], undos

    def _revert(self, journal: Journal, folder: str, is_redo: bool) -> tuple[str, bool]:
        title = journal.header.title.removeprefix("/undo of ")
        header = TurnHeader(
            title if is_redo else f"/undo of {title}", journal.header.conversation, [journal.turn], is_redo
        )
        records = _changes(journal)
        repositories = {
            repository
            for repository in {_git_folder_of(record.path) for record in records}
            if repository and os.path.lexists(repository)
        }
        undo_journal = self._start_journal(header)
        reverter = Reverter(self.store, Recorder(self.store, undo_journal))
        reverter.revert([record for record in records if _git_folder_of(record.path) not in repositories])
        display = self._display_relative_to(folder)
        lines = format_report(reverter, display)
        lines += [f"Left alone {display(repository)}: use git for that." for repository in sorted(repositories)]
        has_changed = bool(reverter.reverted or reverter.folders_moved_back)
        if reverter.has_failed and not has_changed and not any(record.kept for record in undo_journal.records()):
            self.store.delete(undo_journal)  # This lets the user try again.
            raise ConfigError("\n".join([f"Nothing of {title} was taken back.", *lines]))
        self._has_kept = True
        if not has_changed:
            opening = f"Nothing of {title} is left to {'redo' if is_redo else 'take back'}."
        else:
            opening = f"Redid {title}." if is_redo else f"Took back {title}. /redo reverses this."
        return "\n".join([opening, *lines, *filter(None, [journal.header.note])]), has_changed

    def _start_journal(self, header: TurnHeader) -> Journal:
        journal = self.store.start_turn(header)
        try:
            journal.write()
        except OSError as error:
            raise ConfigError(
                f"Nothing was taken back, since that could not be recorded: {cause(error)}. "
                "Make room in your home folder or in $OFA_SCRATCH."
            ) from None
        return journal

    def _display_relative_to(self, folder: str) -> Callable[[str], str]:
        return lambda path: _translate_path(path, self._to_container).removeprefix(os.path.join(folder, ""))


def _changes(journal: Journal) -> list[Record]:
    return [record for record in journal.records() if not record.is_unchanged]


def _git_folder_of(path: str) -> str:
    """Return the .git folder that the path is in, or "" if there is none."""
    parent, name, _ = f"{path}/".partition("/.git/")
    return name and f"{parent}/.git"


def _translate_path(path: str, folders: Mapping[str, str]) -> str:
    """Replace the longest key of `folders` that contains the path with that key's value."""
    prefix = max((folder for folder in folders if is_inside(path, folder)), key=len, default=None)
    return path if prefix is None else folders[prefix] + path[len(prefix) :]


def _diff_side(state: FileState | None, candidates: list[str], bytes_left: int) -> tuple[int, str | None] | None:
    """Return a file's mode and text. The text comes from the first candidate path that still has it."""
    if state is None or state.kind == "folder":
        return None
    for path in candidates if state.kind != "other" and state.size <= min(bytes_left, _MAX_FILE_BYTES) else ():
        with suppress(OSError):
            content = files.content_of(path, state)
            if b"\0" not in content and state.digest in ("", files.digest(content)):
                return state.mode, content.decode(errors="surrogateescape")
    return state.mode, None
