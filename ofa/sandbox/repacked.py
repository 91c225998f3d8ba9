"""Choosing the quicker copy of the image that `ofa install` made, on a node that is known to mount it.

Every kernel and runtime mounts gzip, but not lz4. So the install tries its lz4 copy, and links it under a name that
stands for all that took part in the mount. A node on which any of that differs finds no such name, and uses the SIF.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from ofa.config.paths import Paths
from ofa.sandbox.apptainer import apptainer_environment
from ofa.sandbox.runtime import SQUASHFUSE, Runtime, recall_runtime

REPACKED = "repacked"  # a folder beside the SIF
_MOUNT_DIRECTIVES = re.compile("setuid|squash|fuse|limit container|image driver")


def quickest_image(
    apptainer: Path, image: Path, paths: Paths, environ: Mapping[str, str], userns: bool = False
) -> Path:
    """Return the image's repacked copy if it is known to start here, or else the image."""
    # Only a version's own folder is read-only in every workbench. Beside another SIF, a command could plant a copy.
    is_installed = image.parent == Path(sys.prefix).parent and image.parent.parent.name == "versions"
    if not (is_installed and os.path.isdir(image.parent / REPACKED)):
        return image
    environment = apptainer_environment(apptainer, environ)
    runtime = recall_runtime(apptainer, environment, paths)
    link = image.parent / REPACKED / mount_name(runtime, environment["PATH"], userns)
    return link if os.path.exists(link) else image


def mount_name(runtime: Runtime, search_path: str, userns: bool) -> str:
    """Return a name that two nodes share only if the same code would mount an image on both."""
    helpers = [runtime.find_helper(name, search_path) for name in (*SQUASHFUSE, "unsquashfs")]
    facts: list[object] = [runtime.build.get("PACKAGE_VERSION"), os.uname().machine, *map(_size, helpers)]
    facts += sorted(item for item in runtime.directives.items() if _MOUNT_DIRECTIVES.search(item[0]))
    # A setuid starter may mount through the kernel. Root's containers always have a user namespace.
    if not userns and os.getuid() and _size(f"{runtime.own_programs}/starter-suid"):
        facts += [os.uname().release, _size(f"{os.path.dirname(runtime.configuration_file)}/ecl.toml")]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _size(path: str | None) -> int:
    return os.path.getsize(path) if path and os.path.exists(path) else 0
