"""apptainer run ofa.sif unpack PREFIX: the launcher, with a Python of its own."""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import sys
import sysconfig
import tempfile

from ofa.config.paths import IMAGE_ROOT
from ofa.errors import ConfigError

_HOST_PACKAGES = ("ofa", "spython", "tomli")
_LAUNCHER = """#!/bin/sh
prefix={prefix}
export OFA_ROOT="${{OFA_ROOT:-$prefix}}" OFA_IMAGE="${{OFA_IMAGE:-$prefix/ofa.sif}}"
exec "$prefix/python/bin/python3" -I -m ofa "$@"
"""


def unpack(arguments: argparse.Namespace) -> int:
    prefix = arguments.prefix.absolute()
    if not os.access(prefix, os.W_OK):
        raise ConfigError(f"Cannot write to {prefix} from the image. Make it, and add `-B {prefix}` after `run`.")
    os.umask(0o022)  # for all of the site's users
    with tempfile.TemporaryDirectory(prefix=".unpack-", dir=prefix) as staging:
        shutil.copytree(sys.prefix, f"{staging}/new", symlinks=True, ignore=_not_for_the_host)
        if (prefix / "python").exists():
            if not (prefix / "bin/ofa").exists():
                raise ConfigError(f"{prefix}/python is not ofa's. Choose an empty folder as the prefix.")
            (prefix / "python").rename(f"{staging}/old")
        os.rename(f"{staging}/new", prefix / "python")
    for folder in ("bin", "client", "models", "modulefiles"):
        (prefix / folder).mkdir(exist_ok=True)
    (prefix / "bin/ofa").write_text(_LAUNCHER.format(prefix=shlex.quote(str(prefix))))
    (prefix / "bin/ofa").chmod(0o755)
    shutil.copyfile(IMAGE_ROOT / "client/ofa_client.py", prefix / "client/ofa_client.py")
    modulefile = (IMAGE_ROOT / "modulefiles/assistant.lua").read_text()
    (prefix / "modulefiles/assistant.lua").write_text(modulefile.replace("@PREFIX@", str(prefix)))
    if not (prefix / "site.toml").exists():
        shutil.copyfile(IMAGE_ROOT / "site.toml", prefix / "site.toml")
    return 0


def _not_for_the_host(folder: str, names: list[str]) -> list[str]:
    if folder == sysconfig.get_path("purelib"):
        return [name for name in names if name not in _HOST_PACKAGES and "__mypyc" not in name]
    if folder == f"{sys.prefix}/bin":
        return [name for name in names if not name.startswith("python3")]
    return []
