"""The user's memory, as the model is told it."""

from __future__ import annotations

from ofa.config.paths import Paths
from ofa.knowledge.secrets.masking import mask_secrets
from ofa.storage.memory import LESSONS, PREFERENCES, Memory

_HEADINGS = {
    LESSONS: "Lessons from earlier work:",
    PREFERENCES: "The user's preferences, which win over any lesson:",
}


def remembered(paths: Paths) -> str:
    """For a system prompt; empty if nothing is remembered."""
    sections = {heading: Memory(paths, kind).entries() for kind, heading in _HEADINGS.items()}
    parts = ("\n- ".join([heading, *entries]) for heading, entries in sections.items() if entries)
    return mask_secrets("\n\n".join(parts))
