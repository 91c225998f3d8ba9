"""ofa eval: score a model on real tasks, or retrieval on questions."""

from __future__ import annotations

import argparse
import itertools
import json
import os
from collections.abc import Sequence

from ofa.cli.parser import Parser, path, positive
from ofa.common.errors import ConfigError, printable, tell
from ofa.config.models import choose_model
from ofa.config.modes import DEFAULT_BUDGET
from ofa.host.evaluation.attempt import fresh_attempt
from ofa.host.evaluation.retrieval import score_retrieval
from ofa.host.evaluation.scores import HEADER, Score, as_json, as_row, totals_as_text
from ofa.host.evaluation.suite import LEVELS, Task, load_tasks
from ofa.host.model_daemon.plan import uses_slurm
from ofa.host.trial_project import throwaway_project
from ofa.sandbox.context import Context


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("tasks", nargs="*", metavar="TASK", help="default: all")
    add("--list", action="store_true", help="show the tasks")
    add("--model", metavar="ID", help="the model to score")
    add("--no-checks", action="store_true", help="without the modes' checks of what the model writes")
    add("--local", action="store_true", help="run the model here, without an allocation")
    add("--minutes", type=positive, default=10, metavar="N", help="for each task (default: 10)")
    add("--suite", type=path, action="append", metavar="FILE", help="tasks of your own")
    add("--level", choices=LEVELS, help="only the tasks of this level")
    add("--split", choices=("tuning", "held-out"), help="only the tasks that ofa was tuned on, or the others")
    add("--repeat", type=positive, default=1, metavar="N", help="try each task N times")
    add("--agent", metavar="COMMAND", help='score another agent: a shell command that gets the task as "$1"')
    add("--transcripts", type=path, metavar="DIR", help="save what the agent printed in each attempt")
    add("--control", choices=("reference", "nothing"), help="in place of a model: each solution, or nothing")
    add("--retrieval", type=path, metavar="FILE", help='score retrieval on lines with "question" and "evidence"')
    add("--collection", action="append", metavar="NAME", help="with --retrieval: search only this one")
    add("--budget", type=positive, default=DEFAULT_BUDGET, metavar="CHARS", help="with --retrieval")
    add("--json", action="store_true")


def run(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    if arguments.retrieval:
        report = score_retrieval(context, arguments.retrieval, arguments.budget, arguments.collection or ())
        lines = [f"Missed: {question}" for question in report["missed"]]
        lines.append(
            f"{report['answered']} of {report['questions']} answered within {report['budget']} characters; "
            f"a query took {report['median_ms']:.1f} ms (median)."
        )
        print(json.dumps(report) if arguments.json else printable("\n".join(lines)))
        return 0
    tasks = _filter_tasks(load_tasks(arguments.suite or (), arguments.tasks), arguments)
    if arguments.list:
        rows = (f"{task.name:30} {task.level:7}{task.mode:18} {task.prompt.splitlines()[0][:60]}" for task in tasks)
        print(printable("\n".join(rows)))
        return 0
    if not uses_slurm(context) and (left_out := [task.name for task in tasks if task.slurm]):
        tasks = [task for task in tasks if not task.slurm]
        if not tasks:
            raise ConfigError("These tasks need Slurm, and there is none here. Choose others.")
        tell(f"There is no Slurm here, so these tasks are left out: {', '.join(left_out)}.")
    _score_tasks(context, tasks, arguments)
    return 0


def _filter_tasks(tasks: Sequence[Task], arguments: argparse.Namespace) -> list[Task]:
    if arguments.agent and (arguments.control or arguments.no_checks or arguments.local):
        raise ConfigError("--agent does not go with --control, --no-checks or --local. Leave those out.")
    chosen = [
        task
        for task in tasks
        if arguments.level in (None, task.level)
        and arguments.split in (None, "held-out" if task.held_out else "tuning")
    ]
    if not chosen:
        raise ConfigError("No task has that level and split. `ofa eval --list` shows the tasks.")
    return chosen


def _score_tasks(context: Context, tasks: Sequence[Task], arguments: argparse.Namespace) -> None:
    solver = arguments.control or choose_model(arguments.model, context.settings.model, context.paths.models)
    flags = {"--no-checks": arguments.no_checks, "--local": arguments.local}
    options = [f"--model={solver}", *(flag for flag, is_set in flags.items() if is_set)]
    show = tell if arguments.json else lambda text: print(printable(text), flush=True)
    if arguments.transcripts:
        arguments.transcripts.mkdir(parents=True, exist_ok=True)
    scores: list[Score] = []
    if not arguments.json:
        show(HEADER)
    with throwaway_project(context) as project:
        for number, task in itertools.product(range(1, arguments.repeat + 1), tasks):
            with fresh_attempt(context, task, project, arguments.minutes * 60) as attempt:
                if arguments.control:
                    scores.append(attempt.run_script(task.solution if arguments.control == "reference" else ""))
                elif arguments.agent:
                    scores.append(attempt.run_other_agent(arguments.agent, solver))
                else:
                    scores.append(attempt.run_model(options))
            if arguments.transcripts:
                name = f"{task.name.replace('/', '-')}.{number}.txt"
                (arguments.transcripts / name).write_text(attempt.transcript, encoding="utf-8")
            show(as_row(scores[-1]))
    if arguments.json:
        about = {"model": solver, "agent": arguments.agent or "ofa", "checks": not arguments.no_checks}
        print(json.dumps({**about, **as_json(scores)}))
    else:
        show(totals_as_text(scores, f"{solver}, checks off" if arguments.no_checks else solver))
