"""What is remembered of a user: two text files, in the home folder, since scratch gets purged."""

from __future__ import annotations

import codecs
import contextlib
import fcntl
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from ofa.common.atomic_write import atomic_write
from ofa.common.errors import ConfigError, cause, suppress
from ofa.config.paths import Paths

PREFERENCES, LESSONS = "prefs", "lessons"
_LOCK_SECONDS = 10
MAX_BYTES = 16 << 10
_HEADER = "# ofa memory, format 1: one entry a line"


def memory_folder(paths: Paths) -> Path:
    return paths.user_config / "memory"


class Memory:
    def __init__(self, paths: Paths, kind: str) -> None:
        self.kind = kind
        self.file = memory_folder(paths) / f"{kind}.txt"
        self._dropped_off = paths.scratch / f".ofa_{kind}.txt"

    def entries(self) -> list[str]:
        """The newest that fit, should the file have been made longer by hand."""
        entries = _read_entries(self.file)
        size = _size(entries)
        while size > MAX_BYTES:
            size -= _size([entries.pop(0)])
        return entries

    def add(self, *texts: str) -> int:
        """How many were new. When they do not fit, none is added: which to give up is the user's choice."""
        with self._locked():
            known = _read_entries(self.file)
            merged = _distinct([*known, *texts])
            if _size(merged) > MAX_BYTES:
                raise ConfigError(
                    f"That would take {self.file} over {MAX_BYTES >> 10} KB. "
                    f"Shorten the file, or empty it with /forget {self.kind}."
                )
            self._write(merged)
        return len(merged) - len(known)

    def forget(self) -> None:
        with self._locked():
            self._write([])

    def import_from_scratch(self) -> str | None:
        """The entries of a file in scratch, which is then renamed so that /forget lasts. Says what was done."""
        if not self._dropped_off.is_file():
            return None
        try:
            added = self.add(*_read_entries(self._dropped_off))
        except ConfigError as error:
            return f"{self._dropped_off} was not taken into memory. {error}"
        with suppress(FileNotFoundError):  # another chat has just done the same
            self._dropped_off.replace(f"{self._dropped_off}.taken")
        return f"Took {added} new entries into memory from {self._dropped_off}, which now ends in .taken."

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self.file.with_name(".lock").open("w") as lock:
                _wait_for(lock)
                yield
        except OSError as error:
            raise ConfigError(f"Cannot write {self.file}: {cause(error)}. Check your home folder's quota.") from None

    def _write(self, entries: Sequence[str]) -> None:
        atomic_write(self.file, "\n".join([_HEADER, *entries, ""]).encode(errors="replace"), sync=True)


def _wait_for(lock: IO[str]) -> None:
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.01)
    raise ConfigError(f"A stopped ofa or a crashed node holds {lock.name}. Delete that file, and try again.")


def _read_entries(path: Path) -> list[str]:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Make it a text file of yours.") from None
    encoding = "utf-16" if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    return _distinct([line for line in content.decode(encoding, "replace").splitlines() if line != _HEADER])


def _distinct(texts: Sequence[str]) -> list[str]:
    """Each on one line. Case, spacing and a full stop do not make an entry new."""
    entries: dict[str, str] = {}
    for entry in (" ".join(text.split()) for text in texts):
        entries.setdefault(entry.casefold().rstrip(". "), entry)
    return [entry for key, entry in entries.items() if key]


def _size(entries: Sequence[str]) -> int:
    return sum(len(entry.encode(errors="replace")) + 1 for entry in entries)
