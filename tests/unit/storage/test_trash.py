"""What the trash keeps of real commands, its bounds, and getting things back."""

import os
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.project import Project
from support.watched import run, tree

from ofa.common.errors import ConfigError
from ofa.storage.trash import contents, recorder
from ofa.storage.trash.files import FileState
from ofa.storage.trash.journal import Record, TurnHeader

LARGE = bytes(range(256)) * 12_000  # 3 MB
SMALL_BOUNDS = {"max_copy_gb": 0.002}


def python(code):
    return f"{sys.executable} -IS -c 'import os, mmap, ctypes; {code}'"


WAYS = {
    "a descriptor of the folder": python('os.unlink("x", dir_fd=os.open("d", os.O_RDONLY))'),
    "an absolute path with detours": 'rm "$PWD"/d/../d/./x',
    "a link to the folder": "ln -s $PWD/d link; rm link/x",
    "a link to the file": "ln -s d/x link; echo >link",
    "/proc/self/cwd": "echo >/proc/self/cwd/d/x",
    "/dev/fd": "exec 5<d/x; echo >/dev/fd/5",
    "/dev/stdout after an append": "echo >>d/x; (echo >/dev/stdout) >>d/x",
    "truncate by name": python('os.truncate("d/x", 1)'),
    "ftruncate after an append": python('open("d/x", "a").truncate(1)'),
    "O_TRUNC without write access": python('os.open("d/x", os.O_RDONLY | os.O_TRUNC)'),
    "mmap": python('mmap.mmap(os.open("d/x", os.O_RDWR), 0)[:4] = b"gone"'),
    "creat": python('ctypes.CDLL(None).creat(b"d/x", 0)'),
    "a hole": "fallocate --punch-hole -l 8192 d/x",
    "a process that forbids inspection": python('ctypes.CDLL(None).prctl(4, 0); os.remove("d/x")'),
    "a rename over it": "echo >t; mv t d/x",
    "a move, then a write": "mv d/x t; echo >t",
    "a move, then a deletion": "mv d/x t; rm t",
    "a move of its folder, then a deletion": "mv d e; rm -r e; mkdir d",
    "a move onto a temporary name": "touch t; mv d/x t; rm t",
    "a failed move, then a deletion": "mv d/x /proc/none; mv -n d/x d/y; rm d/x",
    "a second name": "ln d/x t; echo >t",
    "shred": "shred -un1 d/x",
    "many at once": "for n in 1 2 3 4; do rm -r d & done; wait",
}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def names(project):
    return sorted(os.path.relpath(item.record.path, project.folder) for item in contents.list_items(project.trash))


def restore(project, name, version=None):
    return contents.restore(project.trash, str(project / name), os.path.basename, version)[0]


@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_destroy_a_file_is_undone(project, way):
    project.put({"d/x": LARGE, "d/y": "1"})
    before = tree(project)
    output = run(project, WAYS[way])
    assert tree(project).get("d/x") != before["d/x"], output
    project.undo.undo()
    assert tree(project) == before and not project.asked


def test_a_large_file_is_kept_without_a_copy_when_it_is_deleted_replaced_or_emptied(tmp_path):
    project = Project(tmp_path, **SMALL_BOUNDS)
    project.put(dict.fromkeys("abc", LARGE))
    (project / "c").chmod(0o640)
    inodes = sorted((project / name).stat().st_ino for name in "abc")
    run(project, "rm a; echo >t; mv t b; echo new >c")
    assert sorted(os.stat(item.record.kept).st_ino for item in contents.list_items(project.trash)) == inodes
    assert tree(project)["c"] == (0o640, b"new\n") and not project.asked
    project.undo.undo()
    assert sorted((project / name).stat().st_ino for name in "abc") == inodes


@pytest.mark.parametrize("may_lose", [False, True])
def test_what_is_too_large_to_copy_is_asked_about_once(tmp_path, may_lose):
    project = Project(tmp_path, **SMALL_BOUNDS)
    project.put(dict.fromkeys("ab", LARGE))
    assert run(project, "touch a; echo more >>b; cat a >/dev/null") == "" and not project.asked
    run(project, "echo x 1<>a; echo x 1<>b", may_lose)
    assert project.asked == [f"{project / 'a'}: a copy would take 3.07 MB, and trash.max_copy_gb is 0.002"]
    assert [(project / name).read_bytes()[:1] for name in "ab"] == [b"x" if may_lose else b"\0"] * 2
    assert not may_lose or "Left alone a: it could not be kept." in project.undo.undo()[0]


def test_a_sparse_file_costs_only_its_data(project):
    with (project / "a").open("wb") as file:
        file.seek(10**11)
        file.write(b"end")
    run(project, "echo x 1<>a")
    assert os.stat(contents.list_items(project.trash)[0].record.kept).st_blocks < 1000 and not project.asked
    project.undo.undo()
    with (project / "a").open("rb") as file:
        assert (file.read(1), file.seek(10**11), file.read()) == (b"\0", 10**11, b"end")


