"""read, write, edit, find and grep, on real files."""

import json
import os
import re

import pymupdf
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import Project

from ofa.agent.approvals import Answer
from ofa.agent.tools import search_files
from ofa.agent.tools.base import MAX_RESULT_CHARS
from ofa.agent.tools.read import FileReader
from ofa.agent.workspace.outputs import CommandOutput
from ofa.agent.workspace.undo import MAX_EDIT_BYTES


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_write_edit_and_read(project):
    project.result("write", path="src/a.c", content="one\ntwo\n")
    (project / "src/a.c").chmod(0o750)
    project.result("edit", path="src/a.c", old="two", new="zwölf")
    assert project.result("read", path="src/a.c") == "one\nzwölf\n"
    assert project.result("read", path="src") == "a.c"
    assert project.asked[1].detail == "@@ -1,2 +1,2 @@\n one\n-two\n+zwölf"
    assert (project / "src/a.c").stat().st_mode & 0o777 == 0o750


def test_an_edit_keeps_line_ends_and_bytes_that_are_not_utf8(project):
    (project / "a").write_bytes(b"caf\xe9\r\none\r\ntwo\r\n")
    project.result("edit", path="a", old="one\ntwo", new="1\n2")
    assert (project / "a").read_bytes() == b"caf\xe9\r\n1\r\n2\r\n"
    assert "not UTF-8" in project.refusal("write", path="a", content=project.result("read", path="a"))


@pytest.mark.parametrize(("old", "message"), [("b", "not in"), ("aa", "more than once"), ("", "Bad arguments")])
def test_an_edit_needs_exactly_one_match(project, old, message):
    (project / "a").write_text("aaa")
    assert message in project.refusal("edit", path="a", old=old, new="x")
    assert (project / "a").read_text() == "aaa"


def test_a_long_file_is_read_whole_by_following_the_hints(project):
    content = "".join(f"line {number}\n" for number in range(5000))
    (project / "log").write_text(content)
    pages = [project.result("read", path="log")]
    while hint := re.search(r"\n\[cut: go on with first_line=(\d+)\]$", pages[-1]):
        pages[-1:] = pages[-1][: hint.start()], project.result("read", path="log", first_line=hint[1])
    assert len(pages) > 2 and "".join(pages) == content


def test_the_hint_after_one_huge_line_leads_past_it(project):
    (project / "a.json").write_text("x" * 5 * MAX_RESULT_CHARS + "\nnext\n")
    page = project.result("read", path="a.json")
    assert len(page) < 2 * MAX_RESULT_CHARS and page.endswith("first_line=2]")


def test_what_is_not_a_text_file_is_refused_without_hanging(project):
    os.mkfifo(project / "pipe")
    (project / "a.out").write_bytes(b"\x7fELF\0")
    (project / "huge").write_bytes(b"x" * (MAX_EDIT_BYTES + 1))
    assert "not a regular file" in project.refusal("read", path="pipe")
    assert "not a regular file" in project.refusal("write", path=".", content="")
    assert "binary" in project.refusal("read", path="a.out")
    assert "with a command" in project.refusal("edit", path="huge", old="x", new="y")
    assert "No such file" in project.refusal("read", path="absent")


@pytest.mark.parametrize("path", ["../project-other/secret", "link", "folder-link/secret", "folder-link/new"])
def test_nothing_outside_is_read_or_written(project, path):
    (project / "link").symlink_to(project.outside / "secret")
    (project / "folder-link").symlink_to(project.outside)
    assert "outside the bound folders" in project.refusal("read", path=path)
    assert "outside the bound folders" in project.refusal("write", path=path, content="x")


@pytest.mark.parametrize("path", ["data/a", ".git/hooks/pre-commit", "sub/.vscode/tasks.json", ".envrc", "link"])
def test_read_only_folders_and_what_other_tools_run_are_not_written(project, path):
    (project / "link").symlink_to(".envrc")
    assert re.search("read-only|protected", project.refusal("write", path=path, content="x"))
    assert not (project / path).exists() and project.asked == []


def test_a_link_planted_during_the_approval_is_not_followed(project):
    project.while_asking = lambda: (project / "sub").symlink_to(project.outside)
    project.refusal("write", path="sub/new", content="x")
    assert os.listdir(project.outside) == ["secret"]


def test_a_change_made_during_the_approval_is_kept(project):
    project.while_asking = lambda: (project / "a").write_text("the user's")
    assert "changed meanwhile" in project.refusal("write", path="a", content="x")
    assert (project / "a").read_text() == "the user's"


