"""Removing private collections from saved conversations: their passages, and the model's lines that draw on them."""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ofa.agent.history.conversation import EntryKind
from ofa.agent.history.journal import EDIT_MARKER_PREFIX
from ofa.common.atomic_write import atomic_create
from ofa.common.errors import suppress
from ofa.knowledge.secrets.password_values import ORDINARY_WORDS
from ofa.storage.conversations import ChatStore

FORGOTTEN = "[forgotten]"
_PASSAGE = re.compile(r'<doc source="private:([\w-]+)/.*?(?:</doc>|\Z)', re.DOTALL)
_PASSAGE_IN_JSON = re.compile(rb'<doc source=\\"private:([^/"]+)/')
_WORD = re.compile(r"[^\W_]+")
_QUOTE_WORDS = 8
_MIN_COPIED_CHARS = 8
_BORROWED_SHARE = 0.2  # of a line's words


def quoted_collections(stores: Iterable[ChatStore]) -> set[str]:
    """Return the private collections whose passages are in a conversation, even if their index is gone."""
    files = (file for conversation in _conversation_files(stores) for file in conversation)
    return {json.loads(b'"%s"' % name) for file in files for name in _PASSAGE_IN_JSON.findall(_content(file))}


def forget_collections(stores: Sequence[ChatStore], names: Collection[str], documents: Iterable[str]) -> int:
    """Remove the named collections from every conversation, and return how many conversations changed.

    `documents` are the collections' texts. They reveal copies that are in no passage: a file that was read, or a
    quotation in a summary.
    """
    conversations = _conversation_files(stores)
    entries = (entry for files in conversations for file in files for entry in _entries(_records(file)))
    saved = {
        fingerprint
        for entry in entries
        for line in _lines(entry)
        for fingerprint in (_line_hash(line), *_phrase_hashes(line))
    }
    copies = (
        {fingerprint for text in documents for fingerprint in _fingerprints(text) if fingerprint in saved}
        if saved
        else set()
    )
    return sum(_forget_in(files, names, copies) for files in conversations)


def _conversation_files(stores: Iterable[ChatStore]) -> list[list[Path]]:
    """Return each conversation's files, including temporary ones that a crash has left."""
    found = defaultdict(list)
    for store in stores:
        for file in (file for folder in store.folders for file in folder.glob("*/[0-9]*")):
            if file.suffix in (".jsonl", ".new"):
                found[store, file.parent.name].append(file)
    return list(found.values())


def _content(file: Path) -> bytes:
    with suppress(FileNotFoundError):  # a chat has moved it meanwhile
        return file.read_bytes()
    return b""


def _records(file: Path) -> list[Any]:
    """Parse the file's lines. One that does not parse stays as bytes."""
    records: list[Any] = []
    for line in _content(file).split(b"\n"):
        try:
            records.append(record if isinstance(record := json.loads(line), dict) else line)
        except ValueError:
            records.append(line)
    return records


def _entries(records: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for record in records:
        if isinstance(record, dict):
            yield from filter(None, [*record.get("entries", ()), record.get("entry")])


def _lines(entry: dict[str, Any]) -> list[str]:
    texts: list[str] = []
    _map_strings([entry["message"][field] for field in ("content", "thinking", "calls")], texts.append)
    return "\n".join(texts).split("\n")


def _map_strings(value: Any, edit: Callable[[str], object]) -> Any:
    """Return a JSON value with each string in it passed through `edit`."""
    if isinstance(value, dict):
        return {name: _map_strings(item, edit) for name, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, edit) for item in value]
    return edit(value) if isinstance(value, str) else value


def _phrase_hashes(text: str, step: int = _QUOTE_WORDS) -> Iterator[int]:
    """Yield a hash of the phrase that starts at every `step`th word, and of the last phrase."""
    words = _WORD.findall(text.lower())
    last = len(words) - _QUOTE_WORDS
    for start in (*range(0, last, step), last) if last >= 0 else ():
        yield hash(tuple(words[start : start + _QUOTE_WORDS]))


def _line_hash(line: str) -> int:
    """Hash a line's words, ignoring a line number or quotation mark in front. Return 0 if it is too short to tell."""
    text = " ".join(_WORD.findall(re.sub(r"^[\w./-]*:?\d+:", "", line)))
    return hash(text) if len(text) >= _MIN_COPIED_CHARS else 0


def _fingerprints(document: str) -> Iterator[int]:
    yield from _phrase_hashes(document, step=1)
    yield from filter(None, map(_line_hash, document.split("\n")))


