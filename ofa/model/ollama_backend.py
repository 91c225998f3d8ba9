"""Chat with the Ollama that the keeper holds."""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import httpx
import ollama

from ofa.model.backend import (
    Delta,
    Message,
    NoToolSupportError,
    PassingModelError,
    ToolCall,
    ToolSpec,
    Usage,
    server_error,
)

DEFAULT_CONTEXT = 32768
# Waits until Ollama is up, and returns what its worker reported.
Acquire = Callable[[], Mapping[str, Any]]


class _NeverTruncate(httpx.HTTPTransport):
    """Ollama silently drops the front of a long prompt unless told not to, which its client cannot do."""

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if request.url.path == "/api/chat":
            body = {**json.loads(request.content), "truncate": False, "shift": False}
            request = httpx.Request(request.method, request.url, json=body, extensions=request.extensions)
        return super().handle_request(request)


class OllamaBackend:
    def __init__(self, socket_path: str, acquire: Acquire, model: str, parameters: Mapping[str, float]) -> None:
        # An open connection tells the keeper that the model is in use, so none is kept for later.
        transport = _NeverTruncate(uds=socket_path, verify=False, limits=httpx.Limits(max_keepalive_connections=0))
        self._client = ollama.Client("http://localhost", transport=transport, trust_env=False)
        self._acquire = acquire
        self._model = model
        self._parameters = parameters
        self._shown: ollama.ShowResponse | None = None
        self._showing = threading.Lock()

    def load(self) -> str | None:
        """Load the weights ahead of the first question. Returns a warning if they missed the GPU."""
        worker = self._acquire()
        with _translated():
            self._client.chat(self._model, [], options=self._options(worker))
            loaded = [
                model for model in self._client.ps().models if model.model in (self._model, f"{self._model}:latest")
            ]
        share = min(((model.size_vram or 0) / (model.size or 1) for model in loaded), default=1)
        if share == 0:
            hint = (
                " Check the node's driver, and that the image was built with GPU=cuda or rocm."
                if worker["gpus"]
                else ""
            )
            return f"The model is running on the CPU.{hint}"
        return f"Only {share:.0%} of the model fits the GPU; the rest runs on the CPU." if share < 0.99 else None

    def chat(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec] = (), schema: dict[str, Any] | None = None
    ) -> Iterator[Delta]:
        worker = self._acquire()
        with _translated():
            if tools and "tools" not in (self._show().capabilities or ()):
                raise NoToolSupportError(self._model)
            for part in self._client.chat(
                self._model,
                [_as_ollama(message) for message in messages],
                tools=[tool.as_function() for tool in tools],
                format=schema,
                options=self._options(worker),
                stream=True,
            ):
                yield Delta(
                    part.message.content or "", part.message.thinking or "", cut_short=part.done_reason == "length"
                )
                for call in part.message.tool_calls or ():
                    yield Delta(call=ToolCall(call.function.name, call.function.arguments))
                if part.done:
                    yield Delta(usage=Usage(part.prompt_eval_count or 0, part.eval_count or 0))
                    return
        raise PassingModelError("The model's reply broke off.")

    def _show(self) -> ollama.ShowResponse:
        with self._showing:
            self._shown = self._shown or self._client.show(self._model)
            return self._shown

    def _options(self, worker: Mapping[str, Any]) -> dict[str, float]:
        facts = self._show().modelinfo or {}
        trained = facts.get(f"{facts.get('general.architecture')}.context_length", DEFAULT_CONTEXT)
        window = min(self._parameters.get("num_ctx", DEFAULT_CONTEXT), trained)
        return {**self._parameters, "num_ctx": window, "num_thread": worker["cores"]}


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except ollama.ResponseError as error:
        raise server_error(error.status_code, error.error) from None
    except (httpx.TransportError, ConnectionError):
        raise PassingModelError("The connection to the model was lost. `ofa status` shows its state.") from None


def _as_ollama(message: Message) -> dict[str, Any]:
    return {
        "role": message.role,
        "content": message.content,
        "thinking": message.thinking,
        "images": list(message.images),
        "tool_calls": [{"function": {"name": call.name, "arguments": call.arguments}} for call in message.calls],
        "tool_name": message.answers and message.answers.name,
    }
