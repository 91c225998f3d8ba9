import random
import subprocess

import pytest

from ofa.common.errors import SlurmError
from ofa.slurm.broker.multi_prog import multi_prog_command
from ofa.slurm.broker.update import parse_changes
from ofa.slurm.grammar import Grammar
from ofa.slurm.heterogeneous import carried_on, joined, split_commands, split_directives

SRUN, SBATCH = Grammar("srun"), Grammar("sbatch")


def test_a_rank_gets_its_line_and_no_word_is_read_by_a_shell():
    generator = random.Random(17)
    for _ in range(20):
        words = ["".join(generator.choices('a $`"\\;*~#%t(', k=generator.randint(1, 6))) for _ in range(3)]
        ranks = generator.sample(range(6), 6)
        quoted = " ".join(f"'{word}'" for word in words)
        table = f"{','.join(map(str, ranks[:4]))} printf '%s|' %t %o {quoted}\n* false\n"
        argv, tasks = multi_prog_command("table", table, words[:1], 6)
        offset = generator.randrange(4)
        printed = subprocess.check_output(argv, env={"SLURM_PROCID": str(ranks[offset])}, text=True)
        assert tasks == 6 and printed.split("|") == [str(ranks[offset]), str(offset), *words, words[0], ""]


@pytest.mark.parametrize(
    ("table", "tasks", "cause"),
    [
        ("0 a\n0-1 b", None, "Duplicate record for task 0"),
        ("0 a\n2 b", None, "no record for task id 1"),
        ("0 a", 2, "no record for task id 1"),
        ("0-2 a", 2, "2 >= ntasks"),
        ("* a\n0 b", 2, "must be last"),
        ("0", None, "Line 1"),
        ("#\n1-0 a", None, "Line 2"),
        ("0 a 'b", None, "Line 1"),
        ("$(a) b", None, "Line 1"),
        ("", None, "no record for task id 0"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(table, tasks, cause):
    with pytest.raises(SlurmError, match=cause):
        multi_prog_command("table", table, [], tasks)


def test_the_table_sets_the_number_of_tasks():
    assert multi_prog_command("table", "0-2,4 a\n3 b", [], None)[1] == 5


def test_only_a_component_puts_a_colon_on_slurms_command_line():
    generator = random.Random(17)
    for _ in range(500):
        argv = generator.choices([":", "-J", "-n1", "--", "a", "--comment=:"], k=generator.randint(0, 8))
        try:
            components = split_commands(SRUN, *SRUN.parse(argv))
        except SlurmError:
            continue
        assert all(":" not in command for _, command in components)
        assert joined(SRUN.command_line(options) for options, _ in components).count(":") == len(components) - 1


def test_a_component_takes_the_next_command_and_the_last_time():
    options, commands = zip(
        *split_commands(SRUN, *SRUN.parse(["-t5", "-G1", ":", "-n2", "a", "-x", ":", "b"])), strict=True
    )
    assert commands == (["a", "-x"], ["a", "-x"], ["b"])
    assert carried_on(options) == [{"time": "5", "gpus": "1"}, {"time": "5", "ntasks": "2"}, {"time": "5"}]


def test_directives_are_split_only_before_the_first_command():
    script = "#!/bin/sh\n#SBATCH -n1\n#SBATCH hetjob\n#SBATCH -n2\ntrue\n#SBATCH hetjob\n"
    assert split_directives(SBATCH, script) == [{"ntasks": "1"}, {"ntasks": "2"}]
    with pytest.raises(SlurmError, match="line 4"):
        split_directives(SBATCH, script.replace("-n2", "--prolog=x"))


def test_fields_are_written_anew_under_their_full_names():
    changes = parse_changes(["job", "7", "timelimit+=5", "part=a,b", "name=x y", "dep=afterok:1:2,singleton"])
    expected = {"TimeLimit": "+5", "Partition": "a,b", "Name": "x y", "Dependency": "afterok:1:2,singleton"}
    assert changes == {"JobId": "7", **expected}


@pytest.mark.parametrize(
    "change",
    [
        *(
            "WorkDir=/",
            "StdOut=/x",
            "std=x",
            "Command=x",
            "UserId=0",
            "Priority=9",
            "NodeList=a",
            "EndTime=now",
            "=x",
            "x",
        ),
        *("Dependency=expand:3", "Features=a*2", "ExcNodeList=./x", "NumNodes+=1", "NumNodes=ALL", "Name=a\nb"),
    ],
)
def test_any_other_field_or_value_is_refused(change):
    with pytest.raises(SlurmError):
        parse_changes(["JobId=7", change])
