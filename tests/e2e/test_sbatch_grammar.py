"""Comparing ofa's parsing of a request with sbatch's: both submit it held, and the two jobs are read back."""

import contextlib
import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.site import User

from ofa.common.errors import SlurmError
from ofa.slurm.grammar import Grammar, merge_options
from ofa.slurm.options import VARIABLES

GRAMMAR = Grammar("sbatch")
LABELS = st.text("ab-=#'\"\\ :%$", min_size=1, max_size=8).filter(str.strip)
VALUES = {
    "job-name": LABELS,
    "comment": LABELS,
    **{
        name: st.sampled_from(values)
        for name, values in {
            "time": ["5", "1:30", "0:20:00", "0-0:7"],
            "partition": ["main", "debug", "debug,main"],
            "nodes": ["1", "2", "1-2"],
            "ntasks": ["2", "4"],
            "cpus-per-task": ["1", "2"],
            "mem": ["100", "1G", "300m"],
            "mem-per-cpu": ["100", "1g"],
            "nice": [None, "5"],
            "exclusive": [None, "user"],
            "array": ["1-2", "0-6:3%1"],
            "account": ["research"],
            "exclude": ["node2"],
            "gres": ["gpu:1"],
            "signal": ["USR1@30", "B:TERM"],
            **{flag: [None] for flag in ("requeue", "no-requeue", "contiguous", "overcommit", "no-kill")},
        }.items()
    },
}
VARIABLE_OF = {name: variable for variable, name in VARIABLES["sbatch"].items()}
VOLATILE = re.compile(r"\b((Array)?JobId|\w*(Submit|Eligible|Accrue)Time|LastSchedEval|AllocNode:Sid|Std\w+)=\S+")


@st.composite
def settings_of(draw):
    name = draw(st.sampled_from(list(VALUES)))
    return name, draw(VALUES[name])


@st.composite
def option_arguments(draw):
    name, value = draw(settings_of())
    option = GRAMMAR.options[name]
    long = f"--{draw(st.sampled_from([name, name[:-1], name[:5]]))}"
    short = f"-{draw(st.sampled_from(['', 'H', 'HO']))}{option.short}"
    if value is None:
        return [draw(st.sampled_from([long, short] if option.short else [long]))]
    forms = [[f"{long}={value}"], [long, value], *([[short + value], [short, value]] if option.short else [])]
    return draw(st.sampled_from(forms))


@st.composite
def directive(draw):
    quote = draw(st.sampled_from([shlex.quote, str, '"{}"'.format, lambda word: re.sub(r"(\W)", r"\\\1", word)]))
    argv = [quote(word) for argv in draw(st.lists(option_arguments(), min_size=1, max_size=2)) for word in argv]
    start = draw(
        st.sampled_from(["#SBATCH "] * 5 + ["#SBATCH\t", "#SBATCH", " #SBATCH ", "##SBATCH ", "true\n#SBATCH "])
    )
    return start + " ".join(argv) + draw(st.sampled_from(["", "", " # why", "#why", "  "]))


@pytest.fixture(scope="module")
def user(site):
    with contextlib.closing(User(site)) as user:
        yield user


def read_back(user, argv, script, variables):
    submit = shlex.join(["sbatch", "--parsable", "--hold", *argv])
    result = user.run(f"job=$({submit}) && scontrol show job $job && scancel $job", input=script, **variables)
    return None if result.status else VOLATILE.sub("", result.stdout)


def test_an_accepted_request_means_the_same_to_ofa_and_to_sbatch(site, user):
    compared = []

    @settings(max_examples=400)
    @given(
        st.lists(option_arguments(), max_size=2), st.lists(directive(), max_size=3), st.lists(settings_of(), max_size=2)
    )
    def compare(typed, lines, exported):
        argv = [word for group in typed for word in group]
        script = "\n".join(["#!/bin/sh", *lines, "true\n"])
        # Slurm 22.05 ends a word at an escaped space. ofa reads it as later versions do.
        if site.slurm_version < (23, 0) and "\\ " in script:
            return
        variables = {VARIABLE_OF[name]: value or "1" for name, value in exported if name in VARIABLE_OF}
        try:
            options, operands = GRAMMAR.parse(argv)
            options = merge_options(GRAMMAR.directives(script), GRAMMAR.variables(variables), options)
        except SlurmError:
            return
        if not operands and (theirs := read_back(user, argv, script, variables)):
            assert read_back(user, GRAMMAR.command_line(options), "#!/bin/sh\n", {}) == theirs
            compared.append(options)

    compare()
    assert len(compared) > 100 and {name for options in compared for name in options} >= set(VALUES)
