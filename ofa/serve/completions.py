"""The routes /v1/models and /v1/chat/completions."""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import secrets
import threading
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from ofa.common.errors import did_you_mean, suppress
from ofa.common.ipc import in_background
from ofa.model.backend import Delta
from ofa.serve.errors import ApiError, as_api_error, parse_body
from ofa.serve.generation import Generation, ServedModel
from ofa.serve.prompts import ServedMode
from ofa.serve.request import ChatRequest

log = logging.getLogger(__name__)

MAX_OPEN_REQUESTS = 256  # each holds a thread and two of the usual 1,024 descriptors
_STREAM_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]


class Completions:
    """The ASGI handler for chat completions, which also lists the modes as models."""

    def __init__(
        self,
        modes: Mapping[str, ServedMode],
        model: ServedModel,
        tools_enabled: bool,
        model_details: Mapping[str, object],
    ) -> None:
        self._modes = modes
        self._model = model
        self._tools_enabled = tools_enabled
        self._model_details = model_details
        self._started = int(time.time())
        self._request_slots = threading.Semaphore(MAX_OPEN_REQUESTS)

    async def list_models(self, _: Request) -> JSONResponse:
        return JSONResponse({"object": "list", "data": [self._model_entry(name) for name in self._modes]})

    async def show_model(self, request: Request) -> JSONResponse:
        self._find_mode(request.path_params["name"])
        return JSONResponse(self._model_entry(request.path_params["name"]))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = parse_body(ChatRequest, await Request(scope, receive).body())
        if request.tools and not self._tools_enabled:
            raise ApiError(400, "This server takes no tools. Start it with --serve-enable-tools.", param="tools")
        generation = Generation(request, self._find_mode(request.model), self._model)
        reply = _ReplyWriter(request, generation)
        async with self._generating(generation, receive) as deltas:
            if request.stream:
                await reply.stream(deltas, send)
            else:
                await JSONResponse(reply.full_body([delta async for delta in deltas]))(scope, receive, send)

    @contextlib.asynccontextmanager
    async def _generating(self, generation: Generation, receive: Receive) -> AsyncIterator[AsyncIterator[Delta]]:
        """Run the generation on a thread and yield its deltas. It is cancelled if the client disconnects."""
        if not self._request_slots.acquire(blocking=False):
            raise ApiError(429, f"{MAX_OPEN_REQUESTS} requests are waiting already. Send fewer at once.")
        loop = asyncio.get_running_loop()
        queue: asyncio.Queue[Delta | Exception | None] = asyncio.Queue()

        def post(item: Delta | Exception | None) -> None:
            with suppress(RuntimeError):  # The server has stopped.
                loop.call_soon_threadsafe(queue.put_nowait, item)

        def work() -> None:
            try:
                generation.run(post)
                post(None)
            except Exception as error:
                log.debug("A generation ended early", exc_info=True)
                if not generation.cancellation.is_cancelled:
                    post(as_api_error(error))
            finally:
                self._request_slots.release()

        async def watch_disconnect() -> None:
            await receive()  # The body has been read, so this can only be a disconnect.
            queue.put_nowait(ClientDisconnect())

        async def deltas() -> AsyncIterator[Delta]:
            while (item := await queue.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item

        in_background(work)
        watcher = asyncio.create_task(watch_disconnect())
        try:
            yield deltas()
        finally:
            watcher.cancel()
            generation.cancellation.cancel()

    def _find_mode(self, name: str) -> ServedMode:
        if name not in self._modes:
            message = f"There is no model {name[:100]!r}. {did_you_mean(name[:100], self._modes)}"
            raise ApiError(404, message, "model_not_found", "model")
        return self._modes[name]

    def _model_entry(self, name: str) -> dict[str, Any]:
        return {
            "id": name,
            "object": "model",
            "created": self._started,
            "owned_by": "ofa",
            "tools": self._tools_enabled,
            **self._model_details,
        }


class _ReplyWriter:
    """Formats one generation's deltas as OpenAI does, either streamed or as one body."""

    def __init__(self, request: ChatRequest, generation: Generation) -> None:
        self._generation = generation
        self._streams_usage = request.stream_options.include_usage
        self._common_fields = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "object": "chat.completion.chunk" if request.stream else "chat.completion",
            "created": int(time.time()),
            "model": request.model,
        }

    def full_body(self, deltas: list[Delta]) -> dict[str, Any]:
        text, thinking = "".join(delta.text for delta in deltas), "".join(delta.thinking for delta in deltas)
        calls = [delta.call.as_openai() for delta in deltas if delta.call]
        message = {
            "role": "assistant",
            "content": text or (None if calls else ""),
            **_message_fields("", thinking, calls),
        }
        choice = {"index": 0, "message": message, "finish_reason": self._generation.finish_reason}
        return {**self._common_fields, "choices": [choice], "usage": self._usage()}

    async def stream(self, deltas: AsyncIterator[Delta], send: Send) -> None:
        """Send server-sent events. The headers wait for the first token, so an early failure gets its own status."""
        role: dict[str, str] = {"role": "assistant"}  # Only the first event has it, so it is emptied once that is sent.

        async def write(events: list[dict[str, Any]], ending: str | None = None) -> None:
            if role:
                role.clear()
                await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            body = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + (ending or "")
            await send({"type": "http.response.body", "body": body.encode(), "more_body": ending is None})

        call_count = 0
        try:
            async for delta in deltas:
                calls = [{"index": call_count, **delta.call.as_openai()}] if delta.call else []
                call_count += len(calls)
                await write([self._chunk({**role, **_message_fields(delta.text, delta.thinking, calls)})])
        except ApiError as error:
            if role:
                raise
            return await write([error.body], ending="")
        last = [self._chunk({**role}, self._generation.finish_reason)]
        if self._streams_usage:
            last.append({**self._common_fields, "choices": [], "usage": self._usage()})
        return await write(last, ending="data: [DONE]\n\n")

    def _chunk(self, delta: dict[str, Any], finish_reason: str | None = None) -> dict[str, Any]:
        return {**self._common_fields, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    def _usage(self) -> dict[str, int]:
        prompt, reply = self._generation.usage
        return {"prompt_tokens": prompt, "completion_tokens": reply, "total_tokens": prompt + reply}


def _message_fields(text: str, thinking: str, calls: list[dict[str, Any]]) -> dict[str, Any]:
    fields = {"content": text, "reasoning_content": thinking, "tool_calls": calls}
    return {name: value for name, value in fields.items() if value}
