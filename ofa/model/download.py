"""Downloading a model's files, from Ollama's registry or Hugging Face, without starting a server."""

from __future__ import annotations

import contextlib
import fnmatch
import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import httpx
from tqdm import tqdm

from ofa.config.models import ModelName
from ofa.errors import ModelError

_HUB_FILES = ("*.safetensors", "*.json", "tokenizer.model", "*.jinja")


class UnavailableError(ModelError):
    """The host did not hand over what was asked for. A proxy's refusal can look like any other."""


class RemoteFile(NamedTuple):
    url: str
    target: Path
    size: int
    sha256: str | None


def web_client() -> httpx.Client:
    return httpx.Client(follow_redirects=True, timeout=httpx.Timeout(300, connect=10))


def registry_files(client: httpx.Client, name: ModelName, weights: Path) -> tuple[list[RemoteFile], bytes]:
    """The blobs, and the manifest that makes them a model once it is in place."""
    base = f"https://{name.host}/v2/{name.namespace}/{name.model}"
    accept = {"Accept": "application/vnd.docker.distribution.manifest.v2+json"}
    with _translated(name.host, str(name)):
        response = client.get(f"{base}/manifests/{name.tag}", headers=accept).raise_for_status()
        files = []
        for layer in (response.json()["config"], *response.json()["layers"]):
            if not re.fullmatch("sha256:[0-9a-f]{64}", layer["digest"]):
                raise ValueError(f"the digest {layer['digest']!r}")
            checksum = layer["digest"].removeprefix("sha256:")
            files.append(
                RemoteFile(
                    f"{base}/blobs/{layer['digest']}", weights / f"blobs/sha256-{checksum}", layer["size"], checksum
                )
            )
    return files, response.content


def hub_files(client: httpx.Client, repository: str, folder: Path) -> list[RemoteFile]:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository, re.ASCII):
        raise ModelError(f"hf:{repository} is not a repository's name. Use the form hf:ORG/REPO.")
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    if token := os.environ.get("HF_TOKEN"):
        client.headers["Authorization"] = f"Bearer {token}"
    with _translated(hub, repository):
        files = [
            RemoteFile(
                f"{hub}/{repository}/resolve/main/{entry['path']}",
                folder / entry["path"],
                entry["size"],
                entry.get("lfs", {}).get("oid"),
            )
            for entry in client.get(f"{hub}/api/models/{repository}/tree/main").raise_for_status().json()
            if "/" not in entry["path"] and any(fnmatch.fnmatch(entry["path"], pattern) for pattern in _HUB_FILES)
        ]
    if not any(file.target.suffix == ".safetensors" for file in files):
        raise ModelError(
            f"{repository} has no safetensors weights. Download one of its GGUF files, and pull that file."
        )
    return files


def missing_bytes(files: Sequence[RemoteFile]) -> int:
    return sum(file.size for file in files if not file.target.exists())


def download(client: httpx.Client, files: Sequence[RemoteFile]) -> None:
    """Carries on where an interrupted download stopped."""
    with tqdm(total=missing_bytes(files), unit="B", unit_scale=True, disable=None, leave=False) as progress:
        for file in (file for file in files if not file.target.exists()):
            file.target.parent.mkdir(parents=True, exist_ok=True)
            partial = file.target.with_name(f".{file.target.name}.partial")
            partial.touch()
            have = partial.stat().st_size
            if shutil.disk_usage(partial).free < file.size - have:
                raise ModelError(
                    f"There is no room for {file.size / 1e9:.1f} GB in {partial.parent}. Set OLLAMA_MODELS."
                )
            if have < file.size:
                with (
                    _translated(httpx.URL(file.url).host, file.target.name),
                    client.stream("GET", file.url, headers={"Range": f"bytes={have}-"} if have else {}) as response,
                    partial.open("ab" if response.raise_for_status().status_code == 206 else "wb") as output,
                ):
                    progress.update(output.tell())
                    for block in response.iter_bytes(1 << 20):
                        progress.update(output.write(block))
            if not _is_intact(partial, file):
                partial.unlink()
                raise ModelError(f"{file.url} does not match its checksum or size. Run the command again.")
            partial.rename(file.target)


def _is_intact(path: Path, file: RemoteFile) -> bool:
    if not file.sha256:
        return path.stat().st_size == file.size
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest() == file.sha256


@contextlib.contextmanager
def _translated(host: str, wanted: str) -> Iterator[None]:
    try:
        yield
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        if status in (401, 404):
            raise UnavailableError(
                f"{host} does not offer {wanted} ({status}). Check the name; a gated model needs HF_TOKEN."
            ) from None
        raise UnavailableError(
            f"{host} refused {wanted} ({status}). Download it elsewhere, and pull the file."
        ) from None
    except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
        raise UnavailableError(
            f"Cannot get {wanted} from {host}: {error}. Try again, or fetch it elsewhere and pull the file."
        ) from None
