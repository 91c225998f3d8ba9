"""The audit log of every request to the broker and its verdict. No container sees it, so none can erase it."""

from __future__ import annotations

import json
import os
import socket
import time

from ofa.common.atomic_write import write_all
from ofa.sandbox.context import Context
from ofa.slurm.broker.caller import Caller

_MAX_CHARS = 4000


class AuditLog:
    """Appends a line of JSON for each event to a daily file in ofa's state."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def record(self, caller: Caller, verdict: str, **details: object) -> None:
        entry = {
            "time": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
            "project": str(self._context.view.project),
            "from_job": self._context.environ.get("SLURM_JOB_ID"),
            "request": "\0".join([caller.command, *caller.arguments])[:_MAX_CHARS].split("\0"),
            "verdict": verdict,
            **details,
        }
        # Each host has its own file, since appends from several can overwrite each other on NFS.
        path = self._context.paths.state_folder("audit") / f"{time.strftime('%Y-%m-%d')}-{socket.gethostname()}.jsonl"
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            write_all(descriptor, json.dumps(entry).encode() + b"\n")
        finally:
            os.close(descriptor)
