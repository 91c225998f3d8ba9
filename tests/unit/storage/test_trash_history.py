"""/diff, /undo and /redo, around real commands under the real filter."""

import json
import os
import resource

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.project import Project
from support.watched import run, started, tree

from ofa.agent.workspace.changes import diff_lines
from ofa.common.errors import ConfigError
from ofa.storage.trash import contents


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def undo(project):
    """Undo a turn, and return the report's lines after the one that names the turn."""
    return project.undo.undo()[0].splitlines()[1:]


def test_turns_are_shown_named_undone_and_redone_one_by_one(project):
    project.put({"a.c": "one\n", "src/b.c": b"caf\xe9\r\n"})
    first = tree(project)
    project.undo.start_turn("count up")
    project.result("edit", path="a.c", old="one", new="two")
    run(project, "sed -i s/two/three/ a.c; echo new >c.c")
    second = tree(project)
    project.undo.start_turn("tidy")
    run(project, "rm -r src; chmod +x a.c")
    third = tree(project)
    expected = ['Changes of "count up":', "--- a.c", "+++ a.c", "@@ -1 +1 @@", "-one", "+three"]
    assert project.undo.diff(2).splitlines()[:6] == expected
    assert "--- src/b.c\n+++ /dev/null" in project.undo.diff() and "mode 644 -> 755" in project.undo.diff()
    assert project.undo.undo()[0] == 'Took back "tidy". /redo reverses this.\nRestored a.c.\nRestored src/b.c.'
    assert tree(project) == second
    assert undo(project) == ["Restored a.c.", "Removed c.c."] and tree(project) == first
    with pytest.raises(ConfigError, match="No turn"):
        project.undo.undo()
    assert project.undo.redo()[0].startswith('Redid "count up".') and tree(project) == second
    assert project.undo.redo()[0].startswith('Redid "tidy".') and tree(project) == third
    with pytest.raises(ConfigError, match="No /undo"):
        project.undo.redo()
    assert undo(project) == ["Restored a.c.", "Restored src/b.c."]


def test_after_a_turn_that_changed_nothing_an_older_one_is_named_first(project):
    project.undo.start_turn("write it")
    run(project, "echo 1 >a")
    project.undo.start_turn("explain it")
    run(project, "cat a; exec 3<>a; rm missing; mv a nowhere/a; mv data nowhere/data")
    report, has_changed = project.undo.undo()
    assert report == 'Nothing was taken back, since "explain it" changed no file. /undo again takes back "write it".'
    assert not has_changed and (project / "a").exists() and contents.list_items(project.trash) == []
    assert undo(project) == ["Removed a."]


def test_the_loop_hears_of_what_was_created_changed_or_deleted(project):
    project.put({"a": "1", "b": "1", "same": "1", "d/x": "1"})
    project.result("write", path="src/new", content="1")
    run(project, "echo 2 >a; rm b; exec 3<>same; touch t; rm t; mkdir e __pycache__; touch __pycache__/c; mv d f")
    assert sorted(map(project.workspace.display_path, project.undo.take_changed_paths())) == [
        "a",
        "b",
        "d",
        "e",
        "f",
        "src/new",
    ]
    assert project.undo.take_changed_paths() == []


def test_the_users_own_edits_stay_whether_made_during_the_turn_or_after(project):
    project.put({"a": "1", "b": "1", "c": "1"})
    run(project, "echo 2 >a; echo 2 >c")
    project.put({"b": "theirs", "new": "theirs"})
    run(project, "echo 3 >a")
    project.put({"c": "theirs"})
    assert undo(project) == ["Restored a.", "Left alone c: it has changed since."]
    assert [(project / name).read_text() for name in ("a", "b", "c", "new")] == ["1", *["theirs"] * 3]


def test_what_a_job_writes_while_a_command_runs_is_not_the_commands(project):
    project.put({"job.log": "1\n", "out": "old", "shared.log": "1\n"})
    with (project / "job.log").open("a", buffering=1) as log, (project / "shared.log").open("a") as shared:
        with started(project, "rm out; echo new >a; echo note >>shared.log; echo ready; read") as command:
            command.stdout.readline()
            log.write("2\n")
            project.put({"out": "the job's", "step.dat": "the job's"})
            command.communicate("\n")
        report = undo(project)
        log.write("3\n")
        shared.write("2\n")
    assert report == [
        "Removed a.",
        "Left alone out: it has changed since.",
        "Left alone shared.log: a running program is writing it.",
    ]
    assert [(project / name).read_text() for name in ("job.log", "out", "step.dat", "shared.log")] == [
        *("1\n2\n3\n", "the job's", "the job's", "1\nnote\n2\n")
    ]


