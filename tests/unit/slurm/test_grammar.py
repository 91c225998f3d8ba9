import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ofa.common.errors import SlurmError
from ofa.slurm.grammar import Grammar, array_size, max_nodes, merge_options, node_list
from ofa.slurm.options import OPTIONS, REFUSALS

SBATCH = Grammar("sbatch")
NAMES = sorted({option.name for options in OPTIONS.values() for option in options} | set(REFUSALS))
values = st.sampled_from(["1", "4G", "a", "/etc/x", "-x", "--", "", "a\nb", "1:00"]) | st.text(max_size=6)
long_options = st.sampled_from(NAMES).map("--{}".format)
arguments = st.one_of(
    long_options,
    long_options.map(lambda name: name[:6]),
    st.builds("{}={}".format, long_options, values),
    st.from_regex(r"-[a-zA-Z]{1,3}[0-9/]?", fullmatch=True),
    values,
)


@pytest.mark.parametrize("command", OPTIONS)
@given(st.lists(arguments, max_size=3))
def test_any_arguments_give_a_refusal_or_a_command_line_that_reads_one_way(command, typed):
    grammar = Grammar(command)
    try:
        options, _ = grammar.parse(typed)
    except SlurmError:
        return
    line = grammar.command_line(options)
    assert all(re.fullmatch(r"--[\w-]+(=[^\x00]*)?|-[a-z][\w.+-]*", argument) for argument in line)
    assert not {argument[2:].partition("=")[0] for argument in line} & (
        grammar.refusals.keys() - grammar.options.keys()
    )
    forwarded = {name: value for name, value in options.items() if not grammar.options[name].handled_by_ofa}
    assert grammar.parse(line) == (forwarded, [])


@given(st.lists(st.lists(arguments, max_size=3).map(lambda line: "#SBATCH " + " ".join(line)) | st.text(), max_size=4))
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


def test_a_plugin_option_cannot_stand_for_one_of_slurms():
    grammar = Grammar("srun", ["--prolog=", "--task-pro=", "--gpumps"])
    assert grammar.parse(["--gpumps"]) == ({"gpumps": None}, [])
    for argument in ("--prolog=x", "--task-pro=x"):
        with pytest.raises(SlurmError, match="not allowed"):
            grammar.parse([argument])


def test_a_later_source_replaces_an_options_alternatives():
    assert merge_options({"mem": "1G", "time": "5"}, {"mem-per-cpu": "2G"}) == {"time": "5", "mem-per-cpu": "2G"}


@pytest.mark.parametrize(("indexes", "count"), [(None, 1), ("0-15%4", 16), ("1,3,5-7", 5), ("0-15:4", 4)])
def test_array_size(indexes, count):
    assert array_size(indexes) == count


@pytest.mark.parametrize(
    ("typed", "options", "operands"),
    [
        ("-N2 -t 5 job.sh", {"nodes": "2", "time": "5"}, ["job.sh"]),
        ("-vOn4", {"verbose": None, "overcommit": None, "ntasks": "4"}, []),
        ("--parti gpu --tasks-per-node=2", {"partition": "gpu", "ntasks-per-node": "2"}, []),
        ("--exclusive job.sh", {"exclusive": None}, ["job.sh"]),
        ("job.sh --prolog=x", {}, ["job.sh", "--prolog=x"]),
        ("-- --prolog=x", {}, ["--prolog=x"]),
    ],
)
def test_a_command_line_is_read_as_slurm_reads_it(typed, options, operands):
    assert SBATCH.parse(typed.split()) == (options, operands)


@pytest.mark.parametrize(
    ("typed", "reason"),
    [
        ("--nodelist=/etc/hosts", "without /"),
        ("--job-name=a\nb", "one line"),
        ("--nodes=2x", "MIN-MAX"),
        ("--task-pro", "not allowed"),
        ("--from-a-later-slurm", "not available"),
        ("-Z", "not available"),
        ("--hold=1", "takes no value"),
        ("--time", "needs a value"),
    ],
)
def test_a_bad_option_or_value_is_refused(typed, reason):
    with pytest.raises(SlurmError, match=reason):
        SBATCH.parse([typed])


def test_slurm_is_given_no_path_and_no_command():
    options, _ = SBATCH.parse(
        ["-o", "/a", "-e", "/b", "-i", "/c", "-D", "/d", "--wrap=e", "--export=F=1", "--mail-user=g", "-n2"]
    )
    assert SBATCH.command_line(options) == ["--ntasks=2"]


