"""Everyday Slurm from inside the workbench. Where it can, a test compares with the real command."""

import json
import re
import signal

import pytest
from support.site import wait_for

SLEEPER = "sbatch --parsable -o /dev/null --wrap 'sleep 100'"


def state_of(user, job):
    return user.output(f"squeue -h -t all -j {job} -o %T").strip()


def submit(user, command=SLEEPER, until=None):
    result = user.inside(command)
    assert result.status == 0, result
    if until:
        wait_for(lambda: state_of(user, result.stdout.strip()) == until, until)
    return result.stdout.strip()


def log_of(user, name, text, seconds=30):
    wait_for(lambda: (user.project / name).exists() and text in user.read(name), f"{text!r} in {name}", seconds)


def test_queries_answer_as_the_real_commands_do(user):
    job = submit(user, "sbatch --parsable --begin=now+1hour -J 'two words' --wrap true")
    queries = f"""
        squeue -u $USER; squeue -hj {job} -o '%i %j'; squeue -j999999; SQUEUE_FORMAT=%j squeue --me
        squeue --me -O Name,Partition --states PD; sinfo -Nh -o '%N %G'; sinfo -s; sprio -w; sshare -U -P -o User
        sacct -X -n -j {job} -o JobID; sacct --format=nonsense; sstat -j {job}; scontrol show partition debug
        scontrol show hostnames 'n[01-03]'; scontrol ping; srun --version; srun --mpi=list
    """
    script = "; ".join(f"{query}; echo status $?" for query in re.split(r"[;\n]", queries) if query.strip())
    wait_for(lambda: user.queue("%r") == ["BeginTime"] and user.output(f"sacct -n -j {job}"), "Slurm to settle")
    native, inside = user.run(script), user.inside(script)
    assert (inside.stdout, inside.stderr) == (native.stdout, native.stderr)
    assert "status 1" in native.stdout and "two words" in native.stdout


def test_a_job_shows_its_own_folder_script_and_log(user):
    user.write("sub/run.sh", "#!/bin/sh\n")
    job = submit(user, "cd sub; sbatch --parsable -H -o %x-%j.log run.sh")
    shown = user.inside(f"scontrol show job {job}; squeue -h -j {job} -o %Z").stdout
    folder = user.project / "sub"
    for line in (f"Command={folder}/run.sh", f"WorkDir={folder}", f"StdOut={folder}/run.sh-{job}.log", str(folder)):
        assert line in map(str.strip, shown.splitlines())
    assert ".ofa" not in shown


def test_scripts_come_by_file_stdin_or_wrap_in_any_interpreter(user):
    user.write("a.py", "#!/usr/bin/env python3\n#SBATCH -o a.out\nimport sys; print(sys.argv[1:])\n")
    user.write("b.sh", b"\xef\xbb\xbf#!/bin/bash\r\n#SBATCH -o b.out\r\necho \xe9 | wc -c\r\n" + b"#\r\n" * 100_000)
    result = user.inside(
        "sbatch -W a.py 'x y' --time & sbatch -W <b.sh & sbatch -W -o c.out --wrap 'echo $0; exit 7'; "
        "status=$?; wait; exit $status"
    )
    assert result.status == 7
    assert (user.read("a.out"), user.read("b.out")) == ("['x y', '--time']\n", "2\n")


def test_the_script_is_copied_and_outlives_the_caller(user):
    user.write("job.sh", "#!/bin/sh\necho first\n")
    job = submit(user, "sbatch --parsable --hold job.sh && echo 'echo second' >>job.sh")
    user.output(f"ofa exec -- scontrol release {job}")
    wait_for(lambda: state_of(user, job) == "COMPLETED", "the end")
    assert user.read(f"slurm-{job}.out") == "first\n"


def test_arrays_dependencies_and_log_names(user):
    array = submit(user, "sbatch --parsable -a 1-5:2%2 -J my -o logs/%x_%A_%2a.o --wrap 'echo $SLURM_ARRAY_TASK_ID'")
    user.inside(f"sbatch -W -d afterok:{array} -D logs -o all -e err --wrap 'cat my_*; echo oops >&2'")
    assert user.read("logs/all") == "1\n3\n5\n" and user.read("logs/err") == "oops\n"
    assert user.read(f"logs/my_{array}_03.o") == "3\n"


@pytest.mark.parametrize(
    ("option", "seen"), [("", "1 2"), ("--export=NONE", ""), ("--export=A", "1"), ("--export=ALL,B=x", "1 x")]
)
def test_export_option(user, option, seen):
    user.inside(f"A=1 B=2 sbatch -W -o out {option} --wrap 'echo $A $B'")
    assert user.read("out").strip() == seen


