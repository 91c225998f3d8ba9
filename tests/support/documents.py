"""Small files of each format, made on the spot."""

import io
import zipfile

import openpyxl
import pymupdf
from pptx import Presentation


def pdf(*pages, scanned=(), **saving):
    """Return a PDF with these pages. Those numbered in `scanned` hold only a picture of their text."""
    document = pymupdf.open()
    for number, text in enumerate(pages, start=1):
        page = document.new_page()
        page.insert_text((72, 100), text, fontsize=14)
        if number in scanned:
            picture = page.get_pixmap(dpi=150, colorspace="gray")
            document.delete_page(-1)
            page = document.new_page()
            page.insert_image(page.rect, pixmap=picture)
    return document.tobytes(deflate=True, **saving)


def typeset(html):
    """Return a PDF whose exponents and tables are placed by a layout engine."""
    document = pymupdf.open()
    document.new_page().insert_htmlbox((72, 72, 500, 700), html)
    return document.tobytes(deflate=True)


MATH = "http://schemas.openxmlformats.org/officeDocument/2006/math"


def docx(heading, text, more_runs=""):
    body = (
        f'<w:p><w:pPr><w:pStyle w:val="Heading1"/></w:pPr><w:r><w:t>{heading}</w:t></w:r></w:p>'
        f"<w:p><w:r><w:t>{text}</w:t></w:r>{more_runs}</w:p>"
    )
    names = f'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" xmlns:m="{MATH}"'
    style = '<w:style w:type="character" w:styleId="Up"><w:rPr><w:vertAlign w:val="superscript"/></w:rPr></w:style>'
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", f"<w:document {names}><w:body>{body}</w:body></w:document>")
        archive.writestr("word/styles.xml", f"<w:styles {names}>{style}</w:styles>")
    return file.getvalue()


def pptx(title, *runs, fill=lambda slide: None):
    """Return a deck of one slide. Each run is its text, and how far it is raised in thousandths of a per cent."""
    deck = Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[1])
    slide.shapes.title.text = title
    for text, baseline in runs:
        run = slide.placeholders[1].text_frame.paragraphs[0].add_run()
        run.text = text
        run.font._element.set("baseline", str(baseline))
    fill(slide)
    deck.save(file := io.BytesIO())
    return file.getvalue()


def xlsx(title, rows):
    workbook = openpyxl.Workbook()
    workbook.active.title = title
    for row in rows:
        workbook.active.append(row)
    workbook.save(file := io.BytesIO())
    return file.getvalue()
