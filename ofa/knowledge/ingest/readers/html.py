"""HTML pages."""

from __future__ import annotations

from ofa.knowledge.ingest.decoding import decode
from ofa.knowledge.ingest.document import Part
from ofa.knowledge.ingest.readers import Document, Reader


def read(document: Document) -> list[Part]:
    from ofa.knowledge.ingest.webpages import html_as_markdown

    return [Part(html_as_markdown(decode(document.content, is_html=True)), "converted")]


READER = Reader("html", r"\.(html|htm|xhtml)", read)
