"""Skills: Markdown files that say how to do one kind of task. The user's lie over the site's, over the image's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ofa.common.errors import ConfigError, did_you_mean
from ofa.config.toml_files import read_text

MAX_BYTES = 16 << 10
_SUMMARY_CHARS = 100


class Skills:
    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders

    def names(self) -> list[str]:
        return sorted(self._files())

    def text(self, name: str) -> str:
        files = self._files()
        if name not in files:
            raise ConfigError(f"There is no skill {name}. {did_you_mean(name, files)}")
        if files[name].stat().st_size > MAX_BYTES:
            raise ConfigError(f"{files[name]} is over {MAX_BYTES >> 10} KB. Shorten it, or split it.")
        return read_text(files[name]).strip()

    def summary(self, name: str) -> str:
        """Its front matter's description, or else its first line."""
        try:
            text = self.text(name)
        except ConfigError as error:
            return str(error)
        found = re.search(r"(?s)\A---\n(?:.*?\n)?description: *([^\n]*)", text) or re.search(r"\w.*", text)
        return found[found.lastindex or 0].strip("\"' ")[:_SUMMARY_CHARS] if found else ""

    def _files(self) -> dict[str, Path]:
        return {file.stem: file for folder in self._folders for file in folder.glob("[!.]*.md") if file.is_file()}
