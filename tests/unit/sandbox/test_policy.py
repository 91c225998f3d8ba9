"""Which folders are bound, and which of them are writable."""

from pathlib import Path

import pytest

from ofa.common.errors import ConfigError, SandboxError
from ofa.sandbox.mounts import Mount
from ofa.sandbox.policy import parse_binds


def test_only_the_project_is_bound_by_default(account):
    assert account.context().view.folders == [Mount.in_place(account.project, writable=True)]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("home", "whole home folder"),
        (".", "whole home folder"),
        ("scratch", "all of your scratch"),
        ("scratch/.ofa/projects", "ofa's state"),
        ("home/.local/state/ofa/conversations/a", "ofa's state"),
        ("home/.ssh", "keys"),
        ("home/.config/gh", "keys"),
    ],
)
def test_a_private_folder_is_neither_a_project_nor_a_bind(account, name, reason):
    folder = account.folder(name)
    as_project = account.context(folder).view
    assert (as_project.project, as_project.folders) == (None, []) and reason in as_project.notices[0]
    (account.top / "link").symlink_to(folder)
    for path in (folder, account.top / "link"):
        as_bind = account.context(APPTAINER_BIND=f"{path}:/data:ro").view
        assert len(as_bind.folders) == 1 and reason in as_bind.notices[0]


@pytest.mark.parametrize("name", ["/etc", "/usr", "/dev/shm", "/run", "/run/munge", "/run/user/1000", "/proc/1"])
def test_a_system_folder_is_refused(account, name):
    assert "system folder" in account.context().view.policy.refusal(Mount.in_place(Path(name)))


def test_slurms_credentials_are_not_bound(account):
    settings = account.write("slurm.conf", f"AuthInfo=socket={account.folder('auth')}/renamed\n")
    loose = account.write("other/munge.socket.2")
    view = account.context(SLURM_CONF=settings, APPTAINER_BIND=f"{account.top}/auth,{loose.parent},{loose}").view
    assert len(view.folders) == 1 and ["use Slurm directly" in notice for notice in view.notices] == [True] * 3


@pytest.mark.parametrize("target", ["/ofa/python", "/"])
def test_a_bind_cannot_cover_ofas_own_files(account, target):
    view = account.context(APPTAINER_BIND=f"{account.folder('data')}:{target}").view
    assert len(view.folders) == 1 and "ofa's own files" in view.notices[0]


@pytest.mark.parametrize(
    ("name", "is_writable"),
    [
        ("data", True),
        ("scratch/case", True),
        ("home/.cache/data", True),
        ("home/.cache", False),
        ("home/.vim/plugin", False),
        ("home/bin", False),
        ("data/.git/hooks", False),
        ("shared/software", False),
    ],
)
def test_settings_and_protected_folders_are_bound_read_only(account, name, is_writable):
    folder, site = account.folder(name), f'[site]\nprotected_roots = ["{account.top}/shared"]\n'
    assert account.context(site=site, APPTAINER_BIND=folder).view.folders[1] == Mount.in_place(folder, is_writable)
    assert account.context(folder, site=site).view.folders == [Mount.in_place(folder, is_writable)]


def test_a_read_only_run_has_no_writable_folder(account):
    view = account.context(read_only=True, APPTAINER_BIND=account.folder("data")).view
    assert len(view.folders) == 2 and view.writable_sources() == []


@pytest.mark.parametrize("holder", ["home/project", "writable"])
def test_a_bind_through_a_link_that_a_workbench_can_change_is_an_error(account, holder):
    (account.folder(holder) / "link").symlink_to(account.folder("data"))
    with pytest.raises(SandboxError, match="could redirect"):
        account.context(APPTAINER_BIND=f"{account.folder('writable')},{account.top}/{holder}/link:ro")


def test_binds_are_read_as_apptainer_writes_them():
    assert list(parse_binds("/a, b:/c:ro,/d:ro,", Path("/here"), "BIND")) == [
        Mount(Path("/a"), Path("/a"), writable=True),
        Mount(Path("/here/b"), Path("/c")),
        Mount(Path("/d"), Path("/d")),
    ]
    for text in ("/a:b", "/a:/b:readonly", ":/b"):
        with pytest.raises(ConfigError, match="BIND has the entry"):
            list(parse_binds(text, Path("/"), "BIND"))
