"""Decodes a file's bytes, whatever its encoding."""

from __future__ import annotations

import codecs
import re

from ofa.common.errors import KnowledgeError

_AS_WINDOWS = "ofa-windows-1252"
_CONTROLS = bytes([*range(9), *range(14, 27), *range(28, 32)])
_READ_AS_UTF_8 = re.compile("utf-8|ascii|iso8859-1|cp1252")  # a page that says Latin-1 is often UTF-8


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("windows-1252", "replace"), error.end


codecs.register_error(_AS_WINDOWS, _as_windows)


def decode(content: bytes, declared: str | None = None, is_html: bool = False) -> str:
    """Decode as UTF-8 unless the file says otherwise. Each invalid byte is read by itself as Windows-1252."""
    from bs4.dammit import EncodingDetector

    content, encoding = EncodingDetector.strip_byte_order_mark(content)
    in_page = EncodingDetector.find_declared_encoding(content, is_html=True) if is_html else None
    name = encoding or declared or (in_page if in_page and not in_page.startswith("utf") else "utf-8")
    try:
        text = content.decode(name, "replace") if not _READ_AS_UTF_8.fullmatch(codecs.lookup(name).name) else None
    except (LookupError, ValueError):  # no such encoding, or not one for text
        text = None
    text = content.decode("utf-8", _AS_WINDOWS) if text is None else text
    if "\0" in text:
        if len(content) - len(content.translate(None, _CONTROLS)) > max(1, len(content) / 100):
            raise KnowledgeError("it is binary. If it is text, save it as UTF-8")
        text = text.replace("\0", "")
    return text.replace("\r\n", "\n").replace("\r", "\n")
