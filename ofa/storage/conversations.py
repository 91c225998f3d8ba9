"""Where conversations are kept: the newest in the home folder, which is not purged, and the rest in scratch.

Both places have a folder for each conversation, and a conversation consists of all its files in either.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ofa.common.atomic_write import atomic_write
from ofa.common.errors import ConfigError, cause, suppress
from ofa.config.paths import Paths

log = logging.getLogger(__name__)

MAX_PERSISTENT_BYTES = 256 << 20  # for all projects together, since homes have small quotas
_SCRATCH_SUBFOLDER = "conversations"
_MAX_LISTED = 15
_STALE_LOCK_SECONDS = 600


class SavedChat(NamedTuple):
    """One conversation's files on disk."""

    id: str
    files: dict[Path, os.stat_result]  # oldest first
    store: ChatStore

    @property
    def modified(self) -> float:
        return max(status.st_mtime for status in self.files.values())

    @property
    def size(self) -> int:
        return sum(status.st_size for status in self.files.values())

    def describe(self) -> dict[str, object]:
        """Return the conversation's entry for `ofa chats --json`."""
        try:
            with list(self.files)[-1].open("rb") as file:
                header = json.loads(file.readline())
            mode, title = header["mode"], header["title"]
        except (OSError, ValueError, LookupError, TypeError):
            log.debug("Cannot read the header of conversation %s", self.id, exc_info=True)
            mode, title = "", "damaged"
        is_persistent = list(self.files)[-1].parents[1] == self.store.persistent
        return {
            "id": self.id,
            "mode": mode,
            "title": title,
            "time": self.modified,
            "bytes": self.size,
            "lasts": is_persistent,
        }

    def summary_line(self) -> str:
        details, when = self.describe(), time.strftime("%b %d %H:%M", time.localtime(self.modified))
        return f"{self.id}  {when}  {details['mode']}  {details['title']}{'' if details['lasts'] else '  (in scratch)'}"

    def delete(self) -> None:
        """Delete the conversation, with its undo records."""
        for folder in self.store.folders:
            with suppress(FileNotFoundError):
                shutil.rmtree(folder / self.id)


class ChatStore(NamedTuple):
    """The two folders that hold one project's conversations: one in scratch, and one in the home folder."""

    scratch: Path
    persistent: Path | None = None

    @property
    def folders(self) -> list[Path]:
        return [self.scratch, *filter(None, [self.persistent])]

    def chats(self) -> list[SavedChat]:
        """Return the saved conversations, newest first."""
        by_id: dict[str, dict[Path, os.stat_result]] = {}
        for file in (file for folder in self.folders for file in folder.glob("*/*.jsonl")):
            with suppress(FileNotFoundError):
                if (status := file.stat()).st_size:  # A node that crashes can leave an empty file.
                    by_id.setdefault(file.parent.name, {})[file] = status
        return newest_first(
            SavedChat(name, dict(sorted(files.items(), key=lambda item: (item[1].st_mtime_ns, item[0].name))), self)
            for name, files in by_id.items()
        )

    def listing(self) -> str:
        """Return one line for each of the newest conversations."""
        return _format_listing(self.chats())

    def find(self, wanted: str) -> SavedChat:
        """Return the conversation whose id contains `wanted`, or the latest one if that is empty."""
        chats = self.chats()
        if not chats:
            raise ConfigError("This project has no saved conversation. Leave out --resume, or go to the chat's folder.")
        return _find_one(chats, wanted, "Put a question before --resume, or choose from") if wanted else chats[0]

    def delete(self, wanted: str, in_use: str) -> list[SavedChat]:
        """Delete one conversation or "all", except the one in use, which its chat would only save again."""
        chosen = [chat for chat in select_chats(self.chats(), wanted) if chat.id != in_use]
        if not chosen and wanted != "all":
            raise ConfigError("That is this conversation. /clear starts a new one, and then it can be deleted.")
        for chat in chosen:
            chat.delete()
        return chosen


def chat_store(state: Path, persistent: Path | None, is_trial: bool = False) -> ChatStore:
    """Return the store in `state`, which is the agent's folder for the project.

    An evaluation's conversations go to a folder of their own, from which none is moved.
    """
    return ChatStore(state / ("trials" if is_trial else _SCRATCH_SUBFOLDER), persistent)


