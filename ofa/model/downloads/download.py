"""Download a model's files from Ollama's registry or Hugging Face, without starting a server."""

from __future__ import annotations

import contextlib
import fnmatch
import hashlib
import io
import logging
import os
import platform
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx
from tqdm import tqdm

from ofa.common.errors import ModelError
from ofa.config.models import ModelName
from ofa.model.downloads.gguf_header import Header, read_header
from ofa.model.downloads.store import MANIFEST_TYPE, blob_path
from ofa.model.ollama.server import has_ollama, ollama_version

log = logging.getLogger(__name__)

_HUB_FILES = ("*.safetensors", "*.json", "tokenizer.model", "*.jinja")
_NEWER_OLLAMA_ADVICE = (
    "Use another model, or an image with a newer Ollama: OFA_OLLAMA_VERSION=X.Y.Z make image GPU=cuda."
)


class UnavailableError(ModelError):
    """The host did not hand over what was asked for. A proxy's refusal can look like any other."""


class NoRoomError(ModelError):
    """The disk cannot hold the model."""


class RemoteFile(NamedTuple):
    """A file to download, and where it goes."""

    url: str
    target: Path
    size: int
    sha256: str | None


def web_client() -> httpx.Client:
    return httpx.Client(follow_redirects=True, timeout=httpx.Timeout(300, connect=10))


def registry_files(client: httpx.Client, name: ModelName, weights: Path) -> tuple[list[RemoteFile], bytes]:
    """Return a model's blobs, and the manifest that makes them a model once it is in place."""
    base = f"https://{name.host}/v2/{name.namespace}/{name.model}"
    # The registry reads the version in User-Agent, and refuses models that are too new for it.
    machine = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    client.headers["User-Agent"] = f"ollama/{ollama_version()} ({machine} linux) ofa"
    with _as_model_errors(name.host, str(name)):
        response = client.get(f"{base}/manifests/{name.tag}", headers={"Accept": MANIFEST_TYPE})
        if response.status_code == 412:
            raise ModelError(
                f"{name.host} says that {name} needs a newer Ollama than this image's, {ollama_version()} (412). "
                + _NEWER_OLLAMA_ADVICE
            )
        manifest = response.raise_for_status().json()
        files = [
            RemoteFile(f"{base}/blobs/{layer['digest']}", blob_path(weights, checksum), layer["size"], checksum)
            for layer in (manifest["config"], *manifest["layers"])
            for checksum in [_validate_sha256(layer["digest"])]
        ]
        needed = dict(client.get(files[0].url).raise_for_status().json()).get("requires")
        if needed and not has_ollama(needed):
            raise ModelError(
                f"{name} needs Ollama {needed}, and this image has {ollama_version()}. {_NEWER_OLLAMA_ADVICE}"
            )
    return files, response.content


def hub_listing(client: httpx.Client, repository: str, folder: Path) -> list[RemoteFile]:
    """Return the files at the top of a Hugging Face repository, each with its target in `folder`."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository, re.ASCII):
        raise ModelError(f"hf:{repository} is not a repository's name. Use the form hf:ORG/REPO[:QUANT].")
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    if token := os.environ.get("HF_TOKEN"):
        client.headers["Authorization"] = f"Bearer {token}"
    with _as_model_errors(hub, repository):
        return [
            RemoteFile(
                f"{hub}/{repository}/resolve/main/{quote(entry['path'])}",
                folder / entry["path"],
                entry["size"],
                _validate_sha256(entry["lfs"]["oid"]) if "lfs" in entry else None,
            )
            for entry in client.get(f"{hub}/api/models/{repository}/tree/main").raise_for_status().json()
            if "/" not in entry["path"] and entry.get("type") != "directory"
        ]


def safetensors_model(listing: Sequence[RemoteFile]) -> list[RemoteFile]:
    """Select the weights and their settings.

    Mistral's repositories hold a second, consolidated copy, which is skipped.
    """
    return [
        file
        for file in listing
        if any(fnmatch.fnmatch(file.target.name, pattern) for pattern in _HUB_FILES)
        and not file.target.name.startswith("consolidated")
    ]


def remote_header(client: httpx.Client, file: RemoteFile) -> Header:
    """Read a remote GGUF file's header, and disconnect after those first few megabytes."""
    with _as_model_errors(httpx.URL(file.url).host, file.target.name), client.stream("GET", file.url) as response:
        return read_header(io.BufferedReader(_ResponseReader(response.raise_for_status())), file.target.name)


