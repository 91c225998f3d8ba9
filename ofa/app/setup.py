"""What is settled about a chat before it starts."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ofa.agent.history.journal import SavedConversation
from ofa.agent.prompt.skills import Skills
from ofa.app.environment import Environment
from ofa.config.modes import Mode
from ofa.config.paths import IMAGE_ROOT, Paths
from ofa.config.settings import Settings
from ofa.model.connection import ModelConnection
from ofa.model.thinking_level import ThinkingChoice


class Setup(NamedTuple):
    mode: Mode
    retrieves: bool
    paths: Paths
    settings: Settings
    model: ModelConnection
    environment: Environment
    start: SavedConversation
    thinking: ThinkingChoice
    is_checked: bool = True
    is_fast: bool = False
    save_to: Path | None = None

    @property
    def skills(self) -> Skills:
        return Skills(
            [IMAGE_ROOT / "prompts/skills", self.paths.root / "prompts/skills", self.paths.user_config / "skills"]
        )