def project_store(paths: Paths, key: str) -> ChatStore:
    """Return the store of the project that has this key."""
    return chat_store(paths.state / "projects" / key / "agent", paths.conversations / key)


def all_stores(paths: Paths) -> list[ChatStore]:
    """Return the stores of all of the user's projects."""
    keys = {folder.name for top in (paths.state / "projects", paths.conversations) for folder in top.glob("[!.]*")}
    return [project_store(paths, key) for key in sorted(keys)]


def newest_first(chats: Iterable[SavedChat]) -> list[SavedChat]:
    return sorted(chats, key=lambda chat: (chat.modified, list(chat.files)[-1].name), reverse=True)


def select_chats(chats: list[SavedChat], wanted: str) -> list[SavedChat]:
    """Return every conversation for "all", or else the one whose id contains `wanted`."""
    return chats if wanted == "all" else [_find_one(chats, wanted, "Give `all`, or one of")]


def _find_one(chats: list[SavedChat], wanted: str, advice: str) -> SavedChat:
    matching = [chat for chat in chats if wanted in chat.id]
    if len(matching) != 1:
        raise ConfigError(
            f"{wanted!r} is not the id of one conversation. {advice}:\n{_format_listing(chats) or '(none)'}"
        )
    return matching[0]


def _format_listing(chats: list[SavedChat]) -> str:
    lines = [chat.summary_line() for chat in chats[:_MAX_LISTED]]
    if len(chats) > _MAX_LISTED:
        lines.append(f"and {len(chats) - _MAX_LISTED} more, which `ofa chats` lists")
    return "\n".join(lines)


def make_persistent_folder(paths: Paths, key: str, warn: Callable[[str], None]) -> Path | None:
    """Create and return a project's folder for conversations at home. If that fails, warn and return None."""
    try:
        for folder in (paths.conversations, paths.conversations / key):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        warn(
            f"Conversations are saved in scratch, since {paths.conversations} cannot be made: {cause(error)}. "
            "Set XDG_STATE_HOME to a folder that lasts."
        )
        return None
    return folder.resolve()


def rebalance_chats(paths: Paths, warn: Callable[[str], None], limit: int = MAX_PERSISTENT_BYTES) -> None:
    """Move the newest conversations that fit the limit to the home folder, and the others to scratch."""
    moves: list[tuple[Path, Path]] = []
    free_bytes, evicted = limit, 0
    with suppress(OSError, ConfigError):  # Each file stays where it was, and the next chat tries again.
        for chat in newest_first(chat for store in all_stores(paths) for chat in store.chats()):
            fits = chat.size <= free_bytes
            if fits:
                free_bytes -= chat.size
            folder = (fits and chat.store.persistent) or chat.store.scratch
            misplaced = [(file, folder / chat.id / file.name) for file in chat.files if file.parents[1] != folder]
            if misplaced and not fits:
                evicted += 1
            moves = [*moves, *misplaced] if fits else [*misplaced, *moves]  # The moves that make room go first.
        if not moves:
            return
        paths.state_folder()
        with _move_lock(paths.conversations):
            if evicted:
                warn(
                    f"Your conversations take over {limit >> 20} MB, so {evicted} of the older or larger ones go to "
                    "scratch, where they can be resumed until it is purged. `ofa chats delete ID` makes room."
                )
            for source, target in moves:
                _move(source, target)


@contextlib.contextmanager
def _move_lock(folder: Path) -> Iterator[None]:
    """Let one process at a time move files.

    Two that moved a file in opposite directions would each remove the other's copy. The lock is a folder, because mkdir
    is atomic on any file system.
    """
    lock = folder / ".moving"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        if time.time() - lock.stat().st_mtime > _STALE_LOCK_SECONDS:
            lock.rmdir()
    lock.mkdir()
    try:
        yield
    finally:
        lock.rmdir()


def _move(source: Path, target: Path) -> None:
    """Copy a file, and remove the source once the copy is on disk, unless a chat has added to it meanwhile."""
    before = source.stat()
    if not target.exists() or target.stat().st_mtime_ns <= before.st_mtime_ns:
        atomic_write(target, source.read_bytes(), sync=True)
        os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
    if source.stat().st_size == before.st_size:
        source.unlink()
        with suppress(OSError):  # The folder may hold other files.
            source.parent.rmdir()