def test_a_commands_own_temporary_files_leave_no_trace(project):
    run(project, "mkdir t; for n in $(seq 50); do echo >t/$n; echo >>t/$n; done; mv t/1 t/x; rm -r t; echo >out")
    assert [os.path.basename(each.path) for each in project.trash.journals()[0].records()] == ["out"]


def test_large_files_that_a_long_command_makes_and_deletes_itself_are_not_kept(project, monkeypatch):
    monkeypatch.setattr(recorder, "_TEMPORARY_SECONDS", 0)
    project.put({"checkpoint": LARGE})
    before = tree(project)
    run(project, "for n in 1 2 3; do head -c 2000000 /dev/zero >new; mv new checkpoint; done")
    assert names(project) == ["checkpoint"]
    project.undo.undo()
    assert tree(project) == before


def test_no_command_changes_the_trash(project):
    project.put({".ofa-trash-1/key/1/1": "kept"})
    output = run(project, "rm -r .ofa-trash-1; mv .ofa-trash-1 t; echo >.ofa-trash-1/key/1/1; mkdir .ofa-trash-2")
    assert output.count("not permitted") == 4 and (project / ".ofa-trash-1/key/1/1").read_text() == "kept"
    assert "trash" in project.refusal("read", path=".ofa-trash-1/key/1/1")


def test_restoring_takes_a_folder_or_a_version_and_keeps_what_it_replaces(project):
    project.put({"r/a": "1", "r/deep/b": "2", "f": "v1"})
    (project / "r/empty").mkdir(0o750)
    (project / "r/link").symlink_to("a")
    before = tree(project)
    run(project, "rm -r r; echo -n v2 >f")
    project.undo.start_turn()
    run(project, "echo -n v3 >f")
    assert names(project) == ["f", "f", "r/a", "r/deep/b", "r/link"]
    assert "f (version 2)" in contents.format_listing(project.trash, os.path.basename)
    restore(project, "r")
    assert restore(project, "f", 2) == "Restored f.\nWhat was there is now in the trash." and tree(project) == before
    restore(project, "f")
    assert (project / "f").read_text() == "v3"
    with pytest.raises(ConfigError, match="has no r"):
        restore(project, "r")
    contents.empty(project.trash)
    assert [path for path in project.state.rglob("*") if path.is_file()] == []


def age(project, days):
    """Make every turn that many days older."""
    for journal in project.trash.journals():
        then = journal.modified - days * 86400
        os.utime(journal.files[0], (then, then))


def test_the_trash_is_bounded_in_age_also_for_a_project_that_is_never_opened_again(project, monkeypatch):
    project.put({"a": "1"})
    run(project, "rm a")
    other, now = type(project.trash)(project.places, "other", [], project.settings), time.time()
    for days, left in ((13, ["a"]), (15, [])):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86400)
        other.expire_by_age()
        assert names(project) == left
    assert list(project.places[0].iterdir()) == []


def test_beyond_its_size_the_oldest_goes_and_for_the_last_days_files_the_user_is_asked(tmp_path):
    project = Project(tmp_path, max_gb=0.005)
    project.put({**dict.fromkeys("abcd", LARGE), "small": "1"})
    run(project, "rm a b c")
    project.undo.start_turn()
    run(project, "rm d small")
    assert names(project) == ["a", "b", "c", "small"] and "`ofa trash empty` makes room" in project.asked[0]
    age(project, days=2)
    project.undo.start_turn()
    run(project, "rm d")
    assert names(project) == ["d", "small"] and len(project.asked) == 1


def test_a_full_or_purged_trash_folder_falls_back_to_the_other(project):
    project.put({"a": "1", "b": "2"})
    project.places[0].touch()
    before = tree(project)
    run(project, "rm a; echo >b")
    project.undo.undo()
    assert tree(project) == before and not project.asked


paths = st.binary(min_size=1, max_size=8).map(os.fsdecode)
states = st.none() | st.builds(FileState, st.sampled_from(["file", "link"]), *[st.integers(0)] * 4)


@given(st.lists(st.builds(Record, st.just(1), paths, states, states), unique_by=lambda each: each.path), st.data())
def test_a_journal_that_was_cut_short_anywhere_keeps_its_whole_lines_and_takes_more(tmp_path_factory, records, data):
    journal = Project(tmp_path_factory.mktemp("journal")).trash.start_turn(TurnHeader("title"))
    journal.write(records)
    assert journal.records() == records
    size = data.draw(st.integers(1, os.path.getsize(journal.files[0])))
    os.truncate(journal.files[0], size)
    journal.write([Record(2, "last")])
    *kept, last = journal.records()
    with open(journal.files[0], "rb") as file:
        assert kept == records[: len(kept)] and len(kept) >= file.read(size).count(b"\n") - 1 and last.path == "last"
