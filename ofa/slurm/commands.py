"""Running Slurm's real commands, from the host."""

from __future__ import annotations

import os
import re
import subprocess
import threading
from collections.abc import Mapping, Sequence

from ofa.common.errors import SlurmError
from ofa.sandbox.context import Context
from ofa.sandbox.modules import LOADED_MARK
from ofa.sandbox.personal_files import KEY_VARIABLES, SETTINGS_VARIABLES
from ofa.sandbox.policy import BIND_VARIABLES
from ofa.sandbox.workbench import HOST_ONLY_VARIABLES

_TIMEOUT_SECONDS = 60
_MAX_AT_ONCE = 8
# Nothing here comes from a workbench. A job inherits it, and derives the same sandbox from it.
_KEPT = (
    "MODULESHOME",
    "MODULEPATH",
    "PATH",
    "LD_LIBRARY_PATH",
    "USER",
    "LOGNAME",
    "TZ",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_SACK_SOCKET",
    "OFA_APPTAINER",
    LOADED_MARK,
    "OFA_MODELS_JSON",
    "OFA_PROTECTED_PREFIXES",
    *BIND_VARIABLES,
    *SETTINGS_VARIABLES,
    *KEY_VARIABLES,
)
_FROM_PATHS = ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "OLLAMA_MODELS")


def from_slurm(environ: Mapping[str, str]) -> dict[str, str]:
    """In a job of ours: the variables that Slurm, its plug-ins and the site's prologs have added."""
    ours = (
        *_KEPT,
        *HOST_ONLY_VARIABLES,
        *_FROM_PATHS,
        "SLURM_OPEN_MODE",
        "TMPDIR",
        "PWD",
        "OLDPWD",
        "SHLVL",
        "_",
        "LC_CTYPE",
    )
    return {name: value for name, value in environ.items() if name not in ours and not name.startswith("OFA_")}


class Slurm:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._places = threading.Semaphore(_MAX_AT_ONCE)
        kept = {name: context.environ[name] for name in _KEPT if context.environ.get(name)}
        self.environment = {**kept, **context.paths.as_environment()}

    def path(self, name: str) -> str:
        found = self._context.find_program(name)
        if not found:
            raise SlurmError(f"Slurm's {name} is not on this machine's PATH. Load Slurm before starting ofa.")
        return found

    def is_configured(self) -> bool:
        """False where Slurm is absent, or installed but part of no cluster."""
        if not self._context.find_program("salloc"):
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
