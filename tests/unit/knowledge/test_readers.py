"""What is read from a document says what the document says."""

import csv
import io
import re

import openpyxl
import pymupdf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from support.documents import MATH, docx, pptx, typeset, xlsx
from support.project import Project

from ofa.agent.workspace.formats import pdf_text
from ofa.knowledge.ingest.chunking import passages
from ofa.knowledge.ingest.decoding import decode
from ofa.knowledge.ingest.document import Part
from ofa.knowledge.ingest.readers import read_content
from ofa.knowledge.secrets.masking import mask_parts

SCRIPTS = {
    "Re = 10<sup>6</sup> here": "Re = 10⁶ here",
    "1.5×10<sup>−3</sup> m s<sup>-1</sup>": "1.5×10⁻³ m s⁻¹",  # noqa: RUF001
    "H<sub>2</sub>SO<sub>4</sub> and Ca<sup>2+</sup>": "H₂SO₄ and Ca²⁺",
    "<sup>14</sup>C dating": "¹⁴C dating",
    "k<sub>B</sub>T and 10<sup>2.5</sup>": "k_{B}T and 10^{2.5}",
    "e<sup>-x<sup>2</sup></sup> decays": "e^{-x²} decays",
    "the 2<sup>nd</sup> run, at &minus;5 &plusmn; 1": "the 2nd run, at −5 ± 1",  # noqa: RUF001
}
FORMULA = (
    "<m:oMath><m:f><m:num><m:r><m:t>a+b</m:t></m:r></m:num><m:den><m:r><m:t>2c</m:t></m:r></m:den></m:f>"
    "<m:sSup><m:e><m:r><m:t>x</m:t></m:r></m:e><m:sup><m:r><m:t>-3</m:t></m:r></m:sup></m:sSup>"
    "<m:rad><m:deg/><m:e><m:r><m:t>y</m:t></m:r></m:e></m:rad></m:oMath>"
)
FORMULA_AS_TEXT = "((a+b)/(2c))x⁻³√(y)"


def passages_of(suffix, content):
    return list(passages(read_content(content if isinstance(content, bytes) else content.encode(), suffix)))


def text_of(suffix, content):
    return "\n".join(passage.text for passage in passages_of(suffix, content))


@pytest.mark.parametrize("html", SCRIPTS)
def test_exponents_subscripts_and_signs_survive_html_and_pdf(html):
    assert text_of(".html", f"<p>{html}</p>") == SCRIPTS[html]
    assert pdf_text(typeset(html), 1) == f"[page 1]\n{SCRIPTS[html]}"


@pytest.mark.parametrize("html", [html for html in SCRIPTS if "</sup></sup>" not in html])
def test_exponents_subscripts_and_signs_survive_markdown(html):
    assert text_of(".md", html) == SCRIPTS[html]


@pytest.mark.parametrize("rotation", [0, 90])
def test_an_exponent_stacked_on_an_index_or_raised_at_full_size(rotation):
    page = (document := pymupdf.open()).new_page()
    turned = (pymupdf.Point(200, 200), pymupdf.Matrix(rotation))
    pieces = [
        ("x", 100, 200, 10),
        ("2", 105, 196, 7),
        ("1", 105, 202.5, 7),
        ("is 10", 113, 200, 10),
        ("6", 134.2, 196, 10),
    ]
    for text, x, y, size in pieces:
        page.insert_text((x, y), text, fontsize=size, morph=turned)
    assert pdf_text(document.tobytes(), 1) == "[page 1]\nx²₁ is 10⁶"


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ('<style>.c3{color:red;vertical-align:super}</style><p>10<span class="c1 c3">6</span>', "10⁶"),
        ('CO<span style="vertical-align: sub">2</span>', "CO₂"),
        ("10<sup>-</sup><sup><i>n</i></sup>", "10^{-n}"),
        ('It is 10<sup><a href="#note">3</a></sup>', "It is 10[3]"),
        ("<math><mfrac><mn>1</mn><msup><mn>10</mn><mn>6</mn></msup></mfrac></math>", "(1/10⁶)"),
        ('<math><mn>106</mn><annotation encoding="application/x-tex">10^6</annotation></math>', "$10^6$"),
        ('<p>So <script type="math/tex">10^6</script>, <img class="math" alt="a_i">', "So $10^6$, $a_i$"),
        ("<p>[a](b.c) &lt;b&gt;x&lt;/b&gt; &amp;lt;", "[a](b.c) <b>x</b> &lt;"),
    ],
)
def test_styled_exponents_and_formulas_in_html_survive(html, text):
    assert text_of(".html", html) == text


