"""`ofa index`: building, refreshing and listing the shared collections' indexes, inside the image."""

from __future__ import annotations

import os
from pathlib import Path

from ofa.app.launcher_client import LauncherClient
from ofa.common.cores import polite_cores
from ofa.common.errors import ConfigError, KnowledgeError, printable, tell
from ofa.common.requests import IndexRequest
from ofa.config.collections import Collections, choose_collections_file, load_collections
from ofa.config.paths import IMAGE_ROOT, Paths
from ofa.knowledge.index.embedder import embedder_name
from ofa.knowledge.index.generations import published_collections, read_manifest, writer_lock
from ofa.knowledge.index.refresh import Refresh
from ofa.knowledge.index.survey import IndexOptions
from ofa.storage.git_sources import fetch_git_sources


def indexing_options() -> IndexOptions:
    """Return the default options, and limit the libraries' threads to the cores that ofa may use."""
    cores = polite_cores(os.environ)
    os.environ.update(OPENBLAS_NUM_THREADS="1", TOKIO_WORKER_THREADS=str(cores), RAYON_NUM_THREADS=str(cores))
    return IndexOptions(IMAGE_ROOT / "embedder", cores)


def run(request: IndexRequest, launcher: LauncherClient | None) -> int:
    paths = Paths.find(os.environ)
    if request.jobs:
        raise ConfigError("--slurm needs the launcher, on the host. `unpack PREFIX` writes it.")
    config = paths.collections_toml(request.config)
    if not request.config:
        config = choose_collections_file(request.collections, config, IMAGE_ROOT / "collections.toml")
    if request.only_lists and not request.config and not config.exists():
        config = IMAGE_ROOT / "collections.toml"
    collections = load_collections(config, request.checkouts or paths.state / "checkouts")
    if request.only_lists:
        return _print_collections(collections, paths)
    collections = collections.only(request.collections)
    options = indexing_options()._replace(force=request.force, clear=request.clear, incremental=request.incremental)
    if collections.embedder != (baked := embedder_name(options.embedder)):
        raise ConfigError(f"{config} asks for {collections.embedder}, but the image has {baked}. Run `ofa build`.")
    if not request.checkouts and any(source.git for source in collections.all_sources()):
        paths.state_folder("checkouts")
        fetch_git_sources(collections.all_sources(), os.environ)
    refreshes = (Refresh(paths.vectordb / name, sources, options) for name, sources in collections.sources.items())
    if request.is_dry_run:
        for refresh in refreshes:
            changes = refresh.preview()
            print(printable("\n".join([f"{refresh.link.name}: {len(changes)} files to change", *changes])))
        return 0
    paths.vectordb.mkdir(parents=True, exist_ok=True)
    if request.share:
        from ofa.knowledge.index.indexer import Indexer

        for refresh in (refresh for refresh in refreshes if refresh.is_needed):
            tell(f"{refresh.link.name}: {Indexer(refresh).embed_share(*request.share)} passages embedded.")
        return 0
    status = 0
    with writer_lock(paths.vectordb):
        for refresh in refreshes:
            try:
                refresh.run()
            except KnowledgeError as error:
                tell(str(error))
                status = 1
    return status


def _print_collections(collections: Collections, paths: Paths) -> int:
    baked, site = published_collections(IMAGE_ROOT / "vectordb"), published_collections(paths.vectordb)
    for name in sorted({*collections.sources, *baked, *site}):
        state = "not indexed"
        if name in site or name in baked:
            state = index_summary(site[name]) if name in site else f"{index_summary(baked[name])}, in the image"
        lines = [f"{name}: {state}", *filter(None, [collections.descriptions.get(name)])]
        for source in collections.sources.get(name, ()):
            lines.append(str(source))
        print(printable("\n    ".join(lines)))
    return 0


def index_summary(link: Path) -> str:
    """Return a line that describes the index, or says why it cannot be read."""
    try:
        return read_manifest(link).summary()
    except KnowledgeError as error:
        return str(error)
