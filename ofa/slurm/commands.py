"""The one place that runs Slurm's real commands and parses what they print.

A command runs without a shell, in /, and with only the environment that the runner was given. So no file in a project
and no variable of a workbench can change what it does. Only srun and salloc, which last as long as their job and need
its streams, are started elsewhere.
"""

from __future__ import annotations

import logging
import os
import re
import shlex
import shutil
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ofa.common.errors import SlurmError

if TYPE_CHECKING:
    from ofa.sandbox.context import Context

log = logging.getLogger(__name__)
CLUSTERS_VARIABLE = "SLURM_CLUSTERS"
_TIMEOUT_SECONDS = 60
_MAX_CONCURRENT = 8
_USER_DEFAULTS = ("SQUEUE_", "SCANCEL_")  # these variables are filters, which could hide a job from us
_SEPARATOR = "\x1f"  # between columns. The broker refuses control characters in the values of options
# KEY=VALUE in the output of `scontrol show`. The named values may hold spaces, and end their line.
_FIELD = re.compile(r"(?<!\S)(?:(JobName|Command|Comment|WorkDir|StdIn|StdOut|StdErr)=(.*)|([\w/:]+)=(\S*))")
_MEGABYTES = {"k": 1 / 1024, "m": 1, "": 1, "g": 1024, "t": 1024**2, "p": 1024**3}


