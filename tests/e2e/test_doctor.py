"""`ofa doctor` on a working site and on broken ones."""

import json
import re

import pytest

NAMES = [
    "settings",
    "runtime",
    "scratch",
    "image",
    "fuse",
    "namespaces",
    "sandbox",
    "index",
    "job",
    "model",
    "gpu",
    "tools",
]


def failures(user, command="ofa doctor --json", **variables):
    result = user.run(command, **variables)
    report = json.loads(result.stdout)
    assert [check["name"] for check in report["checks"]] == NAMES
    failed = {check["name"]: f"{check['detail']} {check['fix']}" for check in report["checks"] if not check["ok"]}
    assert all(bool(check["fix"]) != check["ok"] for check in report["checks"])
    assert (report["ok"], result.status) == (not failed, bool(failed))
    return {name: text for name, text in failed.items() if not text.startswith("Not tried")}


def wrapped_apptainer(user, line):
    script = f'#!/bin/sh\nPATH={user.site.apptainer.parent}:$PATH\n{line}\nexec apptainer "$@"\n'
    return user.write(user.home / "wrapper/bin/apptainer", script, 0o755)


def test_a_working_site_passes_and_nothing_is_left(user):
    report = user.output("ofa doctor", OFA_GRES="none")
    assert re.findall(r"(?m)^ok +(\w+)", report) == NAMES
    assert "ofa-doctor" in user.output("sacct -X -n -S now-2minutes -o JobName")
    assert [path.name for path in user.state.parent.iterdir()] == [".ofa"]
    user.assert_nothing_is_left()


def test_a_gpu_that_the_model_cannot_use_and_a_refused_job_are_found(user):
    user.configure('[scheduler]\nlinger_minutes = 0\n[limits]\npartitions = ["gone"]\n')
    found = failures(user)  # the cluster's GPUs are stand-ins
    assert found.keys() == {"job", "gpu"} and "driver" in found["gpu"] and "partition" in found["job"]


@pytest.mark.parametrize(
    ("variables", "check", "fix"),
    [
        ({"OFA_WALLTIME": "soon"}, "settings", "is not a time"),
        ({"OFA_APPTAINER": "/nowhere"}, "runtime", "module load apptainer"),
        ({"OFA_IMAGE": "/etc/passwd"}, "image", "Copy it again"),
    ],
)
def test_the_first_fault_is_named_with_its_fix(user, variables, check, fix):
    found = failures(user, **variables)
    assert list(found) == [check] and fix in found[check]


def test_a_full_scratch_is_found(user):
    scratch = user.mkdir(user.home / "small")
    script = f"mount -t tmpfs -o size=8m none {scratch}; setpriv --ambient-caps=-all ofa doctor --json"
    found = failures(user, ["unshare", "-Umc", "--keep-caps", "sh", "-c", script], OFA_SCRATCH=scratch)
    assert "No space left" in found["scratch"] and "OFA_SCRATCH" in found["scratch"]


def test_a_wrapper_that_opens_the_sandbox_is_found(user):
    found = failures(user, OFA_APPTAINER=wrapped_apptainer(user, f"export APPTAINER_BIND={user.home}"))
    assert list(found) == ["sandbox"] and "canary" in found["sandbox"]


def test_an_old_runtime_is_named(user):
    old = wrapped_apptainer(user, "exec echo singularity-ce version 3.9.5")
    assert "3.11" in failures(user, OFA_APPTAINER=old)["runtime"]
