"""Where a project's trash is, how a file gets into it, and its limits of age and size."""

from __future__ import annotations

import contextlib
import errno
import itertools
import logging
import os
import stat
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ofa.common.errors import OfaError, cause, suppress
from ofa.config.paths import TRASH_PREFIX, Paths, trash_name
from ofa.config.settings import TrashSettings
from ofa.storage.trash import files
from ofa.storage.trash.files import SMALL_BYTES, is_inside, open_pinned, pin_path, status_of
from ofa.storage.trash.journal import Journal, TurnHeader, make_private_folders

log = logging.getLogger(__name__)

_DAY_SECONDS = 86400
_BYTES_IN_A_GB = 10**9


class CannotKeepError(OfaError):
    """A file cannot be put in the trash. The message is a clause that says why."""


class Trash:
    """One project's trash: the journals of its turns, and the old files that they refer to.

    `roots` are private to the user and out of every workbench's reach. A "place" is the project's folder in one of
    them. `folders` are the writable binds. A hard link cannot leave its file system, so a bind on another one gets a
    "side place", beside it or inside it.
    """

    def __init__(
        self,
        roots: Sequence[Path],
        key: str,
        folders: Sequence[Path],
        settings: TrashSettings,
        protected: Sequence[Path] = (),
        has_side_places: bool = True,
    ) -> None:
        self._has_side_places = has_side_places
        self._roots = list(map(str, roots))
        self._key = key
        self._own_places = [f"{root}/{key}" for root in self._roots]
        self._writable_folders = list(map(str, folders))
        self._protected = list(map(str, protected))
        self._settings = settings
        self._counter = itertools.count()
        self._usage: tuple[str, int] = ("", 0)  # in which turn the bytes were counted, and how many

    def start_turn(self, header: TurnHeader) -> Journal:
        """Return the journal of a new turn, which is named by the present time."""
        return self.journal(str(time.time_ns()), header)

    def journal(self, turn: str, header: TurnHeader | None = None) -> Journal:
        return Journal(self._own_places, turn, header)

    def journals(self) -> list[Journal]:
        """Return the journals of all turns, oldest first."""
        turns = {name.removesuffix(".jsonl") for place in self._own_places for name in _names_in(place)}
        return [self.journal(turn) for turn in sorted(filter(str.isdecimal, turns), key=int)]

    def may_write(self, path: str) -> bool:
        """Return whether an undo or a restore may change this path."""
        is_protected = self.contains(path) or any(is_inside(path, folder) for folder in self._protected)
        return self.is_in_writable_folder(path) and not is_protected

    def is_in_writable_folder(self, path: str) -> bool:
        return any(is_inside(path, folder) for folder in self._writable_folders)

    def contains(self, path: str) -> bool:
        """Return whether the path is inside any trash, of this project or another."""
        return f"/{TRASH_PREFIX}" in path or any(is_inside(path, root) for root in self._roots)

    def is_mount_point(self, path: str) -> bool:
        """Return whether the path is itself one of the writable binds."""
        return path in self._writable_folders

    def link(self, turn: str, path: str, status: os.stat_result, skip_size_check: bool = False) -> str:
        """Keep the file itself by a hard link, or else copy it, and return its path in the trash.

        A link takes no more room, so one command may overshoot the size limit.
        """
        if not skip_size_check and files.disk_bytes(status) > SMALL_BYTES:
            self._require_room(turn, 0)
        for place in self._places_on_same_device(path, status):
            with suppress(OSError), pin_path(path) as source, self._new_entry(place, turn) as (kept, name):
                os.link(source, name, follow_symlinks=False)
                self._add_to_usage(status)
                return kept
        return self.copy(turn, path, status)

    def copy(self, turn: str, path: str, status: os.stat_result, durable: bool = False) -> str:
        """Keep a copy of the file in the first place that takes it, and return its path in the trash."""
        size = files.disk_bytes(status)
        if size > SMALL_BYTES:
            self._require_room(turn, size)
        may_copy = size <= self.max_copy_bytes
        same_device = self._places_on_same_device(path, status)
        # Homes have small quotas, so home comes last unless the file is there already.
        own = self._own_places if self._own_places[0] in same_device else self._own_places[::-1]
        reason = f"a copy would take {format_size(size)}, and trash.max_copy_gb is {self._settings.max_copy_gb:g}"
        for place in dict.fromkeys([*own, *same_device] if may_copy else same_device):
            try:
                with self._new_entry(place, turn) as (kept, name):
                    _copy(path, status, name, may_copy, durable)
                self._add_to_usage(status)
                return kept
            except OSError as error:
                log.debug("Cannot copy a file to %s", place, exc_info=True)
                reason = cause(error) if may_copy else reason
        raise CannotKeepError(reason)

    def add(self, turn: str, content: bytes) -> str:
        """Keep content that no file holds, and return its path in the trash."""
        with self._new_entry(self._own_places[-1], turn) as (kept, name), open(name, "xb") as file:
            file.write(content)
        return kept

    def discard(self, kept: str) -> None:
        """Delete one kept or temporary file, if that is possible."""
        with suppress(OSError), pin_path(kept) as name:
            os.unlink(name)

    def delete(self, journal: Journal) -> None:
        """Delete a turn's journal and all of its kept files."""
        folders = {os.path.dirname(record.kept) for record in journal.records() if record.kept}
        side_places = [side for folder in self._writable_folders for side in self._side_places(folder)]
        journal.delete()
        for folder in folders | {f"{place}/{journal.turn}" for place in (*self._own_places, *side_places)}:
            with suppress(OSError), pin_path(f"{folder}/") as inside:
                for name in os.listdir(inside):
                    os.unlink(inside + name)
            _remove_if_empty(folder)

    def empty(self) -> None:
        for journal in self.journals():
            self.delete(journal)
        self._usage = ("", 0)

    def expire_by_age(self) -> None:
        """Delete the turns that are too old. Do so in every project, since one may never be opened again."""
        oldest = time.time() - self._settings.days * _DAY_SECONDS
        for key in {name for root in self._roots for name in _names_in(root)}:
            folders = self._writable_folders if key == self._key else []
            trash = Trash(list(map(Path, self._roots)), key, list(map(Path, folders)), self._settings)
            for journal in trash.journals():
                if int(journal.turn) / 1e9 < oldest and journal.modified < oldest:
                    trash.delete(journal)

    def expire_by_size(self, needed: int = 0) -> int:
        """Delete the oldest turns until `needed` more bytes fit, but none of the last day. Return the bytes in use."""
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

    def _add_to_usage(self, status: os.stat_result) -> None:
        self._usage = (self._usage[0], self._usage[1] + files.disk_bytes(status))

    def _require_room(self, turn: str, needed: int) -> None:
        if self._usage[0] != turn or self._usage[1] + needed > self.max_bytes:
            self._usage = (turn, self.expire_by_size(needed))
        if self._usage[1] + needed > self.max_bytes:
            raise CannotKeepError(
                f"the trash holds {format_size(self._usage[1])} of the last day, and trash.max_gb is "
                f"{self._settings.max_gb:g}. `ofa trash empty` makes room"
            )

    def _places_on_same_device(self, path: str, status: os.stat_result) -> list[str]:
        """Return the places on the file's own file system, which a hard link cannot leave."""
        containing = [folder for folder in self._writable_folders if is_inside(path, folder)]
        side_places = [side for folder in containing for side in self._side_places(folder)]
        return [place for place in (*self._own_places, *side_places) if _device_of(place) == status.st_dev]

    def _side_places(self, folder: str) -> list[str]:
        """Return the place beside a bound folder, and as a second choice the one inside it."""
        parents = (os.path.dirname(folder), folder) if self._has_side_places else ()
        return [os.path.join(parent, trash_name(), self._key) for parent in parents]

    @contextlib.contextmanager
    def _new_entry(self, place: str, turn: str) -> Iterator[tuple[str, str]]:
        """Yield a new path in the trash, and a pinned name for it."""
        folder = f"{place}/{turn}"
        if status_of(folder) is None:
            if place in self._own_places:
                make_private_folders(folder)
            else:
                _make_side_folders(folder)
        kept = f"{folder}/{os.getpid()}-{next(self._counter)}"
        with pin_path(kept) as name:
            try:
                yield kept, name
            except OSError:
                self.discard(kept)
                _remove_if_empty(folder)
                raise


