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

from ofa.config.paths import IMAGE_ROOT, Paths
from ofa.errors import ConfigError, printable, tell

if TYPE_CHECKING:
    from ofa.knowledge.search import Library

_IN_EVERY_MODE = "hpc_docs"


def open_library(names: Sequence[str] | None, only: bool = False) -> Library:
    """The named collections or all; unless `only`, the private ones too, and a little of the cluster's."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or it starts a thread for each of a login node's cores
    from ofa.knowledge.search import Library
    from ofa.knowledge.shelves import Shelves

    paths = Paths.find(os.environ)
    shared = [IMAGE_ROOT / "vectordb", paths.vectordb]
    shelves = Shelves(shared, paths.private_vectordb, names, only, minor=[_IN_EVERY_MODE])
    return Library(IMAGE_ROOT / "embedder", shelves)


def search(arguments: argparse.Namespace) -> int:
    query = " ".join(arguments.query).strip()
    if bool(query) == bool(arguments.batch):
        raise ConfigError('Give either a query or --batch FILE: `ofa search "job arrays"`.')
    questions = [query] if query else _questions(arguments.batch)
    library = open_library(arguments.collection, only=bool(arguments.collection))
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
