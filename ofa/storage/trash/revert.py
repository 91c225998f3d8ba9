"""Put paths back as they were. Whatever this replaces goes to the trash, so it can be reverted in turn."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import stat
from collections.abc import Iterator, Sequence

from ofa.common.errors import cause, suppress
from ofa.storage.trash import files
from ofa.storage.trash.files import SMALL_BYTES, FileState, has_state, open_pinned, pin_path, state_of
from ofa.storage.trash.journal import CONTENT, LENGTH, MODE, NAME, Record
from ofa.storage.trash.recorder import Recorder
from ofa.storage.trash.store import CannotKeepError, Trash


class Reverter:
    """Reverts records, and collects what was reverted and what was refused for the report."""

    def __init__(self, trash: Trash, recorder: Recorder) -> None:
        self._trash = trash
        self._recorder = recorder
        self.reverted: dict[str, bool] = {}  # whether each path holds something now
        self.refused: dict[str, str] = {}  # why each was left alone
        self.folders_moved_back: dict[str, str] = {}  # folders, and where each had been moved
        self.has_failed = False  # whether a refusal may be temporary, as with a full disk
        self._was_absent: set[str] = set()

    def revert(self, records: Sequence[Record]) -> None:
        """Revert the records, which are given oldest first, from the last step to the first."""
        for _, group in itertools.groupby(reversed(records), key=lambda record: record.step):
            step = [record for record in group if not record.is_unchanged]
            if step and step[0].is_folder_move:
                if step[0].path not in self.refused:
                    with self._noting_failure(step[0].path):
                        self._move_folder_back(step[0])
            else:
                self._revert_step(step)
            self._recorder.end_step()
        for path in self._was_absent:
            if self.reverted.get(path) is False:  # It was created and removed within the turn.
                del self.reverted[path]
        self._recorder.finish()

    def _revert_step(self, step: list[Record]) -> None:
        folders = sorted((record for record in step if record.before and record.before.kind == "folder"), key=_depth)
        plan = {}
        for record in folders:
            if record.scope == MODE and self._should_revert(record):
                plan[record.path] = record
                self._unlock(record)  # Otherwise nothing in it could be examined.
        plan.update({record.path: record for record in step if record.path not in plan and self._should_revert(record)})
        self._protect_only_copies(step, plan)
        sources = {}
        for record in plan.values():
            if record.moved_to:
                with self._noting_failure(record.path):
                    sources[record.path] = self._recorder.remove(record.moved_to)
        self._protect_only_copies(step, plan)
        for record in sorted(plan.values(), key=_depth, reverse=True):
            with self._noting_failure(record.path):
                self._remove_current(record)
        for record in sorted(plan.values(), key=_depth):
            if record.before and record.path not in self.refused:
                with self._noting_failure(record.path):
                    self._put_back(record, record.before, sources.get(record.path))
        for record in reversed(folders):
            if record.before and record.path in plan and record.path not in self.refused:
                with self._noting_failure(record.path):
                    self._set_mode(record.path, record.before.mode)

    def _should_revert(self, record: Record) -> bool:
        """Return whether to revert the record. If not, and the path is not as it was, note the reason."""
        if record.path in self.refused:
            return False
        with self._noting_failure(record.path):
            now = state_of(record.path)
            if record.scope == MODE and record.before:
                is_as_left = bool(now and (record.is_open or (record.after and now[:2] == record.after[:2])))
                is_as_before = bool(now and now[:2] == record.before[:2])
            else:
                # Reverting a later step may have removed it.
                is_cleared = now is None and self.reverted.get(record.path) is False
                is_as_left = record.is_open or is_cleared or has_state(record.path, now, record.after)
                is_as_before = not is_as_left and has_state(record.path, now, record.before)
            if is_as_before or (now is None and record.before is None):
                return False
            if reason := "it has changed since" if not is_as_left else self._refusal_reason(record, now):
                self.refused[record.path] = reason
            return not reason
        return False

    def _refusal_reason(self, record: Record, now: FileState | None) -> str:
        """Return why the record cannot be reverted, or "" if it can."""
        if not self._trash.may_write(record.path):
            return "it is not in a writable folder of this project"
        if record.scope == MODE:
            return ""
        if now and now.kind == "file" and files.is_open_for_writing(record.path):
            return "a running program is writing it"
        if not record.before or record.before.kind == "folder" or record.moved_to or record.scope == LENGTH:
            return ""
        if not record.kept:
            return "it could not be kept"
        return "" if files.status_of(record.kept) else "it is no longer in the trash"

    def _protect_only_copies(self, step: list[Record], plan: dict[str, Record]) -> None:
        """Take out of the plan whatever would lose a moved file: it goes back, or else stays where it is."""
        while True:
            for path in self.refused.keys() & plan.keys():
                del plan[path]
            # A move between file systems is a copy and a deletion.
            paths_by_content = {
                key: record.path for record in plan.values() if record.after for key in _content_keys(record.after)
            }
            for record in step:
                if record.path in plan and record.moved_to and record.moved_to not in plan:
                    self.refused[record.path] = f"it was moved to {os.path.basename(record.moved_to)}, which stays"
                elif record.path in self.refused and record.before and paths_by_content:
                    digest = files.digest_of(record.kept, record.before) if _is_small(record) else ""
                    copies = (
                        paths_by_content.get(key, "") for key in _content_keys(record.before._replace(digest=digest))
                    )
                    for path in {record.moved_to, *copies} & plan.keys():
                        self.refused[path] = f"it holds {os.path.basename(record.path)}, which cannot be put back"
            if not self.refused.keys() & plan.keys():
                return

    def _remove_current(self, record: Record) -> None:
        """Remove what is at the path now, unless the old version can simply replace it."""
        now = state_of(record.path)
        if now is None and record.path not in self.reverted:
            self._was_absent.add(record.path)
        if now is None or (record.before and (record.before.kind == "folder") == (now.kind == "folder")):
            return
        self._recorder.remove(record.path)
        try:
            with pin_path(record.path) as name:
                (os.rmdir if now.kind == "folder" else os.unlink)(name)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise
            self.refused[record.path] = "it holds other files"
        else:
            self.reverted[record.path] = False

    def _put_back(self, record: Record, before: FileState, moved_file: str | None) -> None:
        path, now = record.path, state_of(record.path)
        if before.kind == "folder":
            self._make_folders(path)
        elif record.scope == MODE:
            self._set_mode(path, before.mode)
        elif record.scope != NAME and now and now.kind == "file":
            self._rewrite(record, before, now)
        else:
            self._make_folders(os.path.dirname(path))
            self._install_file(
                record, before, record.kept if moved_file is None else moved_file, keep_source=moved_file is not None
            )
        if now and before.kind == "file" and record.scope != MODE and before.size <= SMALL_BYTES:
            with suppress(PermissionError), pin_path(path) as name:
                os.utime(name, follow_symlinks=False)  # Otherwise make would think that its targets are up to date.
        self.reverted[path] = True

    def _rewrite(self, record: Record, before: FileState, now: FileState) -> None:
        """Restore a file in place, as it was changed, so that its other names and open descriptors stay with it."""
        if not now.mode & stat.S_IWUSR:
            self._set_mode(record.path, now.mode | stat.S_IWUSR)
        self._recorder.change(record.path, CONTENT)
        with open_pinned(record.path, os.O_WRONLY) as target:
            if record.scope == LENGTH:
                os.ftruncate(target, before.size)
            else:
                with open_pinned(record.kept) as source:
                    os.ftruncate(target, 0)
                    files.copy_content(source, target)
            with suppress(PermissionError):  # The file belongs to a colleague.
                os.fchmod(target, before.mode)
                os.utime(target, ns=(before.modified, before.modified))
        if record.kept:
            self._trash.discard(record.kept)

    def _install_file(self, record: Record, before: FileState, source: str, keep_source: bool) -> None:
        """Link or copy `source` to a temporary name, and rename that to the record's path."""
        temporary = files.temporary_beside(record.path)
        try:
            with pin_path(source) as old, pin_path(temporary) as new:
                if keep_source or os.lstat(old).st_ino == before.inode:  # It is the file itself, not a copy.
                    with suppress(OSError):
                        os.link(old, new, follow_symlinks=False)
                if not os.path.lexists(new):
                    _copy(source, temporary, before)
            self._recorder.receive(record.path)
            files.rename(temporary, record.path)
        finally:
            self._trash.discard(temporary)
        if not keep_source:
            self._trash.discard(source)

    def _move_folder_back(self, record: Record) -> None:
        assert record.before
        old, new = state_of(record.path), state_of(record.moved_to)
        if old and (not new or old.inode == record.before.inode):  # The move failed, or is reverted already.
            return
        if not (self._trash.may_write(record.path) and self._trash.may_write(record.moved_to)):
            self.refused[record.path] = "it is not in a writable folder of this project"
        elif old or not new or new.kind != "folder":
            self.refused[record.path] = (
                f"it was moved to {os.path.basename(record.moved_to)}, and one has changed since"
            )
        else:
            self._make_folders(os.path.dirname(record.path))
            self._recorder.rename(record.moved_to, record.path)
            files.rename(record.moved_to, record.path)
            self.folders_moved_back[record.path] = record.moved_to
            if record.after:
                self._make_folders(record.moved_to)
                self._set_mode(record.moved_to, record.after.mode)

    def _unlock(self, record: Record) -> None:
        """Give the owner full access to a folder while it is being reverted."""
        with self._noting_failure(record.path):
            self._set_mode(record.path, (record.before.mode if record.before else 0) | stat.S_IRWXU)

    def _make_folders(self, path: str) -> None:
        if files.status_of(path) is None:
            self._make_folders(os.path.dirname(path))
            self._recorder.create(path)
            with pin_path(path) as name:
                os.mkdir(name)

    def _set_mode(self, path: str, mode: int) -> None:
        if (now := state_of(path)) and now.mode != mode:
            self._recorder.change(path, MODE)
            files.set_mode(path, mode)

    @contextlib.contextmanager
    def _noting_failure(self, path: str) -> Iterator[None]:
        """Note a failure as the reason that the path was left alone, instead of raising it."""
        try:
            yield
        except CannotKeepError as error:
            self.refused[path], self.has_failed = f"what is there now cannot be kept: {error}", True
        except OSError as error:
            self.refused[path], self.has_failed = cause(error), True


def _copy(source: str, target: str, state: FileState) -> None:
    if state.kind == "link":
        with pin_path(target) as name:
            os.symlink(files.content_of(source, state), os.fsencode(name))
        return
    with open_pinned(source) as old, open_pinned(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as new:
        files.copy_content(old, new)
        files.copy_attributes(old, new)
        os.fchmod(new, state.mode)
        os.utime(new, ns=(state.modified, state.modified))


def _content_keys(state: FileState) -> list[object]:
    """Return keys such that two files that share one have the same content, as far as can be told cheaply."""
    if state.kind != "file" or not state.size:
        return []
    return [state.digest] if state.digest else [(state.size, state.modified)]


def _is_small(record: Record) -> bool:
    return bool(record.kept and record.before and record.before.size <= SMALL_BYTES)


def _depth(record: Record) -> int:
    return record.path.count("/")
