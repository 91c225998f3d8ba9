"""Man pages, which mandoc converts to HTML."""

from __future__ import annotations

import re
import subprocess
import tempfile

from ofa.knowledge.ingest.decoding import decode
from ofa.knowledge.ingest.document import Part
from ofa.knowledge.ingest.readers import Document, Reader

_TITLE_MACRO = re.compile(r"^\.(TH|Dd) ", re.MULTILINE)


def read(document: Document) -> list[Part]:
    from ofa.knowledge.ingest.webpages import html_as_markdown

    text = decode(document.content)
    if not _TITLE_MACRO.search(text):  # a rotated log, such as run.log.1, has such a suffix too
        return [Part(text, "code")]
    with tempfile.TemporaryDirectory() as empty_folder:  # so that a .so request finds nothing to include
        argv = ["mandoc", "-Kutf-8", "-Thtml"]
        mandoc = subprocess.run(argv, input=text.encode(), capture_output=True, cwd=empty_folder, timeout=60)
    return [Part(html_as_markdown(mandoc.stdout.decode()), "converted")]


READER = Reader("man", r"\.([1-9][a-z]*|man)", read)
