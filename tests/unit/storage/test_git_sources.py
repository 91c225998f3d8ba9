"""Fetching a collection's git sources."""

import os
import subprocess

import pytest

from ofa.common.errors import ConfigError
from ofa.config.collections import load_collections
from ofa.knowledge.ingest.scan import Scan
from ofa.storage.git_sources import fetch_git_sources


def source(tmp_path, text):
    (tmp_path / "c.toml").write_text(f"[[collections.docs.sources]]\n{text}")
    return load_collections(tmp_path / "c.toml", tmp_path / "checkouts").sources["docs"][0]


def write(top, *names):
    for name in names:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text("text")


def test_a_git_source_can_be_one_folder_of_its_repository(tmp_path, capsys):
    write(tmp_path, "guide/docs/jobs.md", "guide/README.md", "mine/notes.md")
    (tmp_path / "guide/away").symlink_to(tmp_path / "mine")
    commit = "git init -qb main && git add . && git -c user.name=a -c user.email=a@example.org commit -qm x"
    subprocess.run(commit, shell=True, cwd=tmp_path / "guide", check=True)

    def files(path):
        fetched = source(tmp_path, f'git = "guide"\nrev = "main"\npath = "{path}"')
        fetch_git_sources([fetched], os.environ)
        return list(Scan([fetched]).files)

    assert files("docs") == ["docs/jobs.md"]
    assert files("doc") == [] and "There is no doc in" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="leads out of the repository"):
        files("away")
