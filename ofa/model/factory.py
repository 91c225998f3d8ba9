"""The one place that chooses a back end and builds it."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from ofa.common.protocol import ModelStatus
from ofa.config import settings
from ofa.model.connection import ModelConnection
from ofa.model.thinking_level import ThinkingChoice

if TYPE_CHECKING:
    from ofa.model.ollama.backend import OllamaBackend
    from ofa.model.openai.backend import EndpointBackend


def open_backend(
    connection: ModelConnection,
    options: settings.ModelSettings,
    thinking: ThinkingChoice,
    notify: Callable[[str], None],
    on_status: Callable[[ModelStatus], object],
) -> OllamaBackend | EndpointBackend:
    """Return the site's endpoint if one is set, and otherwise Ollama. Each imports its libraries, which is slow."""
    name, parameters = connection.name, connection.parameters
    if options.endpoint:
        from ofa.model.openai.backend import EndpointBackend

        key = os.environ.get("OFA_ENDPOINT_KEY", "")
        return EndpointBackend(options.endpoint, key, name, parameters, thinking, notify, options.endpoint_timeout)
    from ofa.model.ollama.backend import OllamaBackend

    return OllamaBackend(connection.socket_path, lambda: connection.acquire(on_status), name, parameters, thinking)
