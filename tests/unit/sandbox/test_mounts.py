import csv
from pathlib import Path

import pytest

from ofa.common.errors import SandboxError
from ofa.sandbox.guest.handshake import mount_problem
from ofa.sandbox.mounts import Mount, first_link_within, with_submounts


def test_no_character_in_a_path_can_add_an_option():
    path = Path('/a,source=/etc:"b"')
    fields = ["type=bind", f"source={path}", "destination=/c"]
    assert next(csv.reader([Mount(path, Path("/c")).argument()])) == [*fields, "ro"]
    assert next(csv.reader([Mount(path, Path("/c"), writable=True).argument()])) == fields
    with pytest.raises(SandboxError, match="line break"):
        Mount.in_place(Path("/a\nb")).argument()


def test_a_source_that_becomes_a_link_is_noticed_before_and_after_the_start(account):
    mount = Mount.in_place(account.folder("data/case"), writable=True)
    fingerprint = mount.fingerprint()
    assert mount_problem([fingerprint], "") is None
    (account.top / "data").rename(account.top / "moved")
    (account.top / "data").symlink_to(account.folder("private/case").parent)
    assert "is not what was bound" in mount_problem([fingerprint], "")
    with pytest.raises(SandboxError, match="has become a link"):
        mount.fingerprint()


def test_a_read_only_bind_that_is_writable_stops_the_container(tmp_path):
    assert "could not be made read-only" in mount_problem([Mount.in_place(tmp_path).fingerprint()], "")


def test_a_file_system_below_a_read_only_bind_is_read_only_too():
    outer, inner = Mount(Path("/dev"), Path("/a")), Mount(Path("/dev/shm"), Path("/a/shm"))
    assert inner in with_submounts([outer])
    assert inner not in with_submounts([outer._replace(writable=True)])
    assert inner not in with_submounts([outer, inner._replace(writable=True)])


def test_a_link_is_found_behind_other_links_and_a_loop_ends(account):
    (account.project / "inner").symlink_to(account.folder("data"))
    (account.top / "outer").symlink_to("home/project/inner")
    (account.top / "loop").symlink_to("loop")
    assert first_link_within(account.top / "outer/file", [account.project]) == account.project / "inner"
    assert first_link_within(account.top / "outer/file", [account.scratch]) is None
    assert first_link_within(account.top / "loop", [account.project]) is None
