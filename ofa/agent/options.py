"""What the command line and the settings decide about an agent. This is quick to import, unlike the agent."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ofa.config.modes import Mode
from ofa.config.paths import Paths
from ofa.config.settings import Settings


class AgentOptions(NamedTuple):
    """The choices that stay the same throughout a chat."""

    mode: Mode
    settings: Settings
    paths: Paths
    retrieves: bool = True  # whether it searches the mode's collections
    runs_checks: bool = True
    is_fast: bool = False  # --fast: write an OpenFOAM case in one reply
    save_to: Path | None = None  # --save: the folder for that case
