"""Where a collection's files are, and how a new set takes the place of the old. Quick to import.

FOLDER/NAME is a link to a finished folder, which never changes. A refresh works in .NAME.work, moves
its result beside that, and renames a new link over the old one.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import PURGED, KnowledgeError, tell
from ofa.knowledge.index.versions import FORMAT

_INVENTORY = "inventory.json"


class Manifest(NamedTuple):
    format: int
    embedder: str
    signature: str  # of the settings, and of each file's size and dates
    origins: list[str]
    files: int
    passages: int
    notes: dict[str, list[str]]  # for each file, what could not be read of it

    def summary(self) -> str:
        return f"{self.passages} passage{'s' * (self.passages != 1)} from {self.files} file{'s' * (self.files != 1)}"


def read_manifest(folder: Path) -> Manifest:
    try:
        fields = json.loads((folder / "manifest.json").read_text())
        if fields["format"] != FORMAT:
            raise KnowledgeError(f"it has format {fields['format']}, and this image reads format {FORMAT}")
        return Manifest(**fields)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise KnowledgeError(f"its manifest cannot be read ({error})") from None


def has_every_file(folder: Path) -> bool | None:
    """None if it has no list of them."""
    try:
        return all((folder / name).exists() for name in json.loads((folder / _INVENTORY).read_text()))
    except (OSError, ValueError):
        return None


def published_collections(folder: Path) -> dict[str, Path]:
    """The link of each collection. A copy that followed the links, and so has folders, serves too."""
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except FileNotFoundError:
        return {}
    return {name: folder / name for name in names if os.path.exists(f"{folder}/{name}/manifest.json")}


def collections_with_files(folder: Path) -> set[str]:
    """The collections that have any file there, also those that were never finished or that a purge has hit."""
    parts = (re.fullmatch(r"\.([\w-]+)\.(?:work|v[\w.]+)", path.name) for path in folder.iterdir())
    copies = (path.name for path in folder.glob("[!.]*") if path.is_symlink() or any(path.glob("passages.sqlite")))
    return {*published_collections(folder), *copies, *(found[1] for found in parts if found)}


def work_folder(link: Path) -> Path:
    """What a killed refresh leaves for the next one."""
    folder = link.with_name(f".{link.name}.work")
    folder.mkdir(exist_ok=True)
    return folder


@contextlib.contextmanager
def writer_lock(folder: Path) -> Iterator[None]:
    try:
        lock = os.open(folder / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
    except FileNotFoundError:
        raise KnowledgeError(f"{folder} vanished meanwhile, as when {PURGED}. Run this again.") from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            tell(f"Waiting for another ofa that is writing to {folder}.")
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError as error:
            tell(f"{folder} has no file locks ({error.strerror}), so run one refresh at a time.")
        yield
    finally:
        os.close(lock)


def publish(link: Path, draft: Path, manifest: Manifest, verify: Callable[[Path], object]) -> None:
    """`verify` raises unless the draft can be searched: a purge may have taken part of it."""
    (draft / "manifest.json").write_text(json.dumps(manifest._asdict()))
    (draft / _INVENTORY).write_text(json.dumps([str(path.relative_to(draft)) for path in draft.rglob("*")]))
    verify(draft)
    # Whoever may read the index's folder may read the collection, whatever the umask.
    mode = link.parent.stat().st_mode & 0o2775
    for path in (draft, *draft.rglob("*")):
        path.chmod(mode if path.is_dir() else mode & 0o666)
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
    finished = draft.rename(link.with_name(f".{link.name}.{draft.name}"))
    new_link = work_folder(link) / f"{draft.name}.link"
    new_link.symlink_to(finished.name)
    if link.is_dir() and not link.is_symlink():
        link.rename(f"{finished}.copy")
    new_link.replace(link)
    sweep(link)


def discard_drafts(link: Path) -> None:
    for draft in link.parent.glob(f".{link.name}.work/v*/"):
        shutil.rmtree(draft, ignore_errors=True)


def sweep(link: Path) -> None:
    """Remove all of a collection's files but those that its link leads to."""
    for old in link.parent.glob(f".{link.name}.*"):
        if not (link.exists() and link.samefile(old)):
            shutil.rmtree(old, ignore_errors=True)  # NFS keeps what a reader has open; the next sweep gets it


def remove_collection(link: Path) -> None:
    if link.is_symlink() or not link.exists():
        link.unlink(missing_ok=True)
    else:
        shutil.rmtree(link)
    sweep(link)
