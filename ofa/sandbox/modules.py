"""The site's environment modules: those that ofa itself needs, and those that a workbench starts with."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from ofa.common.errors import ConfigError
from ofa.config.settings import ModuleSettings

# This is set once modules.load has been applied, so that a job does not load the modules again.
LOADED_MARK = "OFA_MODULES_LOADED"
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
_LOAD_INSIDE = 'module try-load $1 >&2; shift; exec "$@"'
_LOAD_ON_HOST = '. "$MODULESHOME/init/bash" && module load "$@" >&2 && printf "%s\\0" "$PATH" "$LD_LIBRARY_PATH"'


def search_paths_with(names: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    """Return PATH and LD_LIBRARY_PATH as they are with the modules loaded.

    This runs modulefiles on the host, so `environ` must lead to no file that a workbench can write.
    """
    if "MODULESHOME" not in environ:
        raise ConfigError("modules.load is set, but this shell has no module system. Start ofa from a login shell.")
    given = {name: environ[name] for name in (*_SEARCH_PATHS, "HOME", "MODULESHOME", "MODULEPATH") if name in environ}
    command = ["/bin/bash", "--norc", "-c", _LOAD_ON_HOST, "ofa", *names]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", env=given, check=False)
    if result.returncode:
        message = " ".join(result.stderr.decode(errors="replace").split())[:300]
        raise ConfigError(f"`module load {' '.join(names)}` failed: {message.rstrip('.')}. Correct modules.load.")
    return dict(zip(_SEARCH_PATHS, os.fsdecode(result.stdout).split("\0")))


def loaded_modules(environ: Mapping[str, str]) -> list[str]:
    """Return the user's loaded modules. Loading them again inside gives their variables, and none of the user's."""
    names = environ.get("LOADEDMODULES", "").split(":")
    return [name for name in names if name and name.partition("/")[0] != "assistant"]


def modules_for_release(modules: ModuleSettings, release_file: Path = Path("/etc/os-release")) -> list[str]:
    """Return the modules that the site has chosen for this node's release of Enterprise Linux."""
    by_release = {"8": modules.cuda_rhel8, "9": modules.cuda_rhel9}
    if not any(by_release.values()):
        return []
    release = re.search(r'(?m)^PLATFORM_ID="?platform:el([0-9]+)', release_file.read_text())
    return by_release.get(release[1], "").split() if release else []


def with_modules(names: Sequence[str], argv: Sequence[str]) -> list[str]:
    """Return a command line that loads the modules first, for a workbench that has the host's software."""
    return ["/bin/bash", "--norc", "-c", _LOAD_INSIDE, "ofa", " ".join(names), *argv] if names else list(argv)
