import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.config.paths import Paths
from ofa.host.build.cache import BuildError
from ofa.host.build.definitions import packing_options
from ofa.sandbox import apptainer
from ofa.sandbox.apptainer import can_join, is_setuid
from ofa.sandbox.context import Context
from ofa.sandbox.repacked import mount_name, quickest_image
from ofa.sandbox.runtime import ask_runtime, parse_directives


class Install:
    """A runtime that answers `buildcfg`, with its program far from its other files."""

    def __init__(self, top, name="apptainer", setuid=1, configuration="", squashfuse=True):
        self.top, self.program = top, top / "wrappers/runtime"
        for folder in ("wrappers", "home", f"elsewhere/{name}/bin"):
            (top / folder).mkdir(parents=True)
        self.configuration = top / "runtime.conf"
        self.configuration.write_text(f"binary path = /nowhere\n{configuration}")
        if squashfuse:
            (top / f"elsewhere/{name}/bin/squashfuse_ll").touch(0o755)
        self.program.write_text(
            f"#!/bin/sh\necho $1 >>{top}/calls\necho PACKAGE_NAME={name}\necho LIBEXECDIR={top}/elsewhere\n"
            f"echo {name.upper()}_CONF_FILE={self.configuration}\necho {name.upper()}_SUID_INSTALL={setuid}\n"
        )
        self.program.chmod(0o755)

    def can_join(self, software="image"):
        (self.top / "site.toml").write_text(f'[sandbox]\nsoftware = "{software}"\n')
        environ = {"HOME": f"{self.top}/home", "OFA_ROOT": str(self.top), "OFA_SCRATCH": f"{self.top}/scratch"}
        return can_join(self.program, Context(environ, folder=Path("/")))

    def calls(self):
        return len((self.top / "calls").read_text().split())


@pytest.fixture(autouse=True)
def node_with_namespaces_and_fuse(monkeypatch):
    access = os.access
    monkeypatch.setattr(apptainer, "has_user_namespaces", lambda: True)
    monkeypatch.setattr(os, "access", lambda path, mode: path == "/dev/fuse" or access(path, mode))


@pytest.mark.parametrize("name", ["apptainer", "singularity"])
@pytest.mark.parametrize(
    ("built", "configuration", "expected"),
    [
        (1, "", True),
        (1, "# allow setuid = no", True),
        (1, " allow setuid=no ", False),
        (0, "allow setuid = yes", False),
    ],
)
def test_setuid_is_what_the_runtime_reports(tmp_path, name, built, configuration, expected):
    assert is_setuid(Install(tmp_path, name, built, configuration).program, {"PATH": os.defpath}) is expected


@pytest.mark.parametrize(
    ("install", "software", "expected"),
    [
        ({}, "image", True),
        ({"squashfuse": False}, "image", False),
        ({"squashfuse": False}, "host", True),
        ({"squashfuse": False, "setuid": 0}, "image", True),
        ({"configuration": "allow user ns = no"}, "host", False),
        ({"name": "singularity"}, "image", False),
        ({"name": "singularity"}, "host", True),
    ],
)
def test_tasks_can_join_where_the_root_can_be_mounted_in_a_user_namespace(tmp_path, install, software, expected):
    assert Install(tmp_path, **install).can_join(software) is expected


def test_no_task_can_join_a_setuid_container_without_user_namespaces(tmp_path, monkeypatch):
    monkeypatch.setattr(apptainer, "has_user_namespaces", lambda: False)
    assert not Install(tmp_path).can_join("host")


def test_the_runtime_is_asked_once_but_its_configuration_is_read_each_time(tmp_path):
    install = Install(tmp_path)
    assert install.can_join() and install.can_join() and install.calls() == 1
    install.program.write_text(install.program.read_text() + "# upgraded\n")
    assert install.can_join() and install.calls() == 2
    install.configuration.write_text("allow user ns = no\n")
    assert not install.can_join()