@pytest.mark.parametrize(
    ("runs", "text"),
    [
        ('<w:r><w:rPr><w:vertAlign w:val="superscript"/></w:rPr><w:t>-6</w:t></w:r>', "10⁻⁶"),
        ('<w:r><w:rPr><w:vertAlign w:val="subscript"/></w:rPr><w:t>2</w:t></w:r>', "10₂"),
        ('<w:r><w:rPr><w:position w:val="6"/></w:rPr><w:t>6</w:t></w:r>', "10⁶"),
        ('<w:r><w:rPr><w:rStyle w:val="Up"/></w:rPr><w:t>6</w:t></w:r>', "10⁶"),
        ('<w:r><w:sym w:font="Symbol" w:char="F0B1"/><w:t>\uf06d</w:t></w:r>', "10±μ"),
        (FORMULA, f"10{FORMULA_AS_TEXT}"),
        (f"<m:oMathPara>{FORMULA}</m:oMathPara>", f"10{FORMULA_AS_TEXT}"),
    ],
)
def test_exponents_and_equations_in_word_survive(runs, text):
    assert text_of(".docx", docx("Title", "10", runs)) == text


def test_a_slide_gives_its_exponents_equations_tables_charts_and_notes(tmp_path):
    def fill(slide):
        box = (0, 0, 900_000, 900_000)
        paragraph = slide.shapes.add_group_shape().shapes.add_textbox(*box).text_frame.paragraphs[0]
        paragraph._p.append(etree.fromstring(f'<m xmlns:m="{MATH}">{FORMULA}</m>'))
        for cell, text in zip(slide.shapes.add_table(2, 2, *box).table.iter_cells(), "abcd", strict=True):
            cell.text = text
        data = CategoryChartData()
        data.categories = ["CPU", "GPU"]
        data.add_series("hours", [7, 0.5])
        slide.shapes.add_chart(XL_CHART_TYPE.BAR_CLUSTERED, *box, data)
        slide.notes_slide.notes_text_frame.text = "Say it slowly."

    deck = pptx("Flow", ("10", 0), ("-", 30000), ("6", 30000), (" of CO", 0), ("2", -25000), fill=fill)
    chart = "|  | CPU | GPU |\n| hours | 7 | 0.5 |"
    text = f"Flow\n\n10⁻⁶ of CO₂\n\n{FORMULA_AS_TEXT}\n\n| a | b |\n| c | d |\n\n{chart}\n\nNotes: Say it slowly."
    assert [(each.page, each.heading, each.text) for each in passages_of(".pptx", deck)] == [(1, "Flow", text)]
    project = Project(tmp_path)
    project.put({"talk.pptx": deck})
    assert project.result("read", path="talk.pptx") == f"[slide 1]\n{text}"


def test_a_cell_in_two_fonts_keeps_its_exponent():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Re", CellRichText("10", TextBlock(InlineFont(vertAlign="superscript"), "6"))])
    workbook.save(file := io.BytesIO())
    assert text_of(".xlsx", file.getvalue()) == "| Re | 10⁶ |"


@pytest.mark.parametrize(
    "text",
    [
        "Set a[i][j] and m[row][col] to f[k](x), or g[0](a.b).",
        "If a<b and c>d, or x <a or y> z, then <p> is 0 and <file> is std::vector<int>.",
        "The mean <b> exceeds <a>, for 1 < n > 0.",
        "2*x*y, __init__, $a_i * b_j$, \\(x\\) and [0, 1](closed), as in [1][2].",
        "`[a](b.md)` and ``<b>`x`</b>`` and `a   | b`",
        "[1]: Smith2020",
        "R&D; <https://example.org/a> <!-- never closed",
    ],
)
def test_markdown_that_only_looks_like_markup_is_kept(text):
    assert text_of(".md", f"# T\n{text}\n\n[j]: https://example.org") == text


def test_markdowns_real_markup_goes_but_not_inside_code():
    source = (
        "See [the\nguide][g], [![a plot](p.png)](https://a.example/(x)){target=_blank} and <b>this</b>.\n\n"
        "    x = [a](b.md)  # <b>y</b>\n\n[g]: guide.md\n\n"
        "!!! note\n    Read [that](#that).\n\n    ```\n    # [a](b.md)\n    ```"
    )
    (passage,) = passages_of(".md", source)
    assert passage.text.split("\n\n") == [
        "See the\nguide, a plot and this.",
        "x = [a](b.md)  # <b>y</b>",
        "!!! note\n    Read that.",
        "```\n# [a](b.md)\n```",
    ]
    assert (passage.heading, passage.last_line) == ("", source.count("\n") + 1)


