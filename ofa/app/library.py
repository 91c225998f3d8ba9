"""ofa search, and the library that a chat searches."""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ofa.common.errors import ConfigError, printable, tell
from ofa.common.once import once
from ofa.config.modes import CollectionShare, Mode, load_mode, mode_files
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
    """The named collections or all; unless `only`, the private ones too, and a little of the cluster's."""
    stock = _stock()
    from ofa.knowledge.search.collection_selector import CollectionSelector
    from ofa.knowledge.search.library import Library

    paths = Paths.find(os.environ)
    shared = [IMAGE_ROOT / "vectordb", paths.vectordb]
    names = None if collections is None else [each.collection for each in collections]
    shares = {} if only else dict(collections or ())
    shelves = CollectionSelector(shared, paths.private_vectordb, names, only, [_IN_EVERY_MODE], shares)
    return Library(stock, shelves, results_kept)


def unfilled(mode: Mode, paths: Paths) -> list[str]:
    """A sentence for each of the mode's collections that nobody has indexed."""
    from ofa.config.collections import load_collections
    from ofa.knowledge.index.generations import published

    folders = (IMAGE_ROOT / "vectordb", paths.vectordb, paths.private_vectordb)
    filled = {name for folder in folders for name in published(folder)}
    empty = [name for name, _ in mode.collections if name not in filled]
    shipped = load_collections(IMAGE_ROOT / "collections.toml", Path()).sources if empty else {}
    first = f"name its documents in {paths.root / 'collections.toml'} and "
    return [
        f"The collection {name} is empty. To fill it, {first * (name not in shipped)}"
        f"run `ofa index --collection {name}`."
        for name in empty
    ]


def tell_if_sent(paths: Paths, endpoint: str) -> None:
    """A person may take private to mean that the text stays on the cluster."""
    from ofa.knowledge.index.generations import published

    if endpoint and (names := published(paths.private_vectordb)):
        tell(
            f"Passages of your private {', '.join(names)} go to {endpoint} with each question that they match. "
            "--no-rag sends none."
        )


def list_modes(_: argparse.Namespace) -> int:
    paths = Paths.find(os.environ)
    layers = [IMAGE_ROOT, paths.root]
    for mode in (load_mode(name, layers) for name in sorted(mode_files(layers))):
        print(printable("\n    ".join([f"{mode.name:18} {mode.description}".strip(), *unfilled(mode, paths)])))
    return 0


def search(arguments: argparse.Namespace) -> int:
    query = " ".join(arguments.query).strip()
    if bool(query) == bool(arguments.batch):
        raise ConfigError('Give either a query or --batch FILE: `ofa search "job arrays"`.')
    questions = [query] if query else _questions(arguments.batch)
    library = open_library(
        arguments.collection and list(map(CollectionShare, arguments.collection)), only=bool(arguments.collection)
    )
    for question in questions:
        started = time.perf_counter()
        context, hits = library.search(question, arguments.budget)
        milliseconds = round((time.perf_counter() - started) * 1000, 2)
        found = [
            {"source": hit.source, "text": hit.text, "score": round(hit.score, 4), **hit.citation()} for hit in hits
        ]
        if arguments.json:
            print(json.dumps({"question": question, "context": context, "hits": found, "ms": milliseconds}))
        elif context:
            print(printable(context))
        else:
            tell("Nothing that fits the budget is about this, so the model would get no documents.")
    return 0


def _questions(path: Path) -> list[str]:
    content = sys.stdin.buffer.read() if path == Path("-") else path.read_bytes()
    questions = []
    for number, line in enumerate(content.splitlines(), start=1):
        if not line.strip():
            continue
        try:
            questions.append(json.loads(line.decode("utf-8-sig"))["question"].strip())
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ConfigError(
                f'Line {number} of the batch is not like {{"question": "..."}}. Use one such object a line, in UTF-8.'
            ) from None
    if not questions:
        raise ConfigError('The batch is empty. Give it one {"question": "..."} a line.')
    return questions
