"""Having the local model read the image of a page. It is started only when a page needs it."""

from __future__ import annotations

import re
from typing import Any

from ofa.common.errors import ModelError, tell
from ofa.common.protocol import ModelStatus
from ofa.config.modes import read_layered_text
from ofa.config.paths import IMAGE_ROOT
from ofa.model.connection import ModelConnection

_PAGE_SECONDS = 900
_OPTIONS = {"temperature": 0, "repeat_penalty": 1.0, "num_ctx": 16384, "num_predict": 8192}


class PageReader:
    def __init__(self, model: ModelConnection) -> None:
        self._model = model
        self._usable = True

    def read(self, png: bytes) -> str | None:
        """Return the page as Markdown, or None if the model cannot read it."""
        import httpx
        import ollama

        if self._usable:
            transport = httpx.HTTPTransport(uds=self._model.socket_path)
            client = ollama.Client("http://localhost", transport=transport, trust_env=False, timeout=_PAGE_SECONDS)
            try:
                with transport:
                    return self._ask(client, png)
            except (ModelError, ollama.ResponseError, httpx.TransportError, ConnectionError) as error:
                self._usable = False
                tell(f"{str(error).rstrip('.')}. Tesseract reads the pages instead, without formulas.")
        return None

    def _ask(self, client: Any, png: bytes) -> str | None:
        model = self._model.name
        worker = self._model.acquire(_tell_while_waiting)
        if "vision" not in (client.show(model).capabilities or ()):
            raise ModelError(f"{model} does not see images")
        message = {"role": "user", "content": read_layered_text("prompts/ocr.md", [IMAGE_ROOT]), "images": [png]}
        options = {**_OPTIONS, "num_thread": worker.cores}
        parts = list(client.chat(model, [message], think=False, options=options, stream=True))
        if not parts or parts[-1].done_reason != "stop":  # it repeated itself up to the token limit, or broke off
            return None
        text = "".join(part.message.content or "" for part in parts).strip()
        return re.sub(r"(?s)\A```(?:markdown|md)\n(.*)\n```\Z", r"\1", text)


def _tell_while_waiting(status: ModelStatus) -> None:
    if status.state != "ready":
        tell(status.describe())
