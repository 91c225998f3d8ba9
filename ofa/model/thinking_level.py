"""How much a model should think about one request."""

from __future__ import annotations

from ofa.model.backend import Abilities

# OpenAI's values of reasoning_effort that are not levels of ours.
_NEAREST = {"none": "off", "minimal": "low", "xhigh": "high", "max": "high"}


def thinking_level(wanted: str, has_schema: bool, abilities: Abilities) -> str:
    """Return off, low, medium or high, or nothing to leave it to the model.

    A schema's grammar leaves no room for thinking. A small model's thinking takes minutes on a CPU.
    """
    if has_schema or (abilities.is_small and not wanted):
        return "off"
    return _NEAREST.get(wanted, wanted)
