"""Turning a file into text. Each format's library is imported when a file needs it."""

from __future__ import annotations

import gzip
import io
import json
import logging
import re
import subprocess
import tempfile
import warnings
import zipfile
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from bs4 import UnicodeDammit

from ofa.errors import KnowledgeError
from ofa.knowledge.document import Part, Syntax, plain_text
from ofa.knowledge.webpages import html_as_markdown

MAX_FILE_BYTES = 200 << 20
MAX_TEXT_BYTES = 20 << 20
_SYNTAXES: dict[str, Syntax] = {
    **dict.fromkeys([".md", ".markdown", ".mdx", ".qmd", ".rmd"], "markdown"),
    **dict.fromkeys([".rst", ".rest"], "rst"),
    **dict.fromkeys([".tex", ".ltx"], "latex"),
    **dict.fromkeys([".txt", ".text"], "prose"),
    **dict.fromkeys([".csv", ".tsv"], "table"),
}
_MANUAL_SUFFIX = re.compile(r"\.([1-9][a-z]*|man)")
_MANUAL_TITLE = re.compile(rb"^\.(TH|Dd) ", re.MULTILINE)
_OFFICE = (".docx", ".xlsx", ".xlsm")
_OFFICE_CONTAINER = b"\xd0\xcf\x11\xe0"  # what Office wraps an encrypted file in


def read_document(path: Path, read_pdf: Callable[[bytes], list[Part]]) -> list[Part]:
    """Raises KnowledgeError with the cause, for any file that cannot be read."""
    packed = path.suffix.lower() == ".gz"
    suffix = Path(path.stem if packed else path.name).suffix.lower()
    limit = MAX_FILE_BYTES if suffix in (".pdf", ".ipynb", *_OFFICE) else MAX_TEXT_BYTES
    try:
        _limit(path.stat().st_size, limit)
        with gzip.open(path) if packed else path.open("rb") as file:
            content = file.read(limit + 1)
        _limit(len(content), limit)
    except Exception as error:
        raise _unreadable(error, "gzip") from None
    if suffix == ".pdf":
        return [page._replace(text=plain_text(page.text)) for page in read_pdf(content)]
    try:
        part = _as_text(content, suffix)
    except Exception as error:  # parsers of damaged files raise all kinds
        raise _unreadable(error, suffix) from None
    _limit(len(part.text), MAX_TEXT_BYTES)
    return [part._replace(text=plain_text(part.text))]


def _unreadable(error: Exception, kind: str) -> KnowledgeError:
    if isinstance(error, KnowledgeError):
        return error
    if isinstance(error, OSError) and error.strerror:
        return KnowledgeError(error.strerror.lower())
    return KnowledgeError(f"it is not a readable {kind} file ({str(error)[:100]}). Save it again")


def _limit(size: int, limit: int) -> None:
    if size > limit:
        raise KnowledgeError(f"it holds over {limit >> 20} MB. Split it")


def _as_text(content: bytes, suffix: str) -> Part:
    if suffix in _OFFICE:
        if content.startswith(_OFFICE_CONTAINER):
            raise KnowledgeError("it is encrypted, or in Office's old format. Save a plain, current copy")
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _limit(sum(member.file_size for member in archive.infolist()), MAX_FILE_BYTES)
        return Part((_word if suffix == ".docx" else _workbook)(content), "markdown")
    if suffix == ".ipynb":
        return Part(_notebook(_decoded(content)), "markdown")
    text = _decoded(content)
    if suffix in (".html", ".htm", ".xhtml"):
        return Part(html_as_markdown(text), "markdown")
    if _MANUAL_SUFFIX.fullmatch(suffix) and _MANUAL_TITLE.search(text.encode()):
        return Part(_manual(text), "markdown")
    return Part(text, _SYNTAXES.get(suffix, "code"))


def _decoded(content: bytes) -> str:
    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns of every empty file
    encodings = ["utf-8", "windows-1252", "latin-1"]  # tried after a byte-order mark's
    text = UnicodeDammit(content, user_encodings=encodings).unicode_markup or ""
    if "\0" in text:
        raise KnowledgeError("it is binary. If it is text, save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _manual(text: str) -> str:
    with tempfile.TemporaryDirectory() as empty:  # so that a .so request finds nothing to include
        command = ["mandoc", "-Kutf-8", "-Thtml"]
        page = subprocess.run(command, input=text.encode(), capture_output=True, cwd=empty, timeout=60)
    return html_as_markdown(page.stdout.decode())


def _notebook(text: str) -> str:
    cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
    return "\n\n".join(f"```\n{body}\n```" if kind == "code" else body for kind, body in cells if body)


def _word(content: bytes) -> str:
    import mammoth

    page = mammoth.convert_to_html(
        io.BytesIO(content), style_map="p[style-name='Title'] => h1", convert_image=lambda _: []
    )
    return html_as_markdown(page.value)


def _workbook(content: bytes) -> str:
    import openpyxl

    lines = []
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no text
        for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some writers record them wrongly
            lines.append(f"\n# {sheet.title}\n")
            for row in sheet.iter_rows():
                cells = [_as_shown(cell.value, cell.number_format) for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:  # a lone cell is a title or a note, which must not become the table's header
                    lines.append(f"| {' | '.join(cells)} |" if len(cells) > 1 else f"\n{cells[0]}\n")
    return "\n".join(lines)


def _as_shown(value: object, number_format: str | None) -> str:
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, int | float) and (number_format or "").endswith("%"):
        return f"{value * 100:.12g}%"
    return "" if value is None else " ".join(str(value).split())
