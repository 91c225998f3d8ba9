"""What is settled about a chat before it starts."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ofa.agent.journal import Saved
from ofa.agent.skills import Skills
from ofa.config.chats import ChatStore
from ofa.config.modes import Mode
from ofa.config.paths import IMAGE_ROOT, Paths
from ofa.config.site import Settings
from ofa.image.surroundings import Surroundings


class Setup(NamedTuple):
    mode: Mode
    retrieves: bool
    paths: Paths
    settings: Settings
    surroundings: Surroundings
    state: Path  # this project's
    conversations: ChatStore
    start: Saved
    is_checked: bool = True
    is_fast: bool = False
    save_to: Path | None = None

    @property
    def skills(self) -> Skills:
        return Skills(
            [IMAGE_ROOT / "prompts/skills", self.paths.root / "prompts/skills", self.paths.user_config / "skills"]
        )
