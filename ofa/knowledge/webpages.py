"""HTML as Markdown, without what surrounds the content of a page."""

from __future__ import annotations

import re
import warnings

from bs4 import BeautifulSoup
from markdownify import MarkdownConverter

_FURNITURE = "head, script, style, nav, footer, [role=banner], [role=navigation], table.head, table.foot"
_PERMALINKS = "a.headerlink"
_MAX_TERM_CHARS = 150


def html_as_markdown(html: str) -> str:
    with warnings.catch_warnings(action="ignore"):  # that the text looks like XML, or like a file's name
        page = BeautifulSoup(html, "lxml")
    for furniture in page.select(f"{_FURNITURE}, {_PERMALINKS}"):
        furniture.decompose()
    # Manuals list options and functions as definitions. As headings, they stay with all of their text.
    for term in page.find_all("dt"):
        title = " ".join(term.get_text().split())
        if re.search(r"[^\W\d]", title) and len(title) <= _MAX_TERM_CHARS:
            term.name = "h5" if len(term.find_parents("dl")) < 2 else "h6"
            term.string = title
    for element in page.find_all(["dd", "dt"]):
        element.name = "div"
    converter = MarkdownConverter(
        heading_style="ATX",
        strip=["a", "img", "b", "i", "em", "strong"],
        escape_underscores=False,
        escape_asterisks=False,
        table_infer_header=True,
    )
    return converter.convert_soup(page.select_one("main, [role=main]") or page)
