"""PowerPoint presentations."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

from ofa.knowledge.ingest.document import Part
from ofa.knowledge.ingest.formulas import local_name, office_math_as_text
from ofa.knowledge.ingest.office import check_archive, join_runs, parse_xml, table_row
from ofa.knowledge.ingest.readers import MAX_FILE_BYTES, Document, Reader

_REPEATED_PLACEHOLDERS = ("sldNum", "dt", "ftr", "hdr", "sldImg")  # these are on every slide


def read(document: Document) -> list[Part]:
    """Return a page for each slide: its text, tables, diagrams and charts, and then the speaker's notes."""
    import pptx

    content = document.content
    check_archive(content)
    parts = []
    for number, slide in enumerate(pptx.Presentation(io.BytesIO(content)).slides, start=1):
        blocks = list(_shape_texts(parse_xml(slide.part.blob)))
        for link in slide.part.rels.values():
            kind = link.reltype.rpartition("/")[2]
            if kind in ("diagramData", "chart") and not link.is_external:
                blocks += (_chart_texts if kind == "chart" else _shape_texts)(parse_xml(link.target_part.blob))
        if slide.has_notes_slide and (notes := "\n".join(_shape_texts(parse_xml(slide.notes_slide.part.blob)))):
            blocks.append(f"Notes: {notes}")
        title = "" if slide.shapes.title is None else " ".join(_paragraph_text(slide.shapes.title.element).split())
        parts.append(Part("\n\n".join(blocks), "prose", number, title))
    return parts


def _shape_texts(element: Any) -> Iterator[str]:
    name = local_name(element)
    if name == "tbl":
        yield "\n".join(table_row(map(_paragraph_text, row.iterfind("{*}tc"))) for row in element.iterfind("{*}tr"))
    elif name in ("sp", "pt"):
        kinds = [placeholder.get("type") for placeholder in element.iter("{*}ph")]
        if (text := _paragraph_text(element)) and not set(kinds).intersection(_REPEATED_PLACEHOLDERS):
            yield text
    elif name != "Fallback":  # which is a picture of an equation, for older programs
        for child in element:
            yield from _shape_texts(child)


def _paragraph_text(element: Any) -> str:
    lines = (join_runs(map(_aligned_text, paragraph)) for paragraph in element.iter("{*}p"))
    return "\n".join(line for line in lines if line.strip())


def _aligned_text(run: Any) -> tuple[str | None, str]:
    name = local_name(run)
    if name not in ("r", "fld"):
        return None, "\n" if name == "br" else office_math_as_text(run)
    offset = "".join(properties.get("baseline", "") for properties in run.iterfind("{*}rPr")).strip("0%")
    return offset and ("subscript" if offset[0] == "-" else "superscript"), run.findtext("{*}t") or ""


def _chart_texts(chart: Any) -> Iterator[str]:
    """Yield a chart's titles, and for each series a row of categories and a row of values."""
    yield from filter(None, map(_paragraph_text, chart.iter("{*}title")))
    for series in chart.iter("{*}ser"):
        name = series.findtext("{*}tx//{*}v") or ""
        rows = []
        for axis in (child for child in series if local_name(child) in ("cat", "xVal", "val", "yVal")):
            points = {int(point.get("idx")): point.findtext("{*}v") or "" for point in axis.iter("{*}pt")}
            rows.append((name if local_name(axis) in ("val", "yVal") else "", points))
        indices = sorted({index for _, points in rows for index in points})
        yield "\n".join(table_row([label, *(points.get(index, "") for index in indices)]) for label, points in rows)


READER = Reader("powerpoint", r"\.(pptx|pptm)", read, max_bytes=MAX_FILE_BYTES)