def trash_roots(paths: Paths) -> list[Path]:
    """Return the user's two trash folders. The one at home comes first, since sites purge scratch."""
    return [Path(os.path.realpath(folder / "trash")) for folder in (paths.conversations.parent, paths.state)]


def format_size(size: float) -> str:
    """Return a number of bytes as text, such as "3.07 MB"."""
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
    with open_pinned(path) as source, open(name, "xb") as target:
        file_system, size = os.fstatvfs(target.fileno()), files.disk_bytes(status)
        has_room = (
            size <= SMALL_BYTES or file_system.f_bavail * file_system.f_frsize >= 2 * size
        )  # The command needs room too.
        if may_copy and has_room:
            files.copy_content(source, target.fileno())
        elif not files.clone(source, target.fileno()):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        files.copy_attributes(source, target.fileno())
        if durable:
            os.fsync(target.fileno())


def _make_side_folders(folder: str) -> None:
    place = os.path.dirname(folder)
    root = os.path.dirname(place)
    for path in (root, place, folder):
        with pin_path(path) as name:
            with suppress(FileExistsError):
                os.mkdir(name, 0o700)
            status = os.lstat(name)
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise PermissionError(errno.EACCES, f"{path} is not a private folder of yours")
    with suppress(FileExistsError), pin_path(f"{root}/.gitignore") as name, open(name, "x") as file:
        file.write("*\n")


def _remove_if_empty(folder: str) -> None:
    """Remove a turn's folder if it is empty, and with the last of them a trash beside or inside the project."""
    place = os.path.dirname(folder)
    root = os.path.dirname(place)
    for path in (folder, place):
        with suppress(OSError), pin_path(path) as name:
            os.rmdir(name)
    with suppress(OSError), pin_path(f"{root}/.gitignore") as ignore, pin_path(root) as name:
        if os.listdir(os.path.dirname(ignore)) == [".gitignore"]:
            os.unlink(ignore)
            os.rmdir(name)


def _size_of(journal: Journal) -> int:
    """Return the bytes that a turn keeps. A restored file has left the trash, so check that a large one exists."""
    kept = (record for record in journal.records() if record.kept)
    return sum(record.disk_bytes for record in kept if record.disk_bytes <= SMALL_BYTES or os.path.lexists(record.kept))


def _device_of(path: str) -> int:
    """Return the device of the path, or of the nearest folder above it that exists."""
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
