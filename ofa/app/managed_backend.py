"""The keeper's model as a back end: loaded ahead of the first question, fetched again when it has gone."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ofa.agent import events
from ofa.app.launcher_client import Surroundings
from ofa.common.errors import ModelError
from ofa.common.ipc import in_background
from ofa.common.once import once
from ofa.common.progress import describe
from ofa.model.backend import Abilities, Delta, Message, ToolSpec
from ofa.model.thinking_level import ThinkingChoice

if TYPE_CHECKING:
    from ofa.model.ollama.backend import OllamaBackend


class ManagedBackend:
    def __init__(self, surroundings: Surroundings, thinking: ThinkingChoice, emit: events.Emit) -> None:
        self._thinking = thinking
        self._surroundings = surroundings
        self._emit = emit
        self._ollama = once(self._connect)
        self._loading: threading.Thread | None = None
        self._failure: ModelError | None = None
        self._loaded = False

    def start_loading(self, report_failure: bool) -> None:
        """An unreported failure is the first request's, which spares Slurm a second, doomed one."""
        self._loading = in_background(self._load, report_failure)

    def has_loaded(self) -> bool:
        """Waits for the loading that was started."""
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

    def _when_loaded(self) -> OllamaBackend:
        self.has_loaded()
        failure, self._failure = self._failure, None
        if failure:
            raise failure
        return self._ollama()

    def _load(self, report_failure: bool) -> None:
        try:
            worker = self._acquire()  # before the slow imports, so that the job queues meanwhile
            self._emit(events.Status(f"Loading {self._surroundings.model} on {worker['node']}"))
            self._ollama().load(lambda warning: self._emit(events.Notice(warning)))
            self._loaded = True
        except ModelError as error:
            if report_failure:
                self._emit(events.Failure(str(error)))
            else:
                self._failure = error
        self._emit(events.Status(""))

    def _acquire(self) -> Mapping[str, Any]:
        waited = False
        for status in self._surroundings.model_states():
            if status["state"] == "ready":
                if waited:
                    self._emit(events.Status(""))
                return status
            waited = True
            if "lost" in status:
                self._emit(events.Notice(f"{status['lost'].rstrip('.')}. Getting the model again."))
            self._emit(events.Status(describe(status)))
        raise ModelError("The launcher has gone. Start ofa again.")

    def _connect(self) -> OllamaBackend:
        from ofa.model.ollama.backend import OllamaBackend

        outside = self._surroundings
        return OllamaBackend(outside.model_socket, self._acquire, outside.model, outside.parameters, self._thinking)
