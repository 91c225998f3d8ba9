"""Turning a file into Markdown-like text."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ofa.errors import KnowledgeError

MAX_FILE_BYTES = 100 << 20
_MARKDOWN = (".md", ".markdown", ".mdx")
_HTML = (".html", ".htm")


class Part(NamedTuple):
    text: str
    has_headings: bool = False  # elsewhere, a leading # is a comment
    has_lines: bool = False  # whether its line numbers are the file's
    page: int | None = None


def read_document(path: Path) -> list[Part]:
    suffix = path.suffix.lower()
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise KnowledgeError(f"it is over {MAX_FILE_BYTES >> 20} MB. Split it")
        content = path.read_bytes()
    except OSError as error:
        raise KnowledgeError(str(error.strerror)) from None
    if suffix == ".pdf":
        return _pdf_pages(content)
    if suffix in _HTML:
        return [Part(_html_as_markdown(content), has_headings=True)]
    return [Part(_decoded(content), has_headings=suffix in _MARKDOWN, has_lines=True)]


def _decoded(content: bytes) -> str:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise KnowledgeError("it is not UTF-8 text. If it is text, save it as UTF-8") from None
    if "\0" in text:
        raise KnowledgeError("it is binary. If it is text, save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _html_as_markdown(content: bytes) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(content, "lxml")
    for furniture in page.select("head, script, style, nav, footer, [role=banner], table.head, table.foot"):
        furniture.decompose()
    converter = MarkdownConverter(
        heading_style="ATX",
        strip=["a", "img", "b", "i", "em", "strong"],
        escape_underscores=False,
        escape_asterisks=False,
    )
    return converter.convert_soup(page.select_one("main, [role=main]") or page).replace("\r\n", "\n")


def _pdf_pages(content: bytes) -> list[Part]:
    import pymupdf

    try:
        with pymupdf.open(stream=content, filetype="pdf") as document:  # type: ignore[no-untyped-call]
            if document.needs_pass:
                raise KnowledgeError("it is encrypted. Save a copy without the password")
            pages = [Part(page.get_text(), page=number) for number, page in enumerate(document, start=1)]
    except RuntimeError as error:
        raise KnowledgeError(f"it is not a readable PDF ({error})") from None
    if not any(page.text.strip() for page in pages):
        raise KnowledgeError("it has no text layer. Run OCR on it first")
    return pages
