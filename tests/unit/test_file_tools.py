"""read, write and edit, on real files."""

import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.agent.approvals import Answer, Approvals
from ofa.agent.tools.base import MAX_RESULT_CHARS
from ofa.agent.tools.files import MAX_EDIT_BYTES, FileTools
from ofa.agent.workspace import Workspace


class Project:
    def __init__(self, top):
        self.folder, self.outside, self.data = top / "project", top / "project-other", top / "project/data"
        for folder in (self.folder, self.outside, self.data):
            folder.mkdir()
        (self.outside / "secret").write_text("secret")
        self.asked = []
        self.while_asking = lambda: None
        self.answer = Answer(allowed=True)
        workspace = Workspace({self.folder: True, self.data: False}, self.folder)
        self._tools = {tool.name: tool for tool in FileTools(workspace, Approvals("ask", self._ask)).tools()}

    def _ask(self, request):
        self.asked.append(request)
        self.while_asking()
        return self.answer

    def __truediv__(self, name):
        return self.folder / name

    def call(self, tool, **arguments):
        return self._tools[tool].run(arguments)

    def result(self, tool, **arguments):
        outcome = self.call(tool, **arguments)
        assert outcome.ok, outcome
        return outcome.for_model

    def refusal(self, tool, **arguments):
        outcome = self.call(tool, **arguments)
        assert not outcome.ok, outcome
        return outcome.for_model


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


def test_a_no_or_a_write_protected_file_leaves_no_trace(project):
    (project / "a").touch(mode=0o444)
    assert "write-protected" in project.refusal("write", path="a", content="x")
    project.answer = Answer(allowed=False, reason="use C")
    assert "the user said no: use C" in project.refusal("write", path="new/b", content="x")
    assert sorted(os.listdir(project.folder)) == ["a", "data"]


def test_wrong_arguments_list_the_right_ones(project):
    assert "write takes: path, content" in project.refusal("write", file="a", content="x")


parts = st.sampled_from(["..", ".", "", "a", "data", "project", "project-other", "\0", "\ud800", "x" * 300])


@given(st.lists(parts, max_size=4).map("/".join))
def test_any_path_gives_an_outcome_and_changes_nothing_outside(tmp_path_factory, path):
    project = Project(tmp_path_factory.mktemp("any"))
    if project.call("write", path=path, content="new").ok:
        assert project.result("read", path=path) == "new"
    assert project.call("read", path=f"{path}/secret").for_model != "secret"
    assert os.listdir(project.outside) == ["secret"] and os.listdir(project.data) == []
    assert sorted(os.listdir(project.folder.parent)) == ["project", "project-other"]
