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
_BAKED = ("ofa", "container", "docs", "prompts", "modulefiles", "client", "AGENTS.md", "site.toml", "collections.toml")
_SITES_OWN = ("prompts", "AGENTS.md")
_ALWAYS_INDEXED = "hpc_docs"


class Sources(NamedTuple):
    tree: Path  # what ofa.def copies
    embedder: str
    collections: list[Collections]


def is_checkout(folder: Path) -> bool:
    return (folder / "container/ofa.def").is_file()


def checkout_from_package(folder: Path) -> Path:
    """A wheel carries the rest of the checkout in ofa/source."""
    if not is_checkout(_PACKAGE / "source"):
        raise BuildError("This is not a checkout of ofa. Run this in one, or name it with --source.")
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(_PACKAGE / "source", folder)
    shutil.copytree(_PACKAGE, folder / "ofa", ignore=shutil.ignore_patterns("source", "__pycache__"))
    return folder


def gather(workshop: BuildCache, site_config: Path | None) -> Sources:
    tree, checkouts = workshop.cache / "tree", workshop.cache / "checkouts"
    site = load_collections(site_config.expanduser().resolve(), checkouts) if site_config else None
    shutil.rmtree(tree, ignore_errors=True)
    tree.mkdir()
    overlays = [site.file.with_name(name) for name in _SITES_OWN] if site else []
    for path in [*(workshop.source / name for name in _BAKED), *filter(Path.exists, overlays)]:
        if path.is_dir():
            shutil.copytree(path, tree / path.name, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copyfile(path, tree / path.name)
    listing = tree / "collections.toml"
    if site:
        chosen = f"embedder = {json.dumps(site.embedder)}"
        listing.write_text(re.sub(r"(?m)^embedder = .*", lambda _: chosen, listing.read_text()))
    shipped = load_collections(listing, checkouts).only([_ALWAYS_INDEXED])
    collections = [shipped] if not site or _ALWAYS_INDEXED not in site.sources else []
    return Sources(tree, shipped.embedder, collections + ([site] if site and site.sources else []))


def checked_weights(folder: Path) -> Path:
    if not installed_models(folder):
        raise BuildError(f"{folder} holds no model. Fill it with `OLLAMA_MODELS={folder} ofa models pull NAME`.")
    return folder.resolve()
