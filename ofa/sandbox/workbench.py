"""The workbench: the one container for whatever the model chose, in a chat or in a job."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ofa.config.paths import IMAGE_ROOT, user_name
from ofa.sandbox.container import Container, Streams
from ofa.sandbox.context import Context
from ofa.sandbox.gpu import NO_GPUS, visible_gpus
from ofa.sandbox.mounts import Mount
from ofa.wire import hang_up

WORKBENCH_HOME = Path("/var/home")
_ALWAYS_PASSED = ("TERM", "TZ", "NO_COLOR", "SBATCH_ACCOUNT", "SBATCH_PARTITION", "SBATCH_QOS")


def workbench_environment(context: Context) -> dict[str, str]:
    """Built up from nothing, so that no secret of the user's is inherited."""
    patterns = (*_ALWAYS_PASSED, *context.settings.sandbox.pass_env)
    passed = {
        name: value
        for name, value in context.environ.items()
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
    }
    return {
        "LANG": "C.UTF-8",
        **passed,
        "PATH": f"{IMAGE_ROOT}/stubs:/usr/local/bin:/usr/bin:/bin",
        "HOME": str(WORKBENCH_HOME),
        "USER": user_name(),
        "LOGNAME": user_name(),
        "SHELL": "/bin/bash",
    }


@contextlib.contextmanager
def workbench(
    context: Context,
    command: Sequence[str],
    streams: Streams,
    *,
    environment: Mapping[str, str] | None = None,
    folder: str | None = None,
    extra_mounts: Sequence[Mount] = (),
    own_terminal: bool = False,
) -> Iterator[tuple[Container, socket.socket]]:
    """The running container, and the socket on which its Slurm commands call."""
    environment = dict(workbench_environment(context) if environment is None else environment)
    gpus = visible_gpus(context.environ) if "SLURMD_NODENAME" in context.environ else NO_GPUS
    if gpus.flags:
        libraries = filter(None, [environment.get("LD_LIBRARY_PATH"), "/.singularity.d/libs"])
        environment.update(gpus.environment, LD_LIBRARY_PATH=":".join(libraries))
    # The container binds this socket in its own memory, so it has no name on the host.
    with _temporary_folder(context) as temporary, socket.socket(socket.AF_UNIX) as broker:
        mounts = [
            Mount(temporary, Path("/tmp"), writable=True),
            Mount(temporary, Path("/var/tmp"), writable=True),
            Mount(context.project_state("home"), WORKBENCH_HOME, writable=True),
            *context.mounts(),
            *extra_mounts,
        ]
        setup: dict[str, object] = {
            "command": list(command),
            "environment": environment,
            "folder": folder or str(context.view.project or WORKBENCH_HOME),
            "broker": broker.fileno(),
            "own_terminal": own_terminal,
        }
        network = context.settings.sandbox.network == "host"
        container = Container(
            context,
            "ofa.sandbox.init",
            mounts,
            setup,
            network=network,
            streams=streams,
            shared=[broker],
            gpus=gpus,
        )
        try:
            yield container, broker
        finally:
            hang_up(broker)
            container.close()


@contextlib.contextmanager
def _temporary_folder(context: Context) -> Iterator[Path]:
    """On disk, since Apptainer's own /tmp holds 64 MB. Also clears what killed runs left."""
    parent = context.paths.state_folder("tmp", socket.gethostname())
    for leftover in parent.iterdir():
        if not os.path.exists(f"/proc/{leftover.name.partition('-')[0]}"):
            _remove(leftover)
    folder = Path(tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=parent))
    try:
        yield folder
    finally:
        _remove(folder)


def _remove(folder: Path) -> None:
    # Neither program follows links; chmod opens up folders that a command locked.
    for program in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
        with contextlib.suppress(OSError):
            return folder.rmdir()
        subprocess.run([*program, folder], env={"PATH": os.defpath}, capture_output=True, check=False)
    return None