def test_a_runtime_that_gives_no_answer_is_left_to_explain_itself_at_its_start(tmp_path):
    install = Install(tmp_path)
    install.program.write_text("#!/bin/sh\nexit 1\n")
    assert install.can_join() and not list(tmp_path.glob("scratch/.ofa/runtimes/*"))


@pytest.mark.parametrize("limit", [0, 5])
def test_the_kernel_is_asked_for_user_namespaces(limit):
    program = "from ofa.sandbox.apptainer import has_user_namespaces as has; print(has())"
    script = f'echo {limit} >/proc/sys/user/max_user_namespaces && exec "$0" -c "$1"'
    output = subprocess.check_output(["unshare", "-Ur", "sh", "-c", script, sys.executable, program], text=True)
    assert output == f"{limit > 0}\n"


def test_only_a_mount_through_the_setuid_starter_depends_on_the_kernel(tmp_path, monkeypatch):
    install = Install(tmp_path)
    monkeypatch.setattr(os, "getuid", lambda: 1000)

    def name(release, userns=False):
        monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "node", release, "", "x86_64")))
        return mount_name(ask_runtime(install.program, {}), "", userns)

    unprivileged = name("4.18")
    assert name("5.14") == unprivileged
    (tmp_path / "elsewhere/apptainer/bin/starter-suid").write_text("starter")
    assert len({unprivileged, name("4.18"), name("5.14")}) == 3 and name("4.18", userns=True) == unprivileged
    (tmp_path / "elsewhere/apptainer/bin/squashfuse_ll").write_text("another build")
    assert name("4.18", userns=True) != unprivileged


@pytest.mark.parametrize(("folder", "is_used"), [("versions/1", True), ("versions/2", False), ("project", False)])
def test_a_copy_is_taken_only_from_this_versions_own_folder(tmp_path, monkeypatch, folder, is_used):
    install, image = Install(tmp_path), tmp_path / folder / "ofa.sif"
    monkeypatch.setattr(sys, "prefix", f"{tmp_path}/versions/1/python")
    copy = image.with_name("repacked") / mount_name(ask_runtime(install.program, {}), "", False)
    copy.parent.mkdir(parents=True)
    copy.touch()
    paths = Paths.find({"OFA_SCRATCH": str(tmp_path)})
    assert quickest_image(install.program, image, paths, {"PATH": ""}) == (copy if is_used else image)


@pytest.mark.parametrize(
    ("name", "version", "compression", "expected"),
    [
        ("apptainer", "1.2.5-1.el8", "gzip", []),
        ("apptainer", "1.4.0", "lz4", ["--mksquashfs-args=-comp lz4"]),
        ("apptainer", "1.3.6", "lz4", "takes Apptainer 1.4"),
        ("apptainer", "1.1.9", "gzip", "takes Apptainer 1.2"),
        ("singularity", "4.3.0", "gzip", "takes Apptainer 1.2"),
    ],
)
def test_a_build_passes_only_options_that_its_runtime_has(tmp_path, name, version, compression, expected):
    program = Install(tmp_path, name).program
    program.write_text(f"{program.read_text()}echo PACKAGE_VERSION={version}\n")
    context = Context({"HOME": f"{tmp_path}/home", "OFA_APPTAINER": str(program)}, folder=Path("/"))
    if isinstance(expected, list):
        assert packing_options(context, compression) == expected
    else:
        with pytest.raises(BuildError, match=expected):
            packing_options(context, compression)


WORDS = st.from_regex(r"[a-z]{1,5}( [a-z]{1,5})?", fullmatch=True)


@given(st.dictionaries(WORDS, WORDS), st.sampled_from(["", " ", "\t "]))
def test_the_first_of_each_directive_counts_and_comments_do_not(directives, blank):
    lines = (
        f"#{key} = a\n{key} =\n{blank}{key}{blank}={blank}{value}{blank}\n{key} = b\n"
        for key, value in directives.items()
    )
    assert parse_directives("".join(lines)) == directives
