"""What each turn changed, on disk, for /diff and /undo."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ofa.agent import events
from ofa.agent.changes import Change, Version, Watcher, diff_lines
from ofa.agent.tools.base import ToolError
from ofa.agent.workspace import Workspace
from ofa.errors import ConfigError, cause

FORMAT = 1
MAX_TURNS = 50
MAX_EDIT_BYTES = 5 << 20
_UNDONE = "undone"  # the last turn that was taken back: its record has the only copy of what that removed


class Undo:
    """A folder for each turn that changed something, and in it a file for each edit or command."""

    def __init__(self, workspace: Workspace, project: Path | None, home: Callable[[], Path], emit: events.Emit) -> None:
        self._workspace = workspace
        self._watcher = Watcher(workspace, project) if project else None
        self._home = home
        self._emit = emit
        self._turn = ""
        self._gaps: list[str] = []  # of this turn
        self._changed: list[Path] = []
        self.start_turn()

    def take_changed(self) -> list[Path]:
        """The files that were written or removed since the last call."""
        changed, self._changed = self._changed, []
        return list(dict.fromkeys(changed))

    def start_turn(self) -> None:
        self._turn, self._gaps = str(time.time_ns()), []

    def version(self, path: Path) -> Version | None:
        content = self._workspace.content(path, MAX_EDIT_BYTES)
        return None if content is None else Version(content, stat.S_IMODE(os.lstat(path).st_mode))

    def write(self, path: Path, before: Version | None, content: bytes) -> None:
        self._workspace.replace(path, content)
        self._record([Change(path, before, Version(content, stat.S_IMODE(os.lstat(path).st_mode)))])

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Around a command alone, so that what the user edits while the model thinks stays theirs."""
        before = self._watcher.snapshot() if self._watcher else None
        try:
            yield
        finally:
            if self._watcher and before:
                changes, gaps = self._watcher.since(before)
                self._gaps = list(dict.fromkeys([*self._gaps, *gaps]))
                if changes or (gaps and (self._home() / self._turn).exists()):
                    self._record(changes)

    def diff(self, turns_back: int = 1) -> str:
        changes, gaps = self._read(self._turn_folder(turns_back))
        lines = []
        for path in dict.fromkeys(change.path for change in changes):
            of_file = [change for change in changes if change.path == path]
            before, after, name = of_file[0].before, of_file[-1].after, self._workspace.shown(path)
            if before != after:
                lines += [f"--- {name if before else '/dev/null'}", f"+++ {name if after else '/dev/null'}"]
                lines += (
                    [f"mode {before.mode:o} -> {after.mode:o}"]
                    if before and after and before.mode != after.mode
                    else []
                )
                lines += diff_lines(*(version.content if version else b"" for version in (before, after)))
        return "\n".join([*(lines or ["That turn's changes cancel out."]), *_not_covered(gaps)])

    def undo(self) -> str:
        """Take back the last turn that changed something, except in files that have changed again since."""
        folder = self._turn_folder(1)
        changes, gaps = self._read(folder)
        outcomes: dict[Path, str] = {}
        left_alone: set[Path] = set()
        for change in reversed(changes):
            if change.path in left_alone:
                continue
            name = self._workspace.shown(change.path)
            try:
                self._take_back(change)
                outcomes[change.path] = f"{'Restored' if change.before else 'Removed'} {name}."
            except ToolError as error:
                partly = "Partly restored" if change.path in outcomes else "Left alone"
                outcomes[change.path] = f"{partly} {name}: {error}"
                left_alone.add(change.path)
        shutil.rmtree(self._home() / _UNDONE, ignore_errors=True)
        (self._home() / _UNDONE).mkdir()
        folder.rename(self._home() / _UNDONE / folder.name)
        return "\n".join([*(outcomes[path] for path in sorted(outcomes)), *_not_covered(gaps)])

    def _take_back(self, change: Change) -> None:
        if self._workspace.resolve(str(change.path), writing=True) != change.path:
            raise ToolError("it has become a link.")
        if self.version(change.path) != change.after:
            raise ToolError("it has changed since.")
        if change.before:
            self._workspace.replace(change.path, *change.before)
        else:
            self._workspace.remove(change.path)

    def _turns(self) -> list[Path]:
        return sorted({record.parent for record in self._home().glob("*/*.json")})

    def _turn_folder(self, turns_back: int) -> Path:
        turns = self._turns()
        if not turns:
            raise ConfigError(
                " ".join(["No turn of this conversation has a change on record.", *_not_covered(self._gaps)])
            )
        if turns_back > len(turns):
            raise ConfigError(f"Only {len(turns)} turns have changes on record. Give a number up to that.")
        return turns[-turns_back]

    def _record(self, changes: Sequence[Change]) -> None:
        self._changed += [change.path for change in changes]
        record = {"format": FORMAT, "changes": list(map(_as_json, changes)), "gaps": self._gaps}
        folder = self._home() / self._turn
        draft = folder / f"{time.time_ns()}.new"
        try:
            if not folder.exists():
                for old in self._turns()[: 1 - MAX_TURNS]:
                    shutil.rmtree(old)
                folder.mkdir(mode=0o700, parents=True)
            draft.touch(mode=0o600)
            draft.write_text(json.dumps(record))
            draft.replace(draft.with_suffix(".json"))
        except OSError as error:
            self._emit(events.Notice(f"This change cannot be undone: {cause(error)}. Check $OFA_SCRATCH."))

    def _read(self, folder: Path) -> tuple[list[Change], list[str]]:
        try:
            records = [json.loads(file.read_text()) for file in sorted(folder.glob("*.json"))]
            if any(record["format"] != FORMAT for record in records):
                raise ValueError("another version of ofa wrote it")
            return [_from_json(change) for record in records for change in record["changes"]], records[-1]["gaps"]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise ConfigError(f"The record of that turn cannot be used ({error}). Restore its files by hand.") from None


def _not_covered(gaps: Sequence[str]) -> list[str]:
    return [f"Not covered. {' '.join(gaps)}"] if gaps else []


def _as_json(change: Change) -> dict[str, Any]:
    before, after = (each and [each.content.decode(errors="surrogateescape"), each.mode] for each in change[1:])
    return {"path": str(change.path), "before": before, "after": after}


def _from_json(entry: dict[str, Any]) -> Change:
    sides = (entry["before"], entry["after"])
    before, after = (each and Version(each[0].encode(errors="surrogateescape"), each[1]) for each in sides)
    return Change(Path(entry["path"]), before, after)
