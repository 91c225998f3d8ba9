"""Logging how long the model takes."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator

from ofa.common.errors import ModelError
from ofa.model.backend import Delta

log = logging.getLogger(__name__)


def log_timings(deltas: Iterator[Delta]) -> Iterator[Delta]:
    """Pass on a reply, and log its timings and token counts however it ends."""
    started, first_token, usage, outcome = time.monotonic(), None, None, "abandoned"
    try:
        for delta in deltas:
            if first_token is None and (delta.text or delta.thinking or delta.call):
                first_token = time.monotonic() - started
            usage = delta.usage or usage
            yield delta
        outcome = "finished"
    except ModelError as error:
        outcome = f"failed with {type(error).__name__}"
        raise
    finally:
        log.info(
            "Request %s: %s, %.2f s in all, %s",
            outcome,
            "no token" if first_token is None else f"{first_token:.2f} s to the first token",
            time.monotonic() - started,
            f"{usage.prompt} prompt and {usage.reply} reply tokens" if usage else "no token counts",
        )
