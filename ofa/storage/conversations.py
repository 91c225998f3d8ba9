"""Where conversations are kept: the newest in the home folder, where they last, and the rest in scratch.

Both places have a folder for each conversation, and a conversation is all of its files in either.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ofa.common.atomic_write import atomic_write
from ofa.common.errors import ConfigError, cause, suppress
from ofa.config.paths import Paths

MAX_LASTING_BYTES = 256 << 20  # for all projects together, since homes have small quotas
_IN_STATE = "conversations"
_LISTED = 15
_STALE_LOCK_SECONDS = 600


class SavedChat(NamedTuple):
    id: str
    files: dict[Path, os.stat_result]  # oldest first
    store: ChatStore

    @property
    def changed(self) -> float:
        return max(found.st_mtime for found in self.files.values())

    @property
    def size(self) -> int:
        return sum(found.st_size for found in self.files.values())

    def describe(self) -> dict[str, object]:
        try:
            with list(self.files)[-1].open("rb") as file:
                header = json.loads(file.readline())
            mode, title = header["mode"], header["title"]
        except (OSError, ValueError, LookupError, TypeError):
            mode, title = "", "damaged"
        lasts = list(self.files)[-1].parents[1] == self.store.persistent
        return {"id": self.id, "mode": mode, "title": title, "time": self.changed, "bytes": self.size, "lasts": lasts}

    def summary_line(self) -> str:
        about, when = self.describe(), time.strftime("%b %d %H:%M", time.localtime(self.changed))
        return f"{self.id}  {when}  {about['mode']}  {about['title']}{'' if about['lasts'] else '  (in scratch)'}"

    def delete(self) -> None:
        """With its undo records."""
        for place in self.store.folders:
            with suppress(FileNotFoundError):
                shutil.rmtree(place / self.id)


class ChatStore(NamedTuple):
    """One project's conversations."""

    scratch: Path
    persistent: Path | None = None

    @property
    def folders(self) -> list[Path]:
        return [self.scratch, *filter(None, [self.persistent])]

    def chats(self) -> list[SavedChat]:
        """Newest first."""
        by_id: dict[str, dict[Path, os.stat_result]] = {}
        for file in (file for place in self.folders for file in place.glob("*/*.jsonl")):
            with suppress(FileNotFoundError):
                if (found := file.stat()).st_size:  # a node that crashes can leave an empty file
                    by_id.setdefault(file.parent.name, {})[file] = found
        return newest_first(
            SavedChat(name, dict(sorted(files.items(), key=lambda each: (each[1].st_mtime_ns, each[0].name))), self)
            for name, files in by_id.items()
        )

    def listing(self) -> str:
        return _listing(self.chats())

    def find(self, wanted: str) -> SavedChat:
        """The latest if no id is given."""
        chats = self.chats()
        if not chats:
            raise ConfigError("This project has no saved conversation. Leave out --resume, or go to the chat's folder.")
        return _one_of(chats, wanted, "Put a question before --resume, or choose from") if wanted else chats[0]

    def delete(self, wanted: str, in_use: str) -> list[SavedChat]:
        """From within a chat, which would only save its own conversation again."""
        chosen = [chat for chat in select_chats(self.chats(), wanted) if chat.id != in_use]
        if not chosen and wanted != "all":
            raise ConfigError("That is this conversation. /clear starts a new one, and then it can be deleted.")
        for chat in chosen:
            chat.delete()
        return chosen


def chat_store(state: Path, persistent: Path | None, is_trial: bool = False) -> ChatStore:
    """`state` is the agent's folder for the project. An evaluation's conversations are kept where none is moved."""
    return ChatStore(state / ("trials" if is_trial else _IN_STATE), persistent)


def project_store(paths: Paths, key: str) -> ChatStore:
    return chat_store(paths.state / "projects" / key / "agent", paths.conversations / key)


def all_stores(paths: Paths) -> list[ChatStore]:
    keys = {folder.name for top in (paths.state / "projects", paths.conversations) for folder in top.glob("[!.]*")}
    return [project_store(paths, key) for key in sorted(keys)]


def newest_first(chats: Iterable[SavedChat]) -> list[SavedChat]:
    return sorted(chats, key=lambda chat: (chat.changed, list(chat.files)[-1].name), reverse=True)


def select_chats(chats: list[SavedChat], wanted: str) -> list[SavedChat]:
    """All, or the one whose id holds that text."""
    return chats if wanted == "all" else [_one_of(chats, wanted, "Give `all`, or one of")]


def _one_of(chats: list[SavedChat], wanted: str, advice: str) -> SavedChat:
    matching = [chat for chat in chats if wanted in chat.id]
    if len(matching) != 1:
        raise ConfigError(f"{wanted!r} is not the id of one conversation. {advice}:\n{_listing(chats) or '(none)'}")
    return matching[0]


def _listing(chats: list[SavedChat]) -> str:
    more = [f"and {len(chats) - _LISTED} more, which `ofa chats` lists"] * (len(chats) > _LISTED)
    return "\n".join([*(chat.summary_line() for chat in chats[:_LISTED]), *more])


def make_persistent_folder(paths: Paths, key: str, warn: Callable[[str], None]) -> Path | None:
    """A project's, made if need be."""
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


def rebalance_chats(paths: Paths, warn: Callable[[str], None], limit: int = MAX_LASTING_BYTES) -> None:
    """Move the newest conversations that fit the limit to the home folder, and the others to scratch."""
    moves: list[tuple[Path, Path]] = []
    room, leaving = limit, 0
    with suppress(OSError, ConfigError):  # each file stays where it was, and the next chat tries again
        for chat in newest_first(chat for store in all_stores(paths) for chat in store.chats()):
            fits = chat.size <= room
            room -= chat.size * fits
            place = (fits and chat.store.persistent) or chat.store.scratch
            misplaced = [(file, place / chat.id / file.name) for file in chat.files if file.parents[1] != place]
            leaving += bool(misplaced) and not fits
            moves = [*moves, *misplaced] if fits else [*misplaced, *moves]  # those that make room go first
        if not moves:
            return
        paths.state_folder()
        with _only_mover(paths.conversations):
            if leaving:
                warn(
                    f"Your conversations take over {limit >> 20} MB, so {leaving} of the older or larger ones go to "
                    "scratch, where they can be resumed until it is purged. `ofa chats delete ID` makes room."
                )
            for source, target in moves:
                _move(source, target)


@contextlib.contextmanager
def _only_mover(folder: Path) -> Iterator[None]:
    """Two that moved a file opposite ways would each remove the other's copy. mkdir is atomic on any file system."""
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
    """The source goes only once its copy is on the disk, and only if no chat has added to it meanwhile."""
    before = source.stat()
    if not target.exists() or target.stat().st_mtime_ns <= before.st_mtime_ns:
        atomic_write(target, source.read_bytes(), sync=True)
        os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
    if source.stat().st_size == before.st_size:
        source.unlink()
        with suppress(OSError):  # it may hold more
            source.parent.rmdir()
