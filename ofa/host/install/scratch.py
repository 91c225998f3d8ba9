"""Finding where the site gives each user a scratch folder."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from ofa.config.paths import expand_scratch, within

_VARIABLES = ("SCRATCH", "PSCRATCH", "SCRATCHDIR", "SCRATCH_DIR", "WORK", "WORKDIR")
_SHARED_TYPES = ("lustre", "gpfs", "beegfs", "nfs", "ceph", "wekafs", "panfs", "dvs", "fuse.")


def find_scratch(environ: Mapping[str, str], home: Path, mount_table: Path = Path("/proc/self/mounts")) -> str:
    """Return a value for site.scratch that gives this user a folder of their own, or an empty string."""
    types = {
        Path(fields[1]): fields[2] for fields in map(str.split, os.fsdecode(mount_table.read_bytes()).splitlines())
    }

    def is_shared(folder: Path) -> bool:
        return next((types[part] for part in (folder, *folder.parents) if part in types), "").startswith(_SHARED_TYPES)

    shared = [place for point in types if is_shared(point) for place in (point, point / "scratch")]
    tops = ["/scratch", *(str(place) for place in shared if "scratch" in place.name.lower())]
    # A variable comes first, since its value may depend on more than the user's name.
    patterns = [
        *(f"${name}" for name in _VARIABLES),
        *(f"{top}/{own}" for top in tops for own in ("$USER", "users/$USER")),
    ]
    for pattern in patterns:
        if (named := expand_scratch(pattern, environ)) and os.path.isdir(named):
            folder = Path(os.path.realpath(named))
            is_own = folder.stat().st_uid == os.getuid() and not within(home, folder)
            # Where home is not on the network either, this is a single machine or the file server itself.
            if is_own and (is_shared(folder) or not is_shared(home)):
                return pattern
    return ""
