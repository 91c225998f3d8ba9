"""`ofa models pull` and `ofa models setup`: downloading or importing a model's weights."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import httpx

from ofa.app.launcher_client import LauncherClient
from ofa.common.errors import ModelError, suppress, tell
from ofa.common.requests import ModelsRequest
from ofa.config.models import (
    DEMO_MODEL,
    DEMO_SOURCE,
    KNOWN_MODELS,
    SMALL_MEMORY_GB,
    SMALL_MODEL,
    SMALL_SOURCE,
    ModelName,
    list_models,
    split_quantisation,
)
from ofa.config.paths import Paths
from ofa.config.settings import load_settings
from ofa.model.downloads import download, importer, store
from ofa.model.downloads.download import RemoteFile, UnavailableError

_ASK_ABOVE_BYTES = 1 << 30
_HUGGING_FACE_SOURCES = {
    DEMO_MODEL: DEMO_SOURCE,
    SMALL_MODEL: SMALL_SOURCE,
}  # Ollama's registry has nothing by these names
_PREFERRED_QUANTISATIONS = ("Q4_K_M", "Q4_0", "Q5_K_M", "Q4_K_S", "Q8_0")
_SMALL_FILE_BYTES = 4 * 10**9  # below this take Q8_0: fewer bits harm a small model and save little
_QUANTISATION = re.compile(r"(?<![A-Z0-9])((?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]+)*|B?F16|F32|MXFP4))\.GGUF$")


class DeclinedError(ModelError):
    """The user did not want a download of that size."""


def run(request: ModelsRequest, launcher: LauncherClient | None) -> int:
    paths = Paths.find(os.environ)
    if request.action == "list":
        return list_models(paths.models)
    os.umask(0o022)  # the weights are shared
    paths.models.mkdir(parents=True, exist_ok=True)
    with download.web_client() as client:
        if request.action == "pull":
            return pull(client, request.name, paths.models, ask=False)
        return setup(client, load_settings(paths, os.environ).model.default, request.memory_gb or 0, paths.models)


def setup(client: httpx.Client, default: str, memory_gb: int, weights: Path) -> int:
    """Install the site's default model, or else the best suggested one that fits in memory and can be downloaded."""
    if default:
        return pull(client, default, weights, ask=True)
    fitting = [name for name, needed in KNOWN_MODELS.items() if 0 < needed <= memory_gb]
    try:
        if fitting:
            return pull(client, fitting[0], weights, ask=True)
        tell(f"No model of Ollama's registry that ofa suggests fits in {memory_gb} GB.")
    except UnavailableError:
        if _has_partial_download(weights):
            raise
        tell(f"Ollama's registry cannot be reached for {fitting[0]}.")
    try:
        if memory_gb >= SMALL_MEMORY_GB:
            tell(f"{SMALL_MODEL} is small, but calls tools and does easy tasks.")
            return pull(client, SMALL_SOURCE, weights, ask=True)
    except DeclinedError:
        pass  # fall back to the smaller demo model
    except (UnavailableError, download.NoRoomError) as error:
        if _has_partial_download(weights):
            raise
        tell(str(error))
    tell(f"Taking {DEMO_SOURCE}, which only shows that the set-up works.")
    return pull(client, DEMO_SOURCE, weights, ask=True)


def _has_partial_download(weights: Path) -> bool:
    """Return whether a download was interrupted. It should be resumed, not replaced by a weaker model."""
    return any(path.stat().st_size for path in weights.rglob(".*.partial"))


def pull(client: httpx.Client, model_id: str, weights: Path, ask: bool) -> int:
    """Install a model from a path, Hugging Face or Ollama's registry. With `ask`, confirm a large download first."""
    source, quantisation = split_quantisation(model_id)
    if os.path.exists(source):
        path = Path(source).absolute()
        name = _model_name(path.name, quantisation)
        if path.is_dir():
            importer.import_folder(path, name, weights, quantisation)
        else:
            importer.import_gguf(path, name, weights)
    elif source.startswith(("/", ".", "~")) or (source.lower().endswith(".gguf") and not source.startswith("hf:")):
        raise ModelError(f"There is no file or folder {source}. Check the path.")
    elif (source := _HUGGING_FACE_SOURCES.get(source, source)).startswith("hf:"):
        name = _model_name(source.rpartition("/")[2], quantisation)
        _pull_from_hub(client, source, quantisation, name, weights, ask)
    else:
        name = ModelName.parse(source)
        _pull_from_registry(client, name, weights, ask)
    tell(f"Installed {name}.")
    return 0


