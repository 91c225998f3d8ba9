"""Running Slurm's real commands, from the host."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import threading
from collections.abc import Mapping, Sequence

from ofa.common.errors import SlurmError
from ofa.sandbox.context import Context
from ofa.slurm.environment import submission_environment

_TIMEOUT_SECONDS = 60
_MAX_AT_ONCE = 8


class Slurm:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = dict(environment)
        self._places = threading.Semaphore(_MAX_AT_ONCE)

    @classmethod
    def for_context(cls, context: Context) -> Slurm:
        return cls(submission_environment(context))

    def path(self, name: str) -> str:
        found = shutil.which(name, path=self.environment["PATH"])
        if not found:
            raise SlurmError(f"Slurm's {name} is not on this machine's PATH. Load Slurm before starting ofa.")
        return found

    def is_configured(self) -> bool:
        """False where Slurm is absent, or installed but part of no cluster."""
        if not shutil.which("salloc", path=self.environment["PATH"]):
            return False
        if "SLURM_CONF" in self.environment or os.path.exists("/etc/slurm/slurm.conf"):
            return True
        return b"configuration source" not in self.run("scontrol", ["ping"]).stderr

    def configuration(self) -> dict[str, str]:
        return dict(re.findall(r"(?m)^(\w+) *= (.*)$", self.output("scontrol", ["show", "config"])))

    def run(
        self, name: str, arguments: Sequence[str], stdin: bytes = b"", kept_open: Sequence[int] = ()
    ) -> subprocess.CompletedProcess[bytes]:
        self._places.acquire()
        try:
            return subprocess.run(
                [self.path(name), *arguments],
                input=stdin,
                capture_output=True,
                pass_fds=kept_open,
                cwd="/",
                env=self.environment,
                timeout=_TIMEOUT_SECONDS,
                start_new_session=True,  # Ctrl-C must not cut a submission in two
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise SlurmError(f"Slurm's {name} gave no answer in {_TIMEOUT_SECONDS} s. Try again later.") from None
        finally:
            self._places.release()

    def output(self, name: str, arguments: Sequence[str], stdin: bytes = b"") -> str:
        result = self.run(name, arguments, stdin)
        if result.returncode:
            message = result.stderr.decode(errors="replace").strip().removeprefix(f"{name}: error: ")
            raise SlurmError(message or f"{name} failed with status {result.returncode}.")
        return os.fsdecode(result.stdout)
