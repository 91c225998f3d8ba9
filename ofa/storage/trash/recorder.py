"""Keep in the trash what a command is about to destroy.

A system call can fail after it was announced, or still be under way. So each record holds a path's state before and
after, and nothing leaves the trash until the command's last process has ended.
"""

from __future__ import annotations

import logging
import os
import stat
import time
from collections.abc import Callable

from ofa.common.errors import cause, suppress
from ofa.storage.trash import files
from ofa.storage.trash.files import SMALL_BYTES, FileState, open_pinned, pin_path, state_of, status_of
from ofa.storage.trash.journal import CONTENT, LENGTH, MODE, NAME, Journal, Record
from ofa.storage.trash.store import CannotKeepError, Trash

log = logging.getLogger(__name__)

# For this long, a file that the command made counts as its temporary file. Later, a job or a user may have added to it.
_TEMPORARY_SECONDS = 5
_MAX_COPIED_BEFORE_EMPTYING = 64 << 20
_CLOCK_SLACK_NS = 2 * 10**9  # Lustre stamps files in whole seconds


class Recorder:
    """Records one command or edit. Call `create`, `change`, `remove`, `rename` or `receive` just before the event.

    Those methods do not perform the event themselves. They raise CannotKeepError if the user's data would be lost.
    """

    def __init__(self, trash: Trash, journal: Journal, durable: bool = False) -> None:
        self._trash = trash
        self.journal = journal
        self._durable = durable
        self.may_lose: bool | None = None  # whether the user agreed to lose what cannot be kept; None until asked
        self.is_running: Callable[[], bool] = lambda: False
        self.error: OSError | None = None  # why the journal is incomplete
        self._step = time.time_ns()
        self._open_records: dict[str, Record] = {}
        self._closed_records: list[Record] = []
        self._placed_at: dict[str, float] = {}  # when the command put the present file at each path, in this step
        self._removed: set[str] = set()  # the paths removed in this step
        self._created: dict[str, int | None] = {}  # the paths created in any step, with their inodes once known
        self._has_large_links = False

    def create(self, path: str) -> None:
        """Record that a file or folder is about to be created."""
        if status_of(path) is None:
            self._open_records.setdefault(path, Record(self._step, path, is_open=True))
            self._note_placed(path)
            self._created[path] = None

    def change(self, path: str, scope: int, empties: bool = False) -> None:
        """Record that a file is about to change in place: its mode, its length or any of its content, by `scope`."""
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
        """Record that a path is about to be removed, and return where the trash keeps it."""
        status = status_of(path)
        if status is None or not _may_write(os.path.dirname(path)):
            return ""
        if self._needs_keeping(path, status, NAME):
            self._keep(path, status, NAME, is_removal=not stat.S_ISDIR(status.st_mode))
        if not stat.S_ISDIR(status.st_mode):  # Programs often try to remove a folder and expect to fail.
            self._note_removed(path)
        return self._open_records[path].kept

    def rename(self, source: str, target: str) -> None:
        """Record that `source` is about to be renamed to `target`."""
        moved, replaced = status_of(source), status_of(target)
        if moved is None or (replaced and os.path.samestat(moved, replaced)):
            return
        if replaced and stat.S_ISDIR(replaced.st_mode) != stat.S_ISDIR(moved.st_mode):
            return
        if stat.S_ISDIR(moved.st_mode):
            self._move_folder(source, target, moved, replaced)
            return
        if replaced:  # This can end the step, which must happen before the source is recorded in it.
            self._needs_keeping(target, replaced, NAME)
        if self._needs_keeping(source, moved, NAME):
            self._keep(source, moved, NAME)
        self.receive(target)
        if self._was_created_here(source, moved):
            self._created[target] = moved.st_ino
        self._note_removed(source)

    def receive(self, path: str) -> None:
        """Record that a file from elsewhere is about to take this name."""
        if (status := status_of(path)) and self._needs_keeping(path, status, NAME):
            self._keep(path, status, NAME)
        self._open_records.setdefault(path, Record(self._step, path, is_open=True))
        self._note_placed(path)
        self._created.pop(path, None)

    def end_step(self) -> None:
        """Complete the open records with each path's present state, and start a new step."""
        finished = [self._with_after(record) for record in self._open_records.values()]
        # Temporary files come and go without a trace.
        finished = [record for record in finished if record.before or record.after or record.is_open]
        self._write([record for record in finished if record != self._open_records[record.path]])
        self._closed_records += finished
        self._step, self._open_records, self._placed_at, self._removed = time.time_ns(), {}, {}, set()

    def finish(self) -> list[Record]:
        """Return the records since the last call. It can be called again if a background process goes on."""
        self.end_step()
        records, self._closed_records = self._closed_records, []
        if any(record.kept or record.moved_to for record in records) and not self.is_running():
            self._discard_unneeded(records)
            moves = {move.before.inode: move for move in records if move.is_folder_move and move.before}
            # A new folder can get the old one's inode.
            remade = {record.path for record in records if record.before is None}
            failed = [
                move for inode, move in moves.items() if move.path not in remade and _inode_at(move.path) == inode
            ]
            self._write([move._replace(is_unchanged=True) for move in failed])
            return [record for record in records if record not in failed]
        return records

    def _was_created_here(self, path: str, status: os.stat_result) -> bool:
        return self._created.get(path, 0) in (None, status.st_ino) and status.st_nlink == 1

    def _note_placed(self, path: str) -> None:
        self._placed_at[path] = time.monotonic()
        self._removed.discard(path)

    def _note_removed(self, path: str) -> None:
        self._placed_at.pop(path, None)
        self._created.pop(path, None)
        self._removed.add(path)

    def _needs_keeping(self, path: str, status: os.stat_result, scope: int) -> bool:
        """Return whether the path needs a new record. If it has one that does not cover `scope`, end the step."""
        record = self._open_records.get(path)
        if record is None:
            return True
        if path in self._placed_at:
            is_recent = time.monotonic() - self._placed_at[path] < _TEMPORARY_SECONDS
            # If the file has another name, such as one in the trash, its content must be preserved.
            is_covered = stat.S_ISDIR(status.st_mode) or (is_recent if scope == NAME else status.st_nlink == 1)
        else:
            is_same_file = record.before is not None and record.before.inode == status.st_ino
            is_covered = is_same_file and (scope == record.scope or scope < record.scope < NAME)
        if not is_covered:
            self.end_step()
        return not is_covered

    def _keep(self, path: str, status: os.stat_result, scope: int, is_removal: bool = False) -> None:
        """Open a record for the path, and put its content in the trash if `scope` can destroy that."""
        if status.st_size > SMALL_BYTES and self._was_created_here(path, status):
            # A solver that rotates its checkpoints would otherwise fill the disk.
            self._open_records[path] = Record(self._step, path, is_open=True)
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
            is_user_data = has_content and status.st_size and not self._was_created_here(path, status)
            if is_user_data and not self.may_lose:
                raise CannotKeepError(cause(error) if isinstance(error, OSError) else str(error)) from None
            log.debug("Going on without keeping a file", exc_info=True)
            record = record._replace(kept="", disk_bytes=0, is_open=True)
        self._open_records[path] = record

    def _put_in_trash(self, path: str, status: os.stat_result, scope: int) -> str:
        if scope == CONTENT:
            return self._trash.copy(self.journal.turn, path, status, self._durable)
        kept = self._trash.link(self.journal.turn, path, status, skip_size_check=self._has_large_links)
        self._has_large_links |= files.disk_bytes(status) > SMALL_BYTES
        return kept

    def _swap_for_empty(self, path: str, status: os.stat_result) -> bool:
        """Keep a large file that is about to be emptied, and give its name to a new one, which avoids a copy.

        Return whether the file was dealt with in this way.
        """
        is_large = files.disk_bytes(status) > min(_MAX_COPIED_BEFORE_EMPTYING, self._trash.max_copy_bytes)
        is_sole_name = status.st_nlink == 1 and status.st_uid == os.getuid() and not self._trash.is_mount_point(path)
        if not (is_large and is_sole_name and _may_write(os.path.dirname(path))) or files.is_open_for_writing(path):
            return False
        self._keep(path, status, NAME)
        if not self._open_records[path].kept:  # The command made it, or the user agreed to lose it.
            return True
        temporary = files.temporary_beside(path)
        try:
            with open_pinned(path) as old, open_pinned(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as new:
                files.copy_attributes(old, new)
                os.fchmod(new, stat.S_IMODE(status.st_mode))
            files.rename(temporary, path)
        except OSError:
            self._trash.discard(temporary)
            raise
        self._note_placed(path)
        return True

    def _move_folder(self, source: str, target: str, moved: os.stat_result, replaced: os.stat_result | None) -> None:
        """Record a folder's move as a step of its own, since it changes what the paths below both names mean."""
        if replaced:
            with pin_path(f"{target}/") as inside, os.scandir(inside) as entries:
                if next(entries, None):
                    return
        self.end_step()
        self._created.clear()
        after = FileState.of(replaced) if replaced else None  # the empty folder that is replaced
        record = Record(self._step, source, FileState.of(moved), after, moved_to=target)
        self._write([record])
        self._closed_records.append(record)
        self._step = time.time_ns()

    def _with_after(self, record: Record) -> Record:
        before = record.before
        try:
            after = state_of(record.path, with_digest=record.scope != MODE)
        except OSError:  # The command has made its folder unreadable.
            log.debug("Cannot examine a path after a command", exc_info=True)
            return record._replace(is_open=True)
        if record.path in self._removed and after and not (before and before.inode == after.inode):
            after = None  # Something else, such as a job, has created it again.
        return record._replace(after=after, is_open=False, is_unchanged=_is_unchanged(record, after))

    def _discard_unneeded(self, records: list[Record]) -> None:
        """Drop from the trash what the command only moved, or opened and left as it was."""
        paths_by_inode = {
            (record.step, record.after.inode): record.path
            for record in records
            if record.after and record.scope == NAME
        }
        unneeded = []
        for record in records:
            if not (record.kept and record.before):
                continue
            new_path = paths_by_inode.get((record.step, record.before.inode), "") if record.scope == NAME else ""
            with suppress(OSError):
                if record.scope == CONTENT:
                    is_unneeded = record.is_unchanged and _is_unchanged(record, state_of(record.path, True))
                else:
                    now, kept = status_of(new_path or record.path), status_of(record.kept)
                    is_unneeded = bool(new_path and now and kept and os.path.samestat(now, kept))
                if is_unneeded:
                    unneeded.append(record._replace(moved_to="" if new_path == record.path else new_path))
        if self._write([record._replace(kept="", disk_bytes=0) for record in unneeded]):
            for record in unneeded:
                self._trash.discard(record.kept)

    def _write(self, records: list[Record]) -> bool:
        """Append records to the journal, and return whether that worked."""
        try:
            if records:
                self.journal.write(records)
        except OSError as error:
            log.warning("Cannot write the journal of turn %s", self.journal.turn, exc_info=True)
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
    """Return whether the user may write the path. If not, the system call will fail by itself."""
    with pin_path(path) as name:
        return os.access(name, os.W_OK)
