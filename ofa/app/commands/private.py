"""--add-private, --list-private and --forget-private: managing the user's private collections, inside the image."""

from __future__ import annotations

import contextlib
import os
import re
import sqlite3
import zlib
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from ofa.app.commands.index import index_summary, indexing_options
from ofa.app.launcher_client import LauncherClient
from ofa.app.library import warn_if_private_text_is_sent
from ofa.common.errors import ConfigError, KnowledgeError, cause, did_you_mean, printable, suppress, tell
from ofa.common.requests import PrivateRequest
from ofa.config.collections import COLLECTION_NAME, Source
from ofa.config.paths import Paths
from ofa.config.settings import load_settings
from ofa.knowledge.index.generations import (
    collections_with_files,
    published_collections,
    read_manifest,
    remove_collection,
    writer_lock,
)
from ofa.knowledge.index.refresh import Refresh
from ofa.storage.conversations import ChatStore, all_stores


def run(request: PrivateRequest, launcher: LauncherClient | None) -> int:
    paths = Paths.find(os.environ)
    store = paths.private_store()
    if request.add is None and request.forget is None:
        origins = _source_folders(store)
        for name, origin in origins.items():
            print(printable(f"{name}: {index_summary(store / name)}\n    {origin}"))
        if not origins:
            tell("You have no private collection. Add one with `ofa --add-private DIR`.")
        return 0
    with writer_lock(store):
        if request.add:
            _add(store, request.add, request, launcher)
            warn_if_private_text_is_sent(paths, load_settings(paths, os.environ).model.endpoint)
        else:
            _forget(store, request.forget or "", all_stores(paths))
    return 0


def _source_folders(store: Path) -> dict[str, str]:
    """Return the folder that each collection was made from, or "" where its index cannot be read."""
    origins = dict.fromkeys(published_collections(store), "")
    for name in origins:
        with suppress(KnowledgeError):
            origins[name] = read_manifest(store / name).origins[0]
    return origins


def _add(store: Path, folder: Path, request: PrivateRequest, launcher: LauncherClient | None) -> None:
    folder = folder.resolve(strict=True)
    name = _choose_name(folder, request.name, _source_folders(store))
    options = indexing_options()._replace(private=True, ocr=request.ocr)
    if launcher and launcher.has_model:
        from ofa.app.page_reader import PageReader

        options = options._replace(vision=PageReader(launcher.model()).read)
    Refresh(store / name, [Source(folder)], options).run()


def _choose_name(folder: Path, wanted: str | None, origins: dict[str, str]) -> str:
    """Return the requested name if it is free, or else the folder's earlier name or a new one."""
    if wanted is not None:
        if not COLLECTION_NAME.fullmatch(wanted) or wanted == "all":
            raise ConfigError(f"{wanted!r} cannot name a collection. Use letters, digits, _ and -, but not all.")
        if origins.get(wanted) not in (None, "", str(folder)):
            raise ConfigError(
                f"{wanted} already holds {origins[wanted]}. Choose another name, or `--forget-private {wanted}`."
            )
        return wanted
    known = [name for name, origin in origins.items() if origin == str(folder)]
    stem = re.sub(r"[^\w-]+", "-", folder.name).strip("-")[:50] or "data"
    candidates = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return known[0] if known else next(name for name in candidates if name != "all" and not origins.get(name))


def _forget(store: Path, wanted: str, chats: list[ChatStore]) -> None:
    from ofa.agent.history.forget_private import forget_collections, quoted_collections
    from ofa.knowledge.index.dense import remove_stale_copies

    known = sorted({*collections_with_files(store), *quoted_collections(chats)})
    if wanted != "all" and wanted not in known:
        hint = did_you_mean(wanted, known) if known else "You have none."
        raise ConfigError(f"There is no private collection {wanted}. {hint}")
    names = known if wanted == "all" else [wanted]
    try:
        changed = forget_collections(chats, names, (text for name in names for text in _indexed_texts(store / name)))
    except OSError as error:
        raise KnowledgeError(
            f"A saved conversation cannot be rewritten: {cause(error)}. Fix that or delete it, and run this again."
        ) from None
    for name in names:
        remove_collection(store / name)
        if left := list(store.glob(f".{name}.*")):
            raise KnowledgeError(f"{left[0]} cannot be removed yet. Close your chats, then delete that folder.")
        tell(f"Forgot {name}. Your own files are untouched.")
    remove_stale_copies(store.resolve())
    if changed:
        tell(f"Passages, and the model's lines that drew on them, are gone from {changed} of your conversations.")


def _indexed_texts(link: Path) -> Iterator[str]:
    from ofa.knowledge.index.store import StoredFiles

    with suppress(sqlite3.Error, zlib.error):  # the index is gone, or damaged
        files = StoredFiles(link)
        with contextlib.closing(files):
            yield from (part.text for name in files.stamps() for part in files.get(name).parts)