def test_a_refusal_or_a_write_protected_file_leaves_no_trace(project):
    (project / "a").touch(mode=0o444)
    assert "write-protected" in project.refusal("write", path="a", content="x")
    project.answer = Answer(allowed=False, reason="use C")
    assert "the user said no: use C" in project.refusal("write", path="new/b", content="x")
    assert sorted(os.listdir(project.folder)) == ["a", "data"]


def test_a_file_that_was_not_read_or_has_changed_since_is_not_overwritten(project):
    project.put({"a": "one\n"})
    assert "have not read" in project.refusal("write", path="a", content="x")
    project.result("read", path="a")
    project.put({"a": "One\n"})
    assert "changed since" in project.refusal("write", path="a", content="x")
    assert "changed since" in project.refusal("edit", path="a", old="ne", new="x")
    project.result("read", path="a")
    for old, new in (("One", "two"), ("two", "three")):
        project.result("edit", path="a", old=old, new=new)
    assert (project / "a").read_text() == "three\n"


def test_a_rewrite_keeps_the_line_ends_and_the_byte_order_mark(project):
    project.put({"a": b"\xef\xbb\xbfone\r\n"})
    project.result("write", path="a", content=project.result("read", path="a") + "two\n")
    assert (project / "a").read_bytes() == b"\xef\xbb\xbfone\r\ntwo\r\n"


@given(st.lists(st.sampled_from([b"\n", b"\r\n"]), min_size=4, max_size=4))
def test_an_edit_matches_any_mix_of_line_ends_and_touches_no_other_byte(tmp_path_factory, ends):
    project = Project(tmp_path_factory.mktemp("ends"))
    project.put({"a": b"a%bb%bc%bd%b" % tuple(ends)})
    project.result("edit", path="a", old="\nb\nc", new="X\\1")
    assert (project / "a").read_bytes() == b"aX\\1%bd%b" % tuple(ends[2:])


def test_an_edit_that_differs_only_in_white_space_is_made_if_it_matches_once(project):
    project.put({"a": "int n;\n\tn = n + 1;\n", "b": "n = n + 1;\nn = n  + 1;\n"})
    project.result("edit", path="a", old="  n = n+1;", new="  n = n + 2;")
    assert (project / "a").read_text() == "int n;\n\tn = n + 2;\n"
    assert "more than once" in project.refusal("edit", path="b", old="n = n+1;", new="")


def test_an_edit_does_not_mix_encodings(project):
    project.put({"a": b"caf\xe9\none\n"})
    assert "mix encodings" in project.refusal("edit", path="a", old="one", new="\N{MICRO SIGN}")
    assert (project / "a").read_bytes() == b"caf\xe9\none\n"


def test_a_file_is_replaced_only_once_all_of_it_was_shown(project):
    project.put({"a": "1\n2\n3\n4\n"})
    project.result("read", path="a", first_line=1, lines=2)
    assert "only part" in project.refusal("write", path="a", content="x")
    project.result("read", path="a", first_line=3)
    project.result("write", path="a", content="x")


def test_a_miss_shows_the_nearest_lines_and_a_rename_can_be_everywhere(project):
    project.put({"a": "int n;\n\tn = n + 1;\n"})
    assert project.refusal("edit", path="a", old="  n = n+2;", new="").endswith("line 2:\n\tn = n + 1;")
    project.result("edit", path="a", old="n ", new="m ", everywhere=True)
    assert (project / "a").read_text() == "int n;\n\tm = m + 1;\n"


def test_a_range_and_the_tail_of_a_10_gb_log(project):
    with (project / "log").open("wb") as log:
        log.write(b"1\n2\n3\n4\n")
        log.seek(10 << 30)
        log.write(b"\nx\ny\nz\n")
    assert project.result("read", path="log", first_line=2, lines=2) == "2\n3\n\n[cut: go on with first_line=4]"
    assert project.result("read", path="log", first_line=-2) == "y\nz\n"
    assert project.result("read", path="log", first_line=-50) == "[cut: only the last 3 lines fit]\nx\ny\nz\n"
    (project / "log").unlink()


def test_a_pdf_is_read_by_pages_and_a_large_image_is_made_smaller(project):
    with pymupdf.open() as document:
        for number in range(1, 11):
            document.new_page().insert_text((50, 50), f"This is sheet {number} of the paper.")
        document.save(project / "a.pdf")
        document[0].get_pixmap(dpi=300).save(project / "a.jpg")
    assert project.result("read", path="a.pdf").endswith("sheet 8 of the paper.\n[cut: go on with page=9]")
    assert project.result("read", path="a.pdf", page=10) == "[page 10]\nThis is sheet 10 of the paper."
    assert "ends at page 10" in project.refusal("read", path="a.pdf", page=11)
    (image,) = project.call("read", path="a.jpg").images
    assert image.startswith(b"\x89PNG") and 800 <= pymupdf.Pixmap(image).height <= 1600


