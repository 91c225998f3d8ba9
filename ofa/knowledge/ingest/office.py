"""Word, Excel and PowerPoint files as Markdown. Each format's library is imported when a file needs it."""

from __future__ import annotations

import io
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from typing import Any

from lxml import etree

from ofa.knowledge.ingest.document import Part
from ofa.knowledge.ingest.formulas import from_symbol_font, local_name, office_math_as_text, subscript, superscript
from ofa.knowledge.ingest.tables import find_headers
from ofa.knowledge.ingest.webpages import html_as_markdown

_SCRIPTS = {"superscript": superscript, "subscript": subscript}
_ON_EVERY_SLIDE = ("sldNum", "dt", "ftr", "hdr", "sldImg")


def _xml(content: bytes) -> Any:
    return etree.fromstring(content, etree.XMLParser(resolve_entities=False, huge_tree=True))


def _with_scripts(runs: Iterable[tuple[str | None, str]]) -> str:
    """Each run is its alignment and its text. Neighbours that are raised alike are one exponent."""
    groups = groupby(runs, lambda run: run[0] or "")
    return from_symbol_font(
        "".join(_SCRIPTS.get(kind, str)("".join(run[1] for run in group)) for kind, group in groups)
    )


def word(content: bytes) -> list[Part]:
    import mammoth

    page = mammoth.convert_to_html(
        _with_formulas_as_text(content), style_map="p[style-name='Title'] => h1", convert_image=lambda _: []
    )
    return [Part(from_symbol_font(html_as_markdown(page.value)), "converted")]


def _with_formulas_as_text(content: bytes) -> io.BytesIO:
    """mammoth passes over equations, and over text that is raised by its style or by a distance."""
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(copy := io.BytesIO(), "w") as target:
        members = {name: source.read(name) for name in source.namelist() if name.endswith((".xml", ".rels"))}
        styles = {
            style.get(_beside(style, "styleId")): alignment
            for name in members.keys() & {"word/styles.xml"}
            for style in _xml(members[name]).iterfind("{*}style")
            if (alignment := _alignment(style.find("{*}rPr"), {}))
        }
        for name, member in members.items():
            if name.startswith("word/") and any(sign in member for sign in (b"oMath", b":position ", b":rStyle ")):
                member = _rewritten(_xml(member), styles)
            target.writestr(name, member)
    return copy


def _rewritten(root: Any, styles: dict[str, str]) -> bytes:
    for properties in root.iterfind(".//{*}r/{*}rPr"):
        if properties.find("{*}vertAlign") is None and (alignment := _alignment(properties, styles)):
            etree.SubElement(properties, _beside(root, "vertAlign"), {_beside(root, "val"): alignment})
    for equation in [*root.iter("{*}oMathPara"), *root.iter("{*}oMath")]:
        if (parent := equation.getparent()) is not None:
            run = etree.Element(_beside(root, "r"))
            lines = [equation] if local_name(equation) == "oMath" else equation.findall("{*}oMath")
            etree.SubElement(run, _beside(root, "t")).text = "; ".join(map(office_math_as_text, lines))
            parent.replace(equation, run)
    return bytes(etree.tostring(root))


def _beside(element: Any, name: str) -> str:
    """The name, in the element's namespace."""
    return f"{{{etree.QName(element).namespace}}}{name}"


def _alignment(properties: Any, styles: dict[str, str]) -> str:
    settings = {local_name(each): each.get(_beside(each, "val")) for each in ([] if properties is None else properties)}
    if settings.get("vertAlign") in _SCRIPTS:
        return str(settings["vertAlign"])
    half_points = str(settings.get("position", ""))
    is_short = properties is not None and len("".join(properties.getparent().itertext())) <= 8
    if is_short and half_points.lstrip("-").isdigit() and abs(int(half_points)) >= 4:
        return "subscript" if half_points.startswith("-") else "superscript"
    return styles.get(settings.get("rStyle", ""), "")


