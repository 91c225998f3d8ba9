"""ofa index: refresh the shared collections."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from ofa.cli.parser import Parser, positive
from ofa.common.requests import IndexRequest
from ofa.config.collections import choose_collections_file, load_collections
from ofa.host.launcher import run_agent, writable_mount
from ofa.sandbox.context import Context
from ofa.sandbox.mounts import Mount
from ofa.storage.git_sources import fetch_git_sources


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="default: $OFA_ROOT/collections.toml")
    add("--collection", action="append", metavar="NAME", help="refresh only this one")
    add("--force", action="store_true", help="embed everything again")
    add("--clear", action="store_true", help="start from nothing, so that kept passages go too")
    add("--incremental", action="store_true", help="keep the passages of deleted files")
    add("--list", action="store_true", help="show the collections and their sources")
    add("--dry-run", action="store_true", help="show which files would be added, updated or removed")
    add("--slurm", type=positive, nargs="?", const=1, metavar="N", help="embed in N jobs (default: 1)")
    add("--checkouts", type=Path, help=argparse.SUPPRESS)  # git sources are there already
    add("--share", type=int, nargs=2, help=argparse.SUPPRESS)  # job I of N: embed, but do not publish


def make_request(arguments: argparse.Namespace) -> IndexRequest:
    return IndexRequest(
        config=arguments.config,
        collections=arguments.collection,
        checkouts=arguments.checkouts,
        force=arguments.force,
        clear=arguments.clear,
        incremental=arguments.incremental,
        only_lists=arguments.list,
        is_dry_run=arguments.dry_run,
        jobs=arguments.slurm,
        share=arguments.share,
    )


def run(arguments: argparse.Namespace) -> int:
    """Fetch the git sources here, where the user's credentials are, and show the container only the sources."""
    context, typed = Context(os.environ), make_request(arguments)
    config = context.paths.collections_toml(typed.config)
    if not typed.config:
        config = choose_collections_file(typed.collections, config, context.install / "collections.toml")
    checkouts = context.paths.state_folder("checkouts")
    request = typed.replace(config=config, checkouts=checkouts, jobs=None)
    if request.only_lists:
        if not typed.config and not config.exists():
            return run_agent(context, typed)
        return run_agent(context, request, [Mount.in_place(config.resolve(strict=True))])
    sources = load_collections(config, checkouts).only(request.collections).all_sources()
    mounts = [] if request.is_dry_run else [writable_mount(context.paths.vectordb, "OFA_VECTORDB")]
    if not typed.checkouts:
        fetch_git_sources(sources, context.environ)
    if typed.jobs and not request.is_dry_run:
        from ofa.host.index_jobs import index_in_jobs

        return index_in_jobs(context, _as_argv(request), typed.jobs)
    visible = [config, *(source.path for source in sources if os.path.exists(source.path))]
    return run_agent(context, request, [*mounts, *(Mount(each.resolve(), each) for each in visible)])


def _as_argv(request: IndexRequest) -> list[str]:
    """Return the command line that a job runs for this request."""
    flags = {"--force": request.force, "--clear": request.clear, "--incremental": request.incremental}
    return [
        "index",
        *(flag for flag, is_set in flags.items() if is_set),
        *(f"--collection={name}" for name in request.collections or ()),
        f"--config={request.config}",
        f"--checkouts={request.checkouts}",
    ]
