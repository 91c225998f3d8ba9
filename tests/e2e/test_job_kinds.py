"""salloc, heterogeneous jobs, --multi-prog, sbcast and scontrol update, on real Slurm."""

import re
import signal

from support.site import wait_for

HELD = "sbatch --parsable -H -o /dev/null"
# It prints the task's node, and whether the task has the nodes' network.
WHERE = "#!/bin/sh\n[ $(wc -l </proc/net/dev) -gt 3 ] && n=network || n=none\necho $1 $SLURMD_NODENAME $n\n"


def lines(result):
    return sorted(result.stdout.splitlines())


def test_salloc_runs_its_command_here_and_its_steps_in_the_allocation(user):
    user.write("where", WHERE, 0o755)
    script = (
        "echo $SLURM_JOB_NUM_NODES $HOME; cat /tmp/mine; srun ./where $SLURM_JOB_ID; srun printenv SLURM_JOB_ID; exit 3"
    )
    result = user.inside(f"echo here >/tmp/mine; salloc -N2 -t1 sh -c '{script}'")
    job = re.search(r"Granted job allocation (\d+)", result.stderr)[1]
    assert lines(result) == sorted(["2 /var/home", "here", job, job, f"{job} node1 network", f"{job} node2 network"])
    assert result.status == 3 and f"Relinquishing job allocation {job}" in result.stderr
    assert [path.name.split("_")[1:3] for path in user.state.glob("usage/*")] == [["2", job]]
    user.assert_nothing_is_left()


def test_an_allocation_ends_with_its_workbench_and_its_command_with_the_allocation(user):
    script = """
        echo 'echo shell in $SLURM_JOB_NAME' | salloc -Q
        salloc -Q -K sh -c 'scancel $SLURM_JOB_ID; exec sleep 50'; echo killed $?
        job=$(salloc --no-shell 2>&1 | sed -n 's/.*Granted job allocation //p'); srun --jobid=$job echo step
        salloc -Q sh -c 'touch up; exec sleep 50'"""
    running = user.start(["ofa", "exec", "--", "bash", "-c", script])
    wait_for((user.project / "up").exists, "the last command")
    assert running.stdout == "shell in interactive\nkilled 143\nstep\n", running.stderr
    assert user.queue("%T").count("RUNNING") == 2
    running.process.send_signal(signal.SIGKILL)
    user.assert_nothing_is_left()


def test_the_components_of_a_heterogeneous_job_share_a_network(user):
    user.write("where", WHERE, 0o755)
    script = """#SBATCH -n1 -w node1
#SBATCH hetjob
#SBATCH -n2 -w node2
srun ./where a : ./where b
srun --het-group=1 ./where c
srun --het-group=0,1 ./where d
echo sent >/tmp/f; sbcast /tmp/f /tmp/g; srun --het-group=1 -n1 cat /tmp/g"""
    expected = ["a node1", "b node2", "b node2", "c node2", "c node2", "d node1", "d node2", "d node2"]
    assert sorted(user.job(script).splitlines()) == [*(f"{each} network" for each in expected), "sent"]
    result = user.inside(
        "srun -Q -w node1 -o log ./where a : -w node2 ./where b; cat log; salloc -w node1 : -w node2 srun : ./where c"
    )
    assert lines(result) == ["a node1 network", "b node2 network", "c node1 network", "c node2 network"], result
    assert [path.name.split("_")[1] for path in user.state.glob("usage/*")] == ["2"] * 3


def test_the_limits_are_summed_over_the_components_and_hold_for_salloc(user):
    user.configure("[limits]\nmax_nodes = 2\nmax_gpus = 1\nmax_node_hours_per_day = 1\n")
    beyond = {"-n1 : -n9": "max_nodes", "-G1 : -G1": "max_gpus", "-t31 : -n1": "max_node_hours_per_day"}
    commands = [f"{HELD} {{}} --wrap 'touch ran'", "srun {} touch ran", "salloc {} touch ran"]
    script = "\n".join(command.format(options) for options in beyond for command in commands)
    result = user.inside(script)
    assert re.findall(r"limits\.(\w+)", result.stderr) == [key for key in beyond.values() for _ in commands], result
    wait_for(lambda: not user.queue(), "the refused jobs to go")
    assert not (user.project / "ran").exists()


