"""What ofa remembers about a user. It is two text files in the home folder, since scratch gets purged."""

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
    """One memory file, of PREFERENCES or of LESSONS, with one entry on each line."""

    def __init__(self, paths: Paths, kind: str) -> None:
        self.kind = kind
        self.file = memory_folder(paths) / f"{kind}.txt"
        self._scratch_file = paths.scratch / f".ofa_{kind}.txt"

    def entries(self) -> list[str]:
        """Return the entries. If the file was edited to exceed MAX_BYTES, return the newest that fit."""
        entries = _read_entries(self.file)
        size = _size(entries)
        while size > MAX_BYTES:
            size -= _size([entries.pop(0)])
        return entries

    def add(self, *texts: str) -> int:
        """Add entries, and return how many were new.

        If they do not all fit, add none, since the user should choose what to give up.
        """
        with self._locked():
            known = _read_entries(self.file)
            merged = _deduplicate([*known, *texts])
            if _size(merged) > MAX_BYTES:
                raise ConfigError(
                    f"That would take {self.file} over {MAX_BYTES >> 10} KB. "
                    f"Shorten the file, or empty it with /forget {self.kind}."
                )
            self._write(merged)
        return len(merged) - len(known)

    def forget(self) -> None:
        """Remove every entry."""
        with self._locked():
            self._write([])

    def import_from_scratch(self) -> str | None:
        """Add the entries of .ofa_KIND.txt in scratch, and return a message for the user if that file exists.

        The file is then renamed, so that its entries do not come back after /forget.
        """
        if not self._scratch_file.is_file():
            return None
        try:
            added = self.add(*_read_entries(self._scratch_file))
        except ConfigError as error:
            return f"{self._scratch_file} was not taken into memory. {error}"
        with suppress(FileNotFoundError):  # Another chat has just done the same.
            self._scratch_file.replace(f"{self._scratch_file}.taken")
        return f"Took {added} new entries into memory from {self._scratch_file}, which now ends in .taken."

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self.file.with_name(".lock").open("w") as lock:
                _acquire_lock(lock)
                yield
        except OSError as error:
            raise ConfigError(f"Cannot write {self.file}: {cause(error)}. Check your home folder's quota.") from None

    def _write(self, entries: Sequence[str]) -> None:
        atomic_write(self.file, "\n".join([_HEADER, *entries, ""]).encode(errors="replace"), sync=True)


def _acquire_lock(lock: IO[str]) -> None:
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
    return _deduplicate([line for line in content.decode(encoding, "replace").splitlines() if line != _HEADER])


def _deduplicate(texts: Sequence[str]) -> list[str]:
    """Put each text on one line, and drop repeats. Case, spacing and a full stop do not make an entry new."""
    entries: dict[str, str] = {}
    for entry in (" ".join(text.split()) for text in texts):
        entries.setdefault(entry.casefold().rstrip(". "), entry)
    return [entry for key, entry in entries.items() if key]


def _size(entries: Sequence[str]) -> int:
    return sum(len(entry.encode(errors="replace")) + 1 for entry in entries)
