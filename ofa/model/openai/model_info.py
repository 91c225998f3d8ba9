"""What an OpenAI-compatible service reports about a model. The API has no fields for this, so servers differ."""

from __future__ import annotations

import logging
import re
from typing import Any, NamedTuple

import httpx

from ofa.model.backend import Abilities

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 20
_UNREADABLE = (httpx.HTTPError, ValueError, LookupError, TypeError, AttributeError)
_OWNERS_WITH_TEMPLATE_KWARGS = ("vllm", "llamacpp", "sglang")
_SIZE = re.compile(r"(?<![a-z\d.])(\d+(?:\.\d+)?)([bm])(?![a-z\d])")


class Service(NamedTuple):
    """What is known of a service and of the model that it serves."""

    owner: str  # vLLM, llama.cpp and SGLang put their own names in owned_by
    names: str  # the model's id and its root, in lower case
    window: int  # 0 if it is not listed
    abilities: Abilities

    @property
    def is_gemma4(self) -> bool:
        return bool(re.search(r"gemma-?4", self.names))

    @property
    def is_mistral(self) -> bool:
        return bool(re.search(r"stral|mixtral|pixtral", self.names))

    def thinking_fields(self, level: str) -> dict[str, Any]:
        """Return the fields of a request that ask for this level."""
        if not level:
            return {}
        if "gpt-oss" in self.names:  # It cannot stop thinking.
            return {"reasoning_effort": "low" if level == "off" else level}
        if self.owner not in _OWNERS_WITH_TEMPLATE_KWARGS:
            return {"reasoning_effort": "none" if level == "off" else level}
        # Qwen's, Gemma's and SmolLM's templates read the first name; Granite's and DeepSeek's read the second.
        switch = {"chat_template_kwargs": dict.fromkeys(("enable_thinking", "thinking"), level != "off")}
        return switch if level == "off" else {**switch, "reasoning_effort": level}


def describe_service(client: httpx.Client, model: str) -> Service:
    """Look the model up in the service's list. If that fails, fall back on what the model's name says."""
    try:
        listed = client.get("models", timeout=_TIMEOUT_SECONDS).json()["data"]
        entry = next((item for item in listed if item["id"] in (model, f"{model}:latest")), None)
        if entry is None:  # llama.cpp serves its one model under any name
            (entry,) = [item for item in listed if item.get("owned_by") == "llamacpp"]
        fields = {**entry, **(entry.get("meta") or {})}
        window = int(fields.get("max_model_len") or fields.get("n_ctx") or fields.get("context_length") or 0)
        parameters = int(fields.get("n_params") or 0)
    except _UNREADABLE:  # The first chat request will tell the user what is wrong.
        log.debug("Cannot find the model in the endpoint's list", exc_info=True)
        fields, window, parameters = {"id": model}, 0, 0
    owner, name = str(fields.get("owned_by")), str(fields["id"])
    # Ollama gives the name's namespace as the owner. It takes tool_choice, and ignores it.
    ollama_size = _size_from_ollama(client, model) if ":" in name and owner in ("library", *name.split("/")) else None
    names = " ".join(str(item).lower().rpartition("/")[2] for item in (name, fields.get("root") or ""))
    abilities = Abilities(parameters or ollama_size or _size_from_name(names), tool_choice=ollama_size is None)
    return Service(owner, names, window, abilities)


def _size_from_ollama(client: httpx.Client, model: str) -> int | None:
    """Return the model's number of weights from Ollama's own API, or None if the service is not Ollama."""
    try:
        show_response = client.post(
            client.base_url.join("../api/show"), json={"model": model}, timeout=_TIMEOUT_SECONDS
        ).json()
        return int(show_response["model_info"].get("general.parameter_count", 0))
    except _UNREADABLE:
        log.debug("The endpoint does not answer as Ollama does", exc_info=True)
        return None


def _size_from_name(names: str) -> int:
    """Return the number of weights that a name gives, as in granite-3.3-2b and Qwen3-30B-A3B, or else 0."""
    sizes = [float(number) * {"b": 1e9, "m": 1e6}[unit] for number, unit in _SIZE.findall(names)]
    return round(max(sizes, default=0))