def test_test_only_submits_nothing(user):
    assert "to start at" in user.inside("sbatch --test-only -N2 --wrap true").stderr
    assert user.queue() == []


def test_the_log_is_live_and_ends_with_slurms_own_lines(user):
    job = submit(user, "sbatch --parsable -o out --wrap 'trap \"\" TERM; echo begun; sleep 100; sleep 100'")
    log_of(user, "out", "begun")
    user.output(f"scontrol update job={job} EndTime=now")
    log_of(user, "out", "DUE TO TIME LIMIT", seconds=60)  # the controller looks at time limits only every 30 s
    wait_for(lambda: not user.queue(), "the end")
    assert not (user.project / "out").is_symlink()
    assert "reached its time limit" in user.output(f"ofa jobs {job}")
    assert user.read("out").count("DUE TO TIME LIMIT") == 1
    user.assert_nothing_is_left()


def test_running_out_of_memory_is_in_the_log_and_explained(user):
    hog = "python3 -c 'import time; data = b\"x\" * 600_000_000; time.sleep(60)'"
    log = user.job(hog, "--mem=300M")
    assert ("oom_kill" if user.site.has_cgroups else "memory limit") in log.replace("oom-kill", "oom_kill")
    job = json.loads(user.output("ofa jobs --json"))[-1]["id"]
    assert "ran out of memory" in user.output(f"ofa jobs {job}")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("scancel -b -s USR1", ["script USR1"]),
        ("scancel -b -s TERM", ["script TERM"]),
        ("scancel -s USR1", ["task USR1"]),
    ],
)
def test_signals_arrive_once_and_leave_the_sandbox_working(user, command, expected):
    # gfortran has not been read yet, so it runs only if the image is still mounted.
    traps = 'for s in USR1 TERM; do trap "gfortran --version >/dev/null && echo $0 $s" $s; done'
    user.write("wait.sh", f"{traps}; echo $0 waits; until [ -e stop ]; do sleep 0.1 & wait $!; done 2>/dev/null")
    user.write("job.sh", '#!/bin/bash\nsrun bash -c "$(<wait.sh)" task &\nexec bash -c "$(<wait.sh)" script\n')
    job = submit(user, "sbatch --parsable -o out job.sh")
    log_of(user, "out", "task waits")
    assert user.inside(f"{command} {job}").status == 0
    log_of(user, "out", expected[0])
    user.inside("sleep 1; touch stop")
    wait_for(lambda: not user.queue(), "the end")
    assert [line for line in user.read("out").splitlines() if line.endswith(("USR1", "TERM"))] == expected


def test_a_cancelled_job_can_save_its_state(user):
    user.write("job.sh", "#!/bin/bash\ntrap 'gfortran --version >saved; exit' TERM; echo begun; sleep 100 & wait\n")
    job = submit(user, "sbatch --parsable -o out job.sh")
    log_of(user, "out", "begun")
    user.inside(f"scancel {job}")
    log_of(user, "saved", "GNU Fortran")


def test_hold_release_and_requeue(user):
    job = submit(user, "sbatch --parsable -o out --wrap 'echo run $SLURM_RESTART_COUNT; sleep 100'")
    log_of(user, "out", "run")
    assert user.inside(f"scontrol requeuehold {job}").status == 0
    wait_for(lambda: state_of(user, job) == "PENDING", "the requeue")
    assert user.inside(f"scontrol hold {job} && scontrol release {job}").status == 0
    user.output(f"scontrol update job={job} StartTime=now")
    log_of(user, "out", "run 1")
    assert user.read("out").startswith("run\n")


def test_steps_in_a_job_have_their_variables_gpus_and_files(user):
    script = """
        ulimit -s 4321; export MINE=kept; echo shared >/tmp/note
        srun -l sh -c 'echo $SLURMD_NODENAME $MINE $(ulimit -s)' | sort
        srun -N1 -n1 -w node1 cat /tmp/note
        srun -o task-%t.txt sh -c 'echo $SLURM_PROCID'; cat task-[0-3].txt
        srun -o all-%j.txt echo line; wc -l <all-$SLURM_JOB_ID.txt
        SRUN_CPUS_PER_TASK=2 srun -N1 -n1 sh -c 'scontrol show step $SLURM_JOB_ID.$SLURM_STEP_ID' | grep -ow CPUs=.
    """
    nodes = [f"{task}: node{task // 2 + 1} kept 4321" for task in range(4)]
    assert user.job(script, "-N2 --ntasks-per-node=2").splitlines() == [*nodes, "shared", *"01234", "CPUs=2"]
    script = "echo $CUDA_VISIBLE_DEVICES; srun -n2 --gpus-per-task=1 sh -c 'echo $CUDA_VISIBLE_DEVICES' | sort"
    second = "0" if user.site.has_cgroups else "1"  # a cgroup shows a task only its own GPU
    assert user.job(script, "--gres=gpu:2 -n2").splitlines() == ["0,1", "0", second]


