"""Converting PDFs, Office files, notebooks and images to what a model can read."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

from ofa.agent.tools.base import MAX_RESULT_CHARS, ToolError, truncated
from ofa.common.errors import KnowledgeError

OFFICE_SUFFIXES = (".docx", ".xlsx", ".xlsm", ".pptx", ".pptm")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff")
_MAX_PIXELS = 1600  # along the longer side
_PAGES_AT_ONCE = 8
_MAX_CELL_OUTPUT_CHARS = 1500


def pdf_text(content: bytes, first_page: int) -> str:
    """Return the text of as many pages from `first_page` as fit in one result."""
    from ofa.knowledge.ingest.readers.pdf import PdfReader

    notes: list[str] = []
    try:
        reader = PdfReader("auto", Path(tempfile.gettempdir()))
        pages = reader.read(content, (first_page, first_page + _PAGES_AT_ONCE), notes)
    except KnowledgeError as error:
        raise ToolError(f"The PDF cannot be read: {str(error).partition('. ')[0]}.") from None
    shown: list[str] = []
    for page in pages:
        if shown and (len(shown) == _PAGES_AT_ONCE or sum(map(len, shown)) + len(page.text) > MAX_RESULT_CHARS):
            notes.append(f"cut: go on with page={page.page}")
            break
        shown.append(f"[page {page.page}]\n{page.text[:MAX_RESULT_CHARS]}")
        if len(page.text) > MAX_RESULT_CHARS:
            notes.append(f"page {page.page} is cut")
    return "\n".join([*shown, *(f"[{note}]" for note in notes)])


def office_text(content: bytes, suffix: str) -> str:
    from ofa.knowledge.ingest.readers import read_content

    try:
        parts = read_content(content, suffix)
    except KnowledgeError as error:
        raise ToolError(f"This file cannot be read: {error}.") from None
    return "\n".join(f"[slide {part.page}]\n{part.text}" if part.page else part.text for part in parts)


def notebook_text(content: bytes) -> str:
    """Return a notebook's cells and their output, without pictures."""
    lines = []
    try:
        for number, cell in enumerate(json.loads(content.decode("utf-8-sig", "replace"))["cells"], start=1):
            lines += [f"[cell {number}, {cell['cell_type']}]", "".join(cell["source"])]
            if output := "\n".join(map(_cell_output, cell.get("outputs", ()))):
                lines += ["[output]", truncated(output, _MAX_CELL_OUTPUT_CHARS)]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ToolError(f"This is not a readable notebook ({error}). Look at it with grep or a command.") from None
    return "\n".join(lines)


def _cell_output(output: dict[str, Any]) -> str:
    if "ename" in output:
        return f"{output['ename']}: {output['evalue']}"
    return "".join(output.get("text") or output.get("data", {}).get("text/plain", "")).rstrip("\n")


def as_png(content: bytes) -> bytes:
    """Convert an image to a PNG of limited size."""
    import pymupdf

    library: Any = pymupdf
    library.TOOLS.mupdf_display_errors(False)
    try:
        image = library.Pixmap(content)
        if image.colorspace and image.colorspace.n > 3:
            image = library.Pixmap(library.csRGB, image)
        while max(image.width, image.height) > _MAX_PIXELS:
            image.shrink(1)
        return bytes(image.tobytes("png"))
    except (RuntimeError, ValueError, pymupdf.mupdf.FzErrorBase) as error:
        raise ToolError(f"This is not a readable image ({error}).") from None
