import os

import pytest

from ofa.common.atomic_write import atomic_symlink, atomic_write


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    atomic_write(tmp_path / "state.json", b"old")

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "write", full)
    with pytest.raises(OSError, match="No space"):
        atomic_write(tmp_path / "state.json", b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"state.json": b"old"}


def test_without_overwrite_the_first_writer_wins(tmp_path):
    atomic_write(tmp_path / "key", b"first", overwrite=False)
    with pytest.raises(FileExistsError):
        atomic_write(tmp_path / "key", b"second", overwrite=False)
    assert [(path.read_bytes(), path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [(b"first", 0o600)]


def test_a_link_to_a_folder_is_replaced_and_not_entered(tmp_path):
    (tmp_path / "old").mkdir()
    for target in ("old", "new"):
        atomic_symlink(tmp_path / "current", target)
    assert os.readlink(tmp_path / "current") == "new" and not any((tmp_path / "old").iterdir())
