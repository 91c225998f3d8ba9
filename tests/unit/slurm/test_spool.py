import json
import os
import shutil

import pytest

from ofa.common.errors import SlurmError
from ofa.slurm.spool import JobRequest, check_spool, expand_filename, is_purged


@pytest.fixture
def context(cluster):
    return cluster.context()


@pytest.fixture
def spool(cluster, context):
    """Return a spool that passes the checks."""
    spool = cluster.queue("7", context)
    check_spool(spool, context.paths)
    return spool


@pytest.mark.parametrize("place", ["home/project/a/jobs/b", "scratch/.ofa/projects/a/home/b"])
def test_a_copy_that_a_workbench_could_write_is_no_spool(cluster, context, spool, place):
    with pytest.raises(SlurmError, match="is gone"):
        check_spool(shutil.copytree(spool, cluster.top / place), context.paths)


@pytest.mark.parametrize("mode", [0o720, 0o702])
def test_a_spool_that_others_can_write_is_refused(context, spool, mode):
    spool.chmod(mode)
    with pytest.raises(SlurmError, match="not yours alone"):
        check_spool(spool, context.paths)


def test_another_users_spool_is_refused(context, spool, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: spool.stat().st_uid + 1)
    with pytest.raises(SlurmError, match="not yours alone"):
        check_spool(spool, context.paths)


@pytest.mark.parametrize("part", ["state", "spool", "request"])
def test_a_link_is_refused(cluster, context, spool, part):
    path = {"state": context.paths.state, "spool": spool, "request": spool / "request.json"}[part]
    path.symlink_to(path.rename(cluster.top / "moved"))
    with pytest.raises(SlurmError, match="not yours alone"):
        check_spool(spool, context.paths)


def test_the_stored_keys_are_those_that_queued_jobs_have(context):
    stored = {"format": 1, "project": "/p", "submit_folder": "/s", "folder": "/f", "words": ["a", "b"]}
    stored |= {"environment": {"A": "1"}, "umask": 18, "stack_limit": -1, "input": "i", "output": "o", "error": "e"}
    stored |= {"append": True, "may_have_network": True, "slurm_temporary_folder": "/t", "is_job": True}
    old = context.project_state("jobs", "old")
    (old / "request.json").write_text(json.dumps(stored))
    request = JobRequest.load(old)
    assert request.argv == ["a", "b"]
    assert json.loads((request.write_spool(context) / "request.json").read_text()).items() >= stored.items()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "damaged"),
        ('{"format": 1}', "damaged"),
        ('{"format": 1, "words": []}', "damaged"),
        ('{"format": 2}', "another version"),
    ],
)
def test_a_request_that_cannot_be_read_says_why(spool, text, reason):
    (spool / "request.json").write_text(text)
    with pytest.raises(SlurmError, match=reason):
        JobRequest.load(spool)


def test_a_purged_spool_is_noticed(context, spool):
    assert not is_purged(spool)
    shutil.rmtree(spool)
    assert is_purged(spool)
    with pytest.raises(SlurmError, match="purged"):
        check_spool(spool, context.paths)


@pytest.mark.parametrize(
    ("pattern", "name"), [("%x-%4j.%%", "run-0012.%"), ("%A_%a", "10_2"), ("%q", "%q"), ("a\\%j", "a%j")]
)
def test_log_names(pattern, name):
    job = {"JOB_ID": "12", "JOB_NAME": "run", "ARRAY_JOB_ID": "10", "ARRAY_TASK_ID": "2"}
    assert expand_filename(pattern, {f"SLURM_{key}": value for key, value in job.items()}) == name
