"""Running the same command lines with and without ofa, and comparing what they print and their statuses."""

import contextlib
import gzip
import re
import shlex
from pathlib import Path

import pytest
from support.reconfigure import as_root
from support.site import SOURCE, User, wait_for

from ofa.common.errors import SlurmError
from ofa.slurm.grammar import Grammar
from ofa.slurm.options import OPTIONS

_, *_PARTS = re.split(r"(?m)^\[(.+)\]$", (SOURCE / "tests/support/slurm_command_lines.txt").read_text())
SECTIONS = {
    name: [line for line in text.splitlines() if line and not line.startswith("#")]
    for name, text in zip(_PARTS[::2], _PARTS[1::2], strict=True)
}
PRELUDE = r"""
submit() { sbatch --hold --parsable "$@"; }
script() { { echo '#!/bin/sh'; printf '#SBATCH %s\n' "$@"; } >made.sh; submit made.sh; }
paths() { python3 paths.py "$@"; }
each() {
    local number=0 line
    while IFS= read -r line; do
        (eval "$line") </dev/null >"$RESULTS/$1.$number" 2>"$RESULTS/$1.$number.err"
        echo "status $?" >>"$RESULTS/$1.$number"
        number=$((number + 1))
    done <"$1.lines"
}
"""
PATHS = """import json, re, sys
for job in json.load(sys.stdin)["jobs"]:
    if str(job["job_id"]) == sys.argv[1]:
        print({key: job[key] for key in sorted(job) if re.search("working_dir|^command|^standard_|^std|t_line", key)})
"""
OWN_JOBS = """
ENDED=$(sbatch --parsable -W -t1 -o ended-%j.out --export=ALL,A=1 --wrap 'echo $A')
MINE=$(submit -J mine -D logs -o mine-%j.out -e $PWD/%x.err $PWD/job.sh)
PLAIN=$(submit --wrap true)
TASKS=$(submit -a 1-2 job.sh)
echo $ENDED $MINE $PLAIN $TASKS >$RESULTS/ids
until sacct -nXj $ENDED -o state | grep -q COMPLETED; do sleep .5; done
"""
# What changes from one moment to the next. A time keeps its width.
TIMES = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}|(?<= )\d:\d\d(?= )|\w{3} \w{3} [ \d]\d [\d:]{8} \d{4}")
LOAD = re.compile(r"\b(CPULoad|FreeMem|RunTime)=\S+")
# What tells one submission from the next. The tests of own jobs cover the paths.
IDENTITY = re.compile(
    r"\b((Array)?JobId|SLUID|\w*(Submit|Eligible|Accrue)Time|LastSchedEval|AllocNode:Sid)=\S+"
    r"|(?m:^ +(Command|WorkDir|Std\w+|SubmitLine)=.*\n?)"
)


@pytest.fixture(scope="module")
def user(site):
    with contextlib.closing(User(site)) as user:
        limits = "max_active_jobs = 9999\nmax_jobs_per_day = 9999\nmax_node_hours_per_day = 99999\n"
        unchanged = (
            '[sandbox]\nsoftware = "host"\n[scheduler]\nwrapper_mb = 0\n'  # or ofa would add to each job's memory
        )
        user.configure(f'{unchanged}[limits]\n{limits}max_time = "2-00:00:00"\n')
        yield user


def prepare(user):
    """Write the files that the lines name, and return the ids of the jobs that they read."""
    files = {"job.sh": "#!/bin/sh\ntrue\n", "hosts": "node1\n# more\nnode2\n", "variables": "FROM_FILE=a,b\nc\0"}
    files |= {f"{name}.lines": "\n".join([*lines, ""]) for name, lines in SECTIONS.items()}
    for name, content in {**files, "logs/.keep": "", "paths.py": PATHS}.items():
        user.write(name, content)
    user.write("steps.sh", f"#!/bin/bash\n{PRELUDE}\neach steps\n")
    requests = {
        "DONE": "-J done job.sh",
        "FAILED": "--wrap 'exit 3'",
        "RUNNING": "-w node1 --wrap 'exec sleep 590'",
        "HELD": "-H -J held job.sh",
        "ARRAY": "-H -a 1-3 job.sh",
    }
    jobs = {name: user.output(f"sbatch --parsable --mem=200 {rest}").strip() for name, rest in requests.items()}
    states = f"sacct -nXP -o state -j {','.join(jobs.values())}"
    wait_for(lambda: user.output(states).split() == ["COMPLETED", "FAILED", "RUNNING", "PENDING", "PENDING"], "jobs")
    return jobs


def read_results(user, side):
    """Return each line's output and status. A submission's output is the job as the controller has it."""
    folder = user.project / side
    records = user.output("scontrol show job").split("\n\n")
    jobs = {re.search(r"JobId=(\d+)", record)[1]: record for record in records if record.strip()}
    own_ids = [job for each in user.project.glob("*/ids") for job in each.read_text().split()]
    results = {}
    for section, lines in SECTIONS.items():
        for number, line in enumerate(lines):
            text = (folder / f"{section}.{number}").read_text()
            if section == "submissions":
                text = re.sub(r"^\d+", lambda job: IDENTITY.sub("", jobs[job[0]]), text)
            elif section == "own jobs":
                text = re.sub(rf"(?<!\d)({'|'.join(own_ids)})(?!\d)", "ID", text)
            if section != "submissions":
                text = TIMES.sub(lambda time: "#" * len(time[0]), LOAD.sub("", text))
            results[line] = text
    return results


