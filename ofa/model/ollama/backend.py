"""Chat with the Ollama that the model daemon holds."""

from __future__ import annotations

import contextlib
import json
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import httpx
import ollama

from ofa.common.protocol import WorkerInfo
from ofa.config.models import version_numbers
from ofa.model.backend import (
    DEFAULT_CONTEXT,
    Abilities,
    Delta,
    Message,
    OutOfMemoryError,
    ToolSpec,
    TransientModelError,
)
from ofa.model.cancellation import Cancellation
from ofa.model.ollama import placement
from ofa.model.ollama.model_info import OllamaModel
from ofa.model.ollama.stream import read_reply, strip_response_tags
from ofa.model.server_errors import server_error
from ofa.model.thinking_level import ThinkingChoice
from ofa.model.timings import log_timings

log = logging.getLogger(__name__)
_ON_THE_GPU = 0.99
# Waits until Ollama is up, and returns what its worker reported.
Acquire = Callable[[], WorkerInfo]


class OllamaBackend:
    def __init__(
        self,
        socket_path: str,
        acquire: Acquire,
        model: str,
        parameters: Mapping[str, float],
        thinking: ThinkingChoice | None = None,
    ) -> None:
        # An open connection tells the model daemon that the model is in use, so none is kept for later.
        transport = httpx.HTTPTransport(uds=socket_path, verify=False, limits=httpx.Limits(max_keepalive_connections=0))
        self._client = ollama.Client("http://localhost", transport=transport, trust_env=False)
        # Ollama's client drops the nested parts of a tool's schema, and cannot forbid truncation.
        self._http = httpx.Client(base_url="http://localhost", transport=transport, trust_env=False, timeout=None)
        self._acquire = acquire
        self._name = model
        self._parameters = parameters
        self._thinking = thinking or ThinkingChoice()
        self._shown: OllamaModel | None = None
        self._showing = threading.Lock()
        self._windows: dict[tuple[object, ...], int] = {}  # by the GPUs that each was fitted to
        self._last_window = 0
        self._fitting = threading.Lock()

    def window(self) -> int:
        """Return the context of each request, in tokens. The first call waits until the model is loaded."""
        if not self._last_window:
            worker = self._acquire()
            with _as_model_errors():
                self._window(worker)
        return self._last_window

    def load(self, warn: Callable[[str], None]) -> None:
        """Load the weights ahead of the first question. Warn if they miss the GPU, beforehand if the sizes show it."""
        worker = self._acquire()
        with _as_model_errors():
            installed, gpu_bytes = self._installed(), worker.gpu_bytes or 0
            if self._thinking.level not in ("", "off") and "thinking" not in self._model().capabilities:
                warn(f"{self._name} has no thinking to turn on, so --think changes nothing.")
            if not self._model().has_chat_format:
                warn(f"{self._name} has no chat template, so it gets no rules and no tools. Pull it again.")
            if not gpu_bytes:
                warning = placement.cpu_warning(self._name, installed, bool(worker.gpus))
            else:
                warning = placement.overflow_warning(self._name, installed, gpu_bytes)
            is_foreseen = not placement.fits(installed.get(self._name, 0), gpu_bytes) and worker.gpu_bytes is not None
            if is_foreseen:
                warn(warning)
            if _gpu_fraction(self._load(worker, self._window(worker))) < _ON_THE_GPU and not is_foreseen:
                warn(warning)

    def sees_images(self) -> bool:
        self._acquire()
        with _as_model_errors():
            return "vision" in self._model().capabilities

    def abilities(self) -> Abilities:
        self._acquire()
        with _as_model_errors():
            return self._model().abilities

    def chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        schema: dict[str, Any] | None = None,
        sampling: Mapping[str, Any] = {},
        cancellation: Cancellation | None = None,
    ) -> Iterator[Delta]:
        """Stream a reply. `sampling` has OpenAI's names, and overrides the model's parameters."""
        worker = self._acquire()
        yield from log_timings(self._stream(worker, messages, tools, schema, sampling, cancellation))

    def _stream(
        self,
        worker: WorkerInfo,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec],
        schema: dict[str, Any] | None,
        sampling: Mapping[str, Any],
        cancellation: Cancellation | None,
    ) -> Iterator[Delta]:
        with _as_model_errors(any(message.images for message in messages)):
            model = self._model()
            chosen = {"num_predict" if name == "max_tokens" else name: value for name, value in sampling.items()}
            level = self._thinking.for_request(chosen.pop("reasoning_effort", ""), bool(schema), model.abilities)
            body = {
                "model": self._name,
                **model.prompt_fields(messages, tools),
                **model.thinking_fields(level, bool(schema), self._is_at_least),
                **({"format": schema} if schema else {}),
                "options": {**self._options(worker, self._window(worker)), **chosen},
                "stream": True,
                # Or Ollama silently drops the front of a long prompt.
                "truncate": False,
                "shift": False,
            }
            extensions = {"trace": cancellation.trace} if cancellation else {}
            with self._http.stream("POST", "/api/chat", content=json.dumps(body), extensions=extensions) as response:
                if not response.is_success:
                    raise ollama.ResponseError(response.read().decode(errors="replace"), response.status_code)
                deltas = read_reply(response.iter_bytes())
                yield from strip_response_tags(deltas) if model.uses_response_tags and body.get("think") else deltas

    def _model(self) -> OllamaModel:
        with self._showing:
            self._shown = self._shown or OllamaModel(self._name, self._client.show(self._name))
            return self._shown

    def _is_at_least(self, version: str) -> bool:
        return version_numbers(self._http.get("/api/version").json()["version"]) >= version_numbers(version)

    def _installed(self) -> dict[str, int]:
        """Return the bytes of each chat model's weights."""
        return {
            each.model.removesuffix(":latest"): int(each.size or 0)
            for each in self._client.list().models
            if each.model and "embed" not in each.model and "bert" not in str(each.details and each.details.family)
        }

    def _options(self, worker: WorkerInfo, window: int) -> dict[str, float]:
        return {**self._model().default_options, **self._parameters, "num_ctx": window, "num_thread": worker.cores}

    def _window(self, worker: WorkerInfo) -> int:
        place = (worker.node, worker.gpus)
        with self._fitting:
            if place not in self._windows:
                self._windows[place] = self._fit(worker)
            self._last_window = self._windows[place]
            return self._last_window

    def _fit(self, worker: WorkerInfo) -> int:
        """Return the largest context that fits the GPU. For a larger one, Ollama would move layers to the CPU."""
        trained, gpu_bytes = self._model().trained_context, worker.gpu_bytes or 0
        weights = self._installed().get(self._name, 0) if gpu_bytes else 0
        # A CPU would take hours to read more than the default, and a user who divides the layers has done the sums.
        is_fitted = placement.fits(weights, gpu_bytes) and "num_gpu" not in self._parameters
        largest = int(min(self._parameters.get("num_ctx", trained if is_fitted else DEFAULT_CONTEXT), trained))
        if not is_fitted:
            return largest
        sizes = placement.context_sizes(largest)
        if (loaded := self._loaded()) and loaded.context_length in sizes:  # another chat has done this
            sizes = sizes[sizes.index(loaded.context_length) :]
        while len(sizes) > 1:
            try:
                loaded = self._load(worker, sizes[0])
                if not loaded or _gpu_fraction(loaded) >= _ON_THE_GPU:
                    break
                # Each try takes as long as a load. What is not weights grows in step with the context.
                likely = sizes[0] * (gpu_bytes - weights) / max((loaded.size or 0) - weights, 1)
            except OutOfMemoryError:
                likely = sizes[0] / 2
            sizes = [size for size in sizes[1:] if size <= likely] or sizes[-1:]
        return sizes[0]

    def _load(self, worker: WorkerInfo, window: int) -> ollama.ProcessResponse.Model | None:
        started = time.monotonic()
        with _as_model_errors():
            self._client.chat(self._name, [], options=self._options(worker, window))
        log.info("Loaded %s with a context of %d in %.2f s", self._name, window, time.monotonic() - started)
        return self._loaded()

    def _loaded(self) -> ollama.ProcessResponse.Model | None:
        names = (self._name, f"{self._name}:latest")
        return next((model for model in self._client.ps().models if model.model in names), None)


def _gpu_fraction(loaded: ollama.ProcessResponse.Model | None) -> float:
    """Return the fraction of the model that is on the GPU."""
    return (loaded.size_vram or 0) / (loaded.size or 1) if loaded else 1


@contextlib.contextmanager
def _as_model_errors(has_images: bool = False) -> Iterator[None]:
    try:
        yield
    except ollama.ResponseError as error:
        raise server_error(error.status_code, error.error, has_images) from None
    except (httpx.TransportError, ConnectionError):
        raise TransientModelError("The connection to the model was lost. `ofa status` shows its state.") from None
