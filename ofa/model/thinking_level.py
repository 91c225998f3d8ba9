"""How much a model should think about one request."""

from __future__ import annotations

from dataclasses import dataclass

from ofa.model.backend import Abilities

# The nearest of ofa's levels, for each of OpenAI's other values of reasoning_effort.
_NEAREST = {"none": "off", "minimal": "low", "xhigh": "high", "max": "high"}


@dataclass
class ThinkingChoice:
    """The user's level of thinking. It is mutable, because /think changes it while a back end holds it."""

    level: str = ""  # empty if the user has not chosen

    def for_request(self, reasoning_effort: str, has_schema: bool, abilities: Abilities) -> str:
        """Return off, low, medium or high, or nothing to leave it to the model.

        A schema's grammar leaves no room for thinking. A small model's thinking takes minutes on a CPU.
        """
        wanted = _NEAREST.get(reasoning_effort, reasoning_effort) or self.level
        return "off" if has_schema or (abilities.is_small and not wanted) else wanted
