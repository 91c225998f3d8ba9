"""Told what a command is about to do to a path, keep what that would destroy.

A call can fail after it was announced, or still be under way. So each record holds a path's state before and
after, and nothing leaves the trash until the command's last process has ended.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Callable

from ofa.common.errors import cause, suppress
from ofa.storage.trash import files
from ofa.storage.trash.files import SMALL_BYTES, FileState, opened, pinned, state_of, status_of
from ofa.storage.trash.journal import CONTENT, LENGTH, MODE, NAME, Journal, Record
from ofa.storage.trash.store import CannotKeepError, Trash

# For so long, a file that the command made is its own temporary one. Later, a job or a person may have added to it.
_TEMPORARY_SECONDS = 5
_MAX_COPIED_BEFORE_EMPTYING = 64 << 20
_CLOCK_SLACK_NS = 2 * 10**9  # Lustre stamps files in whole seconds


class Recorder:
    def __init__(self, trash: Trash, journal: Journal, durable: bool = False) -> None:
        self._trash = trash
        self.journal = journal
        self._durable = durable
        self.may_lose: bool | None = None  # the person's answer, once something could not be kept
        self.is_running: Callable[[], bool] = lambda: False
        self.error: OSError | None = None  # why the record is not whole
        self._step = time.time_ns()
        self._open: dict[str, Record] = {}
        self._closed: list[Record] = []
        self._placed: dict[str, float] = {}  # when the command put there what is there now, in this step
        self._removed: set[str] = set()  # in this step
        self._created: dict[str, int | None] = {}  # in any step, with the inode once it is known
        self._has_large_links = False

    def create(self, path: str) -> None:
        if status_of(path) is None:
            self._open.setdefault(path, Record(self._step, path, is_open=True))
            self._note_placed(path)
            self._created[path] = None

    def change(self, path: str, scope: int, empties: bool = False) -> None:
        """The file stays, and its mode, its length or any of its content may change."""
        status = status_of(path)
        if status is None or not (stat.S_ISREG(status.st_mode) or (scope == MODE and stat.S_ISDIR(status.st_mode))):
            return
        if scope != MODE and not _may_write(path):
            return
        if scope == LENGTH and status.st_size <= SMALL_BYTES:
            scope = CONTENT
        if self._needs_keeping(path, status, scope) and not (empties and self._swap_for_empty(path, status)):
            self._keep(path, status, scope)

    def remove(self, path: str) -> str:
        """Returns where the file is kept."""
        status = status_of(path)
        if status is None or not _may_write(os.path.dirname(path)):
            return ""
        if self._needs_keeping(path, status, NAME):
            self._keep(path, status, NAME, is_removal=not stat.S_ISDIR(status.st_mode))
        if not stat.S_ISDIR(status.st_mode):  # removing a folder often fails, and is expected to
            self._note_removed(path)
        return self._open[path].kept

    def rename(self, source: str, target: str) -> None:
        moved, replaced = status_of(source), status_of(target)
        if moved is None or (replaced and os.path.samestat(moved, replaced)):
            return
        if replaced and stat.S_ISDIR(replaced.st_mode) != stat.S_ISDIR(moved.st_mode):
            return
        if stat.S_ISDIR(moved.st_mode):
            self._move_folder(source, target, moved, replaced)
            return
        if replaced:  # this can end the step, which must happen before the source is recorded in it
            self._needs_keeping(target, replaced, NAME)
        if self._needs_keeping(source, moved, NAME):
            self._keep(source, moved, NAME)
        self.receive(target)
        if self._is_own(source, moved):
            self._created[target] = moved.st_ino
        self._note_removed(source)

    def receive(self, path: str) -> None:
        """A file from elsewhere takes this name."""
        if (status := status_of(path)) and self._needs_keeping(path, status, NAME):
            self._keep(path, status, NAME)
        self._open.setdefault(path, Record(self._step, path, is_open=True))
        self._note_placed(path)
        self._created.pop(path, None)

    def end_step(self) -> None:
        settled = [self._with_after(record) for record in self._open.values()]
        # Temporary files come and go without a trace.
        settled = [record for record in settled if record.before or record.after or record.is_open]
        self._write([record for record in settled if record != self._open[record.path]])
        self._closed += settled
        self._step, self._open, self._placed, self._removed = time.time_ns(), {}, {}, set()

    def finish(self) -> list[Record]:
        """The records since the last call. It can be called again if a background process goes on."""
        self.end_step()
        records, self._closed = self._closed, []
        if any(record.kept or record.moved_to for record in records) and not self.is_running():
            self._discard_needless(records)
            moves = {each.before.inode: each for each in records if each.is_folder_move and each.before}
            remade = {each.path for each in records if each.before is None}  # a new folder can get the old one's inode
            failed = [
                each for inode, each in moves.items() if each.path not in remade and _inode_at(each.path) == inode
            ]
            self._write([each._replace(is_unchanged=True) for each in failed])
            return [each for each in records if each not in failed]
        return records

    def _is_own(self, path: str, status: os.stat_result) -> bool:
        return self._created.get(path, 0) in (None, status.st_ino) and status.st_nlink == 1

    def _note_placed(self, path: str) -> None:
        self._placed[path] = time.monotonic()
        self._removed.discard(path)

    def _note_removed(self, path: str) -> None:
        self._placed.pop(path, None)
        self._created.pop(path, None)
        self._removed.add(path)

    def _needs_keeping(self, path: str, status: os.stat_result, scope: int) -> bool:
        """Ends the step if the path has a record there that does not cover this."""
        record = self._open.get(path)
        if record is None:
            return True
        if path in self._placed:
            is_recent = time.monotonic() - self._placed[path] < _TEMPORARY_SECONDS
            # Under another name, such as one in the trash, its content must stay.
            is_covered = stat.S_ISDIR(status.st_mode) or (is_recent if scope == NAME else status.st_nlink == 1)
        else:
            is_same_file = record.before is not None and record.before.inode == status.st_ino
            is_covered = is_same_file and (scope == record.scope or scope < record.scope < NAME)
        if not is_covered:
            self.end_step()
        return not is_covered

    def _keep(self, path: str, status: os.stat_result, scope: int, is_removal: bool = False) -> None:
        if status.st_size > SMALL_BYTES and self._is_own(path, status):
            # A solver that rotates its checkpoints would otherwise fill the disk.
            self._open[path] = Record(self._step, path, is_open=True)
            self._note_placed(path)
            return
        record = Record(self._step, path, FileState.of(status), scope=scope, is_open=not is_removal)
        has_content = scope >= CONTENT and not stat.S_ISDIR(status.st_mode)
        try:
            if has_content:
                record = record._replace(kept=self._put_in_trash(path, status, scope))
                record = record._replace(disk_bytes=files.disk_bytes(status))
            self.journal.write([record], self._durable)
        except (CannotKeepError, OSError) as error:
            if record.kept:
                self._trash.discard(record.kept)
            is_precious = has_content and status.st_size and not self._is_own(path, status)
            if is_precious and not self.may_lose:
                raise CannotKeepError(cause(error) if isinstance(error, OSError) else str(error)) from None
            record = record._replace(kept="", disk_bytes=0, is_open=True)
        self._open[path] = record

    def _put_in_trash(self, path: str, status: os.stat_result, scope: int) -> str:
        if scope == CONTENT:
            return self._trash.copy(self.journal.turn, path, status, self._durable)
        kept = self._trash.link(self.journal.turn, path, status, is_admitted=self._has_large_links)
        self._has_large_links |= files.disk_bytes(status) > SMALL_BYTES
        return kept

    def _swap_for_empty(self, path: str, status: os.stat_result) -> bool:
        """In place of copying a large file that is about to be emptied, keep it and give its name to a new one."""
        is_large = files.disk_bytes(status) > min(_MAX_COPIED_BEFORE_EMPTYING, self._trash.max_copy_bytes)
        is_only_ours = status.st_nlink == 1 and status.st_uid == os.getuid() and not self._trash.is_bind(path)
        if not (is_large and is_only_ours and _may_write(os.path.dirname(path))) or files.is_open_for_writing(path):
            return False
        self._keep(path, status, NAME)
        if not self._open[path].kept:  # it is the command's own, or the person has let it go
            return True
        draft = files.draft_beside(path)
        try:
            with opened(path) as old, opened(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as new:
                files.copy_attributes(old, new)
                os.fchmod(new, stat.S_IMODE(status.st_mode))
            files.rename(draft, path)
        except OSError:
            self._trash.discard(draft)
            raise
        self._note_placed(path)
        return True

    def _move_folder(self, source: str, target: str, moved: os.stat_result, replaced: os.stat_result | None) -> None:
        """A step of its own, since it changes what the paths below both names mean."""
        if replaced:
            with pinned(f"{target}/") as inside, os.scandir(inside) as entries:
                if next(entries, None):
                    return
        self.end_step()
        self._created.clear()
        after = FileState.of(replaced) if replaced else None  # the empty folder that gives way
        record = Record(self._step, source, FileState.of(moved), after, moved_to=target)
        self._write([record])
        self._closed.append(record)
        self._step = time.time_ns()

    def _with_after(self, record: Record) -> Record:
        before = record.before
        try:
            after = state_of(record.path, with_digest=record.scope != MODE)
        except OSError:  # the command has locked its folder
            return record._replace(is_open=True)
        if record.path in self._removed and after and not (before and before.inode == after.inode):
            after = None  # someone else has made it anew, such as a job
        return record._replace(after=after, is_open=False, is_unchanged=_is_unchanged(record, after))

    def _discard_needless(self, records: list[Record]) -> None:
        """What the command only moved, or opened and left as it was."""
        places = {(each.step, each.after.inode): each.path for each in records if each.after and each.scope == NAME}
        needless = []
        for record in records:
            if not (record.kept and record.before):
                continue
            place = places.get((record.step, record.before.inode), "") if record.scope == NAME else ""
            with suppress(OSError):
                if record.scope == CONTENT:
                    is_needless = record.is_unchanged and _is_unchanged(record, state_of(record.path, True))
                else:
                    now, kept = status_of(place or record.path), status_of(record.kept)
                    is_needless = bool(place and now and kept and os.path.samestat(now, kept))
                if is_needless:
                    needless.append(record._replace(moved_to="" if place == record.path else place))
        if self._write([record._replace(kept="", disk_bytes=0) for record in needless]):
            for record in needless:
                self._trash.discard(record.kept)

    def _write(self, records: list[Record]) -> bool:
        try:
            if records:
                self.journal.write(records)
        except OSError as error:
            self.error = error
            return False
        return True


def _is_unchanged(record: Record, after: FileState | None) -> bool:
    before = record.before
    if before is None or after is None or before[:2] != after[:2]:
        return False
    if before.kind == "folder" or record.scope == MODE:
        return True
    if (before.size, before.inode) != (after.size, after.inode):
        return False
    if record.scope == CONTENT and record.kept and after.digest:
        return after.digest == files.digest_of(record.kept, before)
    is_stamp_reliable = record.scope != CONTENT or before.modified < record.step - _CLOCK_SLACK_NS
    return is_stamp_reliable and before.modified == after.modified


def _inode_at(path: str) -> int | None:
    with suppress(OSError):
        if status := status_of(path):
            return status.st_ino
    return None


def _may_write(path: str) -> bool:
    """If not, the call will fail by itself."""
    with pinned(path) as name:
        return os.access(name, os.W_OK)
