"""HTML as Markdown, without what surrounds the content of a page."""

from __future__ import annotations

import re
import warnings
from xml.etree.ElementTree import Element

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

from ofa.knowledge.ingest.formulas import mathml_as_text, subscript, superscript

_BOILERPLATE = "head, script, style, nav, footer, [role=banner], [role=navigation], table.head, table.foot"
_PERMALINKS = "a.headerlink"
_FORMULA_IMAGES = frozenset(["math", "tex", "latex", "formulaInl", "formulaDsp"])
_MAX_TERM_CHARS = 150
_ALIGNMENT = re.compile(r"vertical-align: *(sup|sub)", re.IGNORECASE)
_CLASS_RULE = re.compile(r"\.([\w-]+)\s*\{([^{}]*)}")


def html_as_markdown(html: str) -> str:
    """Convert a page's main content to Markdown, keeping its formulas and exponents."""
    with warnings.catch_warnings(action="ignore"):  # that the text looks like XML, or like a file's name
        page = BeautifulSoup(html, "lxml")
    if _ALIGNMENT.search(html):
        _tag_styled_scripts(page)
    _write_formulas(page)
    for boilerplate in page.select(f"{_BOILERPLATE}, {_PERMALINKS}"):
        boilerplate.decompose()
    for script in reversed(page.find_all(["sup", "sub"])):  # the innermost first
        _write_script(script)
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


def _tag_styled_scripts(page: BeautifulSoup) -> None:
    """Turn spans into <sup> or <sub> where a word processor raised them by a style or a class."""
    rules = dict(_CLASS_RULE.findall(" ".join(style.get_text() for style in page.find_all("style"))))
    for span in page.find_all("span"):
        styles = [str(span.get("style")), *(rules.get(name, "") for name in span.get_attribute_list("class"))]
        if found := _ALIGNMENT.search(" ".join(styles)):
            span.name = found[1].lower()


def _write_script(script: Tag) -> None:
    """Write a <sup> or <sub> as text, joined to one before it, since editors split them at a change of font."""
    text, before = script.get_text(), script.previous_sibling
    if isinstance(before, Tag) and before.name == script.name:
        before.append(text)
        script.extract()
    elif script.find("a", href=re.compile("#")):  # a footnote's number is no exponent
        script.replace_with(text if text.startswith("[") else f"[{text}]")
    else:
        script.replace_with((superscript if script.name == "sup" else subscript)(text))


def _write_formulas(page: BeautifulSoup) -> None:
    for element in page.find_all(["math", "m:math", "mml:math", "script", "img"]):
        if element.name == "script":
            tex = element.get_text() if "math/tex" in str(element.get("type")) else ""
        elif element.name == "img":
            classes = [*element.get_attribute_list("class"), *(element.parent or element).get_attribute_list("class")]
            tex = str(element.get("alt", "")) if _FORMULA_IMAGES.intersection(classes) else ""
        elif annotation := element.find("annotation", encoding="application/x-tex"):
            tex = annotation.get_text()
            if drawn := element.find_parent(class_="katex"):  # which holds it once more, in pieces
                element = drawn
        else:
            element.replace_with(mathml_as_text(_as_element(element)))
            continue
        if tex:
            element.replace_with(f"${' '.join(tex.strip('$').split())}$")


def _as_element(tag: Tag) -> Element:
    element = Element(tag.name, {name: str(value) for name, value in tag.attrs.items()})
    element.text = "".join(map(str, tag.find_all(string=True, recursive=False)))
    element.extend(map(_as_element, tag.find_all(True, recursive=False)))
    return element
