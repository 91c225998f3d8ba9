import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.common.errors import SlurmError
from ofa.slurm.grammar import Grammar, array_size, merged
from ofa.slurm.limits import gpu_count
from ofa.slurm.options import OPTIONS, REFUSALS
from ofa.slurm.spool import expand_name

SBATCH = Grammar("sbatch")
NAMES = sorted({option.name for options in OPTIONS.values() for option in options} | set(REFUSALS))
values = st.sampled_from(["1", "4G", "a", "/etc/x", "-x", "--", "", "a\nb", "1:00"]) | st.text(max_size=6)
long_options = st.sampled_from(NAMES).map("--{}".format)
words = st.one_of(
    long_options,
    long_options.map(lambda name: name[:6]),
    st.builds("{}={}".format, long_options, values),
    st.from_regex(r"-[a-zA-Z]{1,3}[0-9/]?", fullmatch=True),
    values,
)


@pytest.mark.parametrize("command", OPTIONS)
@given(st.lists(words, max_size=3))
def test_any_words_give_a_refusal_or_a_command_line_that_reads_one_way(command, typed):
    grammar = Grammar(command)
    try:
        options, _ = grammar.parse(typed)
    except SlurmError:
        return
    line = grammar.command_line(options)
    assert all(re.fullmatch(r"--[\w-]+(=[^\x00-\x1f]+)?", word) for word in line)
    assert not {word[2:].partition("=")[0] for word in line} & set(REFUSALS)
    forwarded = {name: value for name, value in options.items() if not grammar.options[name].local}
    assert grammar.parse(line) == (forwarded, [])


@given(st.lists(st.lists(words, max_size=3).map(lambda line: "#SBATCH " + " ".join(line)) | st.text(), max_size=4))
def test_any_script_gives_known_options_or_a_refusal_with_its_line(lines):
    try:
        assert SBATCH.directives("\n".join(lines)).keys() <= SBATCH.options.keys()
    except SlurmError as error:
        assert str(error).startswith("line ")


@pytest.mark.parametrize("command", ["sbatch", "srun"])
@pytest.mark.parametrize("name", REFUSALS)
def test_a_refused_option_says_why(command, name):
    with pytest.raises(SlurmError, match=re.escape(REFUSALS[name])):
        Grammar(command).parse([f"--{name}=x"])


def test_a_heterogeneous_job_is_told_what_to_use():
    with pytest.raises(SlurmError, match=r"line 3 .* --dependency"):
        SBATCH.directives("#!/bin/sh\n#SBATCH -n1\n#SBATCH hetjob\n")


def test_a_plugin_option_cannot_stand_for_one_of_slurms():
    grammar = Grammar("srun", ["--prolog=", "--task-pro=", "--gpumps"])
    assert grammar.parse(["--gpumps"]) == ({"gpumps": None}, [])
    for word in ("--prolog=x", "--task-pro=x"):
        with pytest.raises(SlurmError, match="not allowed"):
            grammar.parse([word])


def test_a_later_source_replaces_an_options_alternatives():
    assert merged({"mem": "1G", "time": "5"}, {"mem-per-cpu": "2G"}) == {"time": "5", "mem-per-cpu": "2G"}


@pytest.mark.parametrize(("indexes", "count"), [(None, 1), ("0-15%4", 16), ("1,3,5-7", 5), ("0-15:4", 4)])
def test_array_size(indexes, count):
    assert array_size(indexes) == count


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"gres": "gpu"}, 2),
        ({"gres": "gpu:a100:4,tmp:9"}, 8),
        ({"gpus": "mi250:3"}, 3),
        ({"gpus-per-task": "2", "ntasks-per-node": "4"}, 16),
        ({"ntasks": "7", "ntasks-per-gpu": "2"}, 4),
    ],
)
def test_gpus_on_two_nodes(options, count):
    assert gpu_count(options, 2) == count


@pytest.mark.parametrize(
    ("pattern", "name"), [("%x-%4j.%%", "run-0012.%"), ("%A_%a", "10_2"), ("%q", "%q"), ("a\\%j", "a%j")]
)
def test_log_names(pattern, name):
    job = {"JOB_ID": "12", "JOB_NAME": "run", "ARRAY_JOB_ID": "10", "ARRAY_TASK_ID": "2"}
    assert expand_name(pattern, {f"SLURM_{key}": value for key, value in job.items()}) == name
