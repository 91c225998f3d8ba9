"""The agent's end of the record of each turn's changes, which is kept outside its container (ofa/trash)."""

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
from ofa.agent.workspace.changes import Version, diff_lines, stamps
from ofa.agent.workspace.files import Workspace
from ofa.agent.workspace.walk import GENERATED

MAX_EDIT_BYTES = 5 << 20
_TITLE_CHARS = 60
CallHistory = Callable[..., Any]  # given the name of a method of UndoHistory, and its arguments


class UndoClient:
    def __init__(
        self,
        workspace: Workspace,
        call_history: CallHistory,
        conversation: Callable[[], str],
        emit: events.Emit,
        covers_commands: bool = True,
    ) -> None:
        self._workspace = workspace
        self._call = call_history
        self._conversation = conversation
        self._emit = emit
        self.covers_commands = covers_commands
        self._has_turn = False
        self._changed: list[Path] = []

    def take_changed_paths(self) -> list[Path]:
        """What edits and the model's commands created, changed or deleted since the last call."""
        changed, self._changed = self._changed, []
        return list(dict.fromkeys(changed))

    def start_turn(self, typed: str = "") -> None:
        self._call("start_turn", self._conversation(), _title(typed))
        self._has_turn = True

    def version(self, path: Path) -> Version | None:
        content = self._workspace.read_bytes(path, MAX_EDIT_BYTES)
        return None if content is None else Version(content, stat.S_IMODE(os.lstat(path).st_mode))

    def write(self, path: Path, before: Version | None, content: bytes) -> None:
        self._require_turn()
        try:
            self._call("begin_edit", str(path))
            if before:
                self._workspace.overwrite(path, before.content, content)
            else:
                self._workspace.create(path, content)
            self._changed.append(path)
        finally:
            self._note_problem(self._call("end"))

    @contextlib.contextmanager
    def recording_command(self, user_command: str = "") -> Iterator[int]:
        """Yield the mark for a command's processes. The person's own command is no part of the model's turn."""
        if not user_command:
            self._require_turn()
        mark = time.time_ns()
        self._call("begin_command", mark, user_command and _title(f"$ {user_command}"))
        before = {} if self.covers_commands else stamps(self._workspace)
        try:
            yield mark
        finally:
            ending = self._call("end", mark)
            self._note_problem(ending)
            after = {} if self.covers_commands else stamps(self._workspace)
            changed = [*map(Path, ending["changed"]), *sorted({path for path, _ in before.items() ^ after.items()})]
            if not user_command:
                self._changed += [path for path in changed if not self._is_generated(path)]

    def undo(self) -> tuple[str, bool]:
        """Returns the report, and whether any file changed."""
        report, has_changed = self._call("undo", self._conversation(), str(self._workspace.cwd))
        caveat = "\nWhat commands did is not on record, since this kernel cannot report it."
        return report + caveat * (not self.covers_commands), has_changed

    def redo(self) -> tuple[str, bool]:
        report, has_changed = self._call("redo", self._conversation(), str(self._workspace.cwd))
        return report, has_changed

    def trash(self, action: str = "", path: str = "") -> str:
        return str(self._call("trash", action, path, str(self._workspace.cwd)))

    def diff(self, turns_back: int = 1) -> str:
        turn, shown = self._call("turn_changes", self._conversation(), turns_back), self._workspace.display_path
        lines = [f"Moved {shown(Path(old))} to {shown(Path(new))}." for old, new in turn["moves"]]
        for path, before, after in turn["changes"]:
            if not self._is_generated(Path(path)):
                lines += _file_diff(shown(Path(path)), before, after)
        return "\n".join(filter(None, [f"Changes of {turn['title']}:", *(lines or ["They cancel out."]), turn["note"]]))

    def _require_turn(self) -> None:
        if not self._has_turn:
            self.start_turn()

    def _note_problem(self, ending: dict[str, Any]) -> None:
        if problem := ending["problem"]:
            self._emit(events.Notice(f"This change cannot be undone: {problem}. Make room in $HOME or $OFA_SCRATCH."))

    def _is_generated(self, path: Path) -> bool:
        below = str(path).removeprefix(str(self._workspace.start_folder))
        return any(part in GENERATED for part in below.split("/"))


def _title(typed: str) -> str:
    words = " ".join(typed[: 10 * _TITLE_CHARS].split())
    return f'"{textwrap.wrap(words, _TITLE_CHARS, max_lines=1, placeholder=" ...")[0]}"' if words else "the turn"


def _file_diff(name: str, before: tuple[int, str | None] | None, after: tuple[int, str | None] | None) -> list[str]:
    """A side is a mode and a text, which is None where it cannot be shown."""
    old, new = (side[1] if side else "" for side in (before, after))
    if before == after and old is not None:
        return []
    lines = [f"--- {name if before else '/dev/null'}", f"+++ {name if after else '/dev/null'}"]
    if before and after and before[0] != after[0]:
        lines.append(f"mode {before[0]:o} -> {after[0]:o}")
    if old is None or new is None:
        return [*lines, "(binary, large, or changed since)"]
    return [*lines, *diff_lines(old.encode(errors="surrogateescape"), new.encode(errors="surrogateescape"))]
