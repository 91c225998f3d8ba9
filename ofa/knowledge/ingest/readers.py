"""Turning a file into text. Each format's library is imported when a file needs it."""

from __future__ import annotations

import gzip
import io
import json
import re
import subprocess
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from ofa.common.errors import KnowledgeError
from ofa.knowledge.ingest import office
from ofa.knowledge.ingest.decoding import decode
from ofa.knowledge.ingest.document import Part, Syntax, plain_text
from ofa.knowledge.ingest.webpages import html_as_markdown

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
_OFFICE = {
    ".docx": office.word,
    **dict.fromkeys([".xlsx", ".xlsm"], office.workbook),
    **dict.fromkeys([".pptx", ".pptm"], office.slides),
}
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
    return read_content(content, suffix)


def read_content(content: bytes, suffix: str) -> list[Part]:
    """Of any file but a PDF."""
    try:
        parts = _as_text(content, suffix)
    except Exception as error:  # parsers of damaged files raise all kinds
        raise _unreadable(error, suffix) from None
    _limit(sum(len(part.text) for part in parts), MAX_TEXT_BYTES)
    return [part._replace(text=plain_text(part.text)) for part in parts]


def _unreadable(error: Exception, kind: str) -> KnowledgeError:
    if isinstance(error, KnowledgeError):
        return error
    if isinstance(error, OSError) and error.strerror:
        return KnowledgeError(error.strerror.lower())
    return KnowledgeError(f"it is not a readable {kind} file ({str(error)[:100]}). Save it again")


def _limit(size: int, limit: int) -> None:
    if size > limit:
        raise KnowledgeError(f"it holds over {limit >> 20} MB. Split it")


def _as_text(content: bytes, suffix: str) -> list[Part]:
    if suffix in _OFFICE:
        if content.startswith(_OFFICE_CONTAINER):
            raise KnowledgeError("it is encrypted, or in Office's old format. Save a plain, current copy")
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _limit(sum(member.file_size for member in archive.infolist()), MAX_FILE_BYTES)
        return _OFFICE[suffix](content)
    is_html = suffix in (".html", ".htm", ".xhtml")
    text = decode(content, is_html=is_html)
    if suffix == ".ipynb":
        return [Part(_notebook(text), "markdown")]
    if is_html:
        return [Part(html_as_markdown(text), "converted")]
    if _MANUAL_SUFFIX.fullmatch(suffix) and _MANUAL_TITLE.search(text.encode()):
        return [Part(_manual(text), "converted")]
    return [Part(text, _SYNTAXES.get(suffix, "code"))]


def _manual(text: str) -> str:
    with tempfile.TemporaryDirectory() as empty:  # so that a .so request finds nothing to include
        command = ["mandoc", "-Kutf-8", "-Thtml"]
        page = subprocess.run(command, input=text.encode(), capture_output=True, cwd=empty, timeout=60)
    return html_as_markdown(page.stdout.decode())


def _notebook(text: str) -> str:
    cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"]]
    return "\n\n".join(f"```\n{body}\n```" if kind == "code" else body for kind, body in cells if body)
