"""Chat with the Ollama that the keeper holds."""

from __future__ import annotations

import base64
import contextlib
import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import httpx
import ollama

from ofa.errors import ImagesRefusedError
from ofa.model.backend import (
    DEFAULT_CONTEXT,
    Abilities,
    Delta,
    Message,
    NoToolSupportError,
    PassingModelError,
    ToolCall,
    ToolSpec,
    Usage,
)
from ofa.model.hangup import Hangup
from ofa.model.server_errors import server_error
from ofa.model.thinking_level import thinking_level
from ofa.tunnel import lines

_LEAST_FITTED_CONTEXT = 8192
_ON_THE_GPU = 0.99
# Waits until Ollama is up, and returns what its worker reported.
Acquire = Callable[[], Mapping[str, Any]]


class OllamaBackend:
    def __init__(self, socket_path: str, acquire: Acquire, model: str, parameters: Mapping[str, float]) -> None:
        # An open connection tells the keeper that the model is in use, so none is kept for later.
        transport = httpx.HTTPTransport(uds=socket_path, verify=False, limits=httpx.Limits(max_keepalive_connections=0))
        self._client = ollama.Client("http://localhost", transport=transport, trust_env=False)
        # Ollama's client drops the nested parts of a tool's schema, and cannot forbid truncation.
        self._http = httpx.Client(base_url="http://localhost", transport=transport, trust_env=False, timeout=None)
        self._acquire = acquire
        self._model = model
        self._parameters = parameters
        self._shown: ollama.ShowResponse | None = None
        self._showing = threading.Lock()
        self._windows: dict[tuple[object, ...], int] = {}  # by the GPUs that each was fitted to
        self._last_window = 0
        self._fitting = threading.Lock()

    def window(self) -> int:
        """The context of each request, in tokens. The first call waits until the model is loaded."""
        if not self._last_window:
            worker = self._acquire()
            with _translated():
                self._window(worker)
        return self._last_window

    def load(self) -> str | None:
        """Load the weights ahead of the first question. Returns a warning if they missed the GPU."""
        worker = self._acquire()
        with _translated():
            share = self._load(worker, self._window(worker))
        if share == 0:
            hint = (
                " Check the node's driver, and that the image was built with GPU=cuda or rocm."
                if worker["gpus"]
                else ""
            )
            return f"The model is running on the CPU.{hint}"
        if share < _ON_THE_GPU:
            return f"Only {share:.0%} of the model fits the GPU; the rest runs on the CPU."
        return None

    def sees_images(self) -> bool:
        """Ollama would drop them silently otherwise."""
        self._acquire()
        with _translated():
            return "vision" in (self._show().capabilities or ())

    def abilities(self) -> Abilities:
        self._acquire()
        with _translated():
            return self._abilities()

    def chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        schema: dict[str, Any] | None = None,
        sampling: Mapping[str, Any] = {},
        hangup: Hangup | None = None,
    ) -> Iterator[Delta]:
        """`sampling` has OpenAI's names, and lies over the model's parameters."""
        worker = self._acquire()
        has_images = any(message.images for message in messages)
        with _translated(has_images):
            if has_images and "vision" not in (self._show().capabilities or ()):  # Ollama would drop them silently
                raise ImagesRefusedError(f"{self._model} does not see images.")
            if tools and "tools" not in (self._show().capabilities or ()):
                raise NoToolSupportError(self._model)
            chosen = {"num_predict" if name == "max_tokens" else name: value for name, value in sampling.items()}
            body = {
                "model": self._model,
                "messages": [_as_ollama(message) for message in messages],
                "tools": [tool.as_function() for tool in tools],
                **({"format": schema} if schema else {}),
                **self._think(chosen.pop("reasoning_effort", ""), bool(schema)),
                "options": {**self._options(worker, self._window(worker)), **chosen},
                "stream": True,
                # Or Ollama silently drops the front of a long prompt.
                "truncate": False,
                "shift": False,
            }
            extensions = {"trace": hangup.trace} if hangup else {}
            with self._http.stream("POST", "/api/chat", content=json.dumps(body), extensions=extensions) as response:
                if not response.is_success:
                    raise ollama.ResponseError(response.read().decode(errors="replace"), response.status_code)
                yield from _deltas(response.iter_bytes())

    def _show(self) -> ollama.ShowResponse:
        with self._showing:
            self._shown = self._shown or self._client.show(self._model)
            return self._shown

    def _abilities(self) -> Abilities:
        """Ollama has no tool_choice."""
        return Abilities(parameters=(self._show().modelinfo or {}).get("general.parameter_count", 0))

    def _parser(self) -> str:
        """The name of the model's parser, if it has one of those built into Ollama."""
        shown = self._show()
        if (shown.modelinfo or {}).get("general.architecture") in ("gptoss", "gpt-oss"):
            return "harmony"
        return match[1] if (match := re.search(r"^PARSER (\S+)$", shown.modelfile or "", re.MULTILINE)) else ""

    def _think(self, wanted: str, has_schema: bool) -> dict[str, bool | str]:
        level = thinking_level(wanted, has_schema, self._abilities())
        if not level or "thinking" not in (self._show().capabilities or ()):
            return {}
        if self._parser() == "harmony":  # gpt-oss cannot stop thinking, and takes "off" for "medium"
            return {"think": "low" if level == "off" else level}
        # With its other built-in parsers, Ollama 0.24 applies a schema only after some thinking.
        needs_thinking = has_schema and self._parser() not in ("", "gemma4")
        return {"think": needs_thinking or (level != "off" and level)}

    def _options(self, worker: Mapping[str, Any], window: int) -> dict[str, float]:
        # Ollama's default of 1.1 punishes the exact copying that edits need. A publisher's own value stays.
        penalty = {} if "repeat_penalty" in (self._show().parameters or "") else {"repeat_penalty": 1.0}
        return {**penalty, **self._parameters, "num_ctx": window, "num_thread": worker["cores"]}

    def _window(self, worker: Mapping[str, Any]) -> int:
        place = (worker.get("node"), worker["gpus"])
        with self._fitting:
            if place not in self._windows:
                self._windows[place] = self._fit(worker)
            self._last_window = self._windows[place]
            return self._last_window

    def _fit(self, worker: Mapping[str, Any]) -> int:
        """Ollama makes room for a context that is too large by moving layers to the CPU, so try smaller ones."""
        facts = self._show().modelinfo or {}
        trained = facts.get(f"{facts.get('general.architecture')}.context_length", DEFAULT_CONTEXT)
        sizes = _context_sizes(int(min(self._parameters.get("num_ctx", DEFAULT_CONTEXT), trained)))
        if "num_gpu" in self._parameters:  # the user has divided the layers
            return sizes[0]
        if (loaded := self._loaded()) and loaded.context_length in sizes:  # another chat has done this
            sizes = sizes[sizes.index(loaded.context_length) :]
        return next((size for size in sizes[:-1] if not 0 < self._load(worker, size) < _ON_THE_GPU), sizes[-1])

    def _load(self, worker: Mapping[str, Any], window: int) -> float:
        """The share of the model that is then on the GPU."""
        self._client.chat(self._model, [], options=self._options(worker, window))
        loaded = self._loaded()
        return (loaded.size_vram or 0) / (loaded.size or 1) if loaded else 1

    def _loaded(self) -> ollama.ProcessResponse.Model | None:
        names = (self._model, f"{self._model}:latest")
        return next((model for model in self._client.ps().models if model.model in names), None)


