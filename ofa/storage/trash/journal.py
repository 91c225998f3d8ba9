"""The stored record of a turn. It is a file of JSON Lines that is only ever appended to."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ofa.common.atomic_write import write_all
from ofa.common.errors import ConfigError, suppress
from ofa.storage.trash.files import FileState

log = logging.getLogger(__name__)

FORMAT = 2
# A record's scope is what a system call can change: the file's permissions, its length, its content, or which file
# the name refers to. They are ordered from least to most, and each covers those before it.
MODE, LENGTH, CONTENT, NAME = range(4)


class Record(NamedTuple):
    """What became of one path in one step. A step is an edit, or a command or part of one.

    The fields' names are part of the stored format.
    """

    step: int
    path: str
    before: FileState | None = None  # None if nothing was there
    after: FileState | None = None
    scope: int = NAME
    kept: str = ""  # the old file, in the trash
    disk_bytes: int = 0  # the size of the kept file
    moved_to: str = ""
    is_open: bool = False  # true while `after` is unknown, which lasts if ofa is killed
    is_unchanged: bool = False

    def as_line(self) -> str:
        defaults = self._field_defaults
        return json.dumps({key: value for key, value in zip(self._fields, self) if value != defaults.get(key)})

    @property
    def is_folder_move(self) -> bool:
        return bool(self.moved_to and self.before and self.before.kind == "folder")


class TurnHeader(NamedTuple):
    """The first line of a journal. The fields' names are part of the stored format."""

    title: str
    conversation: str = ""  # empty for what /undo does not revert
    reverts: Sequence[str] = ()  # the turns that this one reverted
    is_redo: bool = False
    note: str = ""


class Journal:
    """One turn's records. Each write goes to the first folder that has room, so a turn can have a file in each."""

    def __init__(self, folders: Sequence[str], turn: str, header: TurnHeader | None = None) -> None:
        self.turn = turn
        self.files = [f"{folder}/{turn}.jsonl" for folder in folders]
        self._header = header

    def write(self, records: Iterable[Record] = (), durable: bool = False) -> None:
        """Append records, after the header if the file is new. With `durable`, they also survive a crash."""
        # Each line begins with a line break, so one that was cut short spoils no other.
        text = "".join(f"\n{record.as_line()}" for record in records)
        for file in self.files:
            try:
                return self._append(file, text, durable)
            except OSError:
                if file == self.files[-1]:
                    raise
                log.debug("Cannot append to %s", file, exc_info=True)
        return None

    def _append(self, file: str, text: str, durable: bool) -> None:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        try:
            descriptor = os.open(file, flags, 0o600)
        except FileNotFoundError:
            make_private_folders(os.path.dirname(file))
            descriptor = os.open(file, flags, 0o600)
        try:
            is_new = not os.fstat(descriptor).st_size
            if is_new:
                text = json.dumps({"format": FORMAT, **self.header._asdict()}) + text
            try:
                write_all(descriptor, text.encode())
            except OSError:
                if is_new:
                    os.unlink(file)
                raise
            if durable:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)

    @property
    def header(self) -> TurnHeader:
        for file in self.files:
            with suppress(OSError, ValueError, LookupError, TypeError):
                if self._header is None:
                    with open(file, "rb") as lines:
                        fields = json.loads(lines.readline())
                    if fields["format"] != FORMAT:
                        raise ConfigError(f"A newer version of ofa wrote {file}. Use that version.")
                    self._header = TurnHeader(*(fields[name] for name in TurnHeader._fields))
        return self._header or TurnHeader("a turn whose record is damaged")

    @property
    def modified(self) -> float:
        times = []
        for file in self.files:
            with suppress(OSError):
                times.append(os.stat(file).st_mtime)
        return max(times, default=int(self.turn) / 1e9)

    def records(self) -> list[Record]:
        """Return the records, oldest first. A later line for the same step and path replaces an earlier one."""
        latest: dict[tuple[int, str], Record] = {}
        for file in self.files:
            with suppress(FileNotFoundError, NotADirectoryError), open(file, "rb") as lines:
                for record in filter(None, map(_parse_record, lines)):
                    earlier = latest.get(record[:2])
                    if earlier is None or earlier.is_open or not record.is_open:
                        latest[record[:2]] = record
        return sorted(latest.values(), key=lambda record: record.step)

    def delete(self) -> None:
        for file in self.files:
            with suppress(FileNotFoundError, NotADirectoryError):
                os.unlink(file)


def make_private_folders(folder: str) -> None:
    """Create a folder and any missing parents, each for its owner alone."""
    if not os.path.isdir(folder):
        make_private_folders(os.path.dirname(folder))
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)


def _parse_record(line: bytes) -> Record | None:
    """Return the line's record, or None for the header and for a line that a crash or a full disk cut short."""
    try:
        fields: dict[str, Any] = json.loads(line)
        states = {side: FileState(*fields[side]) for side in ("before", "after") if fields.get(side)}
        return Record(**{**fields, **states})
    except (ValueError, TypeError, AttributeError):
        return None
