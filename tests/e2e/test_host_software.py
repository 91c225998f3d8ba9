"""The site's modules, compilers and MPI inside the sandbox."""

import json
from pathlib import Path

import pytest

RANKS = Path(__file__).parents[1] / "support/ranks.c"


@pytest.fixture
def user(user):
    user.use_host_software()
    user.write("ranks.c", RANKS.read_text())
    return user


def test_the_shell_starts_with_the_users_modules_but_none_of_their_secrets(user):
    output = user.output("module load greeter; TOKEN=hush ofa exec -- bash -c 'greet; env; ls -A /home/*'")
    assert output.startswith("hello from a module\n") and output.endswith("\nproject\n") and "hush" not in output


def test_module_load_lasts_in_a_chat(user):
    calls = [["bash", {"command": command}] for command in ("greet", "module load openmpi", "which mpicc")]
    user.script_model({"calls": calls}, {"echo": True})
    messages = json.loads(user.output("module load greeter; ofa --no-rag --approve auto go"))["messages"]
    assert "hello from a module" in messages[-3]["content"]
    assert f"{user.site.software}/openmpi/bin/mpicc" in messages[-1]["content"]


@pytest.mark.parametrize("options", ["", "--export=NONE"])
def test_a_job_can_load_modules(user, options):
    assert user.job("module load greeter; greet; srun greet; id -un", options) == (
        f"hello from a module\nhello from a module\n{user.name}\n"
    )


def test_slurm_commands_by_their_real_paths_also_go_to_the_broker(user):
    assert "not allowed" in user.inside("/usr/bin/srun --task-prolog=x true").stderr


@pytest.mark.parametrize(
    ("module", "launcher"),
    [("openmpi", "srun --mpi=pmix"), ("mpich", "srun --mpi=pmi2"), ("openmpi", "mpirun"), ("mpich", "mpirun")],
)
@pytest.mark.parametrize("nodes", [1, 2])
def test_mpi_runs_with_shared_memory_on_each_node(user, module, launcher, nodes):
    if "pmix" in launcher:
        user.site.require_pmix()
    script = f"module load {module}; mpicc -o ranks ranks.c; {launcher} ./ranks"
    log = user.job(script, f"-N{nodes} --ntasks-per-node=2 -t 1")
    rows = [dict(field.split("=") for field in line.split()) for line in log.splitlines() if "rank=" in line]
    assert sorted(int(row["rank"]) for row in rows) == list(range(2 * nodes)), log
    assert {row["sum"] for row in rows} == {str(sum(range(2 * nodes)))}
    if module != "mpich" or user.site.slurm_version < (26, 5):  # the MPICH beside that one shares none even natively
        assert {row["shared"] for row in rows} == {"2"}


def test_a_job_gets_the_interconnects_devices_and_step_folder(user):
    user.site.require_pmix()
    user.use_host_software('devices = ["/dev/ful?"]\nstep_folders = ["PMIX_SERVER_TMPDIR"]\n')
    assert user.inside("ls /dev/full").status != 0
    spool = user.site.top / "run/spool-node1"
    log = user.job(f"""ls /dev/full; srun --mpi=pmix sh -c 'ls -d {spool}/pmix.*'""")
    assert log.startswith("/dev/full\n") and f"\n{spool}/pmix." in log