def _context_sizes(largest: int) -> list[int]:
    """No smaller one is a round number, so a fitted size is never mistaken for one that somebody asked for."""
    sizes = [largest]
    while (smaller := sizes[-1] * 5 // 8 // 512 * 512 + 256) >= _LEAST_FITTED_CONTEXT:
        sizes.append(smaller)
    return sizes


@contextlib.contextmanager
def _translated(has_images: bool = False) -> Iterator[None]:
    try:
        yield
    except ollama.ResponseError as error:
        raise server_error(error.status_code, error.error, has_images) from None
    except (httpx.TransportError, ConnectionError):
        raise PassingModelError("The connection to the model was lost. `ofa status` shows its state.") from None


def _deltas(stream: Iterable[bytes]) -> Iterator[Delta]:
    for part in map(json.loads, lines(stream)):
        if "error" in part:
            raise ollama.ResponseError(json.dumps(part), 500)
        said = part["message"]
        yield Delta(said.get("content", ""), said.get("thinking", ""), cut_short=part.get("done_reason") == "length")
        for call in said.get("tool_calls", ()):
            yield Delta(call=ToolCall(call["function"]["name"], call["function"]["arguments"] or {}))
        if part["done"]:
            yield Delta(usage=Usage(part.get("prompt_eval_count", 0), part.get("eval_count", 0)))
            return
    raise PassingModelError("The model's reply broke off.")


def _as_ollama(message: Message) -> dict[str, Any]:
    fields = {
        "role": message.role,
        "content": message.content,
        "thinking": message.thinking,
        "images": [base64.b64encode(image).decode() for image in message.images],
        "tool_calls": [{"function": {"name": call.name, "arguments": call.arguments}} for call in message.calls],
        "tool_name": message.answers and message.answers.name,
    }
    return {name: value for name, value in fields.items() if value}
