"""Lets the checks read a case that exists only in memory."""

from __future__ import annotations

import base64
import io
import tarfile
from collections.abc import Mapping
from pathlib import Path

from ofa.checks.environment import CheckEnvironment, CommandResult

DRAFT_FOLDER = Path("/draft")


class DraftEnvironment:
    """A CheckEnvironment that serves the unsaved files as if they were in DRAFT_FOLDER."""

    def __init__(self, files: Mapping[str, str], workbench: CheckEnvironment) -> None:
        self._files = {DRAFT_FOLDER / name: text.encode(errors="replace") for name, text in files.items()}
        self._workbench = workbench

    def read(self, path: Path) -> bytes | None:
        return self._files.get(path)

    def list_folder(self, folder: Path) -> list[str]:
        below = [path.relative_to(folder).parts for path in self._files if folder in path.parents]
        return sorted({f"{parts[0]}/" if len(parts) > 1 else parts[0] for parts in below})

    def copy_command(self, folder: Path, name: str) -> str:
        """Return a shell command that unpacks the named file or folder, from an archive in the command itself."""
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for path, content in self._files.items():
                if path.is_relative_to(folder / name):
                    member = tarfile.TarInfo(str(path.relative_to(folder)))
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
        return f"base64 -d <<<{base64.b64encode(packed.getvalue()).decode()} | tar xzm"

    def run(self, script: str, consent: str = "") -> CommandResult:
        return self._workbench.run(script, consent.replace(f"a copy of {DRAFT_FOLDER}", "the drafted case"))
