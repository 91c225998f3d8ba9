"""How a trial fails."""

from __future__ import annotations

import re


class Failed(Exception):
    """Its arguments are what happened, and the fix."""

    @classmethod
    def from_message(cls, message: str) -> Failed:
        """ofa's own errors end with their fix."""
        message = message.strip().removeprefix("ofa: ")
        if parts := re.fullmatch(r"(.*\.) (?!Or )(.*)", message, re.DOTALL):
            return cls(*parts.groups())
        return cls(message, "Mend what this names, and run `ofa doctor` again.")
