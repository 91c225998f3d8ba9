"""A task is a success only if what happened supports it."""

from pathlib import Path

import pytest

from ofa.agent.evidence import Evidence, Shortfall
from ofa.agent.prompt.intent import classify_intent
from ofa.agent.tools.base import ToolResult
from ofa.model.backend import ToolCall

EDIT = ("edit", {}, "", True, __file__)
BUILD, FAILED_BUILD = (("bash", {"command": "make"}, "", ok, None) for ok in (True, False))
LOOK = ("bash", {"command": "cat a.c | grep 'x; make'"}, "", True, None)
SUBMIT = ("bash", {"command": "sbatch job.sh"}, "Submitted batch job 7", True, None)


def ended(state):
    return ("jobs", {}, f"Job 7 (a) {state}.", True, None)


def evidence_of(message, *steps):
    changed = []
    evidence = Evidence(lambda: [changed.pop()] if changed else [], str, lambda _: False, True, int)
    evidence.start_turn(classify_intent(message, True, True))
    for tool, arguments, output, ok, path in steps:
        changed += [Path(path)] if path else []
        evidence.record(ToolCall(tool, arguments), ToolResult(output, "ended", ok))
    return evidence


@pytest.mark.parametrize(
    ("message", "steps", "shortfall"),
    [
        ("Fix a.c", [], Shortfall.NO_CHANGE),
        ("Fix a.c", [EDIT], Shortfall.CODE_NOT_RUN),
        ("Fix a.c", [EDIT, LOOK], Shortfall.CODE_NOT_RUN),
        ("Fix a.c", [BUILD, EDIT], Shortfall.CODE_NOT_RUN),
        ("Fix a.c", [EDIT, FAILED_BUILD], Shortfall.FAILED_RUN),
        ("Fix a.c", [FAILED_BUILD, EDIT, BUILD], None),
        ("Fix a.c, but don't run it", [EDIT], None),
        ("Make a.c read-only", [("bash", {"command": "chmod a-w a.c"}, "", True, __file__)], None),
        ("Fix a.c", [("bash", {"command": "sed -i s/a/b/ a.c"}, "", True, __file__)], Shortfall.CODE_NOT_RUN),
        ("Run the tests", [], Shortfall.NO_RUN),
        ("Submit job.sh", [BUILD], Shortfall.NO_JOB),
        ("Submit job.sh", [SUBMIT], None),
        ("Submit job.sh and report its output", [SUBMIT, ended("RUNNING")], Shortfall.JOB_NOT_FINISHED),
        ("Submit job.sh and report its output", [SUBMIT, ended("TIMEOUT")], Shortfall.FAILED_JOB),
        ("Submit job.sh and report its output", [SUBMIT, ended("COMPLETED")], None),
        ("Why does a.c fail?", [FAILED_BUILD], None),
    ],
)
def test_what_a_task_still_lacks(message, steps, shortfall):
    assert evidence_of(message, *steps).shortfall() is shortfall


def test_a_claim_with_no_call_behind_it_is_challenged_once_and_fails():
    evidence = evidence_of("a.c is odd")
    assert [bool(evidence.feedback("I have fixed a.c.")) for _ in range(2)] == [True, False]
    assert not evidence.is_satisfied
    assert evidence.summary(with_problem=True).problem == "the reply claims work that was not done"


def test_a_reason_for_stopping_is_not_argued_with_but_is_no_success():
    evidence = evidence_of("Fix b.c")
    assert not evidence.feedback("There is no b.c here.") and not evidence.is_satisfied


def test_the_summary_names_what_changed_ran_and_was_not_checked():
    summary = evidence_of("Fix a.c", BUILD, SUBMIT, EDIT).summary(with_problem=False)
    assert (summary.changed, [each["command"] for each in summary.ran]) == ([__file__], ["make", "sbatch job.sh"])
    assert summary.unchecked == [f"{__file__} was not run", "the end of job 7"]