def test_a_background_process_stays_with_the_turn_that_started_it(project):
    project.put({"a": "1", "b": "1"})
    project.undo.start_turn("first")
    with started(project, "exec 3<>b; echo ready; read; rm a; echo 2 >&3") as background:
        background.stdout.readline()
    project.undo.start_turn("second")
    run(project, "echo 1 >c")
    background.communicate("\n")
    assert undo(project) == ["Removed c."]
    kept = {os.path.basename(item.record.path): item.record.kept for item in contents.list_items(project.trash)}
    assert undo(project) == ["Restored a."] and (project / "a").read_text() == "1"
    with open(kept["b"]) as file:  # it was written only after its command had ended
        assert file.read() == "1"


@pytest.mark.parametrize("move", ["mv old/only new", "cp -p old/only new; rm old/only", "mv old/only t; mv t new"])
def test_a_moved_file_that_cannot_go_back_stays_where_it_is(project, move):
    project.put({"old/only": b"\0precious"})
    run(project, move)
    project.put({"old/only": "another"})
    assert "Left alone new: it holds only, which cannot be put back." in undo(project)
    assert (project / "new").read_bytes() == b"\0precious" and (project / "old/only").read_text() == "another"


def test_a_moved_file_stays_if_a_later_command_and_then_the_user_wrote_to_its_old_name(project):
    project.put({"a": "only copy", "b": "old"})
    run(project, "mv a b")
    run(project, "echo 1 >a")
    project.put({"a": "the user's"})
    undo(project)
    assert (project / "b").read_text() == "only copy"


def test_a_move_leaves_nothing_in_the_trash_and_goes_back_as_the_same_file(project):
    project.put({"a": "1", "b": "2", "d/x": "3"})
    before, inode = tree(project), (project / "a").stat().st_ino
    run(project, "mv d e; mv a t; mv b a; mv t b")
    assert contents.list_items(project.trash) == [] and (project / "b").stat().st_nlink == 1
    assert undo(project) == ["Moved e back to d.", "Restored a.", "Restored b."]
    assert tree(project) == before and (project / "a").stat().st_ino == inode


def test_a_restored_source_is_newer_than_what_was_built_from_the_change(project):
    project.put({"a.c": "1"})
    os.utime(project / "a.c", (1, 1))
    run(project, "sed -i s/1/2/ a.c")
    project.put({"a.o": "built by the user"})
    undo(project)
    assert (project / "a.c").stat().st_mtime_ns >= (project / "a.o").stat().st_mtime_ns


def test_a_repository_is_left_to_git_unless_it_was_deleted(project):
    project.put({"a": "1", ".git/HEAD": "old", "sub/.git/HEAD": "other"})
    run(project, "echo 2 >a; echo new >.git/HEAD; rm -r sub")
    assert undo(project) == ["Restored a.", "Restored sub/.git/HEAD.", "Left alone .git: use git for that."]
    assert (project / ".git/HEAD").read_text() == "new\n"


def test_a_link_put_in_a_folders_place_is_not_followed(project):
    project.put({"src/a": "1"})
    run(project, "rm src/a")
    (project / "src").rmdir()
    (project / "src").symlink_to(project.outside)
    with pytest.raises(ConfigError, match="Left alone src/a"):
        project.undo.undo()
    assert os.listdir(project.outside) == ["secret"]


def test_where_nothing_can_be_recorded_nothing_is_overwritten_and_undo_says_why(project):
    project.put({"a": "1"})
    project.state.rmdir()
    project.state.touch()
    assert "old content cannot be kept" in project.refusal("edit", path="a", old="1", new="2")
    assert "not permitted" in run(project, "rm a") and (project / "a").read_text() == "1"
    project.result("write", path="b", content="1")
    assert "cannot be undone" in project.events[0].text and (project / "b").exists()


def test_an_edit_keeps_hard_links_attributes_the_group_and_open_descriptors(project):
    project.put({"a": "one, and more\n"})
    os.link(project / "a", project / "b")
    os.chown(project / "a", -1, max([os.getgid(), *os.getgroups()]) or 4321)
    # An ACL that lets user 1234 read.
    acl = bytes.fromhex("02000000 01000600ffffffff 02000400d2040000 04000400ffffffff 10000400ffffffff 20000000ffffffff")
    os.setxattr(project / "a", "system.posix_acl_access", acl)
    before = (project / "a").stat()
    with (project / "a").open() as reader:
        project.result("edit", path="a", old="one, and more", new="two")
        assert reader.read() == (project / "b").read_text() == "two\n"
    undo(project)
    after = (project / "a").stat()
    assert (project / "b").read_text() == "one, and more\n" and after[:6] == before[:6]
    assert os.getxattr(project / "a", "system.posix_acl_access") == acl


