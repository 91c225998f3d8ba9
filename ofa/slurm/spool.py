"""What a job or step is to run, kept in a spool: a folder that no workbench can write."""

from __future__ import annotations

import json
import os
import re
import stat
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import PURGED, SlurmError, suppress
from ofa.common.state_files import read_state
from ofa.config.paths import Paths, user_name, within
from ofa.sandbox.context import Context
from ofa.sandbox.gpu import GPU_VARIABLES
from ofa.sandbox.workbench import WORKBENCH_HOME, workbench_environment
from ofa.slurm.broker.caller import Caller
from ofa.slurm.grammar import Options

SCRIPT, ADMITTED = "script", "admitted"
_REQUEST = "request.json"
_FORMAT = 1
# A job that submits a job must not hand on its own id, shape or GPUs. Its choices for srun may go on.
_DESCRIBES_A_JOB = re.compile(r"SLURMD_|PMIX?_(?!MCA_)|SLURM_(?!MPI_TYPE|TIME_FORMAT|HINT|EXPORT_ENV|ACCOUNT)")
# What only a shell expands, in the name of a folder. Making a folder named ~ or $HOME invites a fatal `rm -r`.
_UNEXPANDED = re.compile(r"(?:^|/)\\?~|[$`].*/|(?:^|/)\$\{?\w+\}?$")


class Request(NamedTuple):
    """Data for the workbench. The host opens none of its paths but the project."""

    project: str
    submit_folder: str
    folder: str
    words: list[str]  # the script's name or the program, then the arguments
    environment: dict[str, str]
    umask: int
    stack_limit: int
    input: str = ""  # each a filename pattern, or empty for Slurm's own stream
    output: str = ""
    error: str = ""
    append: bool = False
    may_have_network: bool = False  # nobody had to be asked, or the person was told
    slurm_temporary_folder: str = "/tmp"  # where PMIx tells MPI to keep its files
    is_job: bool = True  # false for a step in an allocation that exists already

    def spool(self, context: Context) -> Path:
        spool = Path(tempfile.mkdtemp(prefix="", dir=context.project_state("jobs" if self.is_job else "steps")))
        (spool / _REQUEST).write_text(json.dumps({"format": _FORMAT, **self._asdict()}))
        return spool

    @classmethod
    def load(cls, spool: Path) -> Request:
        fields = read_state(spool / _REQUEST, {"format": int})
        if fields and fields.pop("format") != _FORMAT:
            raise SlurmError("this job was submitted by another version of ofa. Submit it again.")
        try:
            return cls(**fields)
        except TypeError:
            raise SlurmError(f"{spool / _REQUEST} is damaged or gone, as when {PURGED}. Submit it again.") from None


def check_spool(spool: Path, paths: Paths) -> None:
    """Whoever can write a spool chooses what runs, and in which folder, so it must be one that the broker made."""
    projects = paths.state / "projects"
    if spool.parent.parent.parent != projects or spool.parent.name not in ("jobs", "steps") or not spool.exists():
        raise SlurmError(f"This job's spool in {projects} is gone, as when {PURGED}. Submit it again.")
    for path in (paths.state, spool, spool / _REQUEST):
        with suppress(FileNotFoundError):  # `Request.load` says so
            found = path.lstat()
            is_open = stat.S_ISDIR(found.st_mode) and found.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
            if found.st_uid != os.getuid() or stat.S_ISLNK(found.st_mode) or (is_open and path == spool):
                raise SlurmError(f"{path} is not yours alone, so the job does not run. Remove it, and submit again.")


def is_purged(spool: Path) -> bool:
    return not all((spool / name).exists() for name in (_REQUEST, ADMITTED))


def new_request(context: Context, caller: Caller, options: Options, words: Sequence[str]) -> Request:
    """The path checks only spare the user a lost log: the workbench is what confines the job."""
    project, folders = context.view.project, context.view.folders
    if project is None:
        raise SlurmError("no project is bound. Start ofa in a project's own folder to run jobs.")
    shared = [WORKBENCH_HOME, *([Path("/tmp"), Path("/var/tmp")] if caller.command == "srun" else [])]
    visible = [*shared, *(folder.target for folder in folders)]
    writable = [*shared, *(folder.target for folder in folders if folder.writable)]

    def checked(name: str, start: str, allowed: Sequence[Path]) -> str:
        text = options.get(name) or ""
        own_part = min((text.removeprefix(f"{folder}") for folder in allowed), key=len)
        if _UNEXPANDED.search(f"{own_part}/" if name == "chdir" else own_part):
            raise SlurmError(
                f"--{name}={text} would be taken literally, since #SBATCH expands neither ~ nor $HOME nor any other "
                "variable. Write a path within the project, such as logs/%j.out, or a bound folder's full path."
            )
        full = os.path.normpath(os.path.join(start, text))
        wanted = text or name == "chdir"
        if wanted and full != os.devnull and not any(within(Path(full), folder) for folder in allowed):
            role = "folder" if name == "chdir" else f"--{name}"
            raise SlurmError(f"the job's {role}, {full}, is outside what it can use. Keep it in {project}.")
        return text

    folder = os.path.normpath(os.path.join(caller.folder, checked("chdir", caller.folder, visible)))
    return Request(
        project=str(project),
        submit_folder=caller.folder,
        folder=folder,
        words=list(words),
        environment=_exported(options.get("export") or "ALL", caller.environment, workbench_environment(context)),
        umask=caller.umask,
        stack_limit=caller.stack_limit,
        input=checked("input", folder, visible),
        output=checked("output", folder, writable),
        error=checked("error", folder, writable),
        append=options.get("open-mode") == "append",
    )


def _exported(export: str, callers: Mapping[str, str], base: Mapping[str, str]) -> dict[str, str]:
    entries = [entry for entry in export.split(",") if entry]
    inherited = callers if "ALL" in map(str.upper, entries) else base
    environment = {
        name: value
        for name, value in inherited.items()
        if not _DESCRIBES_A_JOB.match(name) and name not in GPU_VARIABLES
    }
    for name, equals, value in (entry.partition("=") for entry in entries):
        if name and (equals or name in callers):
            environment[name] = value if equals else callers[name]
    return environment


def expand_name(pattern: str, environ: Mapping[str, str]) -> str:
    """Fill in %j, %x and the rest, as described under "filename pattern" in sbatch(1) and srun(1)."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    job, step = environ["SLURM_JOB_ID"], environ.get("SLURM_STEP_ID")
    numbers = {
        "A": environ.get("SLURM_ARRAY_JOB_ID", job),
        "a": environ.get("SLURM_ARRAY_TASK_ID", "4294967294"),
        "b": environ.get("SLURM_ARRAY_TASK_ID", "4")[-1],
        "j": job,
        "J": f"{job}.{step}" if step else job,
        "n": environ.get("SLURM_NODEID", "0"),
        "r": environ.get("SLURM_RESTART_COUNT", "0"),
        "t": environ.get("SLURM_PROCID", "0"),
        **({"s": step} if step else {}),
    }
    words = {
        "%": "%",
        "N": environ.get("SLURMD_NODENAME", "%N"),
        "s": "batch",
        "u": user_name(),
        "x": environ.get("SLURM_JOB_NAME", "%x"),
    }

    def replacement(match: re.Match[str]) -> str:
        width, letter = min(int(match[1] or 0), 10), match[2]
        return numbers[letter].zfill(width) if letter in numbers else words.get(letter, match[0])

    return re.sub(r"%([0-9]{0,9})(.)", replacement, pattern)
