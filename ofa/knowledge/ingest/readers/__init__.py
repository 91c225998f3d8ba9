"""Turns a file into text, with one module for each format. Runs in the agent's container.

Every module in this package defines `READER = Reader(...)`, and is found without being listed anywhere. Each refresh
imports all of them, so a module imports its format's library inside its functions.
"""

from __future__ import annotations

import functools
import gzip
import os
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path, PurePath
from typing import NamedTuple

from ofa.common.errors import KnowledgeError
from ofa.config.collections import ALL_PAGES
from ofa.knowledge.ingest.document import Part, plain_text

MAX_FILE_BYTES = 200 << 20
MAX_TEXT_BYTES = 20 << 20

type VisionModel = Callable[[bytes], str | None]  # turns a PNG into Markdown, or returns None if no model can


@dataclass
class ReadOptions:
    """How to read a document that has pages."""

    pages: tuple[int, int] = ALL_PAGES
    ocr: str = "auto"
    vision: VisionModel | None = None
    work_folder: Path | None = None  # keeps the vision model's transcripts until the index is published
    notes: list[str] = field(default_factory=list)  # the reader adds what the user should know about the file


class Document(NamedTuple):
    """A file as a reader gets it."""

    content: bytes  # already unpacked, if it was gzipped
    suffix: str  # in lower case, with its dot
    options: ReadOptions


class Reader(NamedTuple):
    """Which files a format covers, and the function that reads them."""

    name: str
    suffixes: str  # a regular expression that matches the whole of a suffix
    read: Callable[[Document], list[Part]]
    version: int = 1  # raise it when `read` gives other text, so that a refresh reads these files again
    max_bytes: int = MAX_TEXT_BYTES
    is_fallback: bool = False  # it gets only the files that no other reader matches
    handles_errors: bool = False  # unless it is set, any exception, or too much text, means that the file is bad


@functools.cache
def all_readers() -> list[Reader]:
    """Return every reader, with the fallback last."""
    readers = (import_module(f"{__name__}.{module.name}").READER for module in pkgutil.iter_modules(__path__))
    return sorted(readers, key=lambda reader: reader.is_fallback)


def reader_for(suffix: str) -> Reader:
    return next(reader for reader in all_readers() if re.fullmatch(reader.suffixes, suffix))


def document_suffix(path: str | Path) -> str:
    """Return the suffix that tells a file's format: .html for both A.HTML and a.html.gz."""
    return PurePath(os.path.basename(path).lower().removesuffix(".gz")).suffix


def read_document(path: Path, options: ReadOptions | None = None) -> list[Part]:
    """Return a file's text. Raise KnowledgeError, with the cause, if it cannot be read."""
    suffix = document_suffix(path)
    max_bytes = reader_for(suffix).max_bytes
    try:
        check_size(path.stat().st_size, max_bytes)
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(max_bytes + 1)
        check_size(len(content), max_bytes)
    except Exception as error:
        raise _as_knowledge_error(error, "gzip") from None
    return read_content(content, suffix, options)


def read_content(content: bytes, suffix: str, options: ReadOptions | None = None) -> list[Part]:
    """Do as `read_document`, for a file that is in memory already."""
    reader, document = reader_for(suffix), Document(content, suffix, options or ReadOptions())
    if reader.handles_errors:
        parts = reader.read(document)
    else:
        try:
            parts = reader.read(document)
        except Exception as error:  # parsers raise all kinds of errors for a damaged file
            raise _as_knowledge_error(error, suffix) from None
        check_size(sum(len(part.text) for part in parts), MAX_TEXT_BYTES)
    return [part._replace(text=plain_text(part.text)) for part in parts]


def check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise KnowledgeError(f"it holds over {max_bytes >> 20} MB. Split it")


def _as_knowledge_error(error: Exception, kind: str) -> KnowledgeError:
    if isinstance(error, KnowledgeError):
        return error
    if isinstance(error, OSError) and error.strerror:
        return KnowledgeError(error.strerror.lower())
    return KnowledgeError(f"it is not a readable {kind} file ({str(error)[:100]}). Save it again")