def test_directives_end_at_the_first_command():
    script = "#!/bin/sh\n\n# text\n#SBATCH -J 'a #b' -n2 # --prolog=x\n #SBATCH -n3\ntrue\n#SBATCH -n4\n"
    assert SBATCH.directives(script) == {"job-name": "a #b", "ntasks": "2"}


def test_variables_are_checked_like_options():
    variables = {"SBATCH_TIMELIMIT": "5", "SBATCH_REQUEUE": "yes", "SBATCH_WAIT": "0", "SBATCH_CONTAINER": "/x"}
    assert SBATCH.variables(variables) == {"time": "5", "requeue": None}
    with pytest.raises(SlurmError, match="SBATCH_PARTITION is set"):
        SBATCH.variables({"SBATCH_PARTITION": "/x"})


@pytest.mark.parametrize(
    "typed",
    [
        "--ntasks-per-node=1 --kill-on-bad-exit --mpi=none --external-launcher --nodes=1 --nodelist={} --ntasks=1",
        "--ntasks-per-node=1 --no-kill --kill-on-bad-exit=0 --mpi=none --cpu-bind=none --external-launcher --ntasks=2",
        "--ntasks-per-node=1 --kill-on-bad-exit --cpu_bind=none --export=ALL --ntasks=2",
        "--nodelist {}, -N 2 -n 2 --input none --external-launcher",
        "-N 2 -n 2 --ntasks-per-node 1 --nodelist {} --input none --overlap --external-launcher",
    ],
)
def test_srun_takes_what_mpirun_passes_on_5000_nodes(typed):
    nodes = ",".join(f"compute-{number:04}" for number in range(5000))
    options, operands = Grammar("srun").parse([*typed.format(nodes).split(), "daemon", "--proxy-id", "-1"])
    assert operands == ["daemon", "--proxy-id", "-1"]
    assert ("external-launcher" in options) == ("--external-launcher" in typed)


def test_srun_takes_the_variables_that_mpirun_sets():
    variables = {"SLURM_EXTERNAL_LAUNCHER": "1", "SLURM_CPU_BIND": "none", "SLURM_OVERLAP": "1"}
    assert Grammar("srun").variables(variables) == {"external-launcher": None, "cpu-bind": "none", "overlap": None}


@pytest.mark.parametrize("command", OPTIONS)
def test_an_older_slurm_cannot_take_an_option_for_a_refused_one(command):
    grammar = Grammar(command)
    forwarded = [name for name, option in grammar.options.items() if not option.handled_by_ofa and len(name) > 1]
    withheld = grammar.options.keys() - set(forwarded) | grammar.refusals.keys() - grammar.options.keys()
    assert [(name, other) for name in forwarded for other in withheld if other.startswith(name)] == []


def test_a_query_keeps_each_use_of_an_option_in_order():
    grammar = Grammar("sacct")
    settings, _ = grammar.parse_in_order(["-j1", "-bj", "2", "--fields=a", "-j", "1"])
    assert grammar.arguments(settings) == ["--jobs=1", "--brief", "--jobs=2", "--format=a", "--jobs=1"]


def test_a_jobs_cumulative_options_add_up_across_sources():
    script = "#!/bin/sh\n#SBATCH --mail-type=BEGIN -t1\n#SBATCH --mail-type=END -v\n"
    options = merge_options(SBATCH.directives(script), SBATCH.parse(["-vv", "-t2"])[0])
    assert SBATCH.command_line(options) == ["--mail-type=BEGIN", "--mail-type=END", *["--verbose"] * 3, "--time=2"]


@pytest.mark.parametrize(("nodes", "most"), [("2", 2), ("2-8", 8), ("9,1,4", 9), ("1-15:4", 15)])
def test_the_most_nodes_count(nodes, most):
    assert max_nodes(SBATCH.parse(["-N", nodes])[0]) == most


@pytest.mark.parametrize(
    ("typed", "name"), [("-F hosts", "nodelist"), ("-w ./hosts", "nodelist"), ("--exclude=/hosts", "exclude")]
)
def test_a_file_of_nodes_is_read_by_the_caller(typed, name):
    grammar = Grammar("sbatch", read_file=lambda path: "# all\na*2 # twice\nb[1,3],c\n")
    assert grammar.parse(typed.split()) == ({name: "a,a,b[1,3],c"}, [])
    with pytest.raises(SlurmError, match="without /"):
        Grammar("sbatch", read_file=lambda path: "/etc/hosts").parse(typed.split())


@given(st.text("ab1*,# \n[]-"))
def test_any_file_of_nodes_gives_one_list_or_a_refusal(text):
    try:
        assert not re.search(r"[\s#]", node_list(text))
    except SlurmError as error:
        assert "too long" in str(error)
