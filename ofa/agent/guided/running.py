"""Running a program or a shell command, and seeing a job through to its end."""

from __future__ import annotations

import re
import shlex

from ofa.agent.evidence import SOURCE_FILE, Shortfall
from ofa.agent.guided import default_commands
from ofa.agent.guided.editing import RunResult
from ofa.agent.guided.turn import GiveUpError, Steps, Turn, fenced, truncate_middle
from ofa.agent.prompt.intent import FILE_NAME, Goal

_MAX_ATTEMPTS = 3
_WAIT_MINUTES, _DEFAULT_MINUTES = 1440, 10
_MAX_QUOTED_LINES = 12
_MINUTES = re.compile(r"\b(\d+|one|two|five|ten)[ -]minutes?\b", re.IGNORECASE)
_NUMBERS = {"one": 1, "two": 2, "five": 5, "ten": 10}
# A request with any of these words needs more than the default command.
_OPTION_WORDS = (
    r"\b(?:array|partition|account|gpus?|cpus?|cores?|nodes?|tasks?|threads?|memory|depend|after|hours?|arguments?"
    r"|two jobs|both|each|cancel|named?|redirect|save|hold)\b|(?<!\S)--?\w"
)


def run_program(turn: Turn, created: str = "", log: str = "") -> Steps[RunResult]:
    """Run or submit what the request names, and wait for a job whose result is wanted."""
    intent, briefing = turn.evidence.intent, turn.briefing
    names = [*filter(None, [created]), *briefing.named_files, *briefing.whole_files, *turn.earlier_files]
    files = {name: turn.read_text(name) or "" for name in names}
    scripts = [name for name, text in files.items() if default_commands.is_job_script(text) or name.endswith(".sbatch")]
    run_request = FILE_NAME.sub("", turn.message)
    if intent.goal is Goal.CHANGE:  # the words before "run" or "submit" describe the change
        run_request = re.split(r"\b(?:(?:re)?submit|run|queue)\b", run_request, flags=re.IGNORECASE)[-1]
    is_job = intent.wants_job or (bool(scripts) and scripts[0] == names[0])
    minutes = _MINUTES.search(run_request)
    limit = (_NUMBERS.get(minutes[1].lower()) or int(minutes[1])) if minutes else _DEFAULT_MINUTES
    if is_job and scripts:
        default = default_commands.submit_command(scripts[0]) if not log or log in files[scripts[0]] else ""
    else:
        build, start = (
            ("", typed)
            if (typed := default_commands.quoted_command(turn.message))
            else default_commands.build_and_run_commands(files)
        )
        if start and is_job:
            start = default_commands.wrap_in_job(start, limit, log)
        elif start and log and log not in start:
            start += f" >{shlex.quote(log)}"
        default = " && ".join(filter(None, [build, start]))
    is_plain = (
        not re.search(_OPTION_WORDS, run_request, re.IGNORECASE)
        and sum(name in briefing.named_files for name in scripts) < 2
    )
    is_plain &= (
        len([name for name in briefing.named_files if SOURCE_FILE.search(name) and name not in scripts]) < 2 or is_job
    )
    if default and is_plain:
        result = RunResult(*(yield from turn.run_shell(default)), default)
    else:
        hint = f"The plain command would be `{default}`. " if default else ""
        hint += "This is a Slurm cluster: submit with sbatch." if is_job else ""
        result = yield from run_generated_command(turn, hint)
    if not (result.ok and turn.evidence.shortfall() is Shortfall.JOB_NOT_FINISHED):
        return result
    job_report = (
        yield from turn.call_tool("jobs", id=list(turn.evidence.jobs)[-1], wait_minutes=_WAIT_MINUTES)
    ).for_model
    lines = re.findall(r"^  \| (.*)", job_report, re.MULTILINE)
    return RunResult(turn.evidence.shortfall() is None, "\n".join([job_report.partition("\n")[0], *lines]))


def run_generated_command(turn: Turn, hint: str = "", must_change: bool = False) -> Steps[RunResult]:
    """Have the model write a shell command for the request, and run it. Try again if it fails."""
    instruction = "Reply with a short bash command that does this in the current folder, in one code block."
    result, tried = RunResult(False, "The model wrote no command."), {""}
    for attempt in range(_MAX_ATTEMPTS):
        failure = ""
        if result.command:
            failure = f"{fenced(result.command, 'This did not work')}\n{fenced(truncate_middle(result.output))}"
        reply = yield from turn.ask_for_code(
            [turn.briefing.text, failure, turn.request_text, f"{hint} {instruction}".strip()], attempt
        )
        command = re.sub(r"(?m)^\$ |\A#!.*\n(?!#SBATCH)", "", reply).strip()
        if command.startswith("#!"):  # a whole job script
            command = f"sbatch <<'END OF SCRIPT'\n{command}\nEND OF SCRIPT"
        if command not in tried:
            tried.add(command)
            changed_before = len(turn.evidence.changed)
            result = RunResult(*(yield from turn.run_shell(command)), command)
            has_changed = len(turn.evidence.changed) > changed_before
            if result.ok and (has_changed or not must_change):
                return result
            if has_changed or turn.evidence.jobs:  # another try would start from a state that the model has not seen
                break
    raise GiveUpError(f"I found no command that does this. {result.as_text()}")


def describe_result(turn: Turn, result: RunResult) -> Steps[str]:
    """Return the text that reports a result. Short output is quoted, since a small model garbles numbers."""
    if not result.command:
        headline, _, lines = result.output.partition("\n")
        return f"{headline}\n{fenced(lines, 'Its output')}" if lines else f"{headline} It printed nothing."
    if result.ok and result.output.count("\n") >= _MAX_QUOTED_LINES and turn.mentions("tell|what|which|how|report"):
        yield from turn.answer([result.as_text()])
        return ""
    return result.as_text() or f"I ran `{result.command}`, which printed nothing."
