"""The models that ofa knows, their parameters, and which of them are installed."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ofa.common.errors import ConfigError, ModelError, did_you_mean
from ofa.config.settings import ModelSettings
from ofa.config.toml_files import read_text

OLLAMA_REGISTRY = "registry.ollama.ai"
# The smallest model that was seen to use tools. It is the fallback where Ollama's registry cannot be reached.
SMALL_SOURCE = "hf:ibm-granite/granite-3.3-2b-instruct"
SMALL_MODEL = "granite-3.3-2b-instruct"
SMALL_MEMORY_GB = 4
_TINY_WEIGHTS_MB, _MAX_CONTEXT_MB = 400, 8192
DEMO_SOURCE = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
DEMO_MODEL = "smollm2-135m-instruct"
DEMO_WARNING = (
    f"{DEMO_MODEL} only shows that the set-up works: it is far too small to give useful answers. "
    "Get a real model with `ofa models pull NAME`."
)


# Best first: with no default set, the first one installed is used. Each value is the memory in GB that the
# model's weights and context need, or 0 if ofa never suggests the model.
KNOWN_MODELS = {
    "gemma4:31b-it-q8_0": 46,
    "gemma4:31b": 30,
    "gemma4:26b": 22,
    "gpt-oss:120b": 0,
    "gpt-oss:20b": 0,
    "llama3.3:70b": 0,
    "phi4:14b": 0,
    "gemma4:e4b": 14,
    "gemma4:e2b": 9,
}
# The publishers' settings. Each key matches the start of a model's name, in Ollama's registry and on Hugging Face.
_PUBLISHER_SAMPLING: dict[str, dict[str, float]] = {
    r"gemma-?4": {"temperature": 1.0, "top_p": 0.95, "top_k": 64},
    r"gpt-oss": {"temperature": 1.0, "top_p": 1.0, "top_k": 0},
    r"llama-?3\.3": {"temperature": 0.6, "top_p": 0.9},
    r"granite-?3\.3": {"temperature": 0},
    r"smollm3": {"temperature": 0.6, "top_p": 0.95},
    DEMO_MODEL: {"temperature": 0.2, "top_p": 0.9, "num_predict": 300},
}


class _ParameterRange(NamedTuple):
    """The type and the minimum of one sampling parameter."""

    kind: type
    minimum: int

    def allows(self, value: Any) -> bool:
        return type(value) in (int, float) and self.minimum <= value < 2**31 and self.kind(value) == value

    def __str__(self) -> str:
        return f"a {'number such as 0.5' if self.kind is float else 'whole number'}, {self.minimum} or more"


_PARAMETERS = {
    "temperature": _ParameterRange(float, 0),
    "top_p": _ParameterRange(float, 0),
    "top_k": _ParameterRange(int, 0),
    "repeat_penalty": _ParameterRange(float, 0),
    "num_predict": _ParameterRange(int, -1),  # -1 is Ollama's "no limit"
    "num_ctx": _ParameterRange(int, 1),
    "num_gpu": _ParameterRange(int, -1),
}
_QUANTISATION = re.compile(r"(I?Q\d\w*|B?F16)", re.IGNORECASE)
_PART = r"[A-Za-z0-9_][\w.-]*"
_NAME = re.compile(rf"(?:(?:({_PART}(?::\d+)?)/)?({_PART})/)?({_PART})(?::({_PART}))?", re.ASCII)


class ModelName(NamedTuple):
    """A model's name in Ollama's form, [HOST/][NAMESPACE/]MODEL[:TAG]."""

    host: str
    namespace: str
    model: str
    tag: str

    @classmethod
    def parse(cls, text: str) -> ModelName:
        match = _NAME.fullmatch(text)
        if not match:
            raise ModelError(f"{text!r} is not a model name. Use the form gemma4:31b.")
        return cls(match[1] or OLLAMA_REGISTRY, match[2] or "library", match[3], match[4] or "latest")

    def manifest(self, weights: Path) -> Path:
        """Return the path of the model's manifest in a folder of weights."""
        return weights.joinpath("manifests", *self)

    def __str__(self) -> str:
        name = f"{self.host}/{self.namespace}/{self.model}"
        name = name.removeprefix(f"{OLLAMA_REGISTRY}/library/").removeprefix(f"{OLLAMA_REGISTRY}/")
        return name if self.tag == "latest" else f"{name}:{self.tag}"


