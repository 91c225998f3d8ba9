"""Which procedure a request gets."""

from __future__ import annotations

import re

from ofa.agent.evidence import SOURCE_FILE
from ofa.agent.guided import commands, wording
from ofa.agent.guided.computing import compute
from ofa.agent.guided.editing import Trial, change_file, create_file, editable_files, replace_text
from ofa.agent.guided.running import report, run_command, run_program
from ofa.agent.guided.turn import GiveUpError, Steps, Turn, clipped, fenced
from ofa.agent.prompt.intent import IDENTIFIER, Goal, asks_for_slurm_state
from ofa.agent.workspace.excerpts import DATA_FILE

_MAX_REPLACED_FILES = 20
_ABOUT_FILES = (
    r"(?:move|copy|rename|delete|remove|clean up|archive|compress|create|make)\b(?:[^.]|\.\w)*?"
    r"(?:\b(?:files|folders?|director(?:y|ies)|executable|backup|tarball)\b|\*\.)"
)
_NOT_AN_EDIT = (
    r"executable\b|chmod|permissions?|read.only|sym(?:bolic )?link|back up|(?:un)?(?:zip|tar|compress)\b|unpack"
)
_NEEDS_COMPUTING = (
    r"how (?:many|often)|count|number of|mean|average|median|sum\b|in total|total (?:of|number|time)|max|min(?:imum|\b)"
    r"|most|least|(?!test|rest|latest)\w{3,}est\b|fraction|percent|standard deviation|unique|distinct"
)
_TRANSFORMS = r"sort|filter|extract|convert|only|just|columns?|rows?|lines|list|merge|combine|concat"


def carry_out(turn: Turn) -> Steps[str]:
    """Return the last words of the reply."""
    briefing, intent = turn.briefing, turn.evidence.intent
    output = wording.output_file(turn.message, briefing.missing_files)
    if not briefing.named_files and (missing := wording.missing_input(turn.message, briefing.missing_files, output)):
        raise GiveUpError(f"There is no {missing} here, so I did nothing.")
    if intent.goal is Goal.INSPECT:
        return (yield from _look_up(turn))
    has_script = any(commands.is_job_script(turn.text_of(name) or "") for name in briefing.whole_files)
    if not output and intent.wants_job and not has_script and turn.says(r"(?:write|create|make) [^.]*script"):
        output = "job.sh" if "job.sh" not in briefing.listing else ""
    is_redirected = intent.wants_run and bool(DATA_FILE.search(output))
    said = [(yield from _change(turn, output))] if (intent.goal is Goal.CHANGE or output) and not is_redirected else []
    if intent.wants_run and (intent.wants_job or not said or " prints:" not in said[0]):
        trial = yield from run_program(turn, output * (not is_redirected), output * is_redirected)
        if not trial.ok and intent.goal is Goal.CHANGE and editable_files(turn):
            said.append((yield from change_file(turn, trial)))
            trial = yield from run_program(turn, output)
        said.append((yield from report(turn, trial)))
    return "\n".join(filter(None, said))


def _change(turn: Turn, output: str) -> Steps[str]:
    briefing, data = turn.briefing, _data_files(turn)
    if replace := wording.substitution(turn.message):
        names = [
            name
            for name in briefing.named_files or briefing.listing
            if not DATA_FILE.search(name) or briefing.named_files
        ]
        holders = [name for name in names if (text := turn.text_of(name)) and replace(text) != text]
        if 0 < len(holders) <= _MAX_REPLACED_FILES and all(replace(name) == name for name in briefing.listing):
            return (yield from replace_text(turn, holders, replace))
    moves = [
        name for name in briefing.named_files if turn.says(rf"(?:move|copy|rename|delete|remove) `?{re.escape(name)}")
    ]
    programs = [name for name in briefing.named_files if SOURCE_FILE.search(name)]
    is_written, is_fault = SOURCE_FILE.search(output) or turn.says("add|so that"), wording.reports_a_fault(turn.message)
    is_about_files = moves or (turn.says(_ABOUT_FILES) and not programs and not SOURCE_FILE.search(output))
    editable = editable_files(turn)
    is_about_files = is_about_files or (turn.says(_NOT_AN_EDIT) and not is_written and not is_fault)
    if output and not is_about_files:
        is_data = DATA_FILE.search(output) or (data and output.endswith(".json"))
        if not (is_data and briefing.listing and turn.says(f"{_NEEDS_COMPUTING}|{_TRANSFORMS}")):
            return (yield from create_file(turn, output))
        if len(data) == 1:
            return (yield from compute(turn, data[0], output))
        is_about_files = not (programs and editable)
    large_data = set(briefing.partial_files) & set(data)
    if not is_about_files and set(editable) - large_data:
        return (yield from change_file(turn))
    trial = yield from run_command(turn, must_change=True)
    return f"I ran `{trial.command}`.\n{trial.as_text()}".strip()


def _look_up(turn: Turn) -> Steps[str]:
    briefing, data = turn.briefing, _data_files(turn)
    is_about_files = turn.says(
        r"(?:how many|number of|largest|biggest|newest|oldest|list) (?:\S+ )?(?:files?|folders)\b"
        r"|how (?:big|large)|how many lines (?:does|do|are in)"
    )
    if asks_for_slurm_state(turn.message) and not briefing.named_files:
        command = "sinfo" if turn.says("partitions|nodes|gpus") else "squeue --me"
        return (yield from report(turn, Trial(*(yield from turn.run(command)), command)))
    if (identifier := IDENTIFIER.search(turn.message)) and turn.says(r"where|wh(?:ich|at) (?:\w+ )?files?"):
        found = yield from turn.call("grep", pattern=identifier[0])
        yield from turn.answer([fenced(clipped(found.for_model), f"The lines that hold {identifier[0]}")])
        return ""
    names_a_program = any(map(SOURCE_FILE.search, briefing.named_files))
    if turn.can_run and names_a_program and turn.says(r"what (?:does \S+ (?:print|output)|is the output of)"):
        return (yield from report(turn, (yield from run_program(turn))))
    needs_computing = turn.can_run and turn.says(_NEEDS_COMPUTING) and not turn.says("why|default")
    if needs_computing and len(data) == 1 and not is_about_files:
        return (yield from compute(turn, data[0]))
    if turn.can_run and (is_about_files or (needs_computing and data) or not briefing.is_about_files):
        return (yield from report(turn, (yield from run_command(turn, "Change no file."))))
    yield from turn.answer([briefing.text])
    return ""


def _data_files(turn: Turn) -> list[str]:
    briefing = turn.briefing
    names = briefing.named_files or (*briefing.whole_files, *briefing.partial_files) or turn.earlier_files
    return [
        name for name in names if DATA_FILE.search(name) or (name.endswith(".json") and name in briefing.partial_files)
    ]