class Slurm:
    """Runs the commands that are on the given environment's PATH.

    Where a method takes `polling`, that marks a call that is repeated in a loop, and so is logged only with --debug.
    """

    def __init__(self, environment: Mapping[str, str], timeout_seconds: float | None = None) -> None:
        self.environment = {name: value for name, value in environment.items() if not name.startswith(_USER_DEFAULTS)}
        self._timeout_seconds = timeout_seconds
        self._slots = threading.Semaphore(_MAX_CONCURRENT)

    @classmethod
    def for_context(cls, context: Context) -> Slurm:
        """Return a runner whose jobs inherit only what they need to build the same sandbox as this run."""
        from ofa.slurm.environment import submission_environment

        return cls(with_cluster(submission_environment(context), home_cluster(context.environ)))

    @property
    def cluster(self) -> str:
        """Return the name of the cluster that the commands go to, or nothing for this machine's own."""
        return self.environment.get(CLUSTERS_VARIABLE, "")

    def on_cluster(self, cluster: str) -> Slurm:
        """Return a runner like this one, for another cluster."""
        return Slurm(with_cluster(self.environment, cluster), self._timeout_seconds)

    def path(self, name: str) -> str:
        """Return the full path of a Slurm command, or raise SlurmError."""
        found = shutil.which(name, path=self.environment["PATH"])
        if not found:
            raise SlurmError(f"Slurm's {name} is not on this machine's PATH. Load Slurm before starting ofa.")
        return found

    def has(self, name: str) -> bool:
        return bool(shutil.which(name, path=self.environment["PATH"]))

    def is_configured(self) -> bool:
        """Return whether Slurm is installed and this machine is part of a cluster."""
        if not self.has("salloc"):
            return False
        if "SLURM_CONF" in self.environment or os.path.exists("/etc/slurm/slurm.conf"):
            return True
        return b"configuration source" not in self.run("scontrol", ["ping"]).stderr

    def run(
        self,
        name: str,
        arguments: Sequence[str],
        stdin: bytes = b"",
        *,
        pass_fds: Sequence[int] = (),
        polling: bool = False,
        variables: Mapping[str, str] | None = None,
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a command and return its result, whatever its status. Raise SlurmError if it is missing or hangs."""
        argv, timeout = [self.path(name), *arguments], self._timeout_seconds or _TIMEOUT_SECONDS
        with self._slots:
            started = time.monotonic()
            try:
                result = subprocess.run(
                    argv,
                    input=stdin,
                    capture_output=True,
                    pass_fds=pass_fds,
                    cwd="/",
                    env={**self.environment, **(variables or {})},
                    timeout=timeout,
                    start_new_session=True,  # Ctrl-C must not interrupt a submission halfway
                    check=False,
                )
            except subprocess.TimeoutExpired:
                log.warning("%s: no answer in %s s", format_for_log(argv), timeout)
                raise SlurmError(f"Slurm's {name} gave no answer in {timeout} s. Try again later.") from None
        log_call(argv, result.returncode, started, polling)
        return result

    def output(
        self, name: str, arguments: Sequence[str], stdin: bytes = b"", *, check: bool = True, polling: bool = False
    ) -> str:
        """Return what a command prints. With `check`, a failure raises SlurmError with Slurm's own message."""
        result = self.run(name, arguments, stdin, polling=polling)
        if check and result.returncode:
            message = result.stderr.decode(errors="replace").strip().removeprefix(f"{name}: error: ")
            raise SlurmError(message or f"{name} failed with status {result.returncode}.")
        return os.fsdecode(result.stdout)

    def table(
        self, name: str, arguments: Sequence[str], columns: Sequence[str], *, check: bool = True, polling: bool = False
    ) -> list[list[str]]:
        """Return the rows that squeue, sinfo or sacct prints, each with one value for each column.

        Columns are written as the command's manual has them: all like "%i", or all like "TimeLeft".
        """
        if name == "sacct":
            layout = ["--parsable2", f"--delimiter={_SEPARATOR}", f"--format={','.join(columns)}"]
            layout += [f"--clusters={self.cluster}"] if self.cluster else []  # sacct ignores the variable
        elif columns[0].startswith("%"):
            layout = [f"--format={_SEPARATOR.join(columns)}"]
        else:  # NAME:SUFFIX prints the value at its full length, and then the suffix
            layout = ["--Format=" + f"{_SEPARATOR},".join(f"{column}:" for column in columns)]
        text = self.output(name, [*arguments, "--noheader", *layout], check=check, polling=polling)
        text = text.removeprefix(f"CLUSTER: {self.cluster}\n")
        rows = (line.split(_SEPARATOR, len(columns) - 1) for line in text.split("\n") if line)
        return [row for row in rows if len(row) == len(columns)]

    def column(
        self, name: str, arguments: Sequence[str], column: str, *, check: bool = True, polling: bool = False
    ) -> list[str]:
        """Return the values of a table that has one column."""
        return [row[0] for row in self.table(name, arguments, [column], check=check, polling=polling)]

    def show(self, *arguments: str, check: bool = True) -> list[dict[str, str]]:
        """Return the fields of each job or partition that `scontrol show` prints."""
        paragraphs = self.output("scontrol", ["show", *arguments], check=check).split("\n\n")
        records = [
            {match[1] or match[3]: match[2] or match[4] or "" for match in _FIELD.finditer(paragraph)}
            for paragraph in paragraphs
        ]
        return [record for record in records if record]

    def configuration(self) -> dict[str, str]:
        """Return the cluster's settings, as `scontrol show config` prints them."""
        return dict(re.findall(r"(?m)^(\w+) *= (.*)$", self.output("scontrol", ["show", "config"])))

    def hostnames(self, node_list: str) -> list[str]:
        """Expand a node list such as node[1-3]."""
        return self.output("scontrol", ["show", "hostnames", node_list]).split()

    def predict_placement(self, sbatch_arguments: Sequence[str]) -> tuple[str, str] | None:
        """Return the node list and the partition that such a job would get now, if Slurm says. Submit nothing."""
        result = self.run("sbatch", [*sbatch_arguments, "--test-only"], b"#!/bin/sh\n")
        match = re.search(r"on nodes (\S+) in partition (\S+)", result.stderr.decode(errors="replace"))
        return (match[1], match[2]) if match else None


def with_cluster(environment: Mapping[str, str], cluster: str) -> dict[str, str]:
    """Return an environment whose Slurm commands go to that cluster, or with no name to this machine's own."""
    others = {name: value for name, value in environment.items() if name != CLUSTERS_VARIABLE}
    return {**others, CLUSTERS_VARIABLE: cluster} if cluster else others


def home_cluster(environ: Mapping[str, str]) -> str:
    """Return the one cluster that has the model's job and ofa's own, or nothing if that is this machine's.

    A job's id means something on one cluster only, so of several in SLURM_CLUSTERS the first is taken.
    """
    first = environ.get(CLUSTERS_VARIABLE, "").partition(",")[0]
    if not first or "SLURMD_NODENAME" in environ:
        return ""
    if "SLURM_JOB_ID" in environ and "SLURM_CLUSTER_NAME" in environ:  # the shell of the user's own salloc
        return environ["SLURM_CLUSTER_NAME"]
    return "" if first.lower() == "all" else first


def log_call(argv: Sequence[str], status: int, started: float, polling: bool = False) -> None:
    """Log a command that has ended. `started` is a reading of time.monotonic."""
    level = logging.DEBUG if polling else logging.INFO
    log.log(level, "%s: status %d in %.3f s", format_for_log(argv), status, time.monotonic() - started)


def format_for_log(argv: Sequence[str]) -> str:
    """Return a command line without the text of --comment, which comes from the model or the project."""
    return shlex.join("--comment=..." if argument.startswith("--comment=") else argument for argument in argv)


def parse_job_id(stdout: str) -> str | None:
    """Return the id that `sbatch --parsable` printed. A site's plug-ins may print other lines around it."""
    found = re.findall(r"(?m)^(?:Submitted batch job )?([0-9]+)(?:;.*| on cluster .*)?$", stdout)
    return found[-1] if found else None


def parse_count(text: str) -> int:
    """Return the number at the start of a value such as 4, 2-8, 64+ or 2K, or 0 if there is none."""
    digits = re.match("[0-9]+", text)
    return int(digits[0]) * (1024 if text.endswith("K") else 1) if digits else 0


def parse_seconds(duration: str) -> float:
    """Return the length of [DAYS-][HOURS:]MINUTES:SECONDS, or 0 for anything else."""
    match = re.fullmatch(r"(?:([0-9]+)-)?(?:([0-9]+):)?([0-9]+):([0-9.]+)", duration)
    return sum(float(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1))) if match else 0


def parse_megabytes(size: str | None) -> float:
    """Return a size such as 4G in megabytes, which is also Slurm's default unit, or 0 if there is none."""
    match = re.match(r"([0-9.]+)([kmgtp]?)", (size or "").lower())
    return float(match[1]) * _MEGABYTES[match[2]] if match else 0


def parse_resources(tres: str) -> dict[str, str]:
    """Split a list of trackable resources, such as cpu=4,mem=8G."""
    return {name: amount for name, _, amount in (entry.partition("=") for entry in tres.strip().split(","))}