def split_quantisation(source: str) -> tuple[str, str]:
    """Split SOURCE[:QUANT] in two, where the source is hf:ORG/REPO or a path that exists."""
    head, _, tail = source.rpartition(":")
    is_split = head.startswith("hf:") or (os.path.isdir(head) and _QUANTISATION.fullmatch(tail))
    return (head, tail.upper()) if is_split and not os.path.exists(source) else (source, "")


def version_numbers(version: str) -> list[int]:
    """Return an Ollama version as a list of numbers, which can be compared."""
    return [int(part) for part in re.findall(r"\d+", version)[:3]]


def installed_models(weights: Path) -> list[str]:
    """Return the names of the installed models, best first and with the demonstration model last."""
    found = {str(ModelName(*path.parts[-4:])) for path in (weights / "manifests").glob("*/*/*/[!.]*")}
    ranked = [name for name in KNOWN_MODELS if name in found] + sorted(found - KNOWN_MODELS.keys())
    return sorted(ranked, key=lambda name: name == DEMO_MODEL)


def memory_for_weights(weights: Path) -> int:
    """Return the megabytes that the largest installed model needs with its context, or 0 if all are tiny."""
    largest = max((blob.stat().st_size >> 20 for blob in weights.glob("blobs/*")), default=0)
    return 0 if largest < _TINY_WEIGHTS_MB else largest + min(2 * largest, _MAX_CONTEXT_MB)


def choose_model(requested: str | None, settings: ModelSettings, weights: Path) -> str:
    """Return the requested model, or else the default one, or else the best one that is installed."""
    name = requested or settings.default
    if settings.endpoint:
        if not name:
            raise ModelError(f"Name the model to use at {settings.endpoint}, with --model or OFA_MODEL.")
        return name
    if name and ModelName.parse(name).manifest(weights).is_file():
        return str(ModelName.parse(name))
    installed = installed_models(weights)
    if name:
        others = f", or use --model with one of: {', '.join(installed)}" if installed else ""
        raise ModelError(f"The model {name} is not in {weights}. Run `ofa models pull {name}`{others}.")
    if not installed:
        raise ModelError(
            f"There is no model in {weights}. Run `ofa models setup` or `ofa models pull NAME`, "
            "or point OLLAMA_MODELS at a folder of weights."
        )
    return installed[0]


def list_models(weights: Path) -> int:
    """Print the installed models, and return the exit status."""
    choose_model(None, ModelSettings(), weights)  # This raises a helpful error if no model is installed.
    print("\n".join(installed_models(weights)))
    return 0


def describe_models(names: Sequence[str], in_use: str, tested: Sequence[str]) -> str:
    """Return one line for each model, marking the one in use and those that the site has not tested."""
    lines = []
    for name in names:
        untested = " (not tested at this site)" if tested and name not in tested else ""
        lines.append(f"{'*' if name == in_use else ' '} {name}{untested}")
    return "\n".join(lines)


def model_parameters(name: str, environ: Mapping[str, str]) -> dict[str, float]:
    """Return a model's sampling parameters.

    Variables such as OFA_TEMPERATURE override the file OFA_MODELS_JSON, which overrides the publisher's values.
    """
    family = name.lower().rpartition("/")[2]
    parameters = next(
        (dict(values) for prefix, values in _PUBLISHER_SAMPLING.items() if re.match(rf"{prefix}\b", family)), {}
    )
    if path := environ.get("OFA_MODELS_JSON"):
        parameters.update(_parameters_from_json(Path(path), name))
    for key, allowed in _PARAMETERS.items():
        variable = f"OFA_{key.upper()}"
        if text := environ.get(variable):
            try:
                parameters[key] = allowed.kind(text)
            except ValueError:
                parameters[key] = math.nan
            if not allowed.allows(parameters[key]):
                raise ConfigError(f"{variable}={text} is not valid. Use {allowed}.")
    return parameters


def _parameters_from_json(path: Path, name: str) -> dict[str, float]:
    try:
        entries = json.loads(read_text(path))
    except ValueError as error:
        raise ConfigError(f"{path} is not valid JSON: {error}. Correct it or unset OFA_MODELS_JSON.") from None
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise ConfigError(f'{path} must map model ids to parameters: {{"{name}": {{"top_k": 40}}}}.')
    parameters: dict[str, float] = entries.get(name) or entries.get(f"{name}:latest") or {}
    for key, value in parameters.items():
        if key not in _PARAMETERS:
            raise ConfigError(f"{path}: unknown key {name}.{key}. {did_you_mean(key, _PARAMETERS)}")
        if not _PARAMETERS[key].allows(value):
            raise ConfigError(f"{path}: {name}.{key} must be {_PARAMETERS[key]}, not {json.dumps(value)}.")
    return parameters
