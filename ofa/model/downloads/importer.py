"""Turning a GGUF file or a safetensors folder into an Ollama model. The checks need none of the weights."""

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
# What check_folder reads.
SETTINGS_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
)
_BEYOND_THE_LIST = "0.30.0"  # this Ollama runs all that llama.cpp does
# Ollama's names for the publisher's settings: in generation_config.json, and in a GGUF file.
_SAMPLING = {
    "temperature": ("temperature", "temp"),
    "top_p": ("top_p", "top_p"),
    "top_k": ("top_k", "top_k"),
    "min_p": ("min_p", "min_p"),
    "repeat_penalty": ("repetition_penalty", "penalty_repeat"),
}


def check_gguf(name: str, header: Header, size: int, jinja: str = "") -> ChatFormat:
    """Returns its format, or refuses it. `jinja` is for a file that has no template of its own."""
    facts = header.metadata
    if facts.get("split.count", 1) != 1 and facts["split.count"]:
        raise ModelError(f"{name} is one part of several. Join them with `llama-gguf-split --merge`.")
    if size < header.least_size:
        raise ModelError(f"{name} is cut short: it has {size} bytes of {header.least_size}. Get it again.")
    if facts.get("general.type", "model") != "model" or not header.parameters:
        raise ModelError(f"{name} is not a whole model, but an adapter, a projector or a vocabulary. Pull the model.")
    if header.architecture not in architectures.RUNS and not has_ollama(_BEYOND_THE_LIST):
        raise ModelError(
            f"{name} has the architecture {header.architecture!r}, with which this image's Ollama cannot chat. "
            "Use another model, or a GPU image, which has a newer Ollama."
        )
    with _translated(name):
        tokens = {
            f"{kind}_token": facts["tokenizer.ggml.tokens"][facts[key]]
            for kind in ("bos", "eos")
            if (key := f"tokenizer.ggml.{kind}_token_id") in facts
        }
    usual = facts.get("tokenizer.ggml.model") == "llama" or facts.get("tokenizer.ggml.pre") == "llama-bpe"
    if facts.get("tokenizer.ggml.add_bos_token", usual):
        tokens["bos_token"] = ""
    return chat_format(name, str(facts.get("tokenizer.chat_template", jinja)), header.architecture, **tokens)


def check_folder(name: str, folder: Path, quantisation: str) -> None:
    if not (folder / "config.json").is_file():
        raise ModelError(f"{name} has no config.json. Name a model's safetensors folder, or a GGUF file.")
    with _translated(name):
        config = convert.read_config(folder)
        architecture = (config.get("architectures") or ["unknown"])[0]
        offered: tuple[str, ...] = architectures.QUANTISES
        if architecture in convert.ARCHITECTURES:
            convert.check_config(config)
            offered = (*convert.QUANTISATIONS, *offered)
        elif architecture.rpartition("For")[0] not in architectures.CONVERTS and "NemotronH_" not in architecture:
            raise ValueError(f"there is no converter for {architecture}")
        if "quantization_config" in config and architecture != "DeepseekV3ForCausalLM":
            raise ValueError("its weights are already quantised, in another way")
        jinja = _jinja(folder)
        _generation_settings(folder)
    if quantisation and quantisation not in offered:
        raise ModelError(f"{name} cannot be made {quantisation}. Choose from: {', '.join(sorted(set(offered)))}.")
    chat_format(name, jinja)


def room_to_convert(folder: Path, quantisation: str, size: int) -> int:
    """Return the most bytes that `size` bytes of 16-bit safetensors take besides, while they are converted."""
    is_ours = convert.read_config(folder)["architectures"][0] in convert.ARCHITECTURES
    quantisation = quantisation or DEFAULT_QUANTISATION * is_ours
    quantised = size * 6 // 10 if quantisation.startswith("Q") else size
    if is_ours and quantisation in convert.QUANTISATIONS:
        return quantised
    return 2 * size + quantised * quantisation.startswith("Q")  # Ollama copies its input, and keeps each step


def import_gguf(file: Path, name: ModelName, weights: Path) -> None:
    header = _header(file)
    chat = check_gguf(str(file), header, file.stat().st_size)
    with _scratch(weights) as scratch:
        blob = store.add_blob(weights, Path(shutil.copyfile(file, scratch / "model.gguf")))
    add_gguf_blob(blob, header, chat, name, weights)


def add_gguf_blob(blob: Path, header: Header, chat: ChatFormat, name: ModelName, weights: Path) -> None:
    given = {key: header.metadata.get(f"general.sampling.{source}") for key, (_, source) in _SAMPLING.items()}
    store.add_model(weights, name, blob, header, chat, _numbers(given))


def import_folder(folder: Path, name: ModelName, weights: Path, quantisation: str) -> None:
    check_folder(str(folder), folder, quantisation)
    if not any(folder.glob("*.safetensors")):
        raise ModelError(f"{folder} has no safetensors files. If it has a GGUF file, name that.")
    with _scratch(weights) as scratch:
        made = scratch / "model.gguf"
        with _translated(str(folder)):
            _check_shards(folder)
            ours = convert.read_config(folder)["architectures"][0] in convert.ARCHITECTURES
            if ours:
                quantisation = quantisation or DEFAULT_QUANTISATION
                convert.convert(folder, made, quantisation if quantisation in convert.QUANTISATIONS else "F16")
        if not ours or quantisation not in convert.QUANTISATIONS:
            _have_ollama_make(made if ours else folder, made, quantisation)
        header = _header(made)
        chat = check_gguf(str(folder), header, made.stat().st_size, _jinja(folder))
        store.add_model(weights, name, store.add_blob(weights, made), header, chat, _generation_settings(folder))


def _have_ollama_make(source: Path, target: Path, quantisation: str) -> None:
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
    for shard in set(_json(folder / "model.safetensors.index.json").get("weight_map", {}).values()):
        if not (folder / shard).is_file():
            raise ValueError(f"{shard} is missing")


def _header(file: Path) -> Header:
    with file.open("rb") as content:
        return read_header(content, str(file))


def _json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _jinja(folder: Path) -> str:
    if (file := folder / "chat_template.jinja").is_file():
        return file.read_text("utf-8-sig")
    given = {**_json(folder / "chat_template.json"), **_json(folder / "tokenizer_config.json")}.get("chat_template")
    if isinstance(given, list):
        named = {each["name"]: each["template"] for each in given}
        given = named.get("tool_use") or named["default"]
    return str(given or "")


def _generation_settings(folder: Path) -> dict[str, float]:
    given = _json(folder / "generation_config.json")
    return _numbers({key: given.get(source) for key, (source, _) in _SAMPLING.items()})


def _numbers(given: Mapping[str, Any]) -> dict[str, float]:
    return {key: round(value, 6) for key, value in given.items() if type(value) in (int, float)}


@contextlib.contextmanager
def _scratch(weights: Path) -> Iterator[Path]:
    """Beside the weights: the container's /tmp is small, and a move within a file system is free."""
    with tempfile.TemporaryDirectory(prefix=".import-", dir=weights) as folder:
        yield Path(folder)


@contextlib.contextmanager
def _translated(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        reason = error if type(error) is ValueError else f"its files are damaged ({type(error).__name__}: {error})"
        raise ModelError(
            f"{name} cannot be imported: {reason}. Pull a GGUF file of it, or a repository of them (hf:ORG/REPO-GGUF)."
        ) from None
