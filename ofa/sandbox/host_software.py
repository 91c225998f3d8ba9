"""A workbench whose root is the node's own system, read-only, for sandbox.software = "host".

Only the system's software folders are bound, so /run and /var, with their sockets, stay out of reach. Home folders and
keys below them are masked, and Slurm's commands are replaced by the broker's client.
"""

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
# These say where the module system is and how it is set up. The user's modules are loaded again inside.
MODULE_VARIABLES = ("MODULESHOME", "MODULEPATH", "MODULERCFILE", "LMOD_*")


def root(context: Context) -> Path:
    """Return a root folder that holds only mount points, so that nothing but the binds can be seen."""
    folder = context.paths.state_folder("root")
    for name in (*_MOUNT_POINTS, *SYSTEM_FOLDERS):
        (folder / name.lstrip("/")).mkdir(parents=True, exist_ok=True)
    return folder


def mounts(context: Context) -> list[Mount]:
    """Return the system's folders, with the masks, the account files and ofa's Python."""
    python = context.install / "python"
    stub = python / STUBS.name / "sbatch"
    if not stub.exists():
        raise SandboxError('sandbox.software = "host" needs a launcher that `ofa install` made. Use that one.')
    found = [Mount(Path(name).resolve(), Path(name)) for name in SYSTEM_FOLDERS if os.path.isdir(name)]
    trees = [*found, *(folder for folder in context.view.folders if not folder.writable)]
    # Some sites keep homes below /usr or /opt.
    private = [path for path in (context.paths.home, context.paths.scratch) if path.exists()]
    hidden = [path.parent if path.name == user_name() else path for path in private]
    masks = context.masks([*hidden, *context.view.policy.hidden], found)
    programs = [Path(path).resolve() for path in map(context.find_program, STUB_COMMANDS) if path]
    masks += [Mount(stub.resolve(), target) for _, target in container_paths(programs, trees)]
    return [*found, *masks, *_account_files(context), Mount(python.resolve(), IMAGE_ROOT / "python")]


def environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that give every bash the `module` command, even in a job with --export=NONE."""
    return {"BASH_ENV": f"{environ['MODULESHOME']}/init/bash"} if "MODULESHOME" in environ else {}


def _account_files(context: Context) -> list[Mount]:
    """Return a passwd and a group file that name the user, since the directory service is out of reach inside."""
    try:
        group = grp.getgrgid(os.getgid()).gr_name
    except KeyError:
        group = str(os.getgid())
    user = f"{user_name()}:x:{os.getuid()}:{os.getgid()}::/var/home:/bin/bash"
    return [
        generated_file(context, "/etc/passwd", f"root:x:0:0::/root:/bin/bash\n{user}\n"),
        generated_file(context, "/etc/group", f"root:x:0:\n{group}:x:{os.getgid()}:\n"),
    ]
