"""Turning a caller's options into the request that the job's workbench carries out."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ofa.common.errors import SlurmError
from ofa.config.paths import within
from ofa.sandbox.context import Context
from ofa.sandbox.gpu import GPU_VARIABLES
from ofa.sandbox.workbench import WORKBENCH_HOME, workbench_environment
from ofa.slurm.broker.caller import Caller
from ofa.slurm.grammar import Options
from ofa.slurm.spool import JobRequest

# A job that submits a job must not hand on its own id, shape or GPUs. Its choices for srun may go on.
_DESCRIBES_A_JOB = re.compile(r"SLURMD_|PMIX?_(?!MCA_)|SLURM_(?!MPI_TYPE|TIME_FORMAT|HINT|EXPORT_ENV|ACCOUNT|CLUSTERS)")
# Matches ~ or a variable in a folder's name, which only a shell expands.
# Making a folder named ~ or $HOME invites a fatal `rm -r`.
_UNEXPANDED = re.compile(r"(?:^|/)\\?~|[$`].*/|(?:^|/)\$\{?\w+\}?$")


def build_request(context: Context, caller: Caller, options: Options, argv: Sequence[str]) -> JobRequest:
    """Return what a job is to run, where, and with which files and variables.

    The checks on paths only save the user from a lost log. The job's workbench is what confines it.
    """
    project, folders = context.view.project, context.view.folders
    if project is None:
        raise SlurmError("no project is bound. Start ofa in a project's own folder to run jobs.")
    shared = [WORKBENCH_HOME, *([Path("/tmp"), Path("/var/tmp")] if caller.command == "srun" else [])]
    visible = [*shared, *(folder.target for folder in folders)]
    writable = [*shared, *(folder.target for folder in folders if folder.writable)]

    def checked_path(name: str, start: str, allowed: Sequence[Path]) -> str:
        text = options.get(name) or ""
        own_part = min((text.removeprefix(f"{folder}") for folder in allowed), key=len)
        if _UNEXPANDED.search(f"{own_part}/" if name == "chdir" else own_part):
            raise SlurmError(
                f"--{name}={text} would be taken literally, since #SBATCH expands neither ~ nor $HOME nor any other "
                "variable. Write a path within the project, such as logs/%j.out, or a bound folder's full path."
            )
        full = os.path.normpath(os.path.join(start, text))
        needs_check = text or name == "chdir"
        if needs_check and full != os.devnull and not any(within(Path(full), folder) for folder in allowed):
            role = "folder" if name == "chdir" else f"--{name}"
            raise SlurmError(f"the job's {role}, {full}, is outside what it can use. Keep it in {project}.")
        return text

    folder = os.path.normpath(os.path.join(caller.folder, checked_path("chdir", caller.folder, visible)))
    return JobRequest(
        project=str(project),
        submit_folder=caller.folder,
        folder=folder,
        argv=list(argv),
        environment=_job_environment(caller, options, workbench_environment(context)),
        umask=caller.umask,
        stack_limit=caller.stack_limit,
        input=checked_path("input", folder, visible),
        output=checked_path("output", folder, writable),
        error=checked_path("error", folder, writable),
        append=(options.get("open-mode") or "").lower().startswith("a"),
        submit_line=" ".join([caller.command, *caller.arguments]),
    )


def _job_environment(caller: Caller, options: Options, base: Mapping[str, str]) -> dict[str, str]:
    """Return the job's variables. `base`, a new workbench's, stands in for those that a login would give."""
    given = caller.environment
    if path := options.get("export-file"):
        text = os.fsdecode(caller.read_bytes(f"/dev/fd/{path}" if path.isdecimal() else path))
        entries = (entry.partition("=") for entry in text.split("\0"))
        given = {name: value for name, equals, value in entries if name and equals}
        base = {**base, **given}
    if path or "get-user-env" in options:
        given = {**base, **given}
    return _exported_environment(options.get("export") or "ALL", given, base)


def _exported_environment(
    export: str, caller_environment: Mapping[str, str], base: Mapping[str, str]
) -> dict[str, str]:
    """Apply --export. Without ALL, the job starts from `base`, the environment of a new workbench."""
    entries = [entry for entry in export.split(",") if entry]
    inherited = caller_environment if "ALL" in map(str.upper, entries) else base
    environment = {
        name: value
        for name, value in inherited.items()
        if not _DESCRIBES_A_JOB.match(name) and name not in GPU_VARIABLES
    }
    for name, equals, value in (entry.partition("=") for entry in entries):
        if name and (equals or name in caller_environment):
            environment[name] = value if equals else caller_environment[name]
    return environment
