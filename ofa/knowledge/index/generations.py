"""Where a collection's files are, and how a new generation of them replaces the old one. Quick to import.

FOLDER/NAME is a link to a finished folder, which never changes. A refresh works in .NAME.work, moves its result beside
that folder, and renames a new link over the old one.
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
    """What manifest.json records about an index."""

    format: int
    embedder: str
    signature: str  # a hash of the settings, and of each file's size and dates
    origins: list[str]
    files: int
    passages: int
    notes: dict[str, list[str]]  # for each file, what could not be read of it

    def summary(self) -> str:
        passages = "passage" if self.passages == 1 else "passages"
        files = "file" if self.files == 1 else "files"
        return f"{self.passages} {passages} from {self.files} {files}"


def read_manifest(folder: Path) -> Manifest:
    """Read an index's manifest. Raise KnowledgeError if it is unreadable or has another format."""
    try:
        fields = json.loads((folder / "manifest.json").read_text())
        if fields["format"] != FORMAT:
            raise KnowledgeError(f"it has format {fields['format']}, and this image reads format {FORMAT}")
        return Manifest(**fields)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise KnowledgeError(f"its manifest cannot be read ({error})") from None


def has_every_file(folder: Path) -> bool | None:
    """Return whether every file in the index's inventory exists, or None if it has no inventory."""
    try:
        return all((folder / name).exists() for name in json.loads((folder / _INVENTORY).read_text()))
    except (OSError, ValueError):
        return None


def published_collections(folder: Path) -> dict[str, Path]:
    """Return each collection's link by its name. A copy that has folders in place of links counts too."""
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except FileNotFoundError:
        return {}
    return {name: folder / name for name in names if os.path.exists(f"{folder}/{name}/manifest.json")}


def collections_with_files(folder: Path) -> set[str]:
    """Return the collections that have any file there, even if they were never finished or are partly purged."""
    hidden = (re.fullmatch(r"\.([\w-]+)\.(?:work|v[\w.]+)", path.name) for path in folder.iterdir())
    copies = (path.name for path in folder.glob("[!.]*") if path.is_symlink() or any(path.glob("passages.sqlite")))
    return {*published_collections(folder), *copies, *(found[1] for found in hidden if found)}


def work_folder(link: Path) -> Path:
    """Return the folder for unfinished work, which a killed refresh leaves for the next one to resume."""
    folder = link.with_name(f".{link.name}.work")
    folder.mkdir(exist_ok=True)
    return folder


@contextlib.contextmanager
def writer_lock(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, so that only one refresh writes there at a time."""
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


def publish(link: Path, unpublished: Path, manifest: Manifest, verify: Callable[[Path], object]) -> None:
    """Make a finished folder the collection's index, in one atomic step.

    `verify` must raise unless the folder can be searched, since a purge may have taken part of it.
    """
    (unpublished / "manifest.json").write_text(json.dumps(manifest._asdict()))
    (unpublished / _INVENTORY).write_text(
        json.dumps([str(path.relative_to(unpublished)) for path in unpublished.rglob("*")])
    )
    verify(unpublished)
    # Whoever may read the index's folder may read the collection, whatever the umask.
    mode = link.parent.stat().st_mode & 0o2775
    for path in (unpublished, *unpublished.rglob("*")):
        path.chmod(mode if path.is_dir() else mode & 0o666)
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
    generation = unpublished.rename(link.with_name(f".{link.name}.{unpublished.name}"))
    new_link = work_folder(link) / f"{unpublished.name}.link"
    new_link.symlink_to(generation.name)
    if link.is_dir() and not link.is_symlink():
        link.rename(f"{generation}.copy")
    new_link.replace(link)
    remove_old_files(link)


def discard_unpublished(link: Path) -> None:
    """Remove half-built indices, but keep the vectors that were embedded for them."""
    for unpublished in link.parent.glob(f".{link.name}.work/v*/"):
        shutil.rmtree(unpublished, ignore_errors=True)


def remove_old_files(link: Path) -> None:
    """Remove all of a collection's files except those that its link leads to."""
    for old in link.parent.glob(f".{link.name}.*"):
        if not (link.exists() and link.samefile(old)):
            shutil.rmtree(old, ignore_errors=True)  # NFS keeps what a reader has open; the next refresh removes it


def remove_collection(link: Path) -> None:
    if link.is_symlink() or not link.exists():
        link.unlink(missing_ok=True)
    else:
        shutil.rmtree(link)
    remove_old_files(link)
