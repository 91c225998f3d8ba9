"""A workbench whose root is the node's own system, read-only: sandbox.software = "host"."""

from __future__ import annotations

import grp
import os
from collections.abc import Mapping
from pathlib import Path

from ofa.common.errors import SandboxError
from ofa.config.paths import IMAGE_ROOT, user_name
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount
from ofa.sandbox.policy import container_paths
from ofa.sandbox.stubs import STUB_COMMANDS, STUBS
from ofa.sandbox.workbench_files import generated_file

SYSTEM_FOLDERS = ("/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib64")
_MOUNT_POINTS = ("dev", "proc", "sys", "tmp", "var/tmp", "empty")
# Where the module system is and how it is set up. What it has loaded is loaded anew, inside.
MODULE_VARIABLES = ("MODULESHOME", "MODULEPATH", "MODULERCFILE", "LMOD_*")


def root(context: Context) -> Path:
    """Empty, so that only what is bound can be seen."""
    folder = context.paths.state_folder("root")
    for name in (*_MOUNT_POINTS, *SYSTEM_FOLDERS):
        (folder / name.lstrip("/")).mkdir(parents=True, exist_ok=True)
    return folder


def mounts(context: Context) -> list[Mount]:
    python = context.install / "python"
    stub = python / STUBS.name / "sbatch"
    if not stub.exists():
        raise SandboxError('sandbox.software = "host" needs a launcher that `ofa install` made. Use that one.')
    found = [Mount(Path(name).resolve(), Path(name)) for name in SYSTEM_FOLDERS if os.path.isdir(name)]
    trees = [*found, *(folder for folder in context.view.folders if not folder.writable)]
    # Some sites keep homes below /usr or /opt.
    private = [path for path in (context.paths.home, context.paths.scratch) if path.exists()]
    hidden = [path.parent if path.name == user_name() else path for path in private]
    covers = context.covers([*hidden, *context.view.policy.hidden], found)
    programs = [Path(path).resolve() for path in map(context.find_program, STUB_COMMANDS) if path]
    covers += [Mount(stub.resolve(), target) for _, target in container_paths(programs, trees)]
    return [*found, *covers, *_account_files(context), Mount(python.resolve(), IMAGE_ROOT / "python")]


def environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Every bash then has `module`, also in a job with --export=NONE."""
    return {"BASH_ENV": f"{environ['MODULESHOME']}/init/bash"} if "MODULESHOME" in environ else {}


def _account_files(context: Context) -> list[Mount]:
    """The directory service is out of reach inside, so the files must know the user."""
    try:
        group = grp.getgrgid(os.getgid()).gr_name
    except KeyError:
        group = str(os.getgid())
    user = f"{user_name()}:x:{os.getuid()}:{os.getgid()}::/var/home:/bin/bash"
    return [
        generated_file(context, "/etc/passwd", f"root:x:0:0::/root:/bin/bash\n{user}\n"),
        generated_file(context, "/etc/group", f"root:x:0:\n{group}:x:{os.getgid()}:\n"),
    ]