SIGNS = ["a", "b", "[i]", "[j]", "(x)", "<", ">", " ", "*", "_", "`", "\\", "$", "^", "-", "+", "=", "\nz"]


@settings(max_examples=300, derandomize=True)
@given(st.lists(st.sampled_from(SIGNS), max_size=25).map("".join))
def test_markdown_without_an_address_or_a_closing_tag_loses_nothing(formula):
    assert text_of(".md", f"So {formula}").split() == f"So {formula}".split()


HEADER = ["run", "note, or\nremark", "yield (%)"]
ABOVE = {
    "nothing": [],
    "a title": [["Yields of March"]],
    "a padded title": [["Yields of March", "", ""], ["", "", ""]],
    "facts": [["Yields of March"], ["Operator", "Kim"], ["Date", "2024-03-01"], []],
    "as many facts as columns": [["Yields of March", "2024", "draft"], []],
}


def rows_of(above):
    rows = [[f"r{n}", f'first\n\nsecond "{n}"; x' * (n % 3 == 0), f"{n},5"] for n in range(150)]
    return [*ABOVE[above], HEADER, *rows[:70], ["", "", ""], ["Second week", "", ""], *rows[70:]]


@pytest.mark.parametrize("above", ABOVE)
@pytest.mark.parametrize("separator", ",;\t")
def test_each_row_of_a_csv_file_is_whole_and_under_its_header(above, separator):
    csv.writer(file := io.StringIO(), delimiter=separator).writerows(rows_of(above))
    found = {}
    for passage in passages_of(".csv", file.getvalue().encode("utf-8-sig")):
        rows = list(csv.reader(io.StringIO(f"{passage.lead}\n{passage.text}"), delimiter=separator))
        found |= {row[0]: row for row in rows[rows.index(HEADER) :] if row} if HEADER in rows else {}
    assert [row for row in rows_of(above) if re.fullmatch(r"r\d+", "".join(row[:1])) and found.get(row[0]) != row] == []


@pytest.mark.parametrize("above", ABOVE)
def test_each_row_of_a_workbook_is_whole_and_under_its_header(above):
    later = passages_of(".xlsx", xlsx("Runs", rows_of(above)))[2:]
    assert len(later) > 3 and {passage.lead for passage in later} == {"| run | note, or remark | yield (%) |"}


def test_a_row_of_units_belongs_to_the_header_and_a_second_table_has_its_own():
    rows = "".join(f"{n};{n},25\n" for n in range(300))
    found = passages_of(".csv", f"Cooling;\ntime;T\ns;K\n{rows}\n\ndepth;p\n{rows}")
    assert [*dict.fromkeys(passage.lead for passage in found)] == ["", "time;T\ns;K", "depth;p"]
    assert {passage.heading for passage in found} == {"Cooling"}


@pytest.mark.parametrize("suffix", [".pdf", ".docx", ".xlsx", ".html"])
def test_a_password_in_a_table_is_masked_in_each_format(suffix):
    rows = [["Service", "User", "Password"], ["NAS", "kim", "Zebra-77"], ["Wiki", "lee", "sunshine"]]

    def table(row, cell):
        return "".join(row.format("".join(map(cell.format, each))) for each in rows)

    html = f"<table>{table('<tr>{}</tr>', '<td style=padding:9px>{}</td>')}</table>"
    word = f"</w:p><w:tbl>{table('<w:tr>{}</w:tr>', '<w:tc><w:p><w:r><w:t>{}</w:t></w:r></w:p></w:tc>')}</w:tbl><w:p>"
    contents = {".docx": docx("T", "", word), ".xlsx": xlsx("T", rows), ".html": html.encode()}
    parts = (
        read_content(contents[suffix], suffix) if suffix in contents else [Part(pdf_text(typeset(html), 1), "prose")]
    )
    words = re.findall(r"\w+", mask_parts(parts)[0].text)
    assert words[-6:] == ["NAS", "kim", "masked", "Wiki", "lee", "masked"]


@settings(max_examples=200, derandomize=True)
@given(st.text("aé µ≤→数\n", min_size=1), st.text("aé µ≤→数\n"), st.sampled_from([0, *range(0x80, 0x100)]))
def test_a_stray_byte_spoils_nothing_but_itself(before, after, stray):
    text = decode(before.encode() + bytes([stray]) + after.encode())
    assert text.startswith(before) and text.endswith(after) and len(text) <= len(before + after) + 1


def test_a_page_is_read_in_the_encoding_that_it_names():
    assert text_of(".html", '<meta charset="iso-8859-2"><p>Łódź'.encode("iso-8859-2")) == "Łódź"
