"""Reading each format, and cutting its text into passages."""

import gzip
import io
import json
import random
from datetime import date, datetime

import openpyxl
import pymupdf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.documents import docx, pdf, pptx, xlsx

from ofa.common.errors import KnowledgeError
from ofa.config.collections import ALL_PAGES
from ofa.knowledge.index.embedding_text import embedding_text
from ofa.knowledge.ingest import readers
from ofa.knowledge.ingest.chunking import passages
from ofa.knowledge.ingest.document import Part
from ofa.knowledge.ingest.readers.pdf import is_garbled

GUIDE = "# Café\n\nThe naïve queue, at 20 °C.\n\n## Limits\n\nTwo days.\n"
NOTEBOOK = {
    "cells": [
        {"cell_type": "markdown", "source": ["# Fit\n", "Least squares."]},
        {"cell_type": "code", "source": "fit(x)", "outputs": [{"text": "NOISE"}]},
    ]
}
FORMATS = {
    "a.md": ("---\ntitle: Saga\n---\nJobs\n====\nSee [this](a.md) <!-- no -->now.", "Saga > Jobs", "See this now."),
    "code.md": ("# A\n```\n# a comment\n\nx[i](y)\n```", "A", "```\n# a comment\n\nx[i](y)\n```"),
    "tabs.md": ('# A\n=== "Puhti"\n    one\n=== "Mahti"\n    two', "A > Mahti", "two"),
    "table.md": ("| a     | b |\n|-------|---|\n| 1     | 2 |", "", "| a | b |\n|---|---|\n| 1 | 2 |"),
    "a.rst": ("====\nTop\n====\n\nOne.\n\nUnder\n-----\nTwo.", "Top > Under", "Two."),
    "a.tex": ("\\section{Flow}\nOne.\n\\subsection*{Walls}\n$u=0$", "Flow > Walls", "$u=0$"),
    "a.html": ("<nav>menu</nav><h1>srun</h1><dl><dt>--mem<dd>In <b>MB</b>.</dl>", "srun > --mem", "In MB."),
    "a.ipynb": (json.dumps(NOTEBOOK), "Fit", "Least squares.\n\n```\nfit(x)\n```"),
    "a.md.gz": (gzip.compress(GUIDE.encode()), "Café > Limits", "Two days."),
    "a.DOCX": (docx("Safety", "Wear goggles."), "Safety", "Wear goggles."),
    "a.pptx": (pptx("Results", ("It converged.", 0)), "Results", "Results\n\nIt converged."),
    "a.xlsx": (xlsx("Runs", [["id", "Re"], [], [1, 2.5]]), "Runs", "| id | Re |\n| 1 | 2.5 |"),
    "a.py": (
        "class A:\n    x = 1\n    @cache\n    def f(self):\n        pass",
        "A > f",
        "    @cache\n    def f(self):\n        pass",
    ),
    "a.cpp": (
        "int n;\n// Copies.\nvoid\nMultiFab::Copy (int a)\n{\n  go();\n}",
        "MultiFab::Copy",
        "// Copies.\nvoid\nMultiFab::Copy (int a)\n{\n  go();\n}",
    ),
    "a.F90": (
        "use m\nSUBROUTINE step(u)\n  u = 0\nEND SUBROUTINE",
        "step",
        "SUBROUTINE step(u)\n  u = 0\nEND SUBROUTINE",
    ),
    "fvSchemes": (
        "version 2;\n\ndivSchemes\n{\n    default none;\n}",
        "divSchemes",
        "divSchemes\n{\n    default none;\n}",
    ),
    "INCAR": ("# relax\nENCUT = 520", "", "# relax\nENCUT = 520"),
}
UNREADABLE = {
    "a.dat": (b"\x7fELF\0\0", "binary"),
    "a.pdf": (b"%PDF-1.4 cut", "not a readable PDF"),
    "locked.pdf": (pdf("x", encryption=pymupdf.PDF_ENCRYPT_AES_256, user_pw="p"), "encrypted"),
    "a.docx": (b"PK\3\4", "not a readable .docx"),
    "locked.xlsx": (b"\xd0\xcf\x11\xe0", "encrypted"),
    "a.ipynb": (b"[]", "not a readable .ipynb"),
    "a.txt.gz": (gzip.compress(b"text" * 99)[:20], "not a readable gzip"),
    "bomb.txt.gz": (gzip.compress(b" " * (readers.MAX_TEXT_BYTES + 1), 1), "over 20 MB"),
}


