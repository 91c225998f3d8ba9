"""Finding what other tools run unasked: git's settings as git reads them, and a search of any depth."""

import itertools
import os
import subprocess

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ofa.sandbox.autorun import search
from ofa.sandbox.autorun.repositories import read_repository, settings_in

PIECES = ["a", "b/c", " ", '"', '"x y"', "\\\\", '\\"', "\\t", "\\\n", " # c", ";", "=", "é", "]"]


@settings(max_examples=200)
@given(
    st.sampled_from(["[core]\n", "\ufeff[CORE]\r\n\t", "[core] ", '[x "a]\\"b"]\n[core] ; c\n', "# [x]\n[core]\n"]),
    st.sampled_from(["hooksPath=", "hookspath = ", "HOOKSPATH\t=\t"]),
    st.lists(st.sampled_from(PIECES), max_size=6).map("".join),
)
def test_a_setting_is_read_as_git_reads_it(header, key, value):
    text = f"{header}{key}p{value}\n"
    git = subprocess.run(["git", "config", "-zf-", "core.hooksPath"], input=text.encode(), capture_output=True)
    assume(git.returncode == 0)
    assert list(settings_in(text)) == [("core", "hookspath", git.stdout.decode()[:-1])]


def test_settings_that_are_a_pipe_or_include_themselves_hold_nothing_up(tmp_path):
    (tmp_path / ".git").mkdir()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / ".git/config").write_text(
        "[include]\npath = config\npath = ../pipe\npath = /dev/zero\n[core]\nhooksPath=h"
    )
    assert read_repository(tmp_path / ".git", tmp_path, []).run_folders == [tmp_path / "h"]


def test_a_folder_of_many_files_hides_nothing(tmp_path):
    for number in range(2000):
        (tmp_path / str(number)).touch()
    wanted = [tmp_path / ".envrc", tmp_path / "a/b/c/d/e/.git", tmp_path / "z/.vscode"]
    wanted[0].touch()
    for folder in wanted[1:]:
        folder.mkdir(parents=True)
    assert search.search(tmp_path, None) == (wanted, True)


def test_a_search_that_runs_out_of_time_goes_on_and_forgets_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "SECONDS", -1)  # one folder at a time
    monkeypatch.setattr(search, "FIRST_SECONDS", -1)
    top, record = tmp_path / "project", tmp_path / "record.json"
    first, later = top / "a/b/c/.git", top / "d/e/.git"
    first.mkdir(parents=True)
    searches = (search.search(top, record) for _ in itertools.count())
    assert list(itertools.islice(searches, 4)) == [([], False)] * 2 + [([first], True)] * 2
    later.mkdir(parents=True)
    *meanwhile, last = itertools.islice(searches, 8)
    assert all(first in result.found for result in meanwhile) and last == ([first, later], True)
