"""Small files of each format, made on the spot."""

import io
import zipfile

import openpyxl
import pymupdf


def pdf(*pages, scanned=(), **saving):
    """The pages numbered in `scanned` hold only a picture of their text."""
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


def docx(heading, text):
    body = (
        f'<w:p><w:pPr><w:pStyle w:val="Heading1"/></w:pPr><w:r><w:t>{heading}</w:t></w:r></w:p>'
        f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"
    )
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", f'<w:document xmlns:w="{namespace}"><w:body>{body}</w:body></w:document>')
    return file.getvalue()


def xlsx(title, rows):
    workbook = openpyxl.Workbook()
    workbook.active.title = title
    for row in rows:
        workbook.active.append(row)
    workbook.save(file := io.BytesIO())
    return file.getvalue()