def test_a_job_can_submit_a_job_and_run_many_steps_at_once(user):
    script = (
        "sbatch -Q -W -o inner.out --wrap 'echo inner'; for n in $(seq 8); do srun --exact -n1 echo $n & done; wait"
    )
    assert sorted(line for line in user.job(script, "-N1 -n4").splitlines() if line.isdigit()) == list("12345678")
    assert user.read("inner.out") == "inner\n"


def test_srun_passes_streams_and_status(user):
    result = user.inside("srun sh -c 'tr a-z A-Z; echo problem >&2; exit 5'", input=b"abc\xff")
    assert (result.status, result.stdout) == (5, "ABC\ufffd") and "problem" in result.stderr
    crashed = user.inside("srun -n2 -K sh -c '[ $SLURM_PROCID = 1 ] && sleep 100; kill -SEGV $$'", timeout=30)
    assert "Segmentation fault" in crashed.stderr
    user.assert_nothing_is_left()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_srun_streams_and_ends_with_its_caller(user, ending):
    running = user.start(["ofa", "exec", "--", "srun", "sh", "-c", "echo begun; sleep 100"])
    wait_for(lambda: running.stdout == "begun\n", "output")
    running.process.send_signal(ending)
    assert running.finish().status != 0
    user.assert_nothing_is_left()


def test_srun_pty_is_a_terminal(user):
    terminal = user.terminal(["ofa", "exec", "--", "srun", "--pty", "bash", "--norc"])
    terminal.expect("bash-")
    terminal.type("stty size; echo on $SLURMD_NODENAME; sleep 100")
    terminal.expect("on node")
    terminal.press("\x03")
    terminal.expect("bash-", count=2)
    terminal.type("exit 4")
    assert terminal.finish() == 4
    assert "200 100" in terminal.text and "no job control" not in terminal.text


def test_srun_from_a_chat_uses_the_models_allocation_when_it_fits(user):
    report = "sh -c 'echo job=$SLURM_JOB_ID gpu=$CUDA_VISIBLE_DEVICES'"
    commands = (f"srun --gres=gpu:1 {report}", f"srun -c4 {report}", "scancel $(squeue --me -h -n ofa -o %i)")
    user.script_model({"calls": [["bash", {"command": command}] for command in commands]}, {"echo": True})
    user.configure("[scheduler]\nlinger_minutes = 1\n")
    request = json.loads(user.output("ofa --no-rag --approve all go"))
    small, large, cancel = (message["content"] for message in request["messages"][-3:])
    model = user.model_status()["job"]
    assert f"job={model} gpu=0" in small
    assert int(re.search(r"job=(\d+) gpu=\n", large)[1]) > int(model)
    assert "not an active job that ofa submitted" in cancel


def test_a_running_step_keeps_the_model_from_being_idle(user):
    user.script_model({"calls": [["bash", {"command": "srun sh -c 'sleep 5; echo through'"}]]}, {"echo": True})
    user.configure("[scheduler]\nidle_minutes = 0.01\n")
    assert "through" in json.loads(user.output("ofa --no-rag --approve auto go"))["messages"][-1]["content"]


@pytest.mark.parametrize(("allow_user_ns", "workbenches"), [("yes", 1), ("no", 2)])
def test_under_a_setuid_apptainer_tasks_share_a_workbench_if_it_can_have_a_user_namespace(
    user, allow_user_ns, workbenches
):
    # Only the report is changed, since all clusters share the install. With OFA_TEST_SETUID=1 the starter is real.
    configuration = user.write(user.home / "apptainer.conf", f"allow user ns = {allow_user_ns}\n")
    report = f"s|SUID_INSTALL=.*|SUID_INSTALL=1|; s|CONF_FILE=.*|CONF_FILE={configuration}|"
    wrapper = user.write(
        user.home / "setuid/apptainer",
        f"#!/bin/sh\nPATH={user.site.apptainer.parent}:$PATH\n"
        f'if [ "$1" = buildcfg ]; then apptainer buildcfg | sed "{report}"; else exec apptainer "$@"; fi',
        0o755,
    )
    script = "srun --mpi=pmi2 sh -c 'ls /proc/self/fd/$PMI_FD >/dev/null && readlink /proc/self/ns/pid; sleep 1'"
    namespaces = user.job(script, "-N1 -n2", OFA_APPTAINER=wrapper).split()
    assert len(namespaces) == 2 and len(set(namespaces)) == workbenches, namespaces


