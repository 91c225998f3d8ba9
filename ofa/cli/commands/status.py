"""ofa status and ofa stop."""

from __future__ import annotations

import argparse
import json
import os
import time
from typing import Any

from ofa.common.progress import describe
from ofa.host.model_daemon.client import ask_daemon
from ofa.host.model_daemon.plan import daemon_folder
from ofa.listener.registry import ask_servers
from ofa.sandbox.context import Context


def status(arguments: argparse.Namespace) -> int:
    folder = daemon_folder(Context(os.environ))
    found, servers = ask_daemon(folder, "status"), ask_servers(folder, "status")
    report: dict[str, Any] = {
        key: found.get(key) for key in ("state", "job", "node", "reason", "start", "gpus", "chats")
    }
    report["seconds_left"] = max(0, int(found["end"] - time.time())) if found.get("end") else None
    report.update(servers[0] if servers else {"url": None, "key_file": None})
    urls = [server["url"] for server in servers]
    print(json.dumps(report) if arguments.json else "\nServing at ".join([describe(found), *urls]))
    return 0


def stop(_: argparse.Namespace) -> int:
    folder = daemon_folder(Context(os.environ))
    before = ask_daemon(folder, "status")  # a server may take the model with it
    for server in ask_servers(folder, "stop"):  # first, or its next request would fetch the model again
        print(f"Stopped the server at {server['url']}.")
    ask_daemon(folder, "stop")
    if before["state"] == "stopped":
        print("No model is running.")
    else:
        print(f"Stopped the model{' of job ' + before['job'] if before['job'] else ''}.")
    return 0