@pytest.fixture
def read(tmp_path):
    def read(name, content, pages=ALL_PAGES, notes=None, ocr="off", vision=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        options = readers.ReadOptions(pages, ocr, vision, tmp_path, [] if notes is None else notes)
        parts = readers.read_document(tmp_path / name, options)
        return list(passages(parts))

    return read


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_its_text_under_its_headings(read, name):
    content, heading, text = FORMATS[name]
    assert read(name, content)[-1][:2] == (heading, text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_how_a_file_was_saved_changes_nothing(read, encoding, ending):
    assert read("Mon résumé.MD", GUIDE.replace("\n", ending).encode(encoding)) == read("a.md", GUIDE)


@pytest.mark.parametrize("typed", ["#\xa0Café", "# Cafe\u0301", "\x1b[1;32m# Café\x1b[0m"])
def test_how_text_was_typed_or_coloured_changes_nothing(read, typed):
    assert read("a.md", GUIDE.replace("# Café", typed)) == read("a.md", GUIDE)


def test_a_workbook_gives_dates_and_percentages_as_they_are_shown(read):
    workbook = openpyxl.Workbook()
    workbook.active.append([date(2024, 3, 15), datetime(2024, 3, 15, 9, 30), 0.07, 0.07])
    workbook.active["C1"].number_format = "0%"
    workbook.save(file := io.BytesIO())
    assert read("a.xlsx", file.getvalue())[0].text == "| 2024-03-15 | 2024-03-15 09:30:00 | 7% | 0.07 |"


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_file_gives_its_cause(read, name):
    with pytest.raises(KnowledgeError, match=UNREADABLE[name][1]):
        read(name, UNREADABLE[name][0])


@pytest.mark.parametrize("name", ["a.DOCX", "a.xlsx", "a.pptx", "a.md.gz", "a.pdf"])
def test_damage_never_crashes_a_reader(read, name):
    generator, causes = random.Random(0), []
    for _ in range(25):
        content = bytearray(pdf("Some text.") if name == "a.pdf" else FORMATS[name][0])
        start = generator.randrange(len(content))
        content[start : start + 300] = generator.randbytes(20)
        try:
            read(name, bytes(content))
        except KnowledgeError as error:
            causes.append(str(error))
    assert causes and all("not a readable" in cause for cause in causes)


@pytest.mark.parametrize(("name", "row"), [("a.md", "| {} | {} |"), ("a.CSV", "{};{}")])
def test_a_long_table_repeats_its_header(read, name, row):
    header = row.format("name", "days")
    cut = read(name, "\n".join([header, *(row.format(f"queue{n}", n) for n in range(200))]))
    assert len(cut) > 2 and {passage.lead for passage in cut[1:]} == {header}


@pytest.mark.parametrize("introduction", ["Then do this:", '!!! warning "Quota"'])
def test_an_introduction_goes_with_what_follows_it(read, introduction):
    before, after = "An earlier topic. " * 15 + "End.", "A later topic. " * 18 + "End."
    found = read("a.md", f"{before}\n\n{introduction}\n\n{after}")
    assert [passage.text for passage in found] == [before, f"{introduction}\n\n{after}"]


def test_the_embedder_reads_a_bounded_text_without_noise():
    text = "Use `gdb4hpc`, at https://a.example/x on x3104c0s1b0n0: go go go go."
    assert embedding_text(f"jobs jobs: Jobs > Debug\n{text}") == "jobs Debug: Use gdb4hpc at on go go"
    assert embedding_text("a: B\n" + " ".join(f"the w{n}" for n in range(200))).split()[2:] == [
        f"w{n}" for n in range(46)
    ]


def test_a_heading_with_nothing_under_it_is_not_lost(read):
    assert [passage.text for passage in read("a.md", "## SLURM_JOBID\n## SLURM_JOB_ID\nThe id.")] == [
        "SLURM_JOBID",
        "The id.",
    ]


def test_pages_are_numbered_and_a_scan_is_never_dropped_silently(read):
    notes = []
    found = read("a.pdf", pdf("one", "two", "three", "four", scanned=[3]), (2, 3), notes)
    assert [(passage.page, passage.text) for passage in found] == [(2, "two")]
    assert notes == ["page 3: its text layer is missing or garbled, and OCR is off"]


def test_the_vision_model_is_asked_once_for_a_page(read):
    answers, content = ["# Energy\n$E=mc^2$"], pdf("typed", "scan", scanned=[2])
    for _ in range(2):
        found = read("a.pdf", content, ocr="auto", vision=lambda png: answers.pop())
        assert [passage.text for passage in found] == ["typed", "$E=mc^2$"]


def test_garbled_text_is_told_from_other_languages_and_formulas():
    sentence = "The pressure field is solved with multigrid before each step. " * 9
    assert is_garbled("\ufffd\ufffd a \ue001") and is_garbled(
        "".join(chr(ord(c) + 3) if c.isalpha() else c for c in sentence)
    )
    assert not any(map(is_garbled, [sentence, "Давление решается 压力场", "∂u/∂t + ∇·(uu) = 0", ""]))


PIECES = [
    "\n",
    "\n\n",
    "# ",
    "```",
    "===",
    "---",
    "| ",
    "{",
    "}",
    "def f(",
    "    ",
    "\\section{",
    ":",
    "[",
    "](",
    ")",
    "<!--",
    "-->",
]
TEXTS = st.lists(st.sampled_from([*PIECES, "word ", "x" * 700, "Long one. " * 40]), max_size=40).map("".join)


@settings(max_examples=200)
@given(TEXTS, st.sampled_from(["markdown", "converted", "rst", "latex", "code", "prose", "table"]))
def test_passages_are_bounded_and_in_order(text, syntax):
    last = 1
    for passage in passages([Part(text, syntax)]):
        assert passage.text.strip() and len(passage.text) <= 1200
        assert last <= passage.first_line <= passage.last_line <= text.count("\n") + 1
        last = passage.last_line


@given(TEXTS, st.sampled_from(["code", "prose"]))
def test_plain_text_loses_nothing_and_is_on_the_cited_lines(text, syntax):
    found, lines = list(passages([Part(text, syntax)])), text.split("\n")
    assert "".join("".join(passage.text for passage in found).split()) == "".join(text.split())
    for passage in found:
        assert "".join(passage.text.split()) in "".join(
            "".join(lines[passage.first_line - 1 : passage.last_line]).split()
        )
