"""PDF pages as text. A page whose text layer is missing or garbled is read from its image."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from pathlib import Path
from typing import Any

from ofa.common.atomic_write import atomic_write
from ofa.common.errors import KnowledgeError
from ofa.knowledge.ingest.document import Part
from ofa.knowledge.ingest.pdf_text import page_text
from ofa.knowledge.ingest.readers import MAX_FILE_BYTES, Document, Reader, VisionModel

_TESSDATA = "/usr/share/tesseract-ocr/5/tessdata"
_VISION_PIXELS, _TESSERACT_PIXELS = 1600, 3300  # along the longer side
_STAMP_CHARS = 200  # a scan often has this much real text: a page number, or a library's stamp


class PdfReader:
    """Reads PDFs, with OCR by a vision model or Tesseract where the `ocr` setting calls for it."""

    def __init__(self, ocr: str, work: Path | None, vision: VisionModel | None = None) -> None:
        self._ocr = ocr
        self._work = work
        self._vision = vision

    def read(self, content: bytes, pages: tuple[int, int], notes: list[str]) -> list[Part]:
        """Return a range of pages. Add a line to `notes` for pages that were read from an image, or not read."""
        import pymupdf

        mupdf: Any = pymupdf
        mupdf.TOOLS.mupdf_display_errors(False)
        failures = (RuntimeError, ValueError, pymupdf.mupdf.FzErrorBase)
        try:
            document = mupdf.open(stream=content, filetype="pdf")
            if document.needs_pass:
                raise KnowledgeError("it is encrypted. Save a copy without the password")
            if not document.is_pdf or not len(document):
                raise ValueError("no pages")
            table_of_contents = document.get_toc()
        except failures as error:
            raise KnowledgeError(f"it is not a readable PDF ({error}). Save it again") from None
        parts, outcomes = [], dict[str, list[str]]()
        with document:
            if pages[0] > len(document):
                raise KnowledgeError(f"it ends at page {len(document)}. Correct its page_ranges")
            for number in range(pages[0], min(pages[1], len(document)) + 1):
                try:
                    part, outcome = self._read_page(mupdf, document[number - 1])
                except failures as error:
                    part, outcome = Part("", "prose"), f"cannot be read ({error})"
                section = [title for _, title, start in table_of_contents if 0 < start <= number][-1:]
                parts.append(part._replace(page=number, title="".join(section)))
                outcomes.setdefault(outcome, []).append(str(number))
        notes += [f"page {', '.join(numbers)}: {outcome}" for outcome, numbers in outcomes.items() if outcome]
        return parts

    def _read_page(self, mupdf: Any, page: Any) -> tuple[Part, str]:
        text = page_text(page)
        if self._ocr != "force" and not is_garbled(text) and not _is_picture(page, text):
            return Part(text, "prose"), ""
        layer = Part("" if is_garbled(text) else text, "prose")
        if self._ocr == "off":
            return layer, "its text layer is missing or garbled, and OCR is off"
        if self._vision and (markdown := self._transcribe(self._vision, _render(mupdf, page, _VISION_PIXELS))):
            return Part(markdown, "markdown"), "read by the vision model"
        recognised = _render(mupdf, page, _TESSERACT_PIXELS).pdfocr_tobytes(tessdata=_TESSDATA)
        with mupdf.open(stream=recognised, filetype="pdf") as copy:
            text = page_text(copy[0])
        return (Part(text, "prose"), "read by Tesseract") if text else (layer, "OCR found no text")

    def _transcribe(self, vision: VisionModel, image: Any) -> str | None:
        """Ask the vision model. Its answer is kept until the index is published, in case this run is killed."""
        from ofa.knowledge.secrets.masking import mask_secrets

        png = image.tobytes("png")
        if self._work is None:
            return vision(png)
        saved = self._work / f"{hashlib.sha256(png).hexdigest()}.md"
        if not saved.exists() and (markdown := vision(png)):
            atomic_write(saved, mask_secrets(markdown).encode(errors="replace"), mode=0o666)
        return saved.read_text("utf-8") if saved.exists() else None


def _render(mupdf: Any, page: Any, pixels: int) -> Any:
    zoom = pixels / max(page.rect.width, page.rect.height)
    image = page.get_pixmap(matrix=mupdf.Matrix(zoom, zoom))
    image.set_dpi(300, 300)
    return image


def _is_picture(page: Any, text: str) -> bool:
    if len(text) > _STAMP_CHARS:
        return False
    covered = sum(abs(page.rect & image["bbox"]) for image in page.get_image_info())
    return bool(covered > abs(page.rect) / 2 or (len(text) < 10 and (covered or page.get_cdrawings())))


def is_garbled(text: str) -> bool:
    """Detect a font with no map to Unicode, which gives undefined characters or letters that make no words."""
    characters = "".join(text.split())
    undefined = sum(
        character == "\ufffd" or unicodedata.category(character) in ("Cc", "Co", "Cn") for character in characters
    )
    long_words = re.findall(r"[A-Za-z]{4,}", text)
    without_vowels = sum(not re.search("[aeiouy]", word, re.IGNORECASE) for word in long_words)
    return undefined > len(characters) / 10 or without_vowels > max(10, len(long_words) / 4)


def read(document: Document) -> list[Part]:
    options = document.options
    reader = PdfReader(options.ocr, options.work_folder, options.vision)
    return reader.read(document.content, options.pages, options.notes)


# A full disk or a failing vision model must stop the refresh, and not count as a bad file.
READER = Reader("pdf", r"\.pdf", read, max_bytes=MAX_FILE_BYTES, handles_errors=True)
