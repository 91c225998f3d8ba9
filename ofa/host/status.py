"""ofa status and ofa stop."""

from __future__ import annotations

import argparse
import json
import os
import time
from typing import Any

from ofa.config.progress import describe
from ofa.host.keeper_client import ask_keeper
from ofa.host.plan import keeper_folder
from ofa.sandbox.context import Context


def status(arguments: argparse.Namespace) -> int:
    found = ask_keeper(keeper_folder(Context(os.environ)), "status")
    report: dict[str, Any] = {
        key: found.get(key) for key in ("state", "job", "node", "reason", "start", "gpus", "chats")
    }
    report["seconds_left"] = max(0, int(found["end"] - time.time())) if found.get("end") else None
    print(json.dumps(report) if arguments.json else describe(found))
    return 0


def stop(_: argparse.Namespace) -> int:
    was = ask_keeper(keeper_folder(Context(os.environ)), "stop")
    if was["state"] == "stopped":
        print("No model is running.")
    else:
        print(f"Stopped the model{' of job ' + was['job'] if was['job'] else ''}.")
    return 0
