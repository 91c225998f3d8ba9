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
    """Return one hash of the files and folders, by their content, and of the strings."""
    hasher = hashlib.sha256()
    for item in inputs:
        if isinstance(item, str):
            hasher.update(item.encode() + b"\0")
            continue
        for path in sorted(item.rglob("*")) if item.is_dir() else [item]:
            if path.is_file() and "__pycache__" not in path.parts:
                hasher.update(os.fsencode(path.relative_to(item)) + b"\0" + path.read_bytes())
    return hasher.hexdigest()


class BuildCache:
    """The folder in which each stage's output is kept, with the hash of the inputs that made it."""

    def __init__(self, context: Context, source: Path, folder: Path) -> None:
        self.context = context
        self.source = source
        self.folder = folder
        self.log_file = folder / "build.log"
        self.keys: dict[str, str] = {}
        folder.mkdir(parents=True, exist_ok=True)

    def stage(
        self,
        name: str,
        description: str,
        inputs: Sequence[Path | str],
        make: Callable[[Path], object],
        keep: bool = False,
    ) -> Path:
        """Return the stage's folder, after calling `make` on it if its inputs have changed.

        The old output is removed first, unless `keep` is set.
        """
        folder, stamp = self.folder / name, self.folder / f"{name}.done"
        self.keys[name] = digest(inputs)
        if not (folder.exists() and stamp.exists() and stamp.read_text() == self.keys[name]):
            tell(f"{description} ...")
            stamp.unlink(missing_ok=True)
            self.log_file.write_text("")
            if not keep:
                shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            stamp.write_text(self.keys[name])
        return folder

    def empty_scratch(self) -> Path:
        """Empty the build's temporary folder, and return it."""
        folder = self.folder / "tmp"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return folder

    def run(self, *command: Path | str) -> None:
        """Run a command with its output in the build's log, and raise BuildError if it fails."""
        with self.log_file.open("ab") as log_file:
            status = subprocess.call(
                command, stdin=subprocess.DEVNULL, stdout=log_file, stderr=log_file, cwd=self.folder
            )
        if status:
            raise self.error_from_log(Path(command[0]).name)

    def error_from_log(self, program: str) -> BuildError:
        """Return an error that quotes the end of the build's log."""
        tail = "\n".join(self.log_file.read_text(errors="replace").splitlines()[-8:])
        return BuildError(f"{program} failed. {self.log_file} ends:\n{tail}")

    def conda_create(self, prefix: Path, *specification: Path | str) -> None:
        """Create a conda-forge environment, fetching micromamba first if there is none."""
        micromamba = Path(self.context.find_program("micromamba") or self.folder / "micromamba")
        if not micromamba.exists():
            self.run("sh", self.source / "scripts/fetch-micromamba", micromamba)
        options = ["--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
        packages = f"--root-prefix={self.folder / 'conda'}"
        self.run(micromamba, "create", *options, packages, f"--prefix={prefix}", *specification)
