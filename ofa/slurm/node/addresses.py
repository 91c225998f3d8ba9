"""Where task.c finds its holder: at a socket in the node's own memory, which costs the shared file system nothing."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from ofa.common.errors import SandboxError
from ofa.sandbox.context import Context, project_key

SOCKET_PREFIX = Path("/dev/shm/ofa-task-")


def task_argv(context: Context, spool: Path) -> list[str]:
    """Return the command line that Slurm is to run for each task."""
    program = context.install / "python/libexec/ofa-task"
    if not program.exists():
        raise SandboxError("Jobs need a launcher that `ofa install` or `ofa build` made. Use that one.")
    return [str(program), sys.executable, str(spool)]


def task_variables(context: Context) -> dict[str, str]:
    """Return the starts of the two addresses that a task tries. It adds its job's or its step's own part."""
    prefix = f"{SOCKET_PREFIX}{os.getuid()}"
    return {
        "OFA_JOB_SOCKET": f"{prefix}-{project_key(context.project_state())}",
        "OFA_STEP_SOCKET": f"{prefix}-{os.urandom(8).hex()}",  # so that no other user can take the name first
    }


def job_address(context: Context) -> Path:
    """Return the socket at which a job's tasks on this node find its batch script's workbench."""
    start = task_variables(context)["OFA_JOB_SOCKET"]
    return Path(f"{start}-{os.environ['SLURM_JOB_ID']}-{os.environ['SLURMD_NODENAME']}")
