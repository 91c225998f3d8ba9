"""Turn a GGUF file or a safetensors folder into an Ollama model. The checks need none of the weights."""

from __future__ import annotations

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ofa.common.errors import ModelError
from ofa.config.models import ModelName
from ofa.model.downloads import architectures, convert, store
from ofa.model.downloads.chat_format import ChatFormat, chat_format
from ofa.model.downloads.gguf_header import Header, read_header
from ofa.model.ollama.server import has_ollama

# Ollama 0.24 does not repack Q4_0, so on a CPU this reads prompts a little faster, and it loses far less.
DEFAULT_QUANTISATION = "Q8_0"
# These are the files that check_folder reads.
SETTINGS_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
)
_RUNS_EVERYTHING_VERSION = "0.30.0"  # From here on, Ollama runs every architecture that llama.cpp does.
# Ollama's names for the publisher's settings: in generation_config.json, and in a GGUF file.
_SAMPLING = {
    "temperature": ("temperature", "temp"),
    "top_p": ("top_p", "top_p"),
    "top_k": ("top_k", "top_k"),
    "min_p": ("min_p", "min_p"),
    "repeat_penalty": ("repetition_penalty", "penalty_repeat"),
}


def check_gguf(name: str, header: Header, size: int, jinja: str = "") -> ChatFormat:
    """Return a GGUF file's chat format, or raise ModelError if Ollama cannot use the file.

    `jinja` is the template for a file that has none of its own.
    """
    metadata = header.metadata
    if metadata.get("split.count", 1) != 1 and metadata["split.count"]:
        raise ModelError(f"{name} is one part of several. Join them with `llama-gguf-split --merge`.")
    if size < header.min_file_size:
        raise ModelError(f"{name} is cut short: it has {size} bytes of {header.min_file_size}. Get it again.")
    if metadata.get("general.type", "model") != "model" or not header.parameters:
        raise ModelError(f"{name} is not a whole model, but an adapter, a projector or a vocabulary. Pull the model.")
    if header.architecture not in architectures.RUNNABLE and not has_ollama(_RUNS_EVERYTHING_VERSION):
        raise ModelError(
            f"{name} has the architecture {header.architecture!r}, with which this image's Ollama cannot chat. "
            "Use another model, or a GPU image, which has a newer Ollama."
        )
    with _as_model_errors(name):
        tokens = {
            f"{kind}_token": metadata["tokenizer.ggml.tokens"][metadata[key]]
            for kind in ("bos", "eos")
            if (key := f"tokenizer.ggml.{kind}_token_id") in metadata
        }
    adds_bos_by_default = (
        metadata.get("tokenizer.ggml.model") == "llama" or metadata.get("tokenizer.ggml.pre") == "llama-bpe"
    )
    if metadata.get("tokenizer.ggml.add_bos_token", adds_bos_by_default):
        tokens["bos_token"] = ""
    return chat_format(name, str(metadata.get("tokenizer.chat_template", jinja)), header.architecture, **tokens)


def check_folder(name: str, folder: Path, quantisation: str) -> None:
    """Raise ModelError unless the settings files in `folder` describe a model that can be converted."""
    if not (folder / "config.json").is_file():
        raise ModelError(f"{name} has no config.json. Name a model's safetensors folder, or a GGUF file.")
    with _as_model_errors(name):
        config = convert.read_config(folder)
        architecture = (config.get("architectures") or ["unknown"])[0]
        supported: tuple[str, ...] = architectures.QUANTISATIONS
        if architecture in convert.ARCHITECTURES:
            convert.check_config(config)
            supported = (*convert.QUANTISATIONS, *supported)
        elif architecture.rpartition("For")[0] not in architectures.CONVERTIBLE and "NemotronH_" not in architecture:
            raise ValueError(f"there is no converter for {architecture}")
        if "quantization_config" in config and architecture != "DeepseekV3ForCausalLM":
            raise ValueError("its weights are already quantised, in another way")
        jinja = _jinja(folder)
        _generation_settings(folder)
    if quantisation and quantisation not in supported:
        raise ModelError(f"{name} cannot be made {quantisation}. Choose from: {', '.join(sorted(set(supported)))}.")
    chat_format(name, jinja)


def room_to_convert(folder: Path, quantisation: str, size: int) -> int:
    """Return the most extra disk space, in bytes, that converting `size` bytes of 16-bit safetensors needs."""
    has_own_converter = convert.read_config(folder)["architectures"][0] in convert.ARCHITECTURES
    if has_own_converter and not quantisation:
        quantisation = DEFAULT_QUANTISATION
    quantised = size * 6 // 10 if quantisation.startswith("Q") else size
    if has_own_converter and quantisation in convert.QUANTISATIONS:
        return quantised
    # Ollama copies its input, and keeps the result of each step.
    return 2 * size + (quantised if quantisation.startswith("Q") else 0)