def _model_name(source: str, quantisation: str) -> ModelName:
    model = re.sub(r"[^a-z0-9_.-]+", "-", re.sub(r"[-._]gguf$", "", source.lower())).strip("-.")[:80] or "model"
    return ModelName.parse(f"{model}:{quantisation.lower() or 'latest'}")


def _pull_from_registry(client: httpx.Client, name: ModelName, weights: Path, ask: bool) -> None:
    try:
        files, manifest = download.registry_files(client, name, weights)
    except UnavailableError as error:
        if re.fullmatch(r"[\w-]+/[\w.-]+(:\w+)?", str(name)):
            raise UnavailableError(f"{error} If it is on Hugging Face, write hf:{name}.") from None
        raise
    _confirm_and_download(client, str(name), files, weights, ask)
    store.add_manifest(weights, name, manifest)


def _pull_from_hub(
    client: httpx.Client, source: str, quantisation: str, name: ModelName, weights: Path, ask: bool
) -> None:
    """Install a model from Hugging Face. Each check that can reject it comes before its weights are downloaded."""
    folder = weights / ".downloads" / source[3:]
    listing = download.hub_listing(client, source[3:], folder)
    files = download.safetensors_model(listing)
    tensors = [file for file in files if file.target.suffix == ".safetensors"]
    ggufs = _ggufs_by_quantisation(listing)
    if not tensors or quantisation in ggufs or (ggufs and not quantisation):
        file = _choose_gguf(source, ggufs, quantisation)
        header = download.remote_header(client, file)
        chat = importer.check_gguf(source, header, file.size)
        if file.sha256:
            file = file._replace(target=store.blob_path(weights, file.sha256))
        _confirm_and_download(client, f"{source} ({file.url.rpartition('/')[2]})", [file], weights, ask)
        blob = file.target if file.sha256 else store.add_blob(weights, file.target)
        importer.add_gguf_blob(blob, header, chat, name, weights)
    else:
        download.download(client, [file for file in files if file.target.name in importer.SETTINGS_FILES])
        try:
            importer.check_folder(source, folder, quantisation)
        except ModelError:
            if not any(file.target.exists() for file in tensors):
                _remove_download_folder(folder)
            raise
        conversion_bytes = importer.room_to_convert(folder, quantisation, sum(file.size for file in tensors))
        download.require_room(weights, download.missing_bytes(files) + conversion_bytes)
        _confirm_and_download(client, source, files, weights, ask)
        try:
            importer.import_folder(folder, name, weights, quantisation)
        except ModelError:
            tell(f"The download is kept in {folder}.")
            raise
    _remove_download_folder(folder)


def _remove_download_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for parent in folder.parents[:2]:
        with suppress(OSError):  # another download is in it
            parent.rmdir()


def _ggufs_by_quantisation(listing: Sequence[RemoteFile]) -> dict[str, RemoteFile]:
    """Return the GGUF files that hold a whole model, by the name of their quantisation."""
    found = {}
    for file in listing:
        name = file.target.name.upper()
        if name.endswith(".GGUF") and not re.search(r"MMPROJ|IMATRIX\.|-\d{5}-OF-\d{5}\.", name):
            match = _QUANTISATION.search(name)
            found[match[1] if match else name.removesuffix(".GGUF")] = file
    return found


def _choose_gguf(source: str, ggufs: Mapping[str, RemoteFile], quantisation: str) -> RemoteFile:
    if not ggufs:
        raise ModelError(
            f"{source} has no safetensors, and no GGUF file that holds a whole model. "
            "Join a split one with `llama-gguf-split --merge`, and pull that file."
        )
    if not quantisation:
        small = ["Q8_0"] if "Q8_0" in ggufs and ggufs["Q8_0"].size < _SMALL_FILE_BYTES else []
        only = list(ggufs) if len(ggufs) == 1 else []
        quantisation = next(
            (candidate for candidate in (*small, *_PREFERRED_QUANTISATIONS, *only) if candidate in ggufs), ""
        )
    if quantisation not in ggufs:
        raise ModelError(f"Name one of the files of {source}, as in {source}:{min(ggufs)}. It has: {', '.join(ggufs)}.")
    return ggufs[quantisation]


def _confirm_and_download(
    client: httpx.Client, model_id: str, files: Sequence[RemoteFile], weights: Path, ask: bool
) -> None:
    size = download.missing_bytes(files)
    tell(f"{model_id} is a download of {size / 1e9:.2f} GB, to {weights}.")
    if ask and size > _ASK_ABOVE_BYTES and sys.stdin.isatty():
        print("Continue? [Y/n] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().lower() not in ("\n", "y\n", "yes\n"):
            raise DeclinedError("Nothing was downloaded. Choose a model with `ofa models pull NAME`.")
    download.download(client, files)
