"""Choosing and running the procedure that fits a request."""

from __future__ import annotations

import re

from ofa.agent.evidence import SOURCE_FILE
from ofa.agent.guided import default_commands, request_parsing
from ofa.agent.guided.data_analysis import compute_from_data
from ofa.agent.guided.editing import RunResult, change_file, create_file, editable_files, replace_text
from ofa.agent.guided.running import describe_result, run_generated_command, run_program
from ofa.agent.guided.turn import GiveUpError, Steps, Turn, fenced, truncate_middle
from ofa.agent.prompt.intent import IDENTIFIER, Goal, asks_for_slurm_state
from ofa.agent.workspace.excerpts import DATA_FILE

_MAX_REPLACED_FILES = 20
_FILE_MANAGEMENT_WORDS = (
    r"(?:move|copy|rename|delete|remove|clean up|archive|compress|create|make)\b(?:[^.]|\.\w)*?"
    r"(?:\b(?:files|folders?|director(?:y|ies)|executable|backup|tarball)\b|\*\.)"
)
_NON_EDIT_WORDS = (
    r"executable\b|chmod|permissions?|read.only|sym(?:bolic )?link|back up|(?:un)?(?:zip|tar|compress)\b|unpack"
)
_COMPUTATION_WORDS = (
    r"how (?:many|often)|count|number of|mean|average|median|sum\b|in total|total (?:of|number|time)|max|min(?:imum|\b)"
    r"|most|least|(?!test|rest|latest)\w{3,}est\b|fraction|percent|standard deviation|unique|distinct"
)
_TRANSFORM_WORDS = r"sort|filter|extract|convert|only|just|columns?|rows?|lines|list|merge|combine|concat"


def run_procedure(turn: Turn) -> Steps[str]:
    """Carry out the request, and return the text that ends the reply."""
    briefing, intent = turn.briefing, turn.evidence.intent
    output = request_parsing.output_file(turn.message, briefing.missing_files)
    if not briefing.named_files and (
        missing := request_parsing.missing_input(turn.message, briefing.missing_files, output)
    ):
        raise GiveUpError(f"There is no {missing} here, so I did nothing.")
    if intent.goal is Goal.INSPECT:
        return (yield from _answer_from_project(turn))
    has_script = any(default_commands.is_job_script(turn.read_text(name) or "") for name in briefing.whole_files)
    if not output and intent.wants_job and not has_script and turn.mentions(r"(?:write|create|make) [^.]*script"):
        output = "job.sh" if "job.sh" not in briefing.listing else ""
    is_redirected = intent.wants_run and bool(DATA_FILE.search(output))
    reply_parts = (
        [(yield from _make_change(turn, output))]
        if (intent.goal is Goal.CHANGE or output) and not is_redirected
        else []
    )
    if intent.wants_run and (intent.wants_job or not reply_parts or " prints:" not in reply_parts[0]):
        created, log = ("", output) if is_redirected else (output, "")
        result = yield from run_program(turn, created, log)
        if not result.ok and intent.goal is Goal.CHANGE and editable_files(turn):
            reply_parts.append((yield from change_file(turn, result)))
            result = yield from run_program(turn, created=output)
        reply_parts.append((yield from describe_result(turn, result)))
    return "\n".join(filter(None, reply_parts))


def _make_change(turn: Turn, output: str) -> Steps[str]:
    briefing, data_files = turn.briefing, _data_files(turn)
    if replace := request_parsing.parse_substitution(turn.message):
        names = [
            name
            for name in briefing.named_files or briefing.listing
            if not DATA_FILE.search(name) or briefing.named_files
        ]
        matching_files = [name for name in names if (text := turn.read_text(name)) and replace(text) != text]
        if 0 < len(matching_files) <= _MAX_REPLACED_FILES and all(replace(name) == name for name in briefing.listing):
            return (yield from replace_text(turn, matching_files, replace))
    moves = [
        name
        for name in briefing.named_files
        if turn.mentions(rf"(?:move|copy|rename|delete|remove) `?{re.escape(name)}")
    ]
    programs = [name for name in briefing.named_files if SOURCE_FILE.search(name)]
    is_written, is_bug_report = (
        SOURCE_FILE.search(output) or turn.mentions("add|so that"),
        request_parsing.reports_bug(turn.message),
    )
    is_file_management = moves or (
        turn.mentions(_FILE_MANAGEMENT_WORDS) and not programs and not SOURCE_FILE.search(output)
    )
    editable = editable_files(turn)
    is_file_management = is_file_management or (turn.mentions(_NON_EDIT_WORDS) and not is_written and not is_bug_report)
    if output and not is_file_management:
        is_data = DATA_FILE.search(output) or (data_files and output.endswith(".json"))
        if not (is_data and briefing.listing and turn.mentions(f"{_COMPUTATION_WORDS}|{_TRANSFORM_WORDS}")):
            return (yield from create_file(turn, output))
        if len(data_files) == 1:
            return (yield from compute_from_data(turn, data_files[0], output))
        is_file_management = not (programs and editable)
    large_data = set(briefing.partial_files) & set(data_files)
    if not is_file_management and set(editable) - large_data:
        return (yield from change_file(turn))
    result = yield from run_generated_command(turn, must_change=True)
    return f"I ran `{result.command}`.\n{result.as_text()}".strip()


def _answer_from_project(turn: Turn) -> Steps[str]:
    briefing, data_files = turn.briefing, _data_files(turn)
    is_about_files = turn.mentions(
        r"(?:how many|number of|largest|biggest|newest|oldest|list) (?:\S+ )?(?:files?|folders)\b"
        r"|how (?:big|large)|how many lines (?:does|do|are in)"
    )
    if asks_for_slurm_state(turn.message) and not briefing.named_files:
        command = "sinfo" if turn.mentions("partitions|nodes|gpus") else "squeue --me"
        return (yield from describe_result(turn, RunResult(*(yield from turn.run_shell(command)), command)))
    if (identifier := IDENTIFIER.search(turn.message)) and turn.mentions(r"where|wh(?:ich|at) (?:\w+ )?files?"):
        found = yield from turn.call_tool("grep", pattern=identifier[0])
        yield from turn.answer([fenced(truncate_middle(found.for_model), f"The lines that hold {identifier[0]}")])
        return ""
    names_a_program = any(map(SOURCE_FILE.search, briefing.named_files))
    if turn.can_run and names_a_program and turn.mentions(r"what (?:does \S+ (?:print|output)|is the output of)"):
        return (yield from describe_result(turn, (yield from run_program(turn))))
    needs_computing = turn.can_run and turn.mentions(_COMPUTATION_WORDS) and not turn.mentions("why|default")
    if needs_computing and len(data_files) == 1 and not is_about_files:
        return (yield from compute_from_data(turn, data_files[0]))
    if turn.can_run and (is_about_files or (needs_computing and data_files) or not briefing.is_about_files):
        return (yield from describe_result(turn, (yield from run_generated_command(turn, "Change no file."))))
    yield from turn.answer([briefing.text])
    return ""


def _data_files(turn: Turn) -> list[str]:
    briefing = turn.briefing
    names = briefing.named_files or (*briefing.whole_files, *briefing.partial_files) or turn.earlier_files
    return [
        name for name in names if DATA_FILE.search(name) or (name.endswith(".json") and name in briefing.partial_files)
    ]
