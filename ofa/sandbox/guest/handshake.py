"""The first thing that runs in a container: check that it is the one that the launcher asked for."""

from __future__ import annotations

import os
import re
import socket
import sys
from collections.abc import Sequence

from ofa.common.ipc import Channel
from ofa.common.protocol import ContainerSetup, Failure


def handshake() -> Channel:
    """Check the mounts, and return the lifeline: the socket to the launcher, whose closing ends this container."""
    lifeline = Channel(socket.socket(fileno=int(sys.argv[1])))
    setup = lifeline.receive(ContainerSetup)
    if setup is None:
        sys.exit(1)
    with open("/proc/self/mountinfo", "rb") as table:
        problem = mount_problem(setup.mounts, os.fsdecode(table.read()))
    if problem:
        lifeline.send(Failure(message=problem))
        sys.exit(1)
    os.dup2(setup.stderr_fd, 2)
    os.close(setup.stderr_fd)
    return lifeline


def mount_problem(expected: Sequence[tuple[str, int, int, bool]], mountinfo: str) -> str | None:
    """Return why the mounts are not those that the host asked for, or None if they are."""
    for target, device, inode, writable in expected:
        found = os.stat(target) if os.path.exists(target) else None
        if found is None or (found.st_dev, found.st_ino) != (device, inode):
            return f"{target} is not what was bound there. It changed meanwhile, or the site forbids user binds."
        if not writable and not os.statvfs(target).f_flag & os.ST_RDONLY:
            return f"{target} could not be made read-only. Leave it out of the binds."
    # Read-only does not reach file systems that are mounted below a bind.
    writable_at = {os.path.realpath(target): writable for target, _, _, writable in expected}
    for point in mount_points(mountinfo):
        above = [target for target in writable_at if f"{point}/".startswith(f"{target}/")]
        if above and not writable_at[max(above, key=len)] and _is_writable_mount(point):
            return f"{point} is a writable file system inside a read-only bind. Bind it by itself, with :ro."
    return None


def mount_points(mountinfo: str) -> list[str]:
    """Return the mount points in the text of /proc/self/mountinfo."""
    escaped = (line.split(" ")[4] for line in mountinfo.split("\n") if line)
    return [re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), point) for point in escaped]


def _is_writable_mount(point: str) -> bool:
    return os.path.exists(point) and not os.statvfs(point).f_flag & os.ST_RDONLY
