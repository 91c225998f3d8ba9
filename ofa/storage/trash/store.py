"""Where a project's trash is, how a file gets into it, and its bounds."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import stat
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ofa.common.errors import OfaError, cause, suppress
from ofa.config.paths import TRASH_PREFIX, Paths, trash_name
from ofa.config.settings import TrashSettings
from ofa.storage.trash import files
from ofa.storage.trash.files import SMALL_BYTES, is_inside, opened, pinned, status_of
from ofa.storage.trash.journal import Journal, TurnHeader, make_private_folders

_DAY_SECONDS = 86400
_BYTES_IN_A_GB = 10**9


class CannotKeepError(OfaError):
    """The message is a clause that says why."""


class Trash:
    """`places` are private to the user and out of every workbench's reach. `folders` are the writable binds."""

    def __init__(
        self,
        places: Sequence[Path],
        key: str,
        folders: Sequence[Path],
        settings: TrashSettings,
        protected: Sequence[Path] = (),
        has_side_places: bool = True,
    ) -> None:
        self._has_side_places = has_side_places
        self._tops = list(map(str, places))
        self._key = key
        self._places = [f"{top}/{key}" for top in self._tops]
        self._folders = list(map(str, folders))
        self._protected = list(map(str, protected))
        self._settings = settings
        self._names = itertools.count()
        self._used: tuple[str, int] = ("", 0)  # in which turn the bytes were counted, and how many

    def start_turn(self, header: TurnHeader) -> Journal:
        return self.journal(str(time.time_ns()), header)

    def journal(self, turn: str, header: TurnHeader | None = None) -> Journal:
        return Journal(self._places, turn, header)

    def journals(self) -> list[Journal]:
        """Oldest first."""
        turns = {name.removesuffix(".jsonl") for place in self._places for name in _names_in(place)}
        return [self.journal(turn) for turn in sorted(filter(str.isdecimal, turns), key=int)]

    def may_write(self, path: str) -> bool:
        is_protected = self.contains(path) or any(is_inside(path, each) for each in self._protected)
        return self.is_in_writable_folder(path) and not is_protected

    def is_in_writable_folder(self, path: str) -> bool:
        return any(is_inside(path, folder) for folder in self._folders)

    def contains(self, path: str) -> bool:
        return f"/{TRASH_PREFIX}" in path or any(is_inside(path, top) for top in self._tops)

    def is_bind(self, path: str) -> bool:
        return path in self._folders

    def link(self, turn: str, path: str, status: os.stat_result, is_admitted: bool = False) -> str:
        """Keep the file itself. That takes no more room, so one command may overshoot the bound."""
        if not is_admitted and files.disk_bytes(status) > SMALL_BYTES:
            self._require_room(turn, 0)
        for place in self._places_beside(path, status):
            with suppress(OSError), pinned(path) as source, self._new_name(place, turn) as (kept, name):
                os.link(source, name, follow_symlinks=False)
                self._count(status)
                return kept
        return self.copy(turn, path, status)

    def copy(self, turn: str, path: str, status: os.stat_result, durable: bool = False) -> str:
        size = files.disk_bytes(status)
        if size > SMALL_BYTES:
            self._require_room(turn, size)
        may_copy = size <= self.max_copy_bytes
        beside = self._places_beside(path, status)
        # Homes have small quotas, so home comes last unless the file is there already.
        own = self._places if self._places[0] in beside else self._places[::-1]
        reason = f"a copy would take {format_size(size)}, and trash.max_copy_gb is {self._settings.max_copy_gb:g}"
        for place in dict.fromkeys([*own, *beside] if may_copy else beside):
            try:
                with self._new_name(place, turn) as (kept, name):
                    _copy(path, status, name, may_copy, durable)
                self._count(status)
                return kept
            except OSError as error:
                reason = cause(error) if may_copy else reason
        raise CannotKeepError(reason)

    def add(self, turn: str, content: bytes) -> str:
        """Keep content that no file holds."""
        with self._new_name(self._places[-1], turn) as (kept, name), open(name, "xb") as file:
            file.write(content)
        return kept

    def discard(self, kept: str) -> None:
        with suppress(OSError), pinned(kept) as name:
            os.unlink(name)

    def delete(self, journal: Journal) -> None:
        folders = {os.path.dirname(record.kept) for record in journal.records() if record.kept}
        sides = [side for folder in self._folders for side in self._side_places(folder)]
        journal.delete()
        for folder in folders | {f"{place}/{journal.turn}" for place in (*self._places, *sides)}:
            with suppress(OSError), pinned(f"{folder}/") as inside:
                for name in os.listdir(inside):
                    os.unlink(inside + name)
            _remove_if_empty(folder)

    def empty(self) -> None:
        for journal in self.journals():
            self.delete(journal)
        self._used = ("", 0)

    def expire_by_age(self) -> None:
        """In every project, since one may never be opened again."""
        oldest = time.time() - self._settings.days * _DAY_SECONDS
        for key in {name for top in self._tops for name in _names_in(top)}:
            folders = self._folders if key == self._key else []
            trash = Trash(list(map(Path, self._tops)), key, list(map(Path, folders)), self._settings)
            for journal in trash.journals():
                if int(journal.turn) / 1e9 < oldest and journal.modified < oldest:
                    trash.delete(journal)

    def expire_by_size(self, needed: int = 0) -> int:
        """Oldest first, but nothing of the last day. Returns the bytes still in use."""
        sizes = [(journal, _size_of(journal)) for journal in self.journals()]
        used = sum(size for _, size in sizes)
        for journal, size in sizes:
            if size and used + needed > self.max_bytes and journal.modified < time.time() - _DAY_SECONDS:
                self.delete(journal)
                used -= size
        return used

    @property
    def max_bytes(self) -> float:
        return self._settings.max_gb * _BYTES_IN_A_GB

    @property
    def max_copy_bytes(self) -> float:
        return max(self._settings.max_copy_gb * _BYTES_IN_A_GB, SMALL_BYTES)

    def _count(self, status: os.stat_result) -> None:
        self._used = (self._used[0], self._used[1] + files.disk_bytes(status))

    def _require_room(self, turn: str, needed: int) -> None:
        if self._used[0] != turn or self._used[1] + needed > self.max_bytes:
            self._used = (turn, self.expire_by_size(needed))
        if self._used[1] + needed > self.max_bytes:
            raise CannotKeepError(
                f"the trash holds {format_size(self._used[1])} of the last day, and trash.max_gb is "
                f"{self._settings.max_gb:g}. `ofa trash empty` makes room"
            )

    def _places_beside(self, path: str, status: os.stat_result) -> list[str]:
        """Those on the file's own file system, which a link cannot leave."""
        holders = [folder for folder in self._folders if is_inside(path, folder)]
        sides = [side for folder in holders for side in self._side_places(folder)]
        return [place for place in (*self._places, *sides) if _device_of(place) == status.st_dev]

    def _side_places(self, folder: str) -> list[str]:
        """Beside a bound folder, or failing that inside it."""
        tops = (os.path.dirname(folder), folder) if self._has_side_places else ()
        return [os.path.join(top, trash_name(), self._key) for top in tops]

    @contextlib.contextmanager
    def _new_name(self, place: str, turn: str) -> Iterator[tuple[str, str]]:
        """Yield a new path in the trash, and a pinned name for it."""
        folder = f"{place}/{turn}"
        if status_of(folder) is None:
            if place in self._places:
                make_private_folders(folder)
            else:
                _make_side_folders(folder)
        kept = f"{folder}/{os.getpid()}-{next(self._names)}"
        with pinned(kept) as name:
            try:
                yield kept, name
            except OSError:
                self.discard(kept)
                _remove_if_empty(folder)
                raise


