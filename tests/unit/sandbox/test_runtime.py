import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.sandbox import apptainer
from ofa.sandbox.apptainer import can_join, is_setuid
from ofa.sandbox.context import Context
from ofa.sandbox.runtime import parse_directives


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


WORDS = st.from_regex(r"[a-z]{1,5}( [a-z]{1,5})?", fullmatch=True)


@given(st.dictionaries(WORDS, WORDS), st.sampled_from(["", " ", "\t "]))
def test_the_first_of_each_directive_counts_and_comments_do_not(directives, blank):
    lines = (
        f"#{key} = a\n{key} =\n{blank}{key}{blank}={blank}{value}{blank}\n{key} = b\n"
        for key, value in directives.items()
    )
    assert parse_directives("".join(lines)) == directives