class _ResponseReader(io.RawIOBase):
    """A streamed HTTP response as a readable file."""

    def __init__(self, response: httpx.Response) -> None:
        self._blocks = response.iter_bytes()
        self._block = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._block.readinto(buffer):
            return count
        self._block = io.BytesIO(next(self._blocks, b""))
        return self._block.readinto(buffer)


def _validate_sha256(digest: str) -> str:
    """Return a digest's hexadecimal part. It must be checked, since it becomes a file's name."""
    if not (match := re.fullmatch("(?:sha256:)?([0-9a-f]{64})", digest)):
        raise ValueError(f"the digest {digest!r}")
    return match[1]


def missing_bytes(files: Sequence[RemoteFile]) -> int:
    """Return the total size of the files that are not downloaded yet."""
    return sum(file.size for file in files if not file.target.exists())


def require_room(folder: Path, size: int) -> None:
    """Raise NoRoomError unless the folder's file system has `size` bytes free."""
    if shutil.disk_usage(folder).free < size:
        raise NoRoomError(f"There is no room for {size / 1e9:.1f} GB in {folder}. Set OLLAMA_MODELS.")


def download(client: httpx.Client, files: Sequence[RemoteFile]) -> None:
    """Download and verify each missing file, resuming where an interrupted download stopped."""
    with tqdm(total=missing_bytes(files), unit="B", unit_scale=True, disable=None, leave=False) as progress:
        for file in (file for file in files if not file.target.exists()):
            file.target.parent.mkdir(parents=True, exist_ok=True)
            partial = file.target.with_name(f".{file.target.name}.partial")
            partial.touch()
            offset = partial.stat().st_size
            require_room(partial.parent, file.size - offset)
            started = time.monotonic()
            log.info("Downloading %s: %d bytes, of which %d are here already", file.url, file.size, offset)
            if offset < file.size:
                with (
                    _as_model_errors(httpx.URL(file.url).host, file.target.name),
                    client.stream("GET", file.url, headers={"Range": f"bytes={offset}-"} if offset else {}) as response,
                    partial.open("ab" if response.raise_for_status().status_code == 206 else "wb") as output,
                ):
                    progress.update(output.tell())
                    for block in response.iter_bytes(1 << 20):
                        progress.update(output.write(block))
            if not _is_intact(partial, file):
                partial.unlink()
                raise ModelError(f"{file.url} does not match its checksum or size. Run the command again.")
            partial.rename(file.target)
            log.info("Downloaded and verified %s in %.1f s", file.target.name, time.monotonic() - started)


def _is_intact(path: Path, file: RemoteFile) -> bool:
    if not file.sha256:
        return path.stat().st_size == file.size
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest() == file.sha256


@contextlib.contextmanager
def _as_model_errors(host: str, wanted: str) -> Iterator[None]:
    """Turn an HTTP failure, or an answer that does not parse, into an UnavailableError."""
    try:
        yield
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        log.info("%s answered %d for %s", host, status, wanted)
        if status in (401, 404):
            raise UnavailableError(
                f"{host} does not offer {wanted} ({status}). Check the name; a gated model needs HF_TOKEN."
            ) from None
        raise UnavailableError(
            f"{host} refused {wanted} ({status}). Download it elsewhere, and pull the file."
        ) from None
    except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
        log.info("Cannot get %s from %s", wanted, host, exc_info=True)
        raise UnavailableError(
            f"Cannot get {wanted} from {host}: {error}. Try again, or fetch it elsewhere and pull the file."
        ) from None
