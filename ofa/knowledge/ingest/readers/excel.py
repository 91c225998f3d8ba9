"""Excel workbooks, as Markdown with a heading and tables for each sheet."""

from __future__ import annotations

import io
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime

from ofa.knowledge.ingest.document import Part
from ofa.knowledge.ingest.office import check_archive, join_runs, table_row
from ofa.knowledge.ingest.readers import MAX_FILE_BYTES, Document, Reader
from ofa.knowledge.ingest.tables import find_headers


def read(document: Document) -> list[Part]:
    import openpyxl

    content = document.content
    check_archive(content)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:  # read-only mode drops the fonts of inline strings
        has_no_scripts = not any(
            b"vertAlign" in archive.read(name) for name in archive.namelist() if "/worksheets/" in name
        )
    lines = []
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no text
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=has_no_scripts, data_only=True, rich_text=True)
        for sheet in book.worksheets:
            if has_no_scripts:
                sheet.reset_dimensions()  # some writers record them wrongly
            rows = [[_cell_text(cell.value, cell.number_format) for cell in row] for row in sheet.iter_rows()]
            lines += [f"\n# {sheet.title}\n", *_sheet_lines(rows)]
    return [Part("\n".join(lines), "converted")]


def _sheet_lines(rows: list[list[str]]) -> Iterator[str]:
    """Yield a sheet's rows. Each header starts a paragraph, and what stands above the first is plain text."""
    starts = [header.start for header in find_headers(rows)]
    for index, cells in enumerate(rows):
        while cells and not cells[-1]:
            cells.pop()
        if cells and (index < starts[0] or (len(cells) == 1 and index + 1 in starts)):
            yield f"\n{' '.join(filter(None, cells))}\n"
        elif cells:
            yield f"\n{table_row(cells)}" if index in starts else table_row(cells)


def _cell_text(value: object, number_format: str | None) -> str:
    """Return a cell's value as Excel shows it."""
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, int | float) and (number_format or "").endswith("%"):
        return f"{value * 100:.12g}%"
    if isinstance(value, list):  # text in several fonts
        value = join_runs((None if isinstance(run, str) else run.font.vertAlign, str(run)) for run in value)
    return "" if value is None else " ".join(str(value).split())


READER = Reader("excel", r"\.(xlsx|xlsm)", read, max_bytes=MAX_FILE_BYTES)
