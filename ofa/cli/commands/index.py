"""ofa search and ofa index, on the host: what each of them gets to see."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from ofa.config.collections import choose_collections_file, load_collections
from ofa.host.launcher import run_agent, writable_mount
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount
from ofa.storage.git_sources import fetch_git_sources

_FLAGS = ("--force", "--clear", "--incremental", "--dry-run", "--list")


def search(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    if arguments.batch in (None, Path("-")):
        return run_agent(context, arguments.argv, [])
    with arguments.batch.open("rb") as questions:
        return run_agent(context, [*arguments.argv, "--batch=-"], [], stdin=questions.fileno())


def index(arguments: argparse.Namespace) -> int:
    context = Context(os.environ)
    config = context.paths.collections_toml(arguments.config)
    if not arguments.config:
        config = choose_collections_file(arguments.collection, config, context.install / "collections.toml")
    checkouts = context.paths.state_folder("checkouts")
    argv = [*_without_slurm(arguments), f"--config={config}", f"--checkouts={checkouts}"]
    if arguments.list:
        if not arguments.config and not config.exists():
            return run_agent(context, arguments.argv, [])
        return run_agent(context, argv, [Mount.in_place(config.resolve(strict=True))])
    sources = load_collections(config, checkouts).only(arguments.collection).all_sources()
    mounts = [] if arguments.dry_run else [writable_mount(context.paths.vectordb, "OFA_VECTORDB")]
    if not arguments.checkouts:
        fetch_git_sources(sources, context.environ)
    if arguments.slurm and not arguments.dry_run:
        from ofa.host.index_jobs import index_in_jobs

        return index_in_jobs(context, argv, arguments.slurm)
    visible = [config, *(source.path for source in sources if os.path.exists(source.path))]
    mounts += [Mount(path.resolve(), path) for path in visible]
    return run_agent(context, argv, mounts)


def _without_slurm(arguments: argparse.Namespace) -> list[str]:
    flags = [word for word in arguments.argv if word in _FLAGS]
    share = ["--share", *map(str, arguments.share)] if arguments.share else []
    return ["index", *flags, *share, *(f"--collection={name}" for name in arguments.collection or ())]