def workbook(content: bytes) -> list[Part]:
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(content)) as archive:  # the lean reader drops the fonts of a sheet's own strings
        is_plain = not any(b"vertAlign" in archive.read(name) for name in archive.namelist() if "/worksheets/" in name)
    lines = []
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which hold no text
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=is_plain, data_only=True, rich_text=True)
        for sheet in book.worksheets:
            if is_plain:
                sheet.reset_dimensions()  # some writers record them wrongly
            rows = [[_as_shown(cell.value, cell.number_format) for cell in row] for row in sheet.iter_rows()]
            lines += [f"\n# {sheet.title}\n", *_sheet(rows)]
    return [Part("\n".join(lines), "converted")]


def _sheet(rows: list[list[str]]) -> Iterator[str]:
    """Each header starts a paragraph, and what stands above the first is text."""
    starts = [header.start for header in find_headers(rows)]
    for index, cells in enumerate(rows):
        while cells and not cells[-1]:
            cells.pop()
        if cells and (index < starts[0] or (len(cells) == 1 and index + 1 in starts)):
            yield f"\n{' '.join(filter(None, cells))}\n"
        elif cells:
            yield "\n" * (index in starts) + _row(cells)


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(' '.join(cell.split()).replace('|', r'\|') for cell in cells)} |"


def _as_shown(value: object, number_format: str | None) -> str:
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, int | float) and (number_format or "").endswith("%"):
        return f"{value * 100:.12g}%"
    if isinstance(value, list):  # text in several fonts
        value = _with_scripts((None if isinstance(run, str) else run.font.vertAlign, str(run)) for run in value)
    return "" if value is None else " ".join(str(value).split())


def slides(content: bytes) -> list[Part]:
    """A page for each slide: its text, tables, diagrams and charts, and then the speaker's notes."""
    import pptx

    parts = []
    for number, slide in enumerate(pptx.Presentation(io.BytesIO(content)).slides, start=1):
        blocks = list(_shapes(_xml(slide.part.blob)))
        for link in slide.part.rels.values():
            kind = link.reltype.rpartition("/")[2]
            if kind in ("diagramData", "chart") and not link.is_external:
                blocks += (_chart if kind == "chart" else _shapes)(_xml(link.target_part.blob))
        if slide.has_notes_slide and (notes := "\n".join(_shapes(_xml(slide.notes_slide.part.blob)))):
            blocks.append(f"Notes: {notes}")
        title = "" if slide.shapes.title is None else " ".join(_paragraphs(slide.shapes.title.element).split())
        parts.append(Part("\n\n".join(blocks), "prose", number, title))
    return parts


def _shapes(element: Any) -> Iterator[str]:
    name = local_name(element)
    if name == "tbl":
        yield "\n".join(_row(map(_paragraphs, row.iterfind("{*}tc"))) for row in element.iterfind("{*}tr"))
    elif name in ("sp", "pt"):
        kinds = [placeholder.get("type") for placeholder in element.iter("{*}ph")]
        if (text := _paragraphs(element)) and not set(kinds).intersection(_ON_EVERY_SLIDE):
            yield text
    elif name != "Fallback":  # which is a picture of an equation, for older programs
        for child in element:
            yield from _shapes(child)


def _paragraphs(element: Any) -> str:
    lines = (_with_scripts(map(_run, paragraph)) for paragraph in element.iter("{*}p"))
    return "\n".join(line for line in lines if line.strip())


def _run(run: Any) -> tuple[str | None, str]:
    name = local_name(run)
    if name not in ("r", "fld"):
        return None, "\n" if name == "br" else office_math_as_text(run)
    offset = "".join(properties.get("baseline", "") for properties in run.iterfind("{*}rPr")).strip("0%")
    return offset and ("subscript" if offset[0] == "-" else "superscript"), run.findtext("{*}t") or ""


def _chart(chart: Any) -> Iterator[str]:
    """Its titles, and for each series a row of categories and a row of values."""
    yield from filter(None, map(_paragraphs, chart.iter("{*}title")))
    for series in chart.iter("{*}ser"):
        name = series.findtext("{*}tx//{*}v") or ""
        rows = []
        for axis in (each for each in series if local_name(each) in ("cat", "xVal", "val", "yVal")):
            points = {int(point.get("idx")): point.findtext("{*}v") or "" for point in axis.iter("{*}pt")}
            rows.append((name if local_name(axis) in ("val", "yVal") else "", points))
        places = sorted({place for _, points in rows for place in points})
        yield "\n".join(_row([label, *(points.get(place, "") for place in places)]) for label, points in rows)
