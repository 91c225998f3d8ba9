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
from ofa.storage.trash.report import innermost, report
from ofa.storage.trash.revert import Reverter
from ofa.storage.trash.store import CannotKeepError, Trash

_CALLS = ("start_turn", "begin_command", "begin_edit", "end", "undo", "redo", "turn_changes", "trash")
_EDIT = -1  # the mark of an edit, which no command has
_EDIT_SECONDS = 30
_MAX_REPORTED_PATHS, _MAX_LISTED = 3000, 40
_MAX_SIDE_BYTES, _MAX_DIFF_BYTES = 5 * SMALL_BYTES, 10 * SMALL_BYTES


class UndoHistory:
    def __init__(self, trash: Trash, binds: Mapping[str, str], conversations: Path) -> None:
        """`binds` maps each writable folder, as a container names it, to its real path."""
        self.store = trash
        self._binds = binds
        self._sources = {source: target for target, source in reversed(list(binds.items()))}
        self._conversations = conversations  # where records of format 1 are
        self.lock = threading.RLock()
        self._turn: Journal | None = None
        self._recorders: dict[int, Recorder] = {}
        self._has_kept = False
        self._edit_began = 0.0

    def call(self, name: str, *arguments: Any) -> Any:
        if name not in _CALLS:
            raise ConfigError(f"The launcher has no {name}. Use the launcher that came with this image.")
        try:
            with self.lock:
                return getattr(self, name)(*arguments)
        except OSError as error:
            raise ConfigError(f"{cause(error)}.") from None

    def start_turn(self, conversation: str, title: str) -> None:
        self._turn = self.store.start_turn(TurnHeader(title, conversation))
        with suppress(OSError):  # so that /undo knows of a turn that changes nothing
            self._turn.write()

    def begin_command(self, mark: int, own_title: str = "") -> None:
        """With a title of its own, it is no part of the turn."""
        journal = self._turn if self._turn and not own_title else self.store.start_turn(TurnHeader(own_title))
        self._recorders[mark] = Recorder(self.store, journal)

    def recorder(self, mark: int) -> Recorder:
        """For a process that carries this mark, which may be nobody's."""
        if mark not in self._recorders and 0 not in self._recorders:
            self.begin_command(0, "a command")
        return self._recorders.get(mark) or self._recorders[0]

    def begin_edit(self, path: str) -> None:
        assert self._turn
        recorder, real = Recorder(self.store, self._turn, durable=True), _translated(path, self._binds)
        missing = real
        while not os.path.lexists(missing):
            recorder.create(missing)
            missing = os.path.dirname(missing)
        try:
            recorder.change(real, CONTENT)
        except CannotKeepError as error:
            raise ConfigError(f"{path} was left alone, since its old content cannot be kept: {error}.") from None
        self._recorders[_EDIT], self._edit_began = recorder, time.monotonic()

    def end(self, mark: int = _EDIT) -> dict[str, Any]:
        """Returns the paths that the edit or command changed, and why it cannot be undone if that is so."""
        recorder = self._recorders.get(mark)
        if recorder is None:
            return {"changed": [], "problem": ""}
        records = self._finish(mark)
        changed = {path for each in records if not each.is_unchanged for path in (each.path, each.moved_to) if path}
        nearest = sorted(innermost(changed), key=lambda path: path.count("/"))[:_MAX_REPORTED_PATHS]
        paths = [_translated(path, self._sources) for path in nearest]
        return {"changed": paths, "problem": cause(recorder.error) if recorder.error else ""}

    def close(self) -> None:
        with self.lock, suppress(OSError, ConfigError):
            is_recent = time.monotonic() - self._edit_began < _EDIT_SECONDS
            if _EDIT in self._recorders and is_recent:  # the agent was killed while it wrote
                records = [each for each in self._finish(_EDIT) if each.before]
                Reverter(self.store, Recorder(self.store, self.store.start_turn(TurnHeader("a crash")))).revert(records)
            self._finish_all()
            self.store.expire_by_age()
            if self._has_kept:
                self.store.expire_by_size()

    def undo(self, conversation: str, folder: str) -> tuple[str, bool]:
        """Returns the report, and whether any file changed."""
        done, _ = self._stacks(conversation)
        idle: list[Journal] = []
        while done and not _changes(done[-1]):
            idle.append(done.pop())
        if not done:
            raise ConfigError("No turn of this conversation has a change on record.")
        if not idle:
            return self._revert(done[-1], folder, is_redo=False)
        self._write(TurnHeader("/undo", conversation, [each.turn for each in idle]))
        return (
            f"Nothing was taken back, since {idle[0].header.title} changed no file. "
            f"/undo again takes back {done[-1].header.title}."
        ), False

    def redo(self, conversation: str, folder: str) -> tuple[str, bool]:
        undone = [each for each in self._stacks(conversation)[1] if _changes(each)]
        if not undone:
            raise ConfigError("No /undo of this conversation is left to take back.")
        return self._revert(undone[-1], folder, is_redo=True)

    def turn_changes(self, conversation: str, turns_back: int) -> dict[str, Any]:
        """What /diff shows: for each path, the mode and text before and after. Text that is unknown is None."""
        turns = [each for each in self._stacks(conversation)[0] if _changes(each)]
        if not turns:
            raise ConfigError("No turn of this conversation has a change on record.")
        if turns_back > len(turns):
            raise ConfigError(f"Only {len(turns)} turns have changes on record. Give a number up to that.")
        journal, room = turns[-turns_back], _MAX_DIFF_BYTES
        records = _changes(journal)
        later = [
            each for turn in self.store.journals() if int(turn.turn) > int(journal.turn) for each in turn.records()
        ]
        copies: dict[str, list[str]] = {}
        for record in later:
            copies.setdefault(record.path, []).append(record.kept)
        first, last = {each.path: each for each in reversed(records)}, {each.path: each for each in records}
        changes, moves = [], []
        for path in sorted(first):
            old, new, shown = first[path], last[path], _translated(path, self._sources)
            if old.is_folder_move:
                moves.append([shown, _translated(old.moved_to, self._sources)])
                continue
            after = files.state_of(path, with_digest=True) if new.is_open else new.after
            before = _side(old.before, [old.kept or old.moved_to or path], room)
            pair = before, _side(after, [path, *filter(None, copies.get(path, ()))], room)
            room -= sum(len(side[1] or "") for side in pair if side)
            changes.append([shown, *pair])
        about = {"title": journal.header.title, "note": journal.header.note}
        return {**about, "changes": changes[:_MAX_REPORTED_PATHS], "moves": moves}

    def trash(self, action: str, path: str, folder: str) -> str:
        self._finish_all()
        if action == "restore":
            real = contents.resolve_path(_translated(path, self._binds), _translated(folder, self._binds))
            return contents.restore(self.store, real, self._shown_from(folder))[0]
        if action == "empty":
            return contents.empty(self.store)
        return contents.format_listing(self.store, self._shown_from(folder), _MAX_LISTED)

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
        """The turns that /undo can take back, and the undos that /redo can. Both are oldest first."""
        self._finish_all()
        if os.path.basename(conversation) == conversation:
            format1.take_in(self.store, self._conversations / conversation / "undo", conversation)
        ours = [each for each in self.store.journals() if each.header.conversation == conversation]
        reverted = {turn for each in ours for turn in each.header.reverts}
        left = [each for each in ours if each.turn not in reverted]
        undos = [each for each in left if each.header.reverts and not each.header.is_redo]
        return [each for each in left if each not in undos], undos

    def _revert(self, journal: Journal, folder: str, is_redo: bool) -> tuple[str, bool]:
        title = journal.header.title.removeprefix("/undo of ")
        header = TurnHeader(
            title if is_redo else f"/undo of {title}", journal.header.conversation, [journal.turn], is_redo
        )
        records = _changes(journal)
        repositories = {top for top in {_repository(each.path) for each in records} if top and os.path.lexists(top)}
        own = self._write(header)
        reverter = Reverter(self.store, Recorder(self.store, own))
        reverter.revert([each for each in records if _repository(each.path) not in repositories])
        shown = self._shown_from(folder)
        lines = report(reverter, shown)
        lines += [f"Left alone {shown(top)}: use git for that." for top in sorted(repositories)]
        has_changed = bool(reverter.reverted or reverter.moved_back)
        if reverter.has_failed and not has_changed and not any(each.kept for each in own.records()):
            self.store.delete(own)  # so that it can be tried again
            raise ConfigError("\n".join([f"Nothing of {title} was taken back.", *lines]))
        self._has_kept = True
        if not has_changed:
            opening = f"Nothing of {title} is left to {'redo' if is_redo else 'take back'}."
        else:
            opening = f"Redid {title}." if is_redo else f"Took back {title}. /redo reverses this."
        return "\n".join([opening, *lines, *filter(None, [journal.header.note])]), has_changed

    def _write(self, header: TurnHeader) -> Journal:
        journal = self.store.start_turn(header)
        try:
            journal.write()
        except OSError as error:
            raise ConfigError(
                f"Nothing was taken back, since that could not be recorded: {cause(error)}. "
                "Make room in your home folder or in $OFA_SCRATCH."
            ) from None
        return journal

    def _shown_from(self, folder: str) -> Callable[[str], str]:
        return lambda path: _translated(path, self._sources).removeprefix(os.path.join(folder, ""))


def _changes(journal: Journal) -> list[Record]:
    return [record for record in journal.records() if not record.is_unchanged]


def _repository(path: str) -> str:
    above, name, _ = f"{path}/".partition("/.git/")
    return name and f"{above}/.git"


def _translated(path: str, folders: Mapping[str, str]) -> str:
    holder = max((folder for folder in folders if is_inside(path, folder)), key=len, default=None)
    return path if holder is None else folders[holder] + path[len(holder) :]


def _side(state: FileState | None, candidates: list[str], room: int) -> tuple[int, str | None] | None:
    """The text comes from the first candidate that still has it."""
    if state is None or state.kind == "folder":
        return None
    for path in candidates if state.kind != "other" and state.size <= min(room, _MAX_SIDE_BYTES) else ():
        with suppress(OSError):
            content = files.content_of(path, state)
            if b"\0" not in content and state.digest in ("", files.digest(content)):
                return state.mode, content.decode(errors="surrogateescape")
    return state.mode, None
