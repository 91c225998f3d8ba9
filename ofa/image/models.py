"""ofa models pull and ofa models setup."""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import httpx

from ofa.config.models import DEMO_MODEL, DEMO_SOURCE, REGISTRY, ModelName, list_models
from ofa.config.paths import Paths
from ofa.config.site import load_settings
from ofa.errors import ModelError, tell
from ofa.model import download
from ofa.model.download import RemoteFile, UnavailableError

_ASK_ABOVE_BYTES = 1 << 30


def models(arguments: argparse.Namespace) -> int:
    paths = Paths.find(os.environ)
    if arguments.action == "list":
        return list_models(paths.models)
    os.umask(0o022)  # the weights are shared
    paths.models.mkdir(parents=True, exist_ok=True)
    with download.web_client() as client:
        if arguments.action == "pull":
            return pull(client, arguments.name, paths.models, ask=False)
        return setup(client, load_settings(paths, os.environ).model.default, arguments.memory_gb or 0, paths.models)


def setup(client: httpx.Client, default: str, memory_gb: int, weights: Path) -> int:
    if default:
        return pull(client, default, weights, ask=True)
    fitting = [name for name, known in REGISTRY.items() if 0 < known.memory_gb <= memory_gb]
    try:
        if fitting:
            return pull(client, fitting[0], weights, ask=True)
        cause = f"No useful model fits in {memory_gb} GB"
    except UnavailableError:
        if any((weights / "blobs").glob(".*.partial")):
            raise  # a download that broke off should be resumed, not replaced
        cause = f"Ollama's registry cannot be reached for {fitting[0]}"
    tell(f"{cause}. Taking {DEMO_SOURCE}, which only shows that the set-up works.")
    return pull(client, DEMO_SOURCE, weights, ask=True)


def pull(client: httpx.Client, wanted: str, weights: Path, ask: bool) -> int:
    if os.path.exists(wanted):
        return _import(Path(wanted).absolute(), weights)
    if wanted.startswith(("/", ".", "~")) or wanted.lower().endswith(".gguf"):
        raise ModelError(f"There is no file or folder {wanted}. Check the path.")
    if wanted == DEMO_MODEL:  # Ollama's registry has nothing by that name
        wanted = DEMO_SOURCE
    if wanted.startswith("hf:"):
        folder = weights / ".downloads" / wanted[3:]
        _fetch(client, wanted, download.hub_files(client, wanted[3:], folder), weights, ask)
        status = _import(folder, weights)
        if status == 0:
            shutil.rmtree(folder)
        else:
            tell(f"The download is kept in {folder}.")
        return status
    name = ModelName.parse(wanted)
    try:
        files, manifest = download.registry_files(client, name, weights)
    except UnavailableError as error:
        if re.fullmatch(r"[\w-]+/[\w.-]+", wanted):
            raise UnavailableError(f"{error} If it is on Hugging Face, write hf:{wanted}.") from None
        raise
    _fetch(client, wanted, files, weights, ask)
    target = name.manifest(weights)
    target.parent.mkdir(parents=True, exist_ok=True)
    (weights / ".manifest").write_bytes(manifest)
    (weights / ".manifest").replace(target)
    tell(f"Installed {name}.")
    return 0


def _fetch(client: httpx.Client, wanted: str, files: Sequence[RemoteFile], weights: Path, ask: bool) -> None:
    size = download.missing_bytes(files)
    tell(f"{wanted} is a download of {size / 1e9:.2f} GB, to {weights}.")
    if ask and size > _ASK_ABOVE_BYTES and sys.stdin.isatty():
        print("Go on? [Y/n] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().lower() not in ("\n", "y\n", "yes\n"):
            raise ModelError("Nothing was downloaded. Choose a model with `ofa models pull NAME`.")
    download.download(client, files)


def _import(source: Path, weights: Path) -> int:
    name = re.sub(r"[^a-z0-9_.-]+", "-", source.name.lower().removesuffix(".gguf")).strip("-.")[:80] or "model"
    status = subprocess.call([sys.executable, "-I", "-m", "ofa.model.importer", source, name, weights])
    if status == 0:
        tell(f"Installed {name}.")
    return status
