import re
import shutil

import pytest

from ofa.common.errors import SlurmError
from ofa.slurm.commands import Slurm, parse_count, parse_job_id, parse_megabytes, parse_seconds
from ofa.slurm.environment import variables_from_slurm
from ofa.slurm.records import job_records


@pytest.fixture
def slurm(cluster):
    return Slurm({"PATH": str(cluster.bin), "SQUEUE_PARTITION": "other", "SCANCEL_STATE": "PD", "TZ": "UTC"})


def test_a_command_runs_in_the_root_folder_without_the_users_filters(cluster, slurm):
    cluster.program("squeue", 'echo "$(pwd) $TZ [$SQUEUE_PARTITION$SCANCEL_STATE$HOME]"')
    assert slurm.output("squeue", []) == "/ UTC []\n"


def test_a_failure_is_never_an_empty_table(cluster, slurm):
    cluster.program("squeue", "echo 'squeue: error: no controller' >&2; exit 1")
    with pytest.raises(SlurmError, match=r"^no controller$"):
        slurm.table("squeue", [], ["%i"])
    assert slurm.table("squeue", [], ["%i"], check=False) == []


def test_a_missing_command_is_named(slurm):
    with pytest.raises(SlurmError, match="sshare is not on this machine's PATH"):
        slurm.run("sshare", [])


def test_a_table_keeps_odd_values_and_drops_other_lines(cluster, slurm):
    cluster.write("squeue.out", "CLUSTER: big\n7\x1f/a b|c\n8\x1f\n")
    assert slurm.table("squeue", ["--me"], ["%i", "%Z"]) == [["7", "/a b|c"], ["8", ""]]
    assert cluster.calls("squeue") == ["--me --noheader --format=%i\x1f%Z"]


def test_scontrols_records_keep_spaces_in_names_and_paths(cluster, slurm):
    first = "JobId=7 JobName=my ExitCode=x\n   JobState=FAILED TRES=cpu=1,mem=2G\n   StdOut=/a b/c=d.out\n   StdErr="
    cluster.prints("scontrol", first, "", "JobId=8 JobName=b", "")
    assert slurm.show("job") == [
        {
            "JobId": "7",
            "JobName": "my ExitCode=x",
            "JobState": "FAILED",
            "TRES": "cpu=1,mem=2G",
            "StdOut": "/a b/c=d.out",
            "StdErr": "",
        },
        {"JobId": "8", "JobName": "b"},
    ]


def test_a_job_record_combines_accounting_and_its_steps(cluster, slurm):
    cluster.prints(
        "sacct",
        "7|7|CANCELLED by 1|0:15|01:00|05:00|2K|1|01:30.500|4G||/work|run",
        "7.0|7.0|CANCELLED|0:15|01:00||2|1|01:30||512M||a.out",
    )
    (record,) = job_records(slurm, "7")
    assert (record.state, record.cpus, record.cpu_seconds) == ("CANCELLED", 2048, 90.5)
    assert (record.memory_mb, record.peak_memory_mb) == (4096, 512)


def test_values_are_parsed():
    assert [parse_job_id(text) for text in ("Welcome\n12;big\n", "Try 2 nodes")] == ["12", None]
    assert [parse_count(text) for text in ("2-8", "64+", "N/A")] == [2, 64, 0]
    assert [parse_seconds(text) for text in ("1-01:01:01", "UNLIMITED")] == [90061, 0]
    assert [parse_megabytes(text) for text in ("2048K", "300", "1.5G", None)] == [2, 300, 1536, 0]


def test_calls_are_logged_but_polling_only_for_debugging(cluster, slurm, logged):
    cluster.program("sbatch", "exit 3")
    slurm.run("sbatch", ["--time=5", "--comment=private"], b"private")
    slurm.run("squeue", [], polling=True)
    (message,) = logged.messages
    assert re.fullmatch(r"\S+/sbatch --time=5 --comment=\.\.\.: status 3 in [0-9.]+ s", message)
    logged.set_level("DEBUG", logger="ofa")
    slurm.run("squeue", [], polling=True)
    assert "squeue: status 0" in logged.messages[-1]


def test_a_jobs_wrapper_inherits_the_log_settings_and_no_secret(cluster):
    given = {"OFA_DEBUG": "1", "OFA_LOG_NAME": "doctor", "HF_TOKEN": "x", "LD_PRELOAD": "/x.so", "SLURM_JWT": "x"}
    environment = Slurm.for_context(cluster.context(**given)).environment
    assert given.keys() & environment.keys() == {"OFA_DEBUG", "OFA_LOG_NAME"}
    added = {"SLURM_JOB_ID": "7", "SITE_PROLOG": "1"}
    assert variables_from_slurm({**environment, **added, "SLURM_JWT": "x"}) == added


def test_a_machine_without_salloc_has_no_cluster(cluster):
    slurm = Slurm({"PATH": str(cluster.bin), "SLURM_CONF": "any"})
    assert slurm.is_configured()
    shutil.rmtree(cluster.bin)
    assert not slurm.is_configured()
