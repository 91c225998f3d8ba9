"""The one Apptainer command line that starts the agent's container, the model's and each workbench.

By default Apptainer shares the home folder, the current folder, /tmp, the site's binds, the environment and the
network. This turns all of that off, so a container has only the mounts that are listed.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ofa.config.paths import IMAGE_PYTHON
from ofa.sandbox.gpu import NO_GPUS, Gpus
from ofa.sandbox.mounts import Mount
from ofa.sandbox.runtime import SQUASHFUSE, Runtime, ask_runtime, recall_runtime

if TYPE_CHECKING:
    from ofa.sandbox.context import Context

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_FIXES = {
    r"network namespace|--net\b|network requires": (
        "Apptainer could not make a network namespace, which keeps commands and the model off the network. "
        "Ask the administrator to allow `--net --network none`."
    ),
    r"user namespace|setgroups|uid_map": (
        "Apptainer needs user namespaces or its setuid install. Ask the administrator to enable one."
    ),
    r"configuration disallows.*sandbox": (
        'sandbox.software = "host" needs `allow container dir = yes` in apptainer.conf. Ask the administrator.'
    ),
    r"image format|open image|read the squashfs image": (
        "The image is damaged or unreadable. Copy it again, or run `make image`."
    ),
    r"fuse": "Apptainer needs squashfuse, and /dev/fuse at mode 666. Ask the administrator to check both.",
    r"unknown user|user.*information": "This node does not know you. Ask the administrator to check NSS.",
}


def has_network_namespaces() -> bool:
    """Return whether this node allows network namespaces. Without them, seccomp blocks the network."""
    limit = Path("/proc/sys/user/max_net_namespaces")
    return not limit.exists() or int(limit.read_text()) > 0


@functools.cache
def has_user_namespaces() -> bool:
    """Return whether this process can make a user namespace, and has capabilities in it.

    It tries, since no one file tells: a sysctl, AppArmor, SELinux, seccomp or a chroot can each forbid it.
    """
    from ofa.sandbox import syscalls

    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    try:
        syscalls.call("unshare", _CLONE_NEWUSER)
        syscalls.call("unshare", _CLONE_NEWNS)
        os._exit(0)
    finally:
        os._exit(1)


def is_setuid(apptainer: Path, environ: Mapping[str, str]) -> bool:
    """Return whether the runtime says that it starts a user's containers through its setuid starter."""
    return ask_runtime(apptainer, apptainer_environment(apptainer, environ)).is_setuid


@functools.lru_cache(maxsize=1)  # a wrapper and its workbench must get the same answer
def can_join(apptainer: Path, context: Context) -> bool:
    """Return whether a job's workbench on this node can have a user namespace, without which no task can enter it.

    Where one is plainly to be had, the answer takes no call of the runtime's.
    """
    if has_user_namespaces():
        environment = apptainer_environment(apptainer, context.environ)
        runtime = recall_runtime(apptainer, environment, context.paths)
        root_is_folder = context.settings.sandbox.software == "host" or context.paths.image.is_dir()
        if runtime.allows("user ns") and (root_is_folder or _mounts_unprivileged(runtime, environment["PATH"])):
            return True
    return not is_setuid(apptainer, context.environ)


def _mounts_unprivileged(runtime: Runtime, search_path: str) -> bool:
    """Return whether the runtime can mount a SIF in a user namespace. Otherwise it would unpack it at each start.

    SingularityCE mounts through the setuid fusermount, which a shielded process cannot run.
    """
    has_squashfuse = any(runtime.find_helper(name, search_path) for name in SQUASHFUSE)
    return runtime.is_apptainer and has_squashfuse and os.access("/dev/fuse", os.R_OK | os.W_OK)


def effective_mounts(mounts: Sequence[Mount]) -> list[Mount]:
    """Return one mount for each target, parents first. A later mount wins, but never replaces a read-only one."""
    by_target: dict[Path, Mount] = {}
    for mount in mounts:
        earlier = by_target.get(mount.target)
        if earlier is None or earlier.writable:
            by_target[mount.target] = mount
    return sorted(by_target.values(), key=lambda mount: len(mount.target.parts))


def apptainer_argv(
    apptainer: Path, image: Path, mounts: Sequence[Mount], *, network: bool, gpus: Gpus = NO_GPUS, userns: bool = False
) -> list[str]:
    """Return the command line that starts the image's Python, to which the caller adds that Python's arguments.

    With `userns`, a setuid install works as an unprivileged one does.
    """
    unmounted = "bind-paths,hostfs,cwd"
    if any(mount.target == Path("/tmp") for mount in mounts):
        unmounted += ",tmp"
    command = [str(apptainer), "--quiet", "exec", "--containall", "--no-home", "--no-init", "--no-eval"]
    command += ["--no-mount", unmounted, "--pwd", "/", *gpus.flags]
    if os.getuid() == 0:
        command += ["--userns", "--no-privs"]
    elif userns:
        command.append("--userns")
    if not network:
        command += ["--net", "--network", "none"]
    for mount in mounts:
        command += ["--mount", mount.argument()]
    return [*command, str(image), str(IMAGE_PYTHON), "-I"]


def apptainer_environment(apptainer: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """Return Apptainer's own environment. It has no APPTAINER* variable, since those could add binds."""
    kept = {name: environ[name] for name in ("HOME", "USER", "LD_LIBRARY_PATH") if environ.get(name)}
    if apptainer.name == "singularity":
        kept["SINGULARITY_NO_OCI"] = "1"  # a site's `oci mode = yes` takes other options. 3.11 has no --no-oci
    return {**kept, "PATH": f"{apptainer.parent}:{environ['PATH']}"}


def explain_failure(output: str) -> str:
    """Return the end of Apptainer's error output, with the fix if the cause is a known one."""
    lines = re.sub(r"\x1b\[[0-9;]*m", "", output).strip().splitlines()
    last_lines = " ".join(" ".join(lines[-3:]).split()) or "it gave no reason"
    fixes = [fix for pattern, fix in _FIXES.items() if re.search(pattern, last_lines, re.IGNORECASE)]
    return f"{last_lines.rstrip('.')}. {fixes[0] if fixes else ''}".strip()
