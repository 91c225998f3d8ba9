"""Which models are led, and which are left to call tools by themselves."""

from __future__ import annotations

from ofa.model.backend import Abilities

# Below 4 billion weights, models that were trained on tools still seldom call one unprompted.
# The lower bound leaves out a server that does not say, and a stand-in that is no language model.
_SMALL = range(10**7, 4 * 10**9)


def needs_guiding(abilities: Abilities) -> bool:
    return abilities.parameters in _SMALL
