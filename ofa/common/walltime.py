"""Slurm's way of writing a length of time."""

from __future__ import annotations

import math
import re

FORMS = "minutes, hours:minutes:seconds or days-hours"


def minutes(text: str) -> float | None:
    """Return the minutes, rounded up as Slurm does. No limit is infinity, and text that is no time gives None."""
    if text.upper() in ("UNLIMITED", "INFINITE"):
        return math.inf
    match = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)
    if not match:
        return None
    fields = [int(field) for field in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    seconds = int(match[1] or 0) * 86400 + sum(field * unit for field, unit in zip(fields, units))
    return math.ceil(seconds / 60) or math.inf


def text(length: float) -> str:
    """Return a finite number of minutes as hours:minutes:seconds."""
    return f"{int(length) // 60:02}:{int(length) % 60:02}:00"