def import_gguf(file: Path, name: ModelName, weights: Path) -> None:
    """Check a local GGUF file, and install a copy of it under `name`."""
    header = _read_file_header(file)
    chat = check_gguf(str(file), header, file.stat().st_size)
    with _work_folder(weights) as work_folder:
        blob = store.add_blob(weights, Path(shutil.copyfile(file, work_folder / "model.gguf")))
    add_gguf_blob(blob, header, chat, name, weights)


def add_gguf_blob(blob: Path, header: Header, chat: ChatFormat, name: ModelName, weights: Path) -> None:
    """Install a GGUF file that is among the blobs already, with the sampling settings in its header."""
    values = {key: header.metadata.get(f"general.sampling.{source}") for key, (_, source) in _SAMPLING.items()}
    store.add_model(weights, name, blob, header, chat, _numeric_values(values))


def import_folder(folder: Path, name: ModelName, weights: Path, quantisation: str) -> None:
    """Convert a safetensors folder to GGUF, with ofa's converter or Ollama's, and install it under `name`."""
    check_folder(str(folder), folder, quantisation)
    if not any(folder.glob("*.safetensors")):
        raise ModelError(f"{folder} has no safetensors files. If it has a GGUF file, name that.")
    with _work_folder(weights) as work_folder:
        converted = work_folder / "model.gguf"
        with _as_model_errors(str(folder)):
            _check_shards(folder)
            has_own_converter = convert.read_config(folder)["architectures"][0] in convert.ARCHITECTURES
            if has_own_converter:
                quantisation = quantisation or DEFAULT_QUANTISATION
                convert.convert(folder, converted, quantisation if quantisation in convert.QUANTISATIONS else "F16")
        if not has_own_converter or quantisation not in convert.QUANTISATIONS:
            _convert_with_ollama(converted if has_own_converter else folder, converted, quantisation)
        header = _read_file_header(converted)
        chat = check_gguf(str(folder), header, converted.stat().st_size, _jinja(folder))
        store.add_model(weights, name, store.add_blob(weights, converted), header, chat, _generation_settings(folder))


def _convert_with_ollama(source: Path, target: Path, quantisation: str) -> None:
    options = [quantisation] if quantisation not in ("", "F16") else []
    command = [
        sys.executable,
        "-I",
        "-m",
        "ofa.model.downloads.ollama_create",
        str(source.resolve()),
        str(target),
        *options,
    ]
    result = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
    if result.returncode:
        raise ModelError(result.stderr.strip().removeprefix("ofa: ") or "The conversion was killed. Try in a job.")


def _check_shards(folder: Path) -> None:
    for shard in set(_read_json(folder / "model.safetensors.index.json").get("weight_map", {}).values()):
        if not (folder / shard).is_file():
            raise ValueError(f"{shard} is missing")


def _read_file_header(file: Path) -> Header:
    with file.open("rb") as content:
        return read_header(content, str(file))


def _read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _jinja(folder: Path) -> str:
    """Return the model's chat template, from whichever of its files has it."""
    if (file := folder / "chat_template.jinja").is_file():
        return file.read_text("utf-8-sig")
    template = {**_read_json(folder / "chat_template.json"), **_read_json(folder / "tokenizer_config.json")}.get(
        "chat_template"
    )
    if isinstance(template, list):
        named = {entry["name"]: entry["template"] for entry in template}
        template = named.get("tool_use") or named["default"]
    return str(template or "")


def _generation_settings(folder: Path) -> dict[str, float]:
    values = _read_json(folder / "generation_config.json")
    return _numeric_values({key: values.get(source) for key, (source, _) in _SAMPLING.items()})


def _numeric_values(values: Mapping[str, Any]) -> dict[str, float]:
    return {key: round(value, 6) for key, value in values.items() if type(value) in (int, float)}


@contextlib.contextmanager
def _work_folder(weights: Path) -> Iterator[Path]:
    """Yield a temporary folder beside the weights.

    The container's /tmp is small, and a move within a file system is free.
    """
    with tempfile.TemporaryDirectory(prefix=".import-", dir=weights) as folder:
        yield Path(folder)


@contextlib.contextmanager
def _as_model_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        reason = error if type(error) is ValueError else f"its files are damaged ({type(error).__name__}: {error})"
        raise ModelError(
            f"{name} cannot be imported: {reason}. Pull a GGUF file of it, or a repository of them (hf:ORG/REPO-GGUF)."
        ) from None
