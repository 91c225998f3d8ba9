"""How a trial fails."""

from __future__ import annotations

import re


class Failed(Exception):
    """A trial has failed. The arguments are what happened, and the fix."""

    @classmethod
    def from_message(cls, message: str) -> Failed:
        """Split one of ofa's error messages, whose last sentence is the fix."""
        message = message.strip().removeprefix("ofa: ")
        if parts := re.fullmatch(r"(.*\.) (?!Or )(.*)", message, re.DOTALL):
            return cls(*parts.groups())
        return cls(message, "Correct what this names, and run `ofa doctor` again.")
