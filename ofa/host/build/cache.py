"""The build's cache of finished stages, and the programs that it runs."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from ofa.common.errors import OfaError, tell
from ofa.sandbox.context import Context


class BuildError(OfaError):
    """A stage of the build failed."""


def digest(inputs: Sequence[Path | str]) -> str:
    """Of files and folders by their content, and of text as it is."""
    total = hashlib.sha256()
    for item in inputs:
        if isinstance(item, str):
            total.update(item.encode() + b"\0")
            continue
        for path in sorted(item.rglob("*")) if item.is_dir() else [item]:
            if path.is_file() and "__pycache__" not in path.parts:
                total.update(os.fsencode(path.relative_to(item)) + b"\0" + path.read_bytes())
    return total.hexdigest()


class BuildCache:
    def __init__(self, context: Context, source: Path, cache: Path) -> None:
        self.context = context
        self.source = source
        self.cache = cache
        self.log = cache / "build.log"
        self.keys: dict[str, str] = {}
        cache.mkdir(parents=True, exist_ok=True)

    def stage(
        self, name: str, doing: str, inputs: Sequence[Path | str], make: Callable[[Path], object], keep: bool = False
    ) -> Path:
        """The stage's folder, made again if its inputs have changed; with `keep`, on top of the old one."""
        folder, stamp = self.cache / name, self.cache / f"{name}.done"
        self.keys[name] = digest(inputs)
        if not (folder.exists() and stamp.exists() and stamp.read_text() == self.keys[name]):
            tell(f"{doing} ...")
            stamp.unlink(missing_ok=True)
            self.log.write_text("")
            if not keep:
                shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            stamp.write_text(self.keys[name])
        return folder

    def scratch(self) -> Path:
        folder = self.cache / "tmp"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return folder

    def run(self, *command: Path | str) -> None:
        with self.log.open("ab") as log:
            status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.cache)
        if status:
            raise self.failure(Path(command[0]).name)

    def failure(self, program: str) -> BuildError:
        ending = "\n".join(self.log.read_text(errors="replace").splitlines()[-8:])
        return BuildError(f"{program} failed. {self.log} ends:\n{ending}")

    def conda_create(self, prefix: Path, *specification: Path | str) -> None:
        micromamba = Path(self.context.find_program("micromamba") or self.cache / "micromamba")
        if not micromamba.exists():
            self.run("sh", self.source / "scripts/fetch-micromamba", micromamba)
        options = ["--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
        packages = f"--root-prefix={self.cache / 'conda'}"
        self.run(micromamba, "create", *options, packages, f"--prefix={prefix}", *specification)
