"""What an sbatch call asks for: Slurm's share, and the share that applies inside the workbench."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.config.paths import within
from ofa.errors import SlurmError
from ofa.sandbox.gpu import GPU_VARIABLES
from ofa.slurm import grammar
from ofa.slurm.caller import Caller

MAX_SCRIPT_BYTES = 4 << 20  # Slurm's own default
_FORMAT = 1


class JobRequest(NamedTuple):
    """Data for the workbench. The host opens none of its paths but the project."""

    project: str
    submit_folder: str
    folder: str
    arguments: list[str]
    environment: dict[str, str]
    input: str
    output: str
    error: str
    append: bool

    def save(self, spool: Path) -> None:
        (spool / "request.json").write_text(json.dumps({"format": _FORMAT, **self._asdict()}))

    @classmethod
    def load(cls, spool: Path) -> JobRequest:
        fields = json.loads((spool / "request.json").read_text())
        if fields.pop("format") != _FORMAT:
            raise SlurmError("this job was submitted by another version of ofa. Submit it again.")
        return cls(**fields)


def read_script(caller: Caller, options: grammar.Options, operands: Sequence[str]) -> tuple[str, str]:
    """The script, and the job's default name."""
    if "wrap" in options:
        if operands:
            raise SlurmError("Script arguments not permitted with --wrap option")
        return f"#!/bin/sh\n{options['wrap']}\n", "wrap"
    if operands[:1] == [":"]:
        raise SlurmError("heterogeneous jobs are not supported. Submit each part as a job.")
    script = caller.read_file(operands[0] if operands else None)
    if len(os.fsencode(script)) > MAX_SCRIPT_BYTES:
        raise SlurmError("the script is over 4 MB. Move its data to a file.")
    # Editors on Windows add these; neither can be meant.
    script = script.removeprefix("\ufeff")
    if script.partition("\n")[0].endswith("\r"):
        script = script.replace("\r\n", "\n")
    if not re.match(r"#![ \t]*\S", script):
        raise SlurmError("This does not look like a batch script. The first line must be like #!/bin/bash")
    name = re.sub(r"[\x00-\x1f\x7f]", "_", os.path.basename(operands[0])) if operands else "sbatch"
    return script, name


def job_request(
    caller: Caller,
    options: grammar.Options,
    arguments: Sequence[str],
    project: Path,
    visible: Sequence[Path],
    writable: Sequence[Path],
    base_environment: Mapping[str, str],
) -> JobRequest:
    """The path checks only spare the user a lost log: the workbench is what confines the job."""

    def path(text: str, start: str, allowed: Sequence[Path], role: str) -> str:
        full = os.path.normpath(os.path.join(start, text))
        if full != os.devnull and not any(within(Path(full), folder) for folder in allowed):
            raise SlurmError(
                f"the job's {role}, {full}, would be outside what it can use. Keep it in {project}."
            )
        return text

    chdir = path(options.get("chdir") or ".", caller.folder, visible, "folder")
    folder = os.path.normpath(os.path.join(caller.folder, chdir))
    output = options.get("output") or ("slurm-%A_%a.out" if "array" in options else "slurm-%j.out")
    return JobRequest(
        project=str(project),
        submit_folder=caller.folder,
        folder=folder,
        arguments=list(arguments),
        environment=_exported(options.get("export") or "ALL", caller.environment, base_environment),
        input=path(options.get("input") or os.devnull, folder, visible, "input"),
        output=path(output, folder, writable, "output"),
        error=path(options.get("error") or output, folder, writable, "error file"),
        append=options.get("open-mode") == "append",
    )


def _exported(export: str, callers: Mapping[str, str], base: Mapping[str, str]) -> dict[str, str]:
    entries = [entry for entry in export.split(",") if entry]
    environment = dict(base)
    if "ALL" in map(str.upper, entries):
        # A job that submits a job must not hand on its own id or GPUs.
        inherited = {name: value for name, value in callers.items() if not name.startswith("SLURM")}
        environment = {name: value for name, value in inherited.items() if name not in GPU_VARIABLES}
    for name, equals, value in (entry.partition("=") for entry in entries):
        if name and (equals or name in callers):
            environment[name] = value if equals else callers[name]
    return environment
