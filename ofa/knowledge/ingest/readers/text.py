"""Plain text of any kind. A suffix that is not listed here counts as source code."""

from __future__ import annotations

from ofa.knowledge.ingest.decoding import decode
from ofa.knowledge.ingest.document import Part, Syntax
from ofa.knowledge.ingest.readers import Document, Reader

_SYNTAXES: dict[str, Syntax] = {
    **dict.fromkeys([".md", ".markdown", ".mdx", ".qmd", ".rmd"], "markdown"),
    **dict.fromkeys([".rst", ".rest"], "rst"),
    **dict.fromkeys([".tex", ".ltx"], "latex"),
    **dict.fromkeys([".txt", ".text"], "prose"),
    **dict.fromkeys([".csv", ".tsv"], "table"),
}


def read(document: Document) -> list[Part]:
    return [Part(decode(document.content), _SYNTAXES.get(document.suffix, "code"))]


READER = Reader("text", r"(?s).*", read, is_fallback=True)
