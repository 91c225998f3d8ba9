"""A chat's model: loaded ahead of the first question, and fetched again when its allocation has gone."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ofa.agent import events
from ofa.common.errors import ModelError
from ofa.common.ipc import in_background
from ofa.common.once import once
from ofa.common.protocol import ModelStatus
from ofa.config.settings import ModelSettings
from ofa.model.backend import Abilities, Delta, Message, ToolSpec
from ofa.model.connection import ModelConnection
from ofa.model.factory import open_backend
from ofa.model.thinking_level import ThinkingChoice

if TYPE_CHECKING:
    from ofa.model.ollama.backend import OllamaBackend
    from ofa.model.openai.backend import EndpointBackend


class ManagedBackend:
    """A back end that opens on first use, and reports the allocation's progress as events."""

    def __init__(
        self, connection: ModelConnection, options: ModelSettings, thinking: ThinkingChoice, emit: events.Emit
    ) -> None:
        self.connection = connection
        self.thinking = thinking
        self.is_endpoint = bool(options.endpoint)
        self._emit = emit
        self._backend = once(lambda: open_backend(connection, options, thinking, self._notify, self._show_status))
        self._is_waiting = False
        self._loading: threading.Thread | None = None
        self._failure: ModelError | None = None
        self._loaded = False

    def start_loading(self, report_failure: bool) -> None:
        """Load the model in the background. Unless reported, a failure is raised by the first request instead."""
        if not self.is_endpoint:
            self._loading = in_background(self._load, report_failure)

    def has_loaded(self) -> bool:
        """Wait for `start_loading`, and return whether it succeeded."""
        if self._loading:
            self._loading.join()
        return self._loaded

    def sees_images(self) -> bool:
        return self._when_loaded().sees_images()

    def window(self) -> int:
        return self._when_loaded().window()

    def abilities(self) -> Abilities:
        return self._when_loaded().abilities()

    def chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        schema: dict[str, Any] | None = None,
        sampling: Mapping[str, Any] = {},
    ) -> Iterator[Delta]:
        return self._when_loaded().chat(messages, tools, schema, sampling)

    def _when_loaded(self) -> OllamaBackend | EndpointBackend:
        self.has_loaded()
        failure, self._failure = self._failure, None
        if failure:
            raise failure
        return self._backend()

    def _load(self, report_failure: bool) -> None:
        try:
            worker = self.connection.acquire(
                self._show_status
            )  # before the slow imports, so that the job queues meanwhile
            self._emit(events.Status(f"Loading {self.connection.name} on {worker.node}"))
            self._backend().load(self._notify)
            self._loaded = True
        except ModelError as error:
            if report_failure:
                self._emit(events.Failure(str(error)))
            else:
                self._failure = error
        self._emit(events.Status(""))

    def _notify(self, text: str) -> None:
        self._emit(events.Notice(text))

    def _show_status(self, status: ModelStatus) -> None:
        was_waiting, self._is_waiting = self._is_waiting, status.state != "ready"
        if status.lost:
            self._notify(f"{status.lost.rstrip('.')}. Getting the model again.")
        if self._is_waiting or was_waiting:
            self._emit(events.Status(status.describe() if self._is_waiting else ""))