class _Redactor:
    """Redacts one conversation.

    A word counts as borrowed if it is in the forgotten passages, and in no question or other passage.
    """

    def __init__(self, entries: Sequence[dict[str, Any]], names: Collection[str], copies: set[int]) -> None:
        self._names = names
        texts = {entry["message"]["content"] for entry in entries}
        passages = [found[0] for text in texts for found in _PASSAGE.finditer(text) if found[1] in names]
        self._copies = copies.union(*map(_fingerprints, passages))
        lines = [line for entry in entries for line in _lines(entry)]
        self.is_needed = bool(passages) or any(not copies.isdisjoint(_phrase_hashes(line)) for line in lines)
        asked = {entry["message"]["content"] for entry in entries if entry["kind"] == EntryKind.QUESTION}
        known = {word for text in asked for word in _WORD.findall(self._without_copies(text).lower())}
        known |= {word for entry in entries for word in _WORD.findall(_typed_text(entry).lower())}
        known |= ORDINARY_WORDS | {"doc", "source", "lines", "page"}
        sources = [*passages, *filter(self._is_a_copy, lines)]
        words = {word for text in sources for word in _WORD.findall(text) if word.lower() not in known}
        self._borrowed = {word.lower() for word in words}
        # One name or number is enough to give a fact away.
        self._revealing = {word for word in words if len(word) > 1 and not (word.isalpha() and word.islower())}

    def apply(self, entry: dict[str, Any]) -> None:
        message, typed = entry["message"], _typed_text(entry)
        calls = [*message["calls"], *filter(None, [message["answers"]])]
        arguments = [call[1] for call in calls]
        for call in calls:
            call[1] = _map_strings(call[1], self.without_borrowings)
        may_echo = entry["kind"] in (EntryKind.REPLY, EntryKind.SUMMARY) or arguments != [call[1] for call in calls]
        edit = self.without_borrowings if may_echo else self._without_copies
        content = edit(message["content"].removesuffix(typed)) + typed
        message.update(content=content, thinking=edit(message["thinking"]))
        entry["spare"] = entry["spare"] if typed else _map_strings(entry["spare"], edit)

    def without_borrowings(self, text: str) -> str:
        return "\n".join(FORGOTTEN if self._borrows(line) else line for line in self._without_copies(text).split("\n"))

    def _without_copies(self, text: str) -> str:
        text = _PASSAGE.sub(lambda found: FORGOTTEN if found[1] in self._names else found[0], text)
        return "\n".join(FORGOTTEN if self._is_a_copy(line) else line for line in text.split("\n"))

    def _is_a_copy(self, line: str) -> bool:
        return not self._copies.isdisjoint([_line_hash(line), *_phrase_hashes(line)])

    def _borrows(self, line: str) -> bool:
        words = [word for word in _WORD.findall(line) if word.lower() not in ORDINARY_WORDS]
        borrowed = sum(word.lower() in self._borrowed for word in words)
        return borrowed > len(words) * _BORROWED_SHARE or not self._revealing.isdisjoint(words)


def _typed_text(entry: dict[str, Any]) -> str:
    """Return the user's own words, which end a question's entry."""
    return str(entry["spare"] or entry["message"]["content"]) if entry["kind"] == EntryKind.QUESTION else ""


def _forget_in(files: Sequence[Path], names: Collection[str], copies: set[int]) -> bool:
    """Redact one conversation's files, and return whether any changed."""
    saved = {file: _records(file) for file in files}
    redactor, changed = (
        _Redactor([entry for records in saved.values() for entry in _entries(records)], names, copies),
        {},
    )
    for file, records in saved.items():
        before = _serialised(records)
        for entry in _entries(records) if redactor.is_needed else ():
            redactor.apply(entry)
        for index, record in enumerate(records):
            if isinstance(record, bytes):
                records[index] = b"" if _PASSAGE_IN_JSON.search(record) else record
            elif "plan" in record and redactor.is_needed:
                record["plan"] = _map_strings(record["plan"], redactor.without_borrowings)
        if (after := _serialised(records)) != before:
            changed[file] = after
    for folder in {file.parent for file in changed}:  # first, so that no open chat writes it all back
        (folder / f"{EDIT_MARKER_PREFIX}{os.urandom(4).hex()}").touch(mode=0o600)
    for file, content in changed.items():
        status = file.stat()
        with open(atomic_create(file, content), "wb") as copy:
            os.fsync(copy)
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))  # these times order the sessions
    return bool(changed)


def _serialised(records: Iterable[Any]) -> bytes:
    return b"\n".join(record if isinstance(record, bytes) else json.dumps(record).encode() for record in records)
