"""ofa eval."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Sequence

from ofa.config.models import choose_model
from ofa.errors import ConfigError, printable, tell
from ofa.host.evaluation.attempt import Score, fresh_attempt
from ofa.host.evaluation.retrieval import score_retrieval
from ofa.host.evaluation.suite import Task, load_tasks
from ofa.host.plan import uses_slurm
from ofa.sandbox.context import Context

_ROW = "{:24} {:6} {:>6} {:>10} {:>10} {:>8}  {}"
_SUMMED = ("steps", "prompt_tokens", "reply_tokens", "seconds")


def evaluate(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    if arguments.retrieval:
        found = score_retrieval(context, arguments)
        lines = [f"Missed: {question}" for question in found["missed"]]
        lines.append(
            f"{found['answered']} of {found['questions']} answered within {found['budget']} characters; "
            f"a query took {found['median_ms']:.1f} ms (median)."
        )
        print(json.dumps(found) if arguments.json else printable("\n".join(lines)))
        return 0
    tasks = load_tasks(arguments.suite or (), arguments.tasks)
    if arguments.list:
        print(
            printable("\n".join(f"{task.name:24} {task.mode:18} {task.prompt.splitlines()[0][:60]}" for task in tasks))
        )
        return 0
    if not uses_slurm(context) and (left_out := [task.name for task in tasks if task.slurm]):
        tasks = [task for task in tasks if not task.slurm]
        if not tasks:
            raise ConfigError("These tasks need Slurm, and there is none here. Choose others.")
        tell(f"There is no Slurm here, so these tasks are left out: {', '.join(left_out)}.")
    _score_tasks(context, tasks, arguments)
    return 0


def _score_tasks(context: Context, tasks: Sequence[Task], arguments: argparse.Namespace) -> None:
    solver = arguments.control or choose_model(arguments.model, context.settings.model, context.paths.models)
    options = [f"--model={solver}", *["--no-checks"] * arguments.no_checks, *["--local"] * arguments.local]
    scores: list[Score] = []
    if not arguments.json:
        print(_ROW.format("TASK", "RESULT", "STEPS", "TOKENS IN", "TOKENS OUT", "SECONDS", "").rstrip())
    for task in tasks:
        with fresh_attempt(context, task, arguments.minutes * 60) as attempt:
            if arguments.control:
                score = attempt.by_script(task.solution if arguments.control == "reference" else "")
            else:
                score = attempt.by_model(options)
        scores.append(score)
        row = _ROW.format(score.task, "pass" if score.ok else "FAIL", *score[2:])
        if arguments.json:
            tell(row.rstrip())
        else:
            print(printable(row.rstrip()), flush=True)
    passed = sum(score.ok for score in scores)
    totals = {name: round(sum(getattr(score, name) for score in scores), 1) for name in _SUMMED}
    if arguments.json:
        summary = {"model": solver, "checks": not arguments.no_checks, "passed": passed, **totals}
        print(json.dumps({**summary, "tasks": [score._asdict() for score in scores]}))
    else:
        about = f"{solver}, checks {'off' if arguments.no_checks else 'on'}"
        print(printable(_ROW.format("all", f"{passed}/{len(scores)}", *totals.values(), about)))
