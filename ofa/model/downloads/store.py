"""Add a model to a folder of weights, in Ollama's layout."""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf

from ofa.config.models import ModelName
from ofa.model.downloads.chat_format import ChatFormat
from ofa.model.downloads.gguf_header import Header

MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"
_FILE_TYPES = {kind.value: kind.name.split("_", 1)[-1] for kind in gguf.LlamaFileType}


def blob_path(weights: Path, sha256: str) -> Path:
    return weights / f"blobs/sha256-{sha256}"


def add_blob(weights: Path, file: Path) -> Path:
    """Move a file in among the blobs, and return its new path. It must be on the same file system."""
    with file.open("rb") as content:
        target = blob_path(weights, hashlib.file_digest(content, "sha256").hexdigest())
    return _publish(file, target)


def add_manifest(weights: Path, name: ModelName, content: bytes) -> None:
    """Write a model's manifest, which makes the model visible."""
    _publish(_write_temporary(weights, content), name.manifest(weights))


def add_model(
    weights: Path, name: ModelName, blob: Path, header: Header, chat: ChatFormat, sampling: Mapping[str, Any]
) -> None:
    """Install a model whose weights are in `blob`, by writing its template, parameters and manifest."""

    def layer(kind: str, path: Path) -> dict[str, Any]:
        digest = path.name.replace("-", ":")
        return {"mediaType": f"application/vnd.{kind}", "digest": digest, "size": path.stat().st_size}

    def text_layer(kind: str, content: str) -> dict[str, Any]:
        return layer(kind, add_blob(weights, _write_temporary(weights, content.encode())))

    layers = [
        layer("ollama.image.model", blob),
        text_layer("ollama.image.params", json.dumps({**chat.parameters, **sampling})),
        *([text_layer("ollama.image.template", chat.template)] if chat.template else []),
    ]
    count = header.parameters
    config = {
        "model_format": "gguf",
        "model_family": header.architecture,
        "model_families": [header.architecture],
        "model_type": f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.0f}M",
        "file_type": _FILE_TYPES.get(header.metadata.get("general.file_type", -1), "unknown"),
        "renderer": chat.renderer,
        "parser": chat.parser,
        "requires": chat.requires,
        "rootfs": {"type": "layers", "diff_ids": [entry["digest"] for entry in layers]},
    }
    config_layer = text_layer("docker.container.image.v1+json", json.dumps(config))
    manifest = {"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config_layer, "layers": layers}
    add_manifest(weights, name, json.dumps(manifest).encode())


def _write_temporary(weights: Path, content: bytes) -> Path:
    with tempfile.NamedTemporaryFile(dir=weights, prefix=".", delete=False) as file:
        file.write(content)
    return Path(file.name)


def _publish(file: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    file.chmod(0o644)  # The weights are shared with other users.
    return file.replace(target)
