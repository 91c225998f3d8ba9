"""The one Apptainer command line that starts the agent's container, the model's and each workbench.

By default Apptainer shares the home folder, the current folder, /tmp, the site's binds, the environment and the
network. This turns all of that off, so a container has only the mounts that are listed.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ofa.config.paths import IMAGE_PYTHON
from ofa.sandbox.gpu import NO_GPUS, Gpus
from ofa.sandbox.mounts import Mount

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


def is_setuid(apptainer: Path) -> bool:
    """Return whether this is a setuid install. Its containers have no user namespace, so no task can join them."""
    return any(apptainer.parent.parent.glob("libexec/*/bin/starter-suid"))


def effective_mounts(mounts: Sequence[Mount]) -> list[Mount]:
    """Return one mount for each target, parents first. A later mount wins, but never replaces a read-only one."""
    by_target: dict[Path, Mount] = {}
    for mount in mounts:
        earlier = by_target.get(mount.target)
        if earlier is None or earlier.writable:
            by_target[mount.target] = mount
    return sorted(by_target.values(), key=lambda mount: len(mount.target.parts))


def apptainer_argv(
    apptainer: Path, image: Path, mounts: Sequence[Mount], *, network: bool, gpus: Gpus = NO_GPUS
) -> list[str]:
    """Return the command line that starts the image's Python, to which the caller adds that Python's arguments."""
    unmounted = "bind-paths,hostfs,cwd"
    if any(mount.target == Path("/tmp") for mount in mounts):
        unmounted += ",tmp"
    command = [str(apptainer), "--quiet", "exec", "--containall", "--no-home", "--no-init", "--no-eval"]
    command += ["--no-mount", unmounted, "--pwd", "/", *gpus.flags]
    if os.getuid() == 0:
        command += ["--userns", "--no-privs"]
    if not network:
        command += ["--net", "--network", "none"]
    for mount in mounts:
        command += ["--mount", mount.argument()]
    return [*command, str(image), str(IMAGE_PYTHON), "-I"]


def apptainer_environment(apptainer: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """Return Apptainer's own environment. It has no APPTAINER* variable, since those could add binds."""
    kept = {name: environ[name] for name in ("HOME", "USER", "LD_LIBRARY_PATH") if environ.get(name)}
    return {**kept, "PATH": f"{apptainer.parent}:{environ['PATH']}"}


def explain_failure(output: str) -> str:
    """Return the end of Apptainer's error output, with the fix if the cause is a known one."""
    lines = re.sub(r"\x1b\[[0-9;]*m", "", output).strip().splitlines()
    last_lines = " ".join(" ".join(lines[-3:]).split()) or "it gave no reason"
    fixes = [fix for pattern, fix in _FIXES.items() if re.search(pattern, last_lines, re.IGNORECASE)]
    return f"{last_lines.rstrip('.')}. {fixes[0] if fixes else ''}".strip()