def test_a_model_that_cannot_see_is_told_so(project):
    project.put({"a.png": b""})
    project.tools = [
        FileReader(project.workspace, project.outputs, project.read_tracker, sees_images=lambda: False).tool()
    ]
    assert "cannot see images" in project.refusal("read", path="a.png")


def test_a_notebook_shows_its_cells_and_their_output_but_no_picture(project):
    outputs = [
        {"text": ["2\n"]},
        {"data": {"image/png": "AAAA", "text/plain": "<Figure>"}},
        {"ename": "E", "evalue": "v"},
    ]
    project.put(
        {"a.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": ["1 +", " 1"], "outputs": outputs}]})}
    )
    assert project.result("read", path="a.ipynb") == "[cell 1, code]\n1 + 1\n[output]\n2\n<Figure>\nE: v"


@pytest.mark.parametrize("name", ["a.pdf", "a.png", "a.ipynb"])
@pytest.mark.parametrize("content", [b"", b"[1]", b"\x89PNG\r\n\x1a\n\0"])
def test_a_damaged_document_is_explained(project, name, content):
    project.put({name: content})
    assert "not a readable" in project.refusal("read", path=name)


def test_find_and_grep_follow_no_link_and_say_what_they_left_out(project):
    project.put({"a.c": "secret\r\n", "src/b.c": "x\nSecret\n", "src/b.o": b"secret\0", ".git/c.c": "secret"})
    project.put({".gitignore": "build/\n", "build/d.c": "secret"})
    (project / "out").symlink_to(project.outside)
    (project / "link").symlink_to(project.outside / "secret")
    left_out = "\n[Left out by .gitignore: build/.]"
    assert project.result("find", pattern="*.c") == f"a.c\nsrc/b.c{left_out}"
    assert project.result("grep", pattern="(?i)secret$") == f"a.c:1: secret\nsrc/b.c:2: Secret{left_out}"
    assert project.result("grep", pattern="secret", path="build", files="*.c") == "build/d.c:1: secret"
    assert "outside" in project.refusal("grep", pattern="secret", path="out")
    assert "no regular expression" in project.refusal("grep", pattern="f(")


def test_grep_is_bounded_in_results_and_in_time(project, monkeypatch):
    monkeypatch.setattr(search_files, "TIME_LIMIT_SECONDS", 0.2)
    project.put({"a": ("a" * 60 + "\n") * 1000})
    assert "there are more" in project.result("grep", pattern="a")
    assert "stopped after" in project.result("grep", pattern="(a+)+b")


@given(st.text("*?[]!\\/#a-^", max_size=6))
def test_any_pattern_gives_a_result(tmp_path_factory, pattern):
    project = Project(tmp_path_factory.mktemp("pattern"))
    project.put({".gitignore": pattern, "a/a": "a"})
    assert (
        project.call("find", pattern=pattern).for_model and project.call("grep", pattern="a", files=pattern).for_model
    )


def test_long_output_keeps_its_ends_and_first_errors_and_the_rest_can_be_read(project):
    output = CommandOutput(project.outputs)
    for number in range(1, 20_001):
        output.add("a.c:7: error: no n\n" if number == 9000 else f"line {number}\n")
    told = output.for_model()
    assert told.startswith("line 1\n") and told.endswith("line 20000\n") and len(told) < MAX_RESULT_CHARS
    assert "9000: a.c:7: error: no n" in told and "output:1" in told
    assert project.result("read", path="output:1", first_line=9001, lines=1).startswith("line 9001\n")
    assert project.result("grep", path="output:1", pattern="line 12345") == "12345: line 12345"
    assert "not kept" in project.refusal("read", path="output:2")


def test_wrong_arguments_list_the_right_ones(project):
    assert "write takes: path, content" in project.refusal("write", file="a", content="x")


parts = st.sampled_from(["..", ".", "", "a", "data", "project", "project-other", "\0", "\ud800", "x" * 300])


@given(st.lists(parts, max_size=4).map("/".join))
def test_any_path_gives_a_result_and_changes_nothing_outside(tmp_path_factory, path):
    project = Project(tmp_path_factory.mktemp("any"))
    if project.call("write", path=path, content="new").ok:
        assert project.result("read", path=path) == "new"
    assert project.call("read", path=f"{path}/secret").for_model != "secret"
    assert os.listdir(project.outside) == ["secret"] and os.listdir(project.data) == []
    assert sorted(os.listdir(project.folder.parent)) == ["project", "project-other", "state"]
