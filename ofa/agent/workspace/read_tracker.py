"""Which files the model has read, so that it never overwrites what it has not seen."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import NamedTuple


class _Seen(NamedTuple):
    digest: bytes
    bytes_from_start: int


class ReadTracker:
    """Remembers each file's digest when the model last read it, and how much of it the model was shown."""

    def __init__(self) -> None:
        self._seen: dict[Path, _Seen] = {}

    def record_read(self, path: Path, content: bytes, shown: range | None = None) -> None:
        """Record that the model saw the bytes `shown` of this content, or by default all of it."""
        digest = hashlib.sha256(content).digest()
        seen = self._seen.get(path)
        known = seen.bytes_from_start if seen and seen.digest == digest else 0
        if shown is None or shown.start <= known:
            known = len(content) if shown is None else max(known, shown.stop)
        self._seen[path] = _Seen(digest, known)

    def is_unchanged(self, path: Path, content: bytes) -> bool | None:
        """Return whether the file held this content when the model last read it, or None if it never did."""
        return self._seen[path].digest == hashlib.sha256(content).digest() if path in self._seen else None

    def was_read_whole(self, path: Path, content: bytes) -> bool:
        return bool(self.is_unchanged(path, content)) and self._seen[path].bytes_from_start >= len(content)
