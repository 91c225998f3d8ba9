"""A bind mount, and the checks that keep a workbench from redirecting one."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ofa.common.errors import SandboxError
from ofa.config.paths import within
from ofa.sandbox.guest.handshake import mount_points

MAX_LINKS = 40


class Mount(NamedTuple):
    """A host path and its place in a container. It is read-only unless it says otherwise."""

    source: Path
    target: Path
    writable: bool = False

    @classmethod
    def in_place(cls, path: Path, writable: bool = False) -> Mount:
        """Return a mount that has the same path inside as on the host."""
        return cls(path, path, writable)

    def argument(self) -> str:
        """Return the value for --mount. It is quoted CSV, so no comma or colon in a path can add an option."""
        fields = ["type=bind", f"source={self.source}", f"destination={self.target}"]
        if "\n" in "".join(fields):
            raise SandboxError(f"Apptainer cannot bind {str(self.source)!r}. Rename it without the line break.")
        fields += [] if self.writable else ["ro"]
        return ",".join('"{}"'.format(field.replace('"', '""')) for field in fields)

    def fingerprint(self) -> tuple[str, int, int, bool]:
        """Return what the container must find at the target, since Apptainer would follow a link swapped in later."""
        descriptor = os.open(self.source, os.O_PATH)
        try:
            if os.readlink(f"/proc/self/fd/{descriptor}") != str(self.source):
                raise SandboxError(f"{self.source} has become a link. Put the real folder or file back.")
            found = os.fstat(descriptor)
        finally:
            os.close(descriptor)
        return str(self.target), found.st_dev, found.st_ino, self.writable


def with_submounts(mounts: Sequence[Mount]) -> list[Mount]:
    """Add a read-only mount for each file system below a read-only bind, which would otherwise stay writable."""
    points = mount_points(os.fsdecode(Path("/proc/self/mountinfo").read_bytes()))
    targets = [mount.target for mount in mounts]
    added = []
    for mount in (mount for mount in mounts if not mount.writable):
        for point in (Path(point) for point in points if point.startswith(f"{mount.source}/")):
            target = mount.target / point.relative_to(mount.source)
            covered = any(
                within(target, other) and other != mount.target and within(other, mount.target) for other in targets
            )
            if os.path.exists(point) and not covered:
                added.append(Mount(point, target))
    return [*mounts, *added]


def first_link_within(path: Path, folders: Sequence[Path]) -> Path | None:
    """Return the first link on the way to an absolute path that lies in one of the folders, or None."""
    reached, remaining, links = Path("/"), list(path.parts), 0
    while remaining and links < MAX_LINKS:
        step = Path(os.path.normpath(reached / remaining.pop(0)))
        if not os.path.islink(step):
            reached = step
        elif any(within(reached, folder) for folder in folders):
            return step
        else:
            remaining[:0] = Path(os.readlink(step)).parts
            links += 1
    return None
