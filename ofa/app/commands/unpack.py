"""`apptainer run ofa.sif unpack PREFIX`: write this version's launcher and its Python, and print their folder."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from ofa.app.launcher_client import LauncherClient
from ofa.common.errors import ConfigError
from ofa.common.requests import UnpackRequest
from ofa.config.paths import IMAGE_ROOT

_HOST_PACKAGES = ("ofa", "spython", "tomli", "sitecustomize.py", "launcher.bundle", "__pycache__")
_LAUNCHER_SCRIPT = """#!/bin/sh
prefix={prefix} version={version}
export OFA_ROOT="${{OFA_ROOT:-$prefix}}" OFA_IMAGE="${{OFA_IMAGE:-$version/ofa.sif}}"
exec "$version/python/bin/python3" -I -m ofa "$@"
"""


def run(request: UnpackRequest, launcher: LauncherClient | None) -> int:
    prefix = request.prefix.absolute()
    if not os.access(prefix, os.W_OK):
        raise ConfigError(f"Cannot write to {prefix} from the image. Make it, and add `-B {prefix}` after `run`.")
    if set(":{}]\\\n") & set(str(prefix)):
        raise ConfigError(f"{prefix} cannot go in PATH or a modulefile. Choose a prefix without : {{ }} ] or \\.")
    os.umask(0o022)  # for all of the site's users
    labels = json.loads(Path("/.singularity.d/labels.json").read_text())
    version = prefix / "versions" / f"{labels['ofa.version']}-{labels['ofa.inputs'][:8]}"
    for folder in ("bin", "models", "versions"):
        (prefix / folder).mkdir(exist_ok=True)
    if not version.exists():
        with tempfile.TemporaryDirectory(prefix=".unpack-", dir=version.parent) as staging:
            _write_version(Path(staging, "new"), version, request.bash_completion)
            Path(staging, "new").rename(version)
    if (IMAGE_ROOT / "models").exists():
        shutil.copytree(IMAGE_ROOT / "models", prefix / "models", dirs_exist_ok=True, copy_function=_copy_if_new)
    if not (prefix / "current").exists():  # otherwise `install` switches, once the image is in place
        (prefix / "bin/ofa").unlink(missing_ok=True)
        (prefix / "bin/ofa").symlink_to(version / "bin/ofa")
    print(version)
    return 0


def _write_version(folder: Path, version: Path, bash_completion: str) -> None:
    """Write the version's files into `folder`, which the caller then renames to `version`."""
    prefix = version.parents[1]
    shutil.copytree(sys.prefix, folder / "python", symlinks=True, ignore=_ignore_image_only_files)
    texts = {
        "bin/ofa": _LAUNCHER_SCRIPT.format(prefix=shlex.quote(str(prefix)), version=shlex.quote(str(version))),
        "share/bash-completion/completions/ofa": bash_completion,
    }
    for template in (IMAGE_ROOT / "modulefiles").iterdir():
        filled = template.read_text().replace("@PREFIX@", str(prefix)).replace("@VERSION@", version.name)
        texts[f"modulefiles/{template.name}"] = filled
    for name in ("client/ofa_client.py", "site.toml", "collections.toml"):
        texts[name] = (IMAGE_ROOT / name).read_text()
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "bin/ofa").chmod(0o755)
    shutil.copytree(IMAGE_ROOT / "manual", folder / "docs")
    shutil.copyfile(IMAGE_ROOT / "ofa.vsix", folder / "ofa.vsix")


def _copy_if_new(source: str, target: str) -> None:
    if not os.path.exists(target):
        os.rename(shutil.copyfile(source, f"{target}.partial"), target)


def _ignore_image_only_files(folder: str, names: list[str]) -> list[str]:
    if folder == sysconfig.get_path("purelib"):
        return [name for name in names if name not in _HOST_PACKAGES and "__mypyc" not in name]
    if folder == sysconfig.get_path("purelib") + "/__pycache__":
        return [name for name in names if not name.startswith("sitecustomize.")]
    if folder == f"{sys.prefix}/bin":
        return [name for name in names if not name.startswith("python3")]
    return []
