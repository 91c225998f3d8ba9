"""Refreshing a collection from its sources. Only new text is embedded."""

from __future__ import annotations

import contextlib
import os
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from ofa.config.collections import Source
from ofa.errors import KnowledgeError, printable
from ofa.knowledge.chunking import chunks
from ofa.knowledge.embedder import Embedder
from ofa.knowledge.readers import read_document
from ofa.knowledge.store import Collection, Passage, publish

Notify = Callable[[str], None]


def refresh(
    link: Path,
    sources: Sequence[Source],
    embedder: Embedder,
    threads: int,
    notify: Notify,
    force: bool = False,
) -> None:
    for source in sources:
        if not source.path.exists():
            raise KnowledgeError(
                f"{source.path} is missing, so {link.name} is left as it was. Mount it, or correct the path."
            )
    passages = [passage for source in sources for passage in _passages(source, notify)]
    if not passages:
        raise KnowledgeError(
            f"The sources of {link.name} hold no text, so it is left as it was. Check path and extensions."
        )
    previous = []
    if link.exists() and not force:
        with contextlib.suppress(KnowledgeError):  # another format or embedder: start afresh
            previous = Collection(link, embedder.name).contents()
    if [passage for passage, _ in previous] == passages:
        notify(f"{link.name}: {len(passages)} passages, unchanged.")
        return
    vectors = {passage.searched_text: vector for passage, vector in previous}
    new = list({passage.searched_text for passage in passages} - vectors.keys())
    embedded = tqdm(embedder.passages(new, threads), link.name, len(new), disable=None, leave=False)
    vectors.update(zip(new, embedded, strict=True))
    publish(link, embedder.name, passages, [vectors[passage.searched_text] for passage in passages])
    notify(f"{link.name}: {len(passages)} passages, {len(new)} of them embedded now.")


def _passages(source: Source, notify: Notify) -> Iterator[Passage]:
    top = source.path if source.path.is_dir() else source.path.parent
    for path in _files(source):
        relative = path.relative_to(top)
        name = printable(f"{top.name}/{relative}")
        url = source.url and f"{source.url.rstrip('/')}/{urllib.parse.quote(os.fsencode(relative))}"
        try:
            parts = read_document(path)
        except KnowledgeError as error:
            notify(f"Left out {path}: {error}.")
            continue
        for part in parts:
            for chunk in chunks(part):
                place = f"lines {chunk.first_line}-{chunk.last_line}" if part.has_lines else ""
                yield Passage(
                    name, f"page {part.page}" if part.page else place, url, chunk.heading, chunk.text
                )


def _files(source: Source) -> Iterator[Path]:
    """Without hidden files, and without links that lead out of the source."""
    if source.path.is_file():
        yield source.path
    top = source.path.resolve()
    for folder, folders, names in os.walk(source.path):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            wanted = not source.extensions or path.name.lower().endswith(source.extensions)
            if wanted and path.is_file() and path.resolve().is_relative_to(top):
                yield path
