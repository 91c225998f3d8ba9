"""Skills: Markdown files that each say how to do one kind of task."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ofa.common.errors import ConfigError, did_you_mean
from ofa.config.paths import IMAGE_ROOT, Paths
from ofa.config.toml_files import read_text

MAX_BYTES = 16 << 10
_SUMMARY_CHARS = 100


class Skills:
    """The skills in some folders. Of two with one name, that in the later folder wins."""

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
        """Return the description in the skill's front matter, or else its first line."""
        try:
            text = self.text(name)
        except ConfigError as error:
            return str(error)
        found = re.search(r"(?s)\A---\n(?:.*?\n)?description: *([^\n]*)", text) or re.search(r"\w.*", text)
        return found[found.lastindex or 0].strip("\"' ")[:_SUMMARY_CHARS] if found else ""

    def _files(self) -> dict[str, Path]:
        return {file.stem: file for folder in self._folders for file in folder.glob("[!.]*.md") if file.is_file()}


def installed_skills(paths: Paths) -> Skills:
    """Return the image's skills, overridden by the site's and then by the user's."""
    return Skills([IMAGE_ROOT / "prompts/skills", paths.root / "prompts/skills", paths.user_config / "skills"])
