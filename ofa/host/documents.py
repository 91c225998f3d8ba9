"""ofa search and ofa index, on the host: what each of them gets to see."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from ofa.config.collections import load_collections
from ofa.host.agent_container import run_agent, writable_mount
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount


def search(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    if arguments.batch in (None, Path("-")):
        return run_agent(context, arguments.argv, [])
    with arguments.batch.open("rb") as questions:
        return run_agent(context, [*arguments.argv, "--batch=-"], [], stdin=questions.fileno())


def index(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    config = (arguments.config or context.paths.root / "collections.toml").resolve()
    sources = [path for path in load_collections(config).paths() if path.exists()]
    mounts = [Mount(path.resolve(), path) for path in (config, *sources)]
    mounts.append(writable_mount(context.paths.vectordb, "OFA_VECTORDB"))
    return run_agent(context, [*arguments.argv, f"--config={config}"], mounts)
