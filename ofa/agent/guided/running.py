"""Running a program or a shell command, and seeing a job through to its end."""

from __future__ import annotations

import re
import shlex

from ofa.agent.evidence import SOURCE_FILE, Shortfall
from ofa.agent.guided import commands
from ofa.agent.guided.editing import Trial
from ofa.agent.guided.turn import GiveUpError, Steps, Turn, clipped, fenced
from ofa.agent.prompt.intent import FILE_NAME, Goal

_ATTEMPTS = 3
_WAIT_MINUTES, _DEFAULT_MINUTES = 1440, 10
_QUOTED_LINES = 12
_MINUTES = re.compile(r"\b(\d+|one|two|five|ten)[ -]minutes?\b", re.IGNORECASE)
_NUMBERS = {"one": 1, "two": 2, "five": 5, "ten": 10}
# With any of these, the plain command is not what was asked for.
_OPTIONS = (
    r"\b(?:array|partition|account|gpus?|cpus?|cores?|nodes?|tasks?|threads?|memory|depend|after|hours?|arguments?"
    r"|two jobs|both|each|cancel|named?|redirect|save|hold)\b|(?<!\S)--?\w"
)


def run_program(turn: Turn, created: str = "", log: str = "") -> Steps[Trial]:
    """Run or submit what the request names, and wait for a job whose result is wanted."""
    intent, briefing = turn.evidence.intent, turn.briefing
    names = [*filter(None, [created]), *briefing.named_files, *briefing.whole_files, *turn.earlier_files]
    files = {name: turn.text_of(name) or "" for name in names}
    scripts = [name for name, text in files.items() if commands.is_job_script(text) or name.endswith(".sbatch")]
    wording = FILE_NAME.sub("", turn.message)
    if intent.goal is Goal.CHANGE:  # the rest describes the change
        wording = re.split(r"\b(?:(?:re)?submit|run|queue)\b", wording, flags=re.IGNORECASE)[-1]
    is_job = intent.wants_job or (bool(scripts) and scripts[0] == names[0])
    minutes = _MINUTES.search(wording)
    limit = (_NUMBERS.get(minutes[1].lower()) or int(minutes[1])) if minutes else _DEFAULT_MINUTES
    if is_job and scripts:
        evident = commands.submission(scripts[0]) * (not log or log in files[scripts[0]])
    else:
        build, start = ("", typed) if (typed := commands.quoted(turn.message)) else commands.run(files)
        if start and is_job:
            start = commands.wrapped(start, limit, log)
        elif start and log and log not in start:
            start += f" >{shlex.quote(log)}"
        evident = " && ".join(filter(None, [build, start]))
    is_plain = (
        not re.search(_OPTIONS, wording, re.IGNORECASE) and sum(name in briefing.named_files for name in scripts) < 2
    )
    is_plain &= (
        len([name for name in briefing.named_files if SOURCE_FILE.search(name) and name not in scripts]) < 2 or is_job
    )
    if evident and is_plain:
        trial = Trial(*(yield from turn.run(evident)), evident)
    else:
        hint = f"The plain command would be `{evident}`. " * bool(evident)
        trial = yield from run_command(turn, hint + "This is a Slurm cluster: submit with sbatch." * is_job)
    if not (trial.ok and turn.evidence.shortfall() is Shortfall.JOB_NOT_FINISHED):
        return trial
    story = (yield from turn.call("jobs", id=list(turn.evidence.jobs)[-1], wait_minutes=_WAIT_MINUTES)).for_model
    lines = re.findall(r"^  \| (.*)", story, re.MULTILINE)
    return Trial(turn.evidence.shortfall() is None, "\n".join([story.partition("\n")[0], *lines]))


def run_command(turn: Turn, hint: str = "", must_change: bool = False) -> Steps[Trial]:
    """The model writes the command."""
    asked = "Reply with a short bash command that does this in the current folder, in one code block."
    trial, tried = Trial(False, "The model wrote no command."), {""}
    for attempt in range(_ATTEMPTS):
        failure = f"{fenced(trial.command, 'This did not work')}\n{fenced(clipped(trial.output))}" * bool(trial.command)
        reply = yield from turn.ask_for_code(
            [turn.briefing.text, failure, turn.request, f"{hint} {asked}".strip()], attempt
        )
        command = re.sub(r"(?m)^\$ |\A#!.*\n(?!#SBATCH)", "", reply).strip()
        if command.startswith("#!"):  # a whole job script
            command = f"sbatch <<'END OF SCRIPT'\n{command}\nEND OF SCRIPT"
        if command not in tried:
            tried.add(command)
            changed_before = len(turn.evidence.changed)
            trial = Trial(*(yield from turn.run(command)), command)
            has_changed = len(turn.evidence.changed) > changed_before
            if trial.ok and (has_changed or not must_change):
                return trial
            if has_changed or turn.evidence.jobs:  # another try would start from a state that the model has not seen
                break
    raise GiveUpError(f"I found no command that does this. {trial.as_text()}")


def report(turn: Turn, trial: Trial) -> Steps[str]:
    """Short output is quoted, since a small model garbles numbers."""
    if not trial.command:
        headline, _, lines = trial.output.partition("\n")
        return f"{headline}\n{fenced(lines, 'Its output')}" if lines else f"{headline} It printed nothing."
    if trial.ok and trial.output.count("\n") >= _QUOTED_LINES and turn.says("tell|what|which|how|report"):
        yield from turn.answer([trial.as_text()])
        return ""
    return trial.as_text() or f"I ran `{trial.command}`, which printed nothing."
