"""What the readers of Word, Excel and PowerPoint files share."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from ofa.common.errors import KnowledgeError
from ofa.knowledge.ingest.formulas import from_symbol_font, subscript, superscript
from ofa.knowledge.ingest.readers import MAX_FILE_BYTES, check_size

SCRIPT_WRITERS = {"superscript": superscript, "subscript": subscript}
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # Office wraps an encrypted file in this older container


def check_archive(content: bytes) -> None:
    """Raise KnowledgeError if the file is encrypted, or would be too large once it is unpacked."""
    if content.startswith(_OLE_SIGNATURE):
        raise KnowledgeError("it is encrypted, or in Office's old format. Save a plain, current copy")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_size(sum(member.file_size for member in archive.infolist()), MAX_FILE_BYTES)


def parse_xml(content: bytes) -> Any:
    """Parse one member of an Office file, without resolving entities."""
    from lxml import etree

    return etree.fromstring(content, etree.XMLParser(resolve_entities=False, huge_tree=True))


def join_runs(runs: Iterable[tuple[str | None, str]]) -> str:
    """Join runs, each an alignment and a text. Neighbours that are raised alike become one exponent."""
    groups = groupby(runs, lambda run: run[0] or "")
    return from_symbol_font(
        "".join(SCRIPT_WRITERS.get(kind, str)("".join(run[1] for run in group)) for kind, group in groups)
    )


def table_row(cells: Iterable[str]) -> str:
    """Write cells as a row of a Markdown table."""
    return f"| {' | '.join(' '.join(cell.split()).replace('|', r'\|') for cell in cells)} |"