def test_a_bind_may_hold_an_apptainer_that_a_wrapper_starts(user):
    real = user.site.apptainer.resolve()
    wrapper = user.write(user.home / "w/apptainer", f'#!/bin/sh\nPATH={real.parent}:$PATH exec {real} "$@"', 0o755)
    user.configure(f'[sandbox]\nread_only = ["{real.parents[1]}"]\n')
    result = user.inside(f"ls {real}; ls -A {real.parents[1]}/var/apptainer/mnt", OFA_APPTAINER=wrapper)
    assert (result.status, result.stdout) == (0, f"{real}\n"), result


def test_what_a_job_will_lack_is_pointed_out(user):
    script = "source ~/miniconda3/bin/activate\ncp /scratch/other/data .\nssh node2 date\nsrun singularity exec x.sif y"
    user.write("job.sh", f"#!/bin/bash\n{script}\nls {user.project}/in /usr/lib\n")
    notes = user.inside("sbatch -H job.sh").stderr.splitlines()
    assert len(notes) == 4
    for fragment in (f"ofa bind {user.home}/miniconda3:ro", "/scratch/other/data will not", "uses ssh", "singularity"):
        assert any(fragment in note for note in notes), notes


def test_bind_remembers_a_folder_for_chats_and_jobs(user):
    data = user.write(user.home / "data/table", "rows\n").parent
    user.output(f"ofa bind {data}:ro")
    hint = user.inside(f"sbatch --test-only --wrap 'ls ~/{data.name}/a'").stderr
    assert f"Write {data}." in hint and "ofa bind" not in hint
    assert user.output("ofa bind") == f"{data}:ro\n"
    assert user.job(f"cat {data}/table; touch {data}/new 2>/dev/null || echo refused") == "rows\nrefused\n"
    assert user.inside(f"ls {data}", cwd=user.mkdir(user.home / "another")).status != 0
    user.output(f"ofa bind --remove {data}")
    assert user.inside(f"ls {data}").status != 0


def test_a_site_can_allow_its_own_options(user):
    assert "not available" in user.inside("sbatch --gpumps --wrap true").stderr
    user.configure('[scheduler]\nplugin_options = ["--gpumps"]\n')
    assert "unrecognized option" in user.inside("sbatch --gpumps --wrap true").stderr  # from Slurm itself


def test_ofa_jobs_explains_waiting_and_failed_jobs_also_when_submitted_by_hand(user):
    user.output("sbatch -Q -W -J mine -o ../away.log --wrap 'echo step 1; solverr; exit 127' || true")
    waiting = submit(user, "sbatch --parsable -J later -H --wrap true")
    listing = user.output("ofa jobs").splitlines()
    assert "FAILED" in listing[-2] and listing[-2].endswith("mine") and "later (JobHeld" in listing[-1]
    assert "scontrol release" in user.output(f"ofa jobs {waiting}")
    failed = listing[-2].split()[0]
    report = wait_for(lambda: "of 00:10:00" in (text := user.output(f"ofa jobs {failed}")) and text, "accounting")
    assert "a command was not found" in report and "solverr: not found" in report and "step 1" not in report
    user.script_model({"calls": [["jobs", {"id": failed}]]}, {"echo": True})
    tool_result = json.loads(user.output("ofa --no-rag go"))["messages"][-1]["content"]
    assert "a command was not found" in tool_result and "solverr" not in tool_result  # the log is outside the project


@pytest.mark.parametrize(("status", "shown", "hidden"), [(0, "| 42", "| slow"), (1, "| slow", "| 42")])
def test_of_two_logs_a_finished_job_shows_its_output_and_a_failed_one_its_errors(user, status, shown, hidden):
    job = user.inside(f"sbatch --parsable -W -o out -e err --wrap 'echo 42; echo slow >&2; exit {status}'").stdout
    report = user.output(f"ofa jobs {job.strip()}")
    assert shown in report and hidden not in report


def test_the_model_waits_for_a_job_and_the_chat_announces_its_end(user):
    user.configure("[scheduler]\nlinger_minutes = 0\nwrapper_mb = 0\n")  # trying a larger request uses up ids
    next_job = int(submit(user, "sbatch --parsable -H --wrap true")) + 2  # the model's comes between
    user.script_model(
        {"calls": [["bash", {"command": "sbatch -J solve --wrap 'sleep 2; echo Error: diverged; exit 3'"}]]},
        {"calls": [["jobs", {"id": next_job, "wait_minutes": 1}]]},
        {"text": "It diverged.", "expect": "| Error: diverged"},
    )
    chat = user.terminal("ofa --no-rag --approve all")
    chat.expect("ofa>")
    chat.type("solve")
    chat.expect("It diverged.")
    chat.expect(f"ofa: Job {next_job} (solve) FAILED")
