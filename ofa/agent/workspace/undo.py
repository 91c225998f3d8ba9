"""The agent's client for the record of each turn's changes, which ofa/storage/trash keeps outside its container."""

from __future__ import annotations

import contextlib
import os
import stat
import textwrap
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ofa.agent import events
from ofa.agent.workspace.changes import Version, diff_lines, file_stamps
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.walk import GENERATED_FOLDERS

MAX_EDIT_BYTES = 5 << 20
_TITLE_CHARS = 60
CallHistory = Callable[..., Any]  # takes the name of a method of UndoHistory, and its arguments


class UndoClient:
    """Records edits and commands so that they can be undone, and serves /diff, /undo, /redo and /trash."""

    def __init__(
        self,
        workspace: Workspace,
        call_history: CallHistory,
        conversation_id: Callable[[], str],
        emit: events.Emit,
        covers_commands: bool = True,
    ) -> None:
        self._workspace = workspace
        self._call = call_history
        self._conversation_id = conversation_id
        self._emit = emit
        self.covers_commands = covers_commands
        self._has_turn = False
        self._changed: list[Path] = []

    def take_changed_paths(self) -> list[Path]:
        """Return what edits and the model's commands have created, changed or deleted since the last call."""
        changed, self._changed = self._changed, []
        return list(dict.fromkeys(changed))

    def start_turn(self, user_message: str = "") -> None:
        self._call("start_turn", self._conversation_id(), _title(user_message))
        self._has_turn = True

    def version(self, path: Path) -> Version | None:
        """Return the file's current version, or None if it does not exist."""
        content = self._workspace.read_bytes(path, MAX_EDIT_BYTES)
        return None if content is None else Version(content, stat.S_IMODE(os.lstat(path).st_mode))

    def write(self, path: Path, before: Version | None, content: bytes) -> None:
        """Create or overwrite a file, as a change that can be undone."""
        self._ensure_turn()
        try:
            self._call("begin_edit", str(path))
            if before:
                self._workspace.overwrite(path, before.content, content)
            else:
                self._workspace.create(path, content)
            self._changed.append(path)
        finally:
            self._warn_if_unrecorded(self._call("end"))

    @contextlib.contextmanager
    def recording_command(self, user_command: str = "") -> Iterator[int]:
        """Record what a command changes, and yield the mark that identifies its processes.

        A command that the user typed is not part of the model's turn.
        """
        if not user_command:
            self._ensure_turn()
        mark = time.time_ns()
        self._call("begin_command", mark, user_command and _title(f"$ {user_command}"))
        before = {} if self.covers_commands else file_stamps(self._workspace)
        try:
            yield mark
        finally:
            report = self._call("end", mark)
            self._warn_if_unrecorded(report)
            after = {} if self.covers_commands else file_stamps(self._workspace)
            changed = [*map(Path, report["changed"]), *sorted({path for path, _ in before.items() ^ after.items()})]
            if not user_command:
                self._changed += [path for path in changed if not self._is_generated(path)]

    def undo(self) -> tuple[str, bool]:
        """Undo the last turn. Return the report, and whether any file changed."""
        report, has_changed = self._call("undo", self._conversation_id(), str(self._workspace.cwd))
        if not self.covers_commands:
            report += "\nWhat commands did is not on record, since this kernel cannot report it."
        return report, has_changed

    def redo(self) -> tuple[str, bool]:
        """Take back the last undo. Return the report, and whether any file changed."""
        report, has_changed = self._call("redo", self._conversation_id(), str(self._workspace.cwd))
        return report, has_changed

    def trash(self, action: str = "", path: str = "") -> str:
        """List the trash, or do the action "restore" or "empty", and return the report."""
        return str(self._call("trash", action, path, str(self._workspace.cwd)))

    def diff(self, turns_back: int = 1) -> str:
        turn, display_path = (
            self._call("turn_changes", self._conversation_id(), turns_back),
            self._workspace.display_path,
        )
        lines = [f"Moved {display_path(Path(old))} to {display_path(Path(new))}." for old, new in turn["moves"]]
        for path, before, after in turn["changes"]:
            if not self._is_generated(Path(path)):
                lines += _file_diff(display_path(Path(path)), before, after)
        return "\n".join(filter(None, [f"Changes of {turn['title']}:", *(lines or ["They cancel out."]), turn["note"]]))

    def _ensure_turn(self) -> None:
        if not self._has_turn:
            self.start_turn()

    def _warn_if_unrecorded(self, report: dict[str, Any]) -> None:
        if problem := report["problem"]:
            self._emit(events.Notice(f"This change cannot be undone: {problem}. Make room in $HOME or $OFA_SCRATCH."))

    def _is_generated(self, path: Path) -> bool:
        relative = str(path).removeprefix(str(self._workspace.start_folder))
        return any(part in GENERATED_FOLDERS for part in relative.split("/"))


def _title(user_message: str) -> str:
    words = " ".join(user_message[: 10 * _TITLE_CHARS].split())
    return f'"{textwrap.wrap(words, _TITLE_CHARS, max_lines=1, placeholder=" ...")[0]}"' if words else "the turn"


def _file_diff(name: str, before: tuple[int, str | None] | None, after: tuple[int, str | None] | None) -> list[str]:
    """Return one file's diff. Each side is a mode and a text, which is None if it cannot be shown."""
    old, new = (side[1] if side else "" for side in (before, after))
    if before == after and old is not None:
        return []
    lines = [f"--- {name if before else '/dev/null'}", f"+++ {name if after else '/dev/null'}"]
    if before and after and before[0] != after[0]:
        lines.append(f"mode {before[0]:o} -> {after[0]:o}")
    if old is None or new is None:
        return [*lines, "(binary, large, or changed since)"]
    return [*lines, *diff_lines(old.encode(errors="surrogateescape"), new.encode(errors="surrogateescape"))]
