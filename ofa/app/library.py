"""Opening the collections that a chat, a server or `ofa search` draws on."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ofa.common.errors import tell
from ofa.common.once import once
from ofa.config.modes import CollectionShare, Mode
from ofa.config.paths import IMAGE_ROOT, Paths

if TYPE_CHECKING:
    from ofa.knowledge.search.index_cache import IndexCache
    from ofa.knowledge.search.library import Library

_IN_EVERY_MODE = "hpc_docs"


@once
def _stock() -> IndexCache:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or it starts a thread for each of a login node's cores
    from ofa.knowledge.search.index_cache import IndexCache

    return IndexCache(IMAGE_ROOT / "embedder")


def open_library(collections: Sequence[CollectionShare] | None, only: bool = False, results_kept: int = 0) -> Library:
    """Open the named collections, or all. Unless `only`, add the private ones and the cluster's documentation."""
    stock = _stock()
    from ofa.knowledge.search.collection_selector import CollectionSelector
    from ofa.knowledge.search.library import Library

    paths = Paths.find(os.environ)
    shared = [IMAGE_ROOT / "vectordb", paths.vectordb]
    names = None if collections is None else [each.collection for each in collections]
    shares = {} if only else dict(collections or ())
    shelves = CollectionSelector(shared, paths.private_vectordb, names, only, [_IN_EVERY_MODE], shares)
    return Library(stock, shelves, results_kept)


def empty_collection_notices(mode: Mode, paths: Paths) -> list[str]:
    """Return a sentence for each of the mode's collections that nobody has indexed."""
    from ofa.config.collections import load_collections
    from ofa.knowledge.index.generations import published_collections

    folders = (IMAGE_ROOT / "vectordb", paths.vectordb, paths.private_vectordb)
    filled = {name for folder in folders for name in published_collections(folder)}
    empty = [name for name, _ in mode.collections if name not in filled]
    shipped = load_collections(IMAGE_ROOT / "collections.toml", Path()).sources if empty else {}
    first = f"name its documents in {paths.root / 'collections.toml'} and "
    return [
        f"The collection {name} is empty. To fill it, {first * (name not in shipped)}"
        f"run `ofa index --collection {name}`."
        for name in empty
    ]


def warn_if_private_text_is_sent(paths: Paths, endpoint: str) -> None:
    """Say that private passages go to an endpoint, since a user may expect them to stay on the cluster."""
    from ofa.knowledge.index.generations import published_collections

    if endpoint and (names := published_collections(paths.private_vectordb)):
        tell(
            f"Passages of your private {', '.join(names)} go to {endpoint} with each question that they match. "
            "--no-rag sends none."
        )


def hide_private_index() -> None:
    """Leave the private collections out. The launcher does not bind them, but `apptainer run` binds all of home."""
    os.environ["OFA_PRIVATE_VECTORDB"] = "/nowhere"
