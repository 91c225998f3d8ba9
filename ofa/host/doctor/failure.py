"""How a trial fails."""

from __future__ import annotations


class Failed(Exception):
    """Its arguments are what happened, and the fix."""

    @classmethod
    def from_message(cls, message: str) -> Failed:
        """ofa's own errors end with their fix."""
        cause, stop, fix = message.strip().removeprefix("ofa: ").rpartition(". ")
        return cls(f"{cause}.", fix) if stop else cls(fix, "Mend what this names, and run `ofa doctor` again.")
