"""Sites that reject or rewrite requests: with job_submit/lua, cli_filter/lua, or a script in front of sbatch."""

import shutil

import pytest
from support.reconfigure import as_root, reconfigured
from support.site import wait_for

# A job's comment names what the filter does to it.
JOB_SUBMIT = """
local rules = {
  reject = function(job) slurm.log_user("No allocation is left.\\nWrite to the help desk.") return slurm.ERROR end,
  talk = function(job)
    slurm.log_user("Maintenance is on Monday.")
    job.name, job.comment, job.min_mem_per_node = "renamed", "seen", 900
  end,
  partition = function(job) job.partition = "debug" end,
  time = function(job) job.time_limit = 100 end,
  nodes = function(job) job.min_nodes, job.max_nodes = 2, 2 end,
  range = function(job) job.min_nodes, job.max_nodes = 1, 2 end,
  gpus = function(job) job.tres_per_node = "GRESgpu:2" end,
  whole = function(job) job.shared, job.req_nodes, job.tres_per_node = 0, "node1", "GRESgpu:1" end,
  hold = function(job) job.priority = 0 end,
  unhold = function(job) job.priority = slurm.NO_VAL end,
  folder = function(job) job.work_dir = "/tmp" end,
  output = function(job) job.std_out = job.environment.HOME .. "/project/link" end,
  locked = function(job) job.std_out = job.environment.HOME .. "/project/link" end,
}
function slurm_job_submit(job, partitions, uid)
  return rules[job.comment or ""] and rules[job.comment](job) or slurm.SUCCESS
end
function slurm_job_modify(change, job, partitions, uid)
  return job.comment == "locked" and slurm.ERROR or slurm.SUCCESS
end
"""
CLI_FILTER = """
function slurm_cli_setup_defaults(options) return slurm.SUCCESS end
function slurm_cli_post_submit(offset, job, step) return slurm.SUCCESS end
function slurm_cli_pre_submit(options)
  if options["comment"] == "cli-reject" then slurm.log_error("Name a project.") return slurm.ERROR end
  if options["comment"] == "cli-gpus" then options["gpus"] = "2" end
  return slurm.SUCCESS
end
"""
LIMITS = '[limits]\npartitions = ["main"]\nmax_time = "60"\nmax_nodes = 1\nmax_gpus = 1\n'


@pytest.fixture(scope="module", autouse=True)
def filters(site):
    prefix = "gres:" if as_root(site, "sinfo", "-V").stdout.split()[1] < "23" else "gres/"
    files = {"job_submit.lua": JOB_SUBMIT.replace("GRES", prefix), "cli_filter.lua": CLI_FILTER}
    with reconfigured(site, {**files, "slurm.conf": "JobSubmitPlugins=lua\nCliFilterPlugins=lua\n"}):
        yield


def each(user, commands):
    """Run commands in one workbench, and return all that each printed, followed by its status."""
    script = "".join(f"{command} 2>&1; echo status $?; echo ===\n" for command in commands)
    return dict(zip(commands, user.inside(script).stdout.split("===\n")[:-1], strict=True))


def test_a_rejection_reads_as_it_does_without_ofa(user):
    commands = [
        f"{start} --comment={rule}" for start in ("sbatch --wrap=true", "srun") for rule in ("reject", "cli-reject")
    ]
    for command, printed in each(
        user, [command + " true" * command.startswith("srun") for command in commands]
    ).items():
        assert printed == user.output(f"{command} 2>&1; echo status $?")
        assert "help desk" in printed or "Name a project" in printed
    user.script_model({"text": "Hello."})
    user.configure('[scheduler]\nextra_args = ["--comment=reject"]\n')
    assert "No allocation is left." in user.run("ofa --no-rag hi").stderr
    assert user.queue() == []


def test_limits_hold_for_the_job_as_it_became(user):
    user.configure(LIMITS)
    keys = {"partition": "partitions", "time": "max_time", "nodes": "max_nodes", "range": "max_nodes"}
    keys.update(dict.fromkeys(("gpus", "whole", "cli-gpus"), "max_gpus"))
    commands = {f"sbatch -t5 --comment={rule} --wrap='touch ran'": key for rule, key in keys.items()}
    commands.update({f"srun -t5 --comment={rule} touch ran": keys[rule] for rule in ("time", "gpus")})
    for command, printed in each(user, commands).items():
        assert f"(limits.{commands[command]})" in printed and "status 0" not in printed, command
    wait_for(lambda: not user.queue(), "an empty queue")
    assert not (user.project / "ran").exists()


def test_a_rewritten_job_runs_confined_and_stays_ofas(user):
    secret = user.write(user.home / "secret", "untouched")
    (user.project / "link").symlink_to(secret)
    rules = ("talk", "hold", "unhold", "folder", "output")
    script = f"pwd; cat {secret} 2>/dev/null; true"
    printed = each(user, [f"sbatch --comment={rule} -o {rule}.out --wrap='{script}'" for rule in rules])
    assert all(text.endswith("status 0\n") for text in printed.values()), printed
    assert "Maintenance is on Monday." in next(iter(printed.values()))
    wait_for(lambda: not user.queue(), "the jobs' end")
    assert [user.read(f"{rule}.out") for rule in rules] == [f"{user.project}\n"] * len(rules)
    listed = {line.split()[0] for line in user.output("ofa jobs").splitlines()}
    assert {text.split()[-3] for text in printed.values()} <= listed
    assert secret.read_text() == "untouched"


def test_a_job_whose_paths_cannot_be_put_back_is_cancelled(user):
    canary = user.home / "canary"
    (user.project / "link").symlink_to(canary)
    printed = each(user, ["sbatch --comment=locked --wrap='touch ran'", "srun --comment=folder touch ran"])
    for text, name in zip(printed.values(), ("StdOut", "WorkDir"), strict=True):
        assert f"submit filter changed the job's {name}" in text and "status 0" not in text
    wait_for(lambda: not user.queue(), "an empty queue")
    assert not canary.exists() and not (user.project / "ran").exists()
    user.output("sbatch -W --comment=locked --wrap=true")
    assert canary.exists()  # without ofa, Slurm does follow the link


def test_a_script_in_front_of_sbatch(user):
    own_job = user.output("sbatch --parsable --hold --wrap=true").strip()
    wrapper = f"""#!/bin/bash
    case $* in *--comment=no*) echo "Your project has expired."; exit 1; esac
    echo "Hours left:"; echo {own_job}
    {shutil.which("sbatch")} "$@" | sed 's/.*/Your job is number &./'
    """
    user.write(user.home / "wrappers/sbatch", wrapper, 0o755)
    user.environment["PATH"] = f"{user.home}/wrappers:{user.environment['PATH']}"
    refused, taken = each(user, ["sbatch --comment=no --wrap=true", "sbatch -W -o log --wrap='echo ran'"]).values()
    assert "Your project has expired." in refused and refused.endswith("status 1\n")
    assert "Hours left:" in taken and taken.endswith("status 0\n") and user.read("log") == "ran\n"
    assert user.queue("%i %r") == [f"{own_job} JobHeldUser"]
