"""Taking private collections out of saved conversations: their passages, and the model's lines that draw on them."""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ofa.agent.history.conversation import EntryKind
from ofa.agent.history.journal import EDITED
from ofa.common.atomic_write import atomic_create
from ofa.common.errors import suppress
from ofa.knowledge.secrets.password_values import ORDINARY_WORDS
from ofa.storage.conversations import ChatStore

FORGOTTEN = "[forgotten]"
_PASSAGE = re.compile(r'<doc source="private:([\w-]+)/.*?(?:</doc>|\Z)', re.DOTALL)
_IN_A_FILE = re.compile(rb'<doc source=\\"private:([^/"]+)/')
_WORD = re.compile(r"[^\W_]+")
_QUOTE_WORDS = 8
_LEAST_COPIED_CHARS = 8
_BORROWED_SHARE = 0.2  # of a line's words


def quoted_collections(stores: Iterable[ChatStore]) -> set[str]:
    """Those that conversations have passages of, whether or not their index is still there."""
    files = (file for conversation in _conversations(stores) for file in conversation)
    return {json.loads(b'"%s"' % name) for file in files for name in _IN_A_FILE.findall(_content(file))}


def forget_collections(stores: Sequence[ChatStore], names: Collection[str], documents: Iterable[str]) -> int:
    """Return how many conversations changed.

    `documents` finds the copies that are in no passage: a file that was read, or a quotation in a summary.
    """
    conversations = _conversations(stores)
    entries = (entry for files in conversations for file in files for entry in _entries(_records(file)))
    saved = {mark for entry in entries for line in _lines(entry) for mark in (_line_mark(line), *_runs(line))}
    copies = {mark for text in documents for mark in _marks(text) if mark in saved} if saved else set()
    return sum(_forget_in(files, names, copies) for files in conversations)


def _conversations(stores: Iterable[ChatStore]) -> list[list[Path]]:
    """Each one's files, with the drafts that a crash has left."""
    found = defaultdict(list)
    for store in stores:
        for file in (file for place in store.folders for file in place.glob("*/[0-9]*")):
            if file.suffix in (".jsonl", ".new"):
                found[store, file.parent.name].append(file)
    return list(found.values())


def _content(file: Path) -> bytes:
    with suppress(FileNotFoundError):  # a chat has moved it meanwhile
        return file.read_bytes()
    return b""


def _records(file: Path) -> list[Any]:
    """A line that does not parse stays as bytes."""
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
            yield from (each for each in [*record.get("entries", ()), record.get("entry")] if each)


def _lines(entry: dict[str, Any]) -> list[str]:
    texts: list[str] = []
    _edited([entry["message"][field] for field in ("content", "thinking", "calls")], texts.append)
    return "\n".join(texts).split("\n")


def _edited(value: Any, edit: Callable[[str], object]) -> Any:
    """With each text in it passed through `edit`."""
    if isinstance(value, dict):
        return {name: _edited(each, edit) for name, each in value.items()}
    if isinstance(value, list):
        return [_edited(each, edit) for each in value]
    return edit(value) if isinstance(value, str) else value


def _runs(text: str, step: int = _QUOTE_WORDS) -> Iterator[int]:
    """A hash for each run of words."""
    words = _WORD.findall(text.lower())
    last = len(words) - _QUOTE_WORDS
    for start in (*range(0, last, step), last) if last >= 0 else ():
        yield hash(tuple(words[start : start + _QUOTE_WORDS]))


def _line_mark(line: str) -> int:
    """The same with a line's number or a quotation mark before it. 0 for a line that could be anyone's."""
    text = " ".join(_WORD.findall(re.sub(r"^[\w./-]*:?\d+:", "", line)))
    return hash(text) if len(text) >= _LEAST_COPIED_CHARS else 0


def _marks(document: str) -> Iterator[int]:
    yield from _runs(document, step=1)
    yield from filter(None, map(_line_mark, document.split("\n")))


