"""What an OpenAI-compatible service tells of a model. The API has no fields for it, so each server has its own."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import httpx

from ofa.model.backend import Abilities

_SECONDS = 20
_UNREADABLE = (httpx.HTTPError, ValueError, LookupError, TypeError, AttributeError)
_TAKE_TEMPLATE_ARGUMENTS = ("vllm", "llamacpp", "sglang")
_SIZE = re.compile(r"(?<![a-z\d.])(\d+(?:\.\d+)?)([bm])(?![a-z\d])")


class Service(NamedTuple):
    owner: str  # vLLM, llama.cpp and SGLang put their own names in owned_by
    names: str  # the model's, in lower case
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
        if "gpt-oss" in self.names:  # it cannot stop thinking
            return {"reasoning_effort": "low" if level == "off" else level}
        if self.owner not in _TAKE_TEMPLATE_ARGUMENTS:
            return {"reasoning_effort": "none" if level == "off" else level}
        # Qwen's, Gemma's and SmolLM's templates read the first name; Granite's and DeepSeek's read the second.
        switch = {"chat_template_kwargs": dict.fromkeys(("enable_thinking", "thinking"), level != "off")}
        return switch if level == "off" else {**switch, "reasoning_effort": level}


def describe_service(client: httpx.Client, model: str) -> Service:
    try:
        listed = client.get("models", timeout=_SECONDS).json()["data"]
        entry = next((each for each in listed if each["id"] in (model, f"{model}:latest")), None)
        if entry is None:  # llama.cpp serves its one model under any name
            (entry,) = [each for each in listed if each.get("owned_by") == "llamacpp"]
        facts = {**entry, **(entry.get("meta") or {})}
        window = int(facts.get("max_model_len") or facts.get("n_ctx") or facts.get("context_length") or 0)
        parameters = int(facts.get("n_params") or 0)
    except _UNREADABLE:  # the first request says what is wrong
        facts, window, parameters = {"id": model}, 0, 0
    owner, name = str(facts.get("owned_by")), str(facts["id"])
    # Ollama gives the name's namespace as the owner. It takes tool_choice, and ignores it.
    in_ollama = _count_in_ollama(client, model) if ":" in name and owner in ("library", *name.split("/")) else None
    names = " ".join(str(each).lower().rpartition("/")[2] for each in (name, facts.get("root") or ""))
    abilities = Abilities(parameters or in_ollama or _count_in_name(names), tool_choice=in_ollama is None)
    return Service(owner, names, window, abilities)


def _count_in_ollama(client: httpx.Client, model: str) -> int | None:
    """None if the service is not Ollama."""
    try:
        shown = client.post(client.base_url.join("../api/show"), json={"model": model}, timeout=_SECONDS).json()
        return int(shown["model_info"].get("general.parameter_count", 0))
    except _UNREADABLE:
        return None


def _count_in_name(names: str) -> int:
    """Publishers put it there, as in granite-3.3-2b and Qwen3-30B-A3B."""
    sizes = [float(number) * {"b": 1e9, "m": 1e6}[unit] for number, unit in _SIZE.findall(names)]
    return round(max(sizes, default=0))