def test_an_edit_that_finds_no_room_leaves_the_file_as_it_was(project):
    project.put({"a": "start\n" + "x" * 9000})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        assert "File too large" in project.refusal("edit", path="a", old="start", new="y" * 100_000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (project / "a").read_text() == "start\n" + "x" * 9000


def test_an_edit_that_is_cut_short_by_a_kill_is_rolled_back_by_the_launcher(project):
    project.put({"a": "the whole text"})
    project.undo.start_turn()
    project.history.call("begin_edit", str(project / "a"))
    with (project / "a").open("r+") as file:
        file.write("half")
    project.history.close()
    assert (project / "a").read_text() == "the whole text"


def test_records_of_format_1_are_shown_and_undone(project):
    project.put({"a": b"new \xe9", "made": "1"})
    changes = {
        "a": (["old", 0o600], ["new \udce9", 0o644]),
        "made": (None, ["1", 0o644]),
        "d/gone": (["x", 0o755], None),
    }
    record = [{"path": str(project / name), "before": old, "after": new} for name, (old, new) in changes.items()]
    folder = project.state / "conversations/chat/undo/1700000000000000000"
    folder.mkdir(parents=True)
    (folder / "1.json").write_text(json.dumps({"format": 1, "changes": record, "gaps": ["Binary: field.bin."]}))
    assert "-old\n+new" in project.undo.diff()
    project.trash.expire_by_age()
    assert undo(project) == ["Restored a.", "Restored d/gone.", "Removed made.", "Not covered. Binary: field.bin."]
    assert [tree(project)[name] for name in ("a", "d/gone")] == [(0o600, b"old"), (0o755, b"x")]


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


names = st.sampled_from(["a", "b", "c", "d/a", "d/b", "e/a"])
_COMMANDS = [
    *("echo $RANDOM >>{}", "echo $RANDOM >{}", "echo $RANDOM 1<>{}", "sed -i s/^/x/ {}", "truncate -s 2 {}", "rm {}"),
    *("mv {} {}", "mv -n {} {}", "cp {} {}", "ln -f {} {}", "ln -sf {} {}", "chmod 600 {}", "cat {} >>/dev/null"),
    *("mkdir e", "rm -r d", "mv d e", "mv -T e d", "cp -r d e", "rm -r {0}; mkdir {0}"),
]
commands = st.lists(st.builds(str.format, st.sampled_from(_COMMANDS), names, names), min_size=1, max_size=4).map(
    "; ".join
)
edits = st.tuples(st.just("edit"), names)
outsiders = st.tuples(st.sampled_from(["append", "replace", "delete"]), names)
ours = st.tuples(st.just("run"), commands) | edits


def filled(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("undo"))
    project.put({"a": "first a\n", "b": b"\0first b\n", "d/a": "first d/a\n"})
    return project


def perform(project, action, argument, text):
    path = project / argument
    if action == "run":
        run(project, argument)
    elif path.is_symlink() or path.is_dir() or path.parent.is_file():
        return
    elif action == "edit":
        project.undo.write(path, project.undo.version(path), text)
    elif action == "delete":
        path.unlink(missing_ok=True)
    else:
        path.parent.mkdir(exist_ok=True)
        if action == "replace":
            path.unlink(missing_ok=True)
        with path.open("ab") as file:
            file.write(text)


@settings(max_examples=120, deadline=None)
@given(st.lists(ours, max_size=5))
def test_undo_and_redo_give_back_the_whole_tree_after_any_edits_and_commands(tmp_path_factory, script):
    project = filled(tmp_path_factory)
    before = tree(project)
    for number, step in enumerate([("run", "echo 0 >first"), *script]):
        perform(project, *step, b"edit %d\n" % number)
    after = tree(project)
    for revert, expected in ((project.undo.undo, before), (project.undo.redo, after), (project.undo.undo, before)):
        report, _ = revert()
        assert tree(project) == expected, report


@settings(max_examples=120, deadline=None)
@given(st.lists(ours | outsiders, max_size=7))
def test_undo_loses_no_byte_that_the_turn_did_not_make(tmp_path_factory, script):
    """Each line of someone else's stays in the project if it was there, or is in the trash if the turn took it."""

    def theirs(contents):
        return {line for content in contents for line in content.split(b"\n") if b"first " in line or b"by " in line}

    def in_project():
        return theirs(content for _, content in tree(project).values())

    def in_trash():
        paths = [item.record.kept for item in contents.list_items(project.trash)]
        return theirs(open(path, "rb").read() for path in paths if not os.path.islink(path))

    def missing(lines, places):
        return [line for line in lines if not any(line.lstrip(b"x") in each for each in places)]

    project = filled(tmp_path_factory)
    for number, (action, argument) in enumerate([("run", "echo 0 >first"), *script]):
        is_ours, before = action in ("run", "edit"), in_project()
        perform(project, action, argument, b"edit\n" if is_ours else b"\nby %d\n" % number)
        assert not is_ours or missing(before, in_project() | in_trash()) == []
    before = in_project()
    report, _ = project.undo.undo()
    # The turn may have added to such a line, so what counts is its own part.
    own_parts = {own for line in before for own in (b"first a", b"first b", b"first d/a") if own in line}
    own_parts |= {line[line.index(b"by ") :][:4] for line in before if b"by " in line}
    assert missing(own_parts, in_project()) == [], report
