"""What goes into an image: a checkout or the installed package, with a site's own files laid over it."""

from __future__ import annotations

import json
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from ofa.config.collections import Collections, load_collections
from ofa.config.models import installed_models
from ofa.host.build.cache import BuildCache, BuildError

_PACKAGE = Path(__file__).parents[2]
_COPIED_INTO_IMAGE = (
    "ofa",
    "container",
    "docs",
    "prompts",
    "modulefiles",
    "client",
    "AGENTS.md",
    "site.toml",
    "collections.toml",
)
_SITE_OVERRIDES = ("prompts", "AGENTS.md")
_ALWAYS_INDEXED = "hpc_docs"


class Sources(NamedTuple):
    """The files that go into the image, its embedding model, and the collections to index."""

    tree: Path  # the folder that ofa.def copies
    embedder: str
    collections: list[Collections]


def is_checkout(folder: Path) -> bool:
    return (folder / "container/ofa.def").is_file()


def checkout_from_package(folder: Path) -> Path:
    """Recreate a checkout in `folder` from the installed wheel, which carries the other files in ofa/source."""
    if not is_checkout(_PACKAGE / "source"):
        raise BuildError("This is not a checkout of ofa. Run this in one, or name it with --source.")
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(_PACKAGE / "source", folder)
    shutil.copytree(_PACKAGE, folder / "ofa", ignore=shutil.ignore_patterns("source", "__pycache__"))
    return folder


def gather_sources(cache: BuildCache, site_config: Path | None) -> Sources:
    """Copy the image's files into the cache, lay the site's files over them, and load the collections to index."""
    tree, checkouts = cache.folder / "tree", cache.folder / "checkouts"
    site = load_collections(site_config.expanduser().resolve(), checkouts) if site_config else None
    shutil.rmtree(tree, ignore_errors=True)
    tree.mkdir()
    overlays = [site.file.with_name(name) for name in _SITE_OVERRIDES] if site else []
    for path in [*(cache.source / name for name in _COPIED_INTO_IMAGE), *filter(Path.exists, overlays)]:
        if path.is_dir():
            shutil.copytree(path, tree / path.name, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copyfile(path, tree / path.name)
    collections_file = tree / "collections.toml"
    if site:
        embedder_line = f"embedder = {json.dumps(site.embedder)}"
        collections_file.write_text(
            re.sub(r"(?m)^embedder = .*", lambda _: embedder_line, collections_file.read_text())
        )
    shipped = load_collections(collections_file, checkouts).only([_ALWAYS_INDEXED])
    collections = [shipped] if not site or _ALWAYS_INDEXED not in site.sources else []
    return Sources(tree, shipped.embedder, collections + ([site] if site and site.sources else []))


def require_weights(folder: Path) -> Path:
    """Return the folder's real path, or raise BuildError if it holds no model."""
    if not installed_models(folder):
        raise BuildError(f"{folder} holds no model. Fill it with `OLLAMA_MODELS={folder} ofa models pull NAME`.")
    return folder.resolve()
