"""How a process reaches Ollama: through the launcher and its model daemon, or through a worker of its own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from ofa.common.errors import ModelError
from ofa.common.protocol import ModelChoice, ModelStatus, WorkerInfo


class ModelConnection(ABC):
    """The chosen model, and a Unix socket that speaks Ollama's HTTP once `acquire` has returned."""

    def __init__(self, choice: ModelChoice, socket_path: str) -> None:
        self.name = choice.name
        self.parameters = choice.parameters
        self.installed = choice.installed
        self.socket_path = socket_path

    def acquire(self, on_status: Callable[[ModelStatus], object]) -> WorkerInfo:
        """Start Ollama if need be, and wait until it is up."""
        for status in self._start():
            on_status(status)
            if status.state == "ready" and status.worker:
                return status.worker
        raise ModelError("The launcher has gone. Start ofa again.")

    def status(self) -> ModelStatus | None:
        """Return the allocation's status without starting anything, or None if there is no daemon to ask."""
        return None

    @abstractmethod
    def _start(self) -> Iterator[ModelStatus]:
        """Yield the status as it changes. The last one is ready."""
