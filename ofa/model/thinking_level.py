"""How much a model should think about one request."""

from __future__ import annotations

from dataclasses import dataclass

from ofa.model.backend import Abilities

# OpenAI's values of reasoning_effort that are not levels of ours.
_NEAREST = {"none": "off", "minimal": "low", "xhigh": "high", "max": "high"}


@dataclass
class ThinkingChoice:
    """The user's choice, which /think changes while a back end holds it."""

    level: str = ""  # empty if there is none

    def for_request(self, reasoning_effort: str, has_schema: bool, abilities: Abilities) -> str:
        """Return off, low, medium or high, or nothing to leave it to the model.

        A schema's grammar leaves no room for thinking. A small model's thinking takes minutes on a CPU.
        """
        wanted = _NEAREST.get(reasoning_effort, reasoning_effort) or self.level
        return "off" if has_schema or (abilities.is_small and not wanted) else wanted
