"""/diff and /undo, around real commands."""

import os
import stat
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.project import Project

from ofa.agent.changes import diff_lines
from ofa.errors import ConfigError


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def run(project, command):
    with project.undo.watching():
        subprocess.run(["bash", "-c", command], cwd=project.folder, capture_output=True, check=False)


def tree(project):
    files = (path for path in project.folder.rglob("*") if path.is_file())
    return {
        str(path.relative_to(project.folder)): (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) for path in files
    }


def test_turns_are_shown_and_undone_one_by_one(project):
    project.put({"a.c": "one\n", "src/b.c": b"caf\xe9\r\n"})
    first = tree(project)
    project.result("edit", path="a.c", old="one", new="two")
    run(project, "sed -i s/two/three/ a.c; echo new >c.c")
    second = tree(project)
    project.undo.start_turn()
    run(project, "rm -r src; chmod +x a.c")
    assert project.undo.diff(2).splitlines()[:5] == ["--- a.c", "+++ a.c", "@@ -1 +1 @@", "-one", "+three"]
    assert "--- src/b.c\n+++ /dev/null" in project.undo.diff() and "mode 644 -> 755" in project.undo.diff()
    assert project.undo.undo() == "Restored a.c.\nRestored src/b.c." and tree(project) == second
    assert project.undo.undo() == "Restored a.c.\nRemoved c.c." and tree(project) == first
    with pytest.raises(ConfigError, match="No turn"):
        project.undo.undo()


def test_the_users_own_edits_stay_whether_made_during_the_turn_or_after(project):
    project.put({"a": "1", "b": "1", "c": "1"})
    run(project, "echo 2 >a; echo 2 >c")
    project.put({"b": "theirs", "new": "theirs"})
    run(project, "echo 3 >a")
    project.put({"c": "theirs"})
    assert project.undo.undo() == "Restored a.\nLeft alone c: it has changed since."
    assert [(project / name).read_text() for name in ("a", "b", "c", "new")] == ["1", *["theirs"] * 3]


def test_the_repository_is_neither_needed_nor_touched(project):
    project.put({"a": "1", ".git/HEAD": "old"})
    run(project, "echo 2 >a; echo new >.git/HEAD")
    assert project.undo.undo() == "Restored a." and (project / ".git/HEAD").read_text() == "new\n"


def test_what_is_not_covered_is_named_and_never_removed(project):
    project.put({f"results/{number}": "x" for number in range(2000)})
    project.put({"a": "1", "field.bin": b"\0", ".gitignore": "old/", "old/only-copy": "precious"})
    os.utime(project / "old/only-copy", (1, 1))
    run(project, "echo 2 >a; rm field.bin; mv old/only-copy .; rm results/1*")
    report = project.undo.undo()
    assert "Restored a." in report and "moved in: field.bin, only-copy." in report
    assert "Too large to go through: results/." in report and "Left out by .gitignore: old/." in report
    assert "Removed" not in report and (project / "only-copy").exists()


def test_a_link_put_in_a_folders_place_is_not_followed(project):
    project.put({"src/a": "1"})
    run(project, f"rm -r src; ln -s {project.outside} src")
    assert "Left alone src/a" in project.undo.undo() and os.listdir(project.outside) == ["secret"]


def test_a_record_that_cannot_be_written_is_reported_and_the_edit_stands(project):
    project.state.rmdir()
    project.state.touch()
    project.result("write", path="a", content="1")
    assert "cannot be undone" in project.events[0].text and (project / "a").exists()


lines = st.lists(st.sampled_from(["a", "b", "@@ -1 +1 @@"]), max_size=5)


@given(st.integers(0, 6), lines, lines, st.integers(0, 6))
def test_a_diff_leads_from_the_old_lines_to_the_new_by_its_line_numbers(head, old, new, tail):
    old, new = (["a"] * head + middle + ["a"] * tail for middle in (old, new))
    patched, place = list(old), 0
    for line in diff_lines(*("".join(f"{each}\n" for each in side).encode() for side in (old, new))):
        if line.startswith("@@"):
            place = max(0, int(line.split()[2].split(",")[0]) - 1)
            continue
        assert line[0] == "+" or patched.pop(place) == line[1:]
        if line[0] != "-":
            patched.insert(place, line[1:])
            place += 1
    assert patched == new


names = st.sampled_from(["a", "b", "d/a", "e/a"])
commands = st.builds(
    str.format,
    st.sampled_from(["echo x >>{}", "rm {}", "mv {} {}", "cp {} {}", "chmod 400 {}", "mkdir e", "rm -r d", "mv d e"]),
    names,
    names,
)


@settings(max_examples=40)
@given(st.lists(commands, max_size=5))
def test_undo_gives_back_every_file_after_any_commands(tmp_path_factory, script):
    project = Project(tmp_path_factory.mktemp("undo"))
    project.put({"a": "1", "d/a": "2"})
    before = tree(project)
    for command in ["echo 0 >first", *script]:
        run(project, command)
    project.undo.undo()
    assert tree(project) == before
