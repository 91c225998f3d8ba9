import os
from pathlib import Path

from ofa.sandbox.apptainer import apptainer_argv, apptainer_environment, effective_mounts
from ofa.sandbox.mounts import Mount

APPTAINER, IMAGE = Path("/opt/bin/apptainer"), Path("/opt/ofa.sif")


def test_a_container_has_only_the_listed_mounts_and_no_network(monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: 1000)
    argv = apptainer_argv(APPTAINER, IMAGE, [Mount(Path("/a"), Path("/tmp"))], network=False)
    assert " ".join(argv) == (
        "/opt/bin/apptainer --quiet exec --containall --no-home --no-init --no-eval "
        "--no-mount bind-paths,hostfs,cwd,tmp --pwd / --net --network none "
        '--mount "type=bind","source=/a","destination=/tmp","ro" /opt/ofa.sif /ofa/python/bin/python3 -I'
    )
    assert "--net" not in apptainer_argv(APPTAINER, IMAGE, [], network=True)
    assert "--userns" in apptainer_argv(APPTAINER, IMAGE, [], network=True, userns=True)


def test_root_gets_no_privileges(monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: 0)
    assert {"--userns", "--no-privs"} <= set(apptainer_argv(APPTAINER, IMAGE, [], network=False))


def test_apptainer_inherits_no_variable_that_could_add_a_bind():
    environ = {"PATH": "/bin", "HOME": "/h", "APPTAINER_BIND": "/", "SINGULARITY_MOUNT": "x", "APPTAINERENV_KEY": "x"}
    assert apptainer_environment(APPTAINER, environ) == {"HOME": "/h", "PATH": "/opt/bin:/bin"}
    assert apptainer_environment(Path("/bin/singularity"), environ)["SINGULARITY_NO_OCI"] == "1"


def test_parents_are_mounted_first_and_read_only_is_never_lifted():
    parent, child = Mount.in_place(Path("/a"), writable=True), Mount.in_place(Path("/a/b"))
    writable_child = child._replace(writable=True)
    assert effective_mounts([child, writable_child, parent]) == [parent, child]
    assert effective_mounts([writable_child, child, parent]) == [parent, child]