def test_multi_prog_gives_each_rank_what_slurm_gives_it(user):
    table = """# ranks
4-5 echo 'a  %t' $HOME "b c" \\
more
1,6 echo [%t]
0,2-3 echo offset:%o a\\ b `x` ;
* echo %o
"""
    user.write("table", table)
    script = "srun -l -n8 --multi-prog table 'x y' | sort; srun -n2 --multi-prog table 2>/dev/null; echo $?"
    expected = user.output(script)
    assert "3: offset:2 a b `x` ; x y" in expected and user.inside(script).stdout == expected


def test_sbcast_and_bcast_reach_later_steps_on_every_node(user):
    script = """
        head -c 3000000 /dev/urandom >/tmp/data; chmod 640 /tmp/data; touch -d @1000 /tmp/data; cksum </tmp/data
        sbcast -p /tmp/data /tmp/copy; srun sh -c 'cksum </tmp/copy; stat -c "%a %Y" /tmp/copy'
        sbcast /tmp/data /tmp/copy 2>/dev/null; echo again $?
        printf '#!/bin/sh\\necho $0 $1' >/tmp/program; chmod +x /tmp/program; srun --bcast=/tmp/mine /tmp/program word
    """
    checksum, *printed = user.job(script, "-N2").splitlines()
    assert sorted(printed) == sorted([checksum, "640 1000", "/tmp/mine word"] * 2 + ["again 1"])


def test_an_update_is_judged_like_a_submission(user):
    user.configure('[limits]\nmax_nodes = 2\nmax_time = "40"\nmax_gpus = 1\nmax_node_hours_per_day = 1\n')
    first, second = user.inside(f"{HELD} -t10 --wrap true; {HELD} -t10 -o log --wrap 'echo ran'").stdout.split()
    beyond = {"TimeLimit=41": "max_time", "TimeLimit+=31": "max_time", "NumNodes=3": "max_nodes"}
    beyond.update(
        {
            "NumNodes=2 TimeLimit=30": "max_node_hours_per_day",
            "Gres=gpu:1 NumTasks=9": "max_gpus",
            "Gres=gpu:2": "max_gpus",
        }
    )
    show = "%i %l %D %C"
    before = user.queue(show)
    result = user.inside("\n".join(f"scontrol update job={second} {change}" for change in beyond))
    assert re.findall(r"limits\.(\w+)", result.stderr) == list(beyond.values()), result
    assert user.queue(show) == before, result
    user.inside(f"for j in {first} {second}; do scontrol update JobId=$j TimeLimit=40 & done; wait")
    assert sorted(user.queue("%l")) in (["10:00", "40:00"], ["10:00", "10:00"])
    result = user.inside(f"scontrol update jobid={second} part=debug TimeLimit=5 Name=new NumTasks=2 Comment='a b'")
    assert f"{second} debug 5:00 new a b" in user.queue("%i %P %l %j %k"), result
    user.inside(f"scontrol release {second}")
    wait_for(lambda: (user.project / "log").exists() and user.read("log") == "ran\n", "the changed job to run")


def test_a_job_has_a_network_on_several_nodes_only_if_its_approval_said_so(user):
    user.write("where", WHERE, 0o755)
    # The word is split so that the approval does not see that this job submits others.
    user.write(
        "inner",
        "s=sbat; ${s}ch -w node[1-2] --wrap true; j=$(${s}ch --parsable -H -n2 --wrap true)\n"
        "squeue -h -j $j -O MaxNodes; scontrol update job=$j NumNodes=2; scancel $j",
    )
    command = "sbatch -W -w node[1-2] -o two --wrap 'srun ./where a'; sbatch -W -o one --wrap 'sh inner'"
    user.script_model({"calls": [["bash", {"command": command}]]}, {"text": "Over."})
    chat = user.terminal("ofa --no-rag --approve auto")
    chat.expect("ofa>")
    chat.type("go")
    for count in (1, 2):
        chat.expect("Submit this job", count)
        chat.type("y")
    chat.expect("Over.")
    assert chat.text.count("nodes' network") == 1
    assert sorted(user.read("two").splitlines()) == ["a node1 network", "a node2 network"]
    refusal, most_nodes, update = user.read("one").splitlines()
    assert most_nodes.strip() == "1" and all("approved as having none" in line for line in (refusal, update))
