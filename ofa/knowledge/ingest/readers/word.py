"""Word documents, as Markdown."""

from __future__ import annotations

import io
import zipfile
from typing import Any

from ofa.knowledge.ingest.document import Part
from ofa.knowledge.ingest.formulas import from_symbol_font, local_name, office_math_as_text
from ofa.knowledge.ingest.office import SCRIPT_WRITERS, check_archive, parse_xml
from ofa.knowledge.ingest.readers import MAX_FILE_BYTES, Document, Reader


def read(document: Document) -> list[Part]:
    import mammoth

    from ofa.knowledge.ingest.webpages import html_as_markdown

    content = document.content
    check_archive(content)
    page = mammoth.convert_to_html(
        _with_formulas_as_text(content), style_map="p[style-name='Title'] => h1", convert_image=lambda _: []
    )
    return [Part(from_symbol_font(html_as_markdown(page.value)), "converted")]


def _with_formulas_as_text(content: bytes) -> io.BytesIO:
    """Rewrite the equations, and the text raised by a style or by a distance, which mammoth would miss."""
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(copy := io.BytesIO(), "w") as target:
        members = {name: source.read(name) for name in source.namelist() if name.endswith((".xml", ".rels"))}
        styles = {
            style.get(_qualified(style, "styleId")): alignment
            for name in members.keys() & {"word/styles.xml"}
            for style in parse_xml(members[name]).iterfind("{*}style")
            if (alignment := _alignment(style.find("{*}rPr"), {}))
        }
        for name, member in members.items():
            if name.startswith("word/") and any(sign in member for sign in (b"oMath", b":position ", b":rStyle ")):
                member = _rewrite_formulas(parse_xml(member), styles)
            target.writestr(name, member)
    return copy


def _rewrite_formulas(root: Any, styles: dict[str, str]) -> bytes:
    from lxml import etree

    for properties in root.iterfind(".//{*}r/{*}rPr"):
        if properties.find("{*}vertAlign") is None and (alignment := _alignment(properties, styles)):
            etree.SubElement(properties, _qualified(root, "vertAlign"), {_qualified(root, "val"): alignment})
    for equation in [*root.iter("{*}oMathPara"), *root.iter("{*}oMath")]:
        if (parent := equation.getparent()) is not None:
            run = etree.Element(_qualified(root, "r"))
            lines = [equation] if local_name(equation) == "oMath" else equation.findall("{*}oMath")
            etree.SubElement(run, _qualified(root, "t")).text = "; ".join(map(office_math_as_text, lines))
            parent.replace(equation, run)
    return bytes(etree.tostring(root))


def _qualified(element: Any, name: str) -> str:
    """Return the name in the element's namespace."""
    from lxml import etree

    return f"{{{etree.QName(element).namespace}}}{name}"


def _alignment(properties: Any, styles: dict[str, str]) -> str:
    """Return "superscript", "subscript" or "" for a run's properties."""
    settings = {
        local_name(setting): setting.get(_qualified(setting, "val"))
        for setting in ([] if properties is None else properties)
    }
    if settings.get("vertAlign") in SCRIPT_WRITERS:
        return str(settings["vertAlign"])
    half_points = str(settings.get("position", ""))
    is_short = properties is not None and len("".join(properties.getparent().itertext())) <= 8
    if is_short and half_points.lstrip("-").isdigit() and abs(int(half_points)) >= 4:
        return "subscript" if half_points.startswith("-") else "superscript"
    return styles.get(settings.get("rStyle", ""), "")


READER = Reader("word", r"\.docx", read, max_bytes=MAX_FILE_BYTES)
