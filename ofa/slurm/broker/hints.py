"""Warnings about the programs and paths that a script names and that its job will not have.

They are advice and protect nothing. They come from the script's text alone, so they reveal nothing of the host's files.
"""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

from ofa.config.paths import within
from ofa.sandbox.context import Context
from ofa.sandbox.workbench import WORKBENCH_HOME

_ALWAYS_THERE = ("bin", "dev", "etc", "lib", "lib64", "ofa", "proc", "sbin", "sys", "tmp", "usr", "var")
_START_OF_COMMAND = r"(?:^|[;&|(`]|\b(?:then|do|exec|time|srun(?: +-\S+){0,20}) )[ \t]{0,200}"
_PROGRAMS = {
    r"ssh|scp|sftp": "a job has no keys and cannot log in anywhere. Start work on other nodes with srun",
    r"apptainer|singularity|docker|podman": (
        "a job already runs in a container, and cannot start another. Submit this one yourself, outside ofa"
    ),
    r"curl|wget|git clone|(?:pip3?|conda|mamba) install": "a job has no internet. Fetch what it needs beforehand",
}
_SITE_PROGRAMS = {
    r"module|ml|mpirun|mpiexec": (
        'the site\'s modules and MPI are not in this sandbox. They need sandbox.software = "host" in site.toml'
    )
}
_PATH = re.compile(r"""(?:(?<=[\s="':<>])|^)(~|\$HOME|\$\{HOME\}|/[A-Za-z][\w.-]*)((?:/[\w.+@-]+)+)""", re.MULTILINE)
_NO_SETTINGS = (
    "a job has none of your start-up files, settings or keys. Put what it needs in the script: its `module load` "
    "lines, or the full path of an environment in the project or in a folder that is bound read-only"
)
_UNLESS_WRITTEN = "without :ro only if the job writes there"
_MAX_SCANNED_CHARS = 200_000
_MAX_PATHS = 5


def script_hints(context: Context, script: str) -> list[str]:
    """Return a sentence for each thing that the script is likely to miss in its workbench."""
    lines = script[:_MAX_SCANNED_CHARS].split("\n")
    text = "\n".join(line for line in lines if not line.lstrip().startswith("#"))
    sandbox = context.settings.sandbox
    other_scheduler = next((line.split()[0] for line in lines if line.startswith(("#PBS ", "#BSUB "))), None)
    found = [f"{other_scheduler} lines have no effect here. Write them as #SBATCH lines."] if other_scheduler else []
    for names, advice in {**_PROGRAMS, **(_SITE_PROGRAMS if sandbox.software == "image" else {})}.items():
        match = re.search(rf"{_START_OF_COMMAND}({names})[ \t]", text, re.MULTILINE)
        if match and not ("internet" in advice and sandbox.network == "host"):
            found.append(f"The script uses {match[1]}, but {advice}.")
    system = [Path("/", name) for name in _ALWAYS_THERE]
    if sandbox.software == "host":
        system.append(Path("/opt"))
    visible = [*system, *(folder.target for folder in context.view.folders)]
    missing: dict[str, str] = {}
    for start, rest in _PATH.findall(text):
        if not start.startswith("/"):
            top = rest.split("/")[1]
            if os.path.lexists(context.project_state("home") / top):
                continue
            real = context.paths.home / top
            is_bound = any(within(context.paths.home / rest[1:], folder) for folder in visible)
            advice = f"~ is {WORKBENCH_HOME} in a job. Write {real}"
            binding = f"{advice}, and run `ofa bind {shlex.quote(f'{real}:ro')}`, {_UNLESS_WRITTEN}"
            missing[f"{start}/{top}"] = advice if is_bound else _NO_SETTINGS if top.startswith(".") else binding
        # A path above a bound folder is usually the start of one that goes on with a variable.
        elif not any(within(Path(start + rest), folder) or within(folder, Path(start + rest)) for folder in visible):
            is_personal = os.path.normpath(start + rest).startswith(f"{context.paths.home}/.")
            binding = (
                f"only the project and bound folders are. Add its folder with `ofa bind DIR:ro`, {_UNLESS_WRITTEN}"
            )
            missing[start + rest] = _NO_SETTINGS if is_personal else binding
    found += [f"{path} will not be there: {fix}." for path, fix in list(missing.items())[:_MAX_PATHS]]
    return found