def test_each_command_line_gives_the_same_answer_with_ofa(user):
    names = " ".join(f"{name}={job}" for name, job in prepare(user).items())
    start = {side: f"export {names} RESULTS=$PWD/{side}; mkdir -p $RESULTS\n{PRELUDE}" for side in ("native", "ofa")}
    # The steps come last in each run, and the held jobs stay until they are read back.
    changes = f"each submissions\n{OWN_JOBS}\neach 'own jobs'\nsbatch -W -N2 -n2 --mem=1G -o /dev/null steps.sh"
    user.output(f"{start['native']}\neach queries")
    assert (result := user.inside(f"{start['ofa']}\neach queries\n{changes}", timeout=240)).status == 0, result
    user.output(f"{start['native']}\n{changes}")
    native, sandboxed = read_results(user, "native"), read_results(user, "ofa")
    differences = [
        f"$ {line}\n{text}with ofa:\n{sandboxed[line]}" for line, text in native.items() if sandboxed[line] != text
    ]
    assert not differences, "\n".join(differences)
    # Lines that fail in both ways prove little, so most must succeed, even on the oldest Slurm.
    assert len(native) >= 300 and sum(text.endswith("status 0\n") for text in native.values()) > 0.75 * len(native)


@pytest.mark.parametrize("command", sorted(OPTIONS.keys() - {"seff"}))
def test_each_option_of_this_slurm_is_taken_or_refused_by_name(user, command):
    shown = user.run([command, "--help"])
    text = "\n".join(re.findall(r"(?m)^\s*\[?(-[-\w].*?)(?:  |$)", shown.stdout + shown.stderr))
    # Slim systems install no manuals.
    for manual in Path("/usr/share/man/man1").glob(f"{command}.1.gz"):
        source = re.sub(r"\\f.|\\(?=-)", "", gzip.decompress(manual.read_bytes()).decode())
        text += "\n" + "\n".join(re.findall(r"(?m)^\.TP\n(-.*)", source))
    spellings = set(re.findall(r"(?m)(?:^|, )(--[A-Za-z][\w-]+|-[A-Za-z]\b)", text))
    assert len(spellings) > 8
    unknown = []
    for spelling in sorted(spellings):
        try:
            Grammar(command).parse(shlex.split(f"{spelling} 1"))
        except SlurmError as error:
            unknown += [spelling] * ("not available" in str(error))
    assert unknown == []


def test_seff_agrees_with_accounting(user):
    job = user.output("sbatch --parsable -W -c2 --mem=1G -o /dev/null --wrap 'sleep 2; exit 4' || true").strip()
    wait_for(lambda: user.output(f"sacct -nPj {job} -o state").split() == ["FAILED"] * 2, "accounting")
    elapsed, memory = user.output(f"sacct -nPj {job}.batch -o elapsedraw,maxrss --units=M").strip().split("|")
    result = user.inside(f"seff {job}; seff 999999")
    report = dict(line.split(": ") for line in result.stdout.splitlines())
    assert (report["Job ID"], report["State"], report["Cores per node"]) == (job, "FAILED (exit code 4)", "2")
    assert report["CPU Efficiency"].endswith(f"of 00:00:{2 * int(elapsed):02} core-walltime")
    size, unit = report["Memory Utilized"].split()
    assert float(size) / {"KB": 1024, "MB": 1}[unit] == pytest.approx(float(memory.rstrip("M")), abs=0.02)
    assert "of 1.00 GB" in report["Memory Efficiency"] and result.status == 2


def test_get_user_env_gives_the_sandboxes_own_variables_and_runs_no_login_file(user):
    for name in (".profile", ".bash_profile", ".bashrc"):
        user.write(user.home / name, "touch ~/ran; export FROM_LOGIN=1\n")
    user.use_host_software()
    script = "#SBATCH --export=NONE\n#SBATCH --get-user-env=L60\nmodule load greeter && greet $FROM_LOGIN"
    assert user.job(script) == "hello from a module\n"
    assert not (user.home / "ran").exists()


def test_export_file_replaces_the_callers_variables(user):
    user.write("variables", "A=one,two\nthree\0B=2\0")
    script = """C=3 sbatch -QW -o out --export-file=5 --wrap 'echo "$A|$B|$C"' 5<variables; cat out"""
    assert user.inside(script).stdout == "one,two\nthree|2|\n"


def test_an_administrators_sacctmgr_only_lists(site, user):
    dump = "sacctmgr -i dump ofatest file=$HOME/dumped"
    assert as_root(site, "sacctmgr", "-i", "modify", "user", user.name, "set", "AdminLevel=Admin").returncode == 0
    try:
        attempts = f"{dump}; echo {dump.removeprefix('sacctmgr -i')} | sacctmgr -i; sacctmgr -i add account new"
        assert user.inside(attempts.replace("$HOME", str(user.home))).stderr.count("outside ofa") == 3
        assert not (user.home / "dumped").exists() and user.output("sacctmgr -n show account new") == ""
        assert user.run(dump).status == 0 and (user.home / "dumped").exists()
    finally:
        as_root(site, "sacctmgr", "-i", "modify", "user", user.name, "set", "AdminLevel=None")
