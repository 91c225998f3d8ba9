"""ofa search and ofa index."""

from __future__ import annotations

import argparse
import fcntl
import json
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from ofa.config.collections import load_collections
from ofa.config.cores import polite_cores
from ofa.config.paths import IMAGE_ROOT, Paths
from ofa.errors import ConfigError, did_you_mean, printable, tell
from ofa.knowledge.embedder import Embedder
from ofa.knowledge.search import Library


def open_library(names: Sequence[str] | None) -> Library:
    folders = [IMAGE_ROOT / "vectordb", Paths.find(os.environ).vectordb]
    return Library(Embedder(IMAGE_ROOT / "embedder"), folders, names)


def search(arguments: argparse.Namespace) -> int:
    query = " ".join(arguments.query).strip()
    if bool(query) == bool(arguments.batch):
        raise ConfigError('Give either a query or --batch FILE: `ofa search "job arrays"`.')
    questions = [query] if query else _questions(arguments.batch)
    library = open_library(arguments.collection)
    for question in questions:
        started = time.perf_counter()
        context, hits = library.search(question, arguments.budget)
        milliseconds = round((time.perf_counter() - started) * 1000, 2)
        found = [
            {"source": hit.passage.source, "text": hit.passage.text, "score": round(hit.score, 4)}
            for hit in hits
        ]
        report = {"question": question, "context": context, "hits": found, "ms": milliseconds}
        print(json.dumps(report) if arguments.json else printable(context))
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
                f'Line {number} of the batch is not like {{"question": "..."}}. '
                "Use one such object a line, in UTF-8."
            ) from None
    return questions


def index(arguments: argparse.Namespace) -> int:
    from ofa.knowledge.indexer import refresh

    paths = Paths.find(os.environ)
    config = arguments.config or paths.root / "collections.toml"
    collections = load_collections(config)
    embedder = Embedder(IMAGE_ROOT / "embedder")
    if collections.embedder != embedder.name:
        raise ConfigError(
            f"{config} asks for {collections.embedder}, but the image has {embedder.name}. Run `ofa build`."
        )
    for name in arguments.collection or ():
        if name not in collections.sources:
            raise ConfigError(f"{config} has no collection {name}. {did_you_mean(name, collections.sources)}")
    if not collections.sources:
        raise ConfigError(f"{config} names no collection. Add [[collections.NAME.sources]] with a path.")
    paths.vectordb.mkdir(parents=True, exist_ok=True)
    with (paths.vectordb / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name in arguments.collection or collections.sources:
            link = paths.vectordb / name
            refresh(
                link, collections.sources[name], embedder, polite_cores(os.environ), tell, arguments.force
            )
    return 0
