"""A case that is not saved yet, as the checks see it."""

from __future__ import annotations

import base64
import io
import tarfile
from collections.abc import Mapping
from pathlib import Path

from ofa.checks.environment import CheckEnvironment, CommandResult

FOLDER = Path("/draft")


class DraftBench:
    def __init__(self, files: Mapping[str, str], workbench: CheckEnvironment) -> None:
        self._files = {FOLDER / name: text.encode(errors="replace") for name, text in files.items()}
        self._workbench = workbench

    def read(self, path: Path) -> bytes | None:
        return self._files.get(path)

    def list_folder(self, folder: Path) -> list[str]:
        below = [path.relative_to(folder).parts for path in self._files if folder in path.parents]
        return sorted({parts[0] + "/" * (len(parts) > 1) for parts in below})

    def copy_command(self, folder: Path, name: str) -> str:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for path, content in self._files.items():
                if path.is_relative_to(folder / name):
                    member = tarfile.TarInfo(str(path.relative_to(folder)))
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
        return f"base64 -d <<<{base64.b64encode(packed.getvalue()).decode()} | tar xzm"

    def run(self, script: str, consent: str = "") -> CommandResult:
        return self._workbench.run(script, consent.replace(f"a copy of {FOLDER}", "the drafted case"))
