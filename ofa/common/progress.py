"""The model's state, in the words that both `ofa status` and the chat use."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any


def describe(status: Mapping[str, Any]) -> str:
    job = f" (job {status['job']})" if status.get("job") else ""
    if status["state"] == "queued":
        if not status.get("job"):
            return "Asking Slurm for the model's allocation"
        start = status.get("start")
        expected = time.strftime("%a %H:%M", time.localtime(start)) if start else "not known yet"
        return f"Queued{job}: {status.get('reason') or 'waiting for the scheduler'}; expected start {expected}"
    if status["state"] == "ready":
        left = f", {max(0, status['end'] - time.time()) / 60:.0f} min left" if status.get("end") else ""
        return f"Model ready on {status['node']}{job}{left}"
    if status["state"] == "stopped":
        return "No model is running"
    return f"Model {status['state']}{job}"