class _Filter:
    """For one conversation. A word is borrowed if it is in the forgotten passages, and in no question or other one."""

    def __init__(self, entries: Sequence[dict[str, Any]], names: Collection[str], copies: set[int]) -> None:
        self._names = names
        texts = {entry["message"]["content"] for entry in entries}
        passages = [found[0] for text in texts for found in _PASSAGE.finditer(text) if found[1] in names]
        self._copies = copies.union(*map(_marks, passages))
        lines = [line for entry in entries for line in _lines(entry)]
        self.is_needed = bool(passages) or any(not copies.isdisjoint(_runs(line)) for line in lines)
        asked = {entry["message"]["content"] for entry in entries if entry["kind"] == EntryKind.QUESTION}
        known = {word for text in asked for word in _WORD.findall(self._without_copies(text).lower())}
        known |= {word for entry in entries for word in _WORD.findall(_typed(entry).lower())}
        known |= ORDINARY_WORDS | {"doc", "source", "lines", "page"}
        sources = [*passages, *filter(self._is_a_copy, lines)]
        words = {word for text in sources for word in _WORD.findall(text) if word.lower() not in known}
        self._borrowed = {word.lower() for word in words}
        # One name or number is enough to give a fact away.
        self._telling = {word for word in words if len(word) > 1 and not (word.isalpha() and word.islower())}

    def apply(self, entry: dict[str, Any]) -> None:
        message, typed = entry["message"], _typed(entry)
        calls = [*message["calls"], *filter(None, [message["answers"]])]
        arguments = [call[1] for call in calls]
        for call in calls:
            call[1] = _edited(call[1], self.without_borrowings)
        may_echo = entry["kind"] in (EntryKind.REPLY, EntryKind.SUMMARY) or arguments != [call[1] for call in calls]
        edit = self.without_borrowings if may_echo else self._without_copies
        content = edit(message["content"].removesuffix(typed)) + typed
        message.update(content=content, thinking=edit(message["thinking"]))
        entry["spare"] = entry["spare"] if typed else _edited(entry["spare"], edit)

    def without_borrowings(self, text: str) -> str:
        return "\n".join(FORGOTTEN if self._borrows(line) else line for line in self._without_copies(text).split("\n"))

    def _without_copies(self, text: str) -> str:
        text = _PASSAGE.sub(lambda found: FORGOTTEN if found[1] in self._names else found[0], text)
        return "\n".join(FORGOTTEN if self._is_a_copy(line) else line for line in text.split("\n"))

    def _is_a_copy(self, line: str) -> bool:
        return not self._copies.isdisjoint([_line_mark(line), *_runs(line)])

    def _borrows(self, line: str) -> bool:
        words = [word for word in _WORD.findall(line) if word.lower() not in ORDINARY_WORDS]
        borrowed = sum(word.lower() in self._borrowed for word in words)
        return borrowed > len(words) * _BORROWED_SHARE or not self._telling.isdisjoint(words)


def _typed(entry: dict[str, Any]) -> str:
    """The person's own words, which end a question's entry."""
    return str(entry["spare"] or entry["message"]["content"]) if entry["kind"] == EntryKind.QUESTION else ""


def _forget_in(files: Sequence[Path], names: Collection[str], copies: set[int]) -> bool:
    saved = {file: _records(file) for file in files}
    forgotten, changed = _Filter([entry for each in saved.values() for entry in _entries(each)], names, copies), {}
    for file, records in saved.items():
        before = _as_file(records)
        for entry in _entries(records) if forgotten.is_needed else ():
            forgotten.apply(entry)
        for index, record in enumerate(records):
            if isinstance(record, bytes):
                records[index] = b"" if _IN_A_FILE.search(record) else record
            elif "plan" in record and forgotten.is_needed:
                record["plan"] = _edited(record["plan"], forgotten.without_borrowings)
        if (after := _as_file(records)) != before:
            changed[file] = after
    for folder in {file.parent for file in changed}:  # first, so that no open chat writes it all back
        (folder / f"{EDITED}{os.urandom(4).hex()}").touch(mode=0o600)
    for file, content in changed.items():
        dates = file.stat()
        with open(atomic_create(file, content), "wb") as copy:
            os.fsync(copy)
        os.utime(file, ns=(dates.st_atime_ns, dates.st_mtime_ns))  # which order the sittings
    return bool(changed)


def _as_file(records: Iterable[Any]) -> bytes:
    return b"\n".join(record if isinstance(record, bytes) else json.dumps(record).encode() for record in records)
