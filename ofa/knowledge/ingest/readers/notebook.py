"""Jupyter notebooks, without their outputs."""

from __future__ import annotations

import json

from ofa.knowledge.ingest.decoding import decode
from ofa.knowledge.ingest.document import Part
from ofa.knowledge.ingest.readers import MAX_FILE_BYTES, Document, Reader


def read(document: Document) -> list[Part]:
    cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(decode(document.content))["cells"]]
    blocks = (f"```\n{source}\n```" if kind == "code" else source for kind, source in cells if source)
    return [Part("\n\n".join(blocks), "markdown")]


READER = Reader("notebook", r"\.ipynb", read, max_bytes=MAX_FILE_BYTES)
