"""The tasks, which are TOML files: those in tasks/, or a site's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ofa.common.errors import ConfigError, did_you_mean
from ofa.config.toml_files import read_toml, validate_table

LEVELS = ("easy", "medium", "hard")
SHIPPED_TASKS = Path(__file__).with_name("tasks")


class Task(NamedTuple):
    """One task. Its fields, apart from the name, are the keys of its TOML table."""

    name: str
    prompt: str = ""
    level: str = "medium"
    held_out: bool = False  # never looked at while ofa is tuned
    setup: str = ""  # a bash script that prepares the project further
    judge: str = ""  # a bash script, which the model never sees
    solution: str = ""  # a bash script that does the task and prints the answer
    mode: str = "code"
    files: Mapping[str, str] = {}
    keep: tuple[str, ...] = ()  # files that must not change
    check: str = ""  # a path that `ofa check` must pass
    slurm: bool = False


def load_tasks(files: Sequence[Path], names: Sequence[str]) -> list[Task]:
    """Return the named tasks, or all of them, from the given files or else from the shipped ones."""
    tasks = {
        name: _parse_task(name, table, file)
        for file in files or sorted(SHIPPED_TASKS.glob("*.toml"))
        for name, table in read_toml(file).items()
    }
    for name in names:
        if name not in tasks:
            raise ConfigError(f"There is no task {name}. {did_you_mean(name, tasks)}")
    if not tasks:
        raise ConfigError(f"{files[0]} has no task. Write one as docs/eval.md shows.")
    return [tasks[name] for name in names or tasks]


def _parse_task(name: str, table: object, file: Path) -> Task:
    task = Task(name, **validate_table(table, Task._field_defaults, file, name))
    if not (task.prompt and task.judge):
        raise ConfigError(f"{file}: [{name}] needs a prompt and a judge.")
    if task.level not in LEVELS:
        raise ConfigError(f"{file}: {name}.level cannot be {task.level}. {did_you_mean(task.level, LEVELS)}")
    for path, content in task.files.items():
        if not isinstance(content, str) or path.startswith("/") or ".." in PurePosixPath(path).parts:
            raise ConfigError(f'{file}: write each of {name}.files as "a/relative.name" = "its text", not {path}.')
    if missing := set(task.keep) - set(task.files):
        raise ConfigError(f"{file}: {name}.keep names {missing.pop()}, which is not among its files.")
    return task
