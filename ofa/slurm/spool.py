"""The spool: a folder in ofa's state that holds what one job or step is to run.

No workbench can write a spool, so what runs is what the user approved, even if the project's script changes later.
"""

from __future__ import annotations

import json
import os
import re
import stat
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import PURGED, SlurmError, suppress
from ofa.common.state_files import read_state
from ofa.config.paths import Paths, user_name
from ofa.sandbox.context import Context

SCRIPT = "script"  # the file in a spool that holds the batch script
UPDATING = "updating"  # what ADMITTED is renamed to while a change to the job is being judged
ADMITTED = "admitted"  # the file that the broker adds once the job has passed the site's limits
_REQUEST = "request.json"
_FORMAT = 1
_ARGV_KEY = "words"  # the stored name of `argv`, which queued jobs depend on


class JobRequest(NamedTuple):
    """What to run in a job's workbench. The host treats it as data, and opens none of its paths but the project."""

    project: str
    submit_folder: str
    folder: str
    argv: list[str]  # the script's name or the program, then the arguments
    environment: dict[str, str]
    umask: int
    stack_limit: int
    input: str = ""  # each of the three is a filename pattern, or empty for Slurm's own stream
    output: str = ""
    error: str = ""
    append: bool = False
    may_have_network: bool = False  # the user agreed to that, or did not have to be asked
    slurm_temporary_folder: str = "/tmp"  # where PMIx tells MPI to keep its files
    is_job: bool = True  # false for a step in an allocation that exists already
    submit_line: str = ""  # the caller's command line, for sacct to show
    slurm_overrides: Mapping[str, str] = {}  # shown in place of these variables of Slurm's

    def write_spool(self, context: Context) -> Path:
        """Make a new spool that holds this request, and return its path."""
        fields = {_ARGV_KEY if key == "argv" else key: value for key, value in self._asdict().items()}
        spool = Path(tempfile.mkdtemp(prefix="", dir=context.project_state("jobs" if self.is_job else "steps")))
        (spool / _REQUEST).write_text(json.dumps({"format": _FORMAT, **fields}))
        return spool

    @classmethod
    def load(cls, spool: Path) -> JobRequest:
        fields = read_state(spool / _REQUEST, {"format": int}) or {}
        if fields and fields.pop("format") != _FORMAT:
            raise SlurmError("this job was submitted by another version of ofa. Submit it again.")
        try:
            return cls(argv=fields.pop(_ARGV_KEY), **fields)
        except (KeyError, TypeError):
            raise SlurmError(f"{spool / _REQUEST} is damaged or gone, as when {PURGED}. Submit it again.") from None


def check_spool(spool: Path, paths: Paths) -> None:
    """Refuse a spool that the broker did not make, since whoever can write one chooses what runs, and where."""
    projects = paths.state / "projects"
    if spool.parent.parent.parent != projects or spool.parent.name not in ("jobs", "steps") or not spool.exists():
        raise SlurmError(f"This job's spool in {projects} is gone, as when {PURGED}. Submit it again.")
    for path in (paths.state, spool, spool / _REQUEST):
        with suppress(FileNotFoundError):  # `JobRequest.load` reports that
            found = path.lstat()
            is_shared = stat.S_ISDIR(found.st_mode) and found.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
            if found.st_uid != os.getuid() or stat.S_ISLNK(found.st_mode) or (is_shared and path == spool):
                raise SlurmError(f"{path} is not yours alone, so the job does not run. Remove it, and submit again.")


def is_purged(spool: Path) -> bool:
    """Return whether an admitted job's spool has lost its files."""
    return not all((spool / name).exists() for name in (_REQUEST, ADMITTED))


def expand_filename(pattern: str, environ: Mapping[str, str]) -> str:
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
    texts = {
        "%": "%",
        "N": environ.get("SLURMD_NODENAME", "%N"),
        "s": "batch",
        "u": user_name(),
        "x": environ.get("SLURM_JOB_NAME", "%x"),
    }

    def replacement(match: re.Match[str]) -> str:
        width, letter = min(int(match[1] or 0), 10), match[2]
        return numbers[letter].zfill(width) if letter in numbers else texts.get(letter, match[0])

    return re.sub(r"%([0-9]{0,9})(.)", replacement, pattern)