def trash_roots(paths: Paths) -> list[Path]:
    """Home comes first, since sites purge scratch."""
    return [Path(os.path.realpath(folder / "trash")) for folder in (paths.conversations.parent, paths.state)]


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def _copy(path: str, status: os.stat_result, name: str, may_copy: bool, durable: bool) -> None:
    if stat.S_ISLNK(status.st_mode):
        os.symlink(files.content_of(path, files.FileState.of(status)), os.fsencode(name))
        return
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    with opened(path) as source, open(name, "xb") as target:
        room, size = os.fstatvfs(target.fileno()), files.disk_bytes(status)
        has_room = size <= SMALL_BYTES or room.f_bavail * room.f_frsize >= 2 * size  # the command needs some too
        if may_copy and has_room:
            files.copy_content(source, target.fileno())
        elif not files.clone(source, target.fileno()):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        files.copy_attributes(source, target.fileno())
        if durable:
            os.fsync(target.fileno())


def _make_side_folders(folder: str) -> None:
    place = os.path.dirname(folder)
    top = os.path.dirname(place)
    for each in (top, place, folder):
        with pinned(each) as name:
            with suppress(FileExistsError):
                os.mkdir(name, 0o700)
            found = os.lstat(name)
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise PermissionError(errno.EACCES, f"{each} is not a private folder of yours")
    with suppress(FileExistsError), pinned(f"{top}/.gitignore") as name, open(name, "x") as file:
        file.write("*\n")


def _remove_if_empty(folder: str) -> None:
    """A turn's folder, and with the last of them a trash that is beside or in the project."""
    place = os.path.dirname(folder)
    top = os.path.dirname(place)
    for each in (folder, place):
        with suppress(OSError), pinned(each) as name:
            os.rmdir(name)
    with suppress(OSError), pinned(f"{top}/.gitignore") as ignore, pinned(top) as name:
        if os.listdir(os.path.dirname(ignore)) == [".gitignore"]:
            os.unlink(ignore)
            os.rmdir(name)


def _size_of(journal: Journal) -> int:
    """What was restored has left the trash, so a large file is looked for."""
    kept = (record for record in journal.records() if record.kept)
    return sum(each.disk_bytes for each in kept if each.disk_bytes <= SMALL_BYTES or os.path.lexists(each.kept))


def _device_of(path: str) -> int:
    """Of the nearest folder that exists."""
    while True:
        try:
            return os.lstat(path).st_dev
        except OSError:
            path = os.path.dirname(path)


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
