"""Read the streamed reply of an OpenAI-compatible service. Servers differ in what they leave out or set to null."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import httpx

from ofa.common.tunnel import lines
from ofa.model.backend import Delta, ToolCall, TransientModelError, Usage
from ofa.model.server_errors import server_error

# vLLM and Ollama use the first name. llama.cpp, SGLang and DeepSeek use the second.
THINKING_FIELDS = ("reasoning", "reasoning_content")


@dataclass
class _PartialCall:
    """A tool call whose pieces are still arriving."""

    index: object
    id: str = ""
    name: str = ""
    arguments: str = ""


def error_message_in(body: bytes) -> str:
    """Return the message of an error in OpenAI's form or an older vLLM's.

    Return any other body, such as a gateway's, as text.
    """
    try:
        parsed = json.loads(body)
        error = parsed.get("error") or parsed
        return str(error if isinstance(error, str) else error["message"])
    except (ValueError, LookupError, TypeError, AttributeError):
        return " ".join(body.decode(errors="replace").split())[:500] or "no reason given"


def read_reply(stream: Iterable[bytes], timeout: float, has_images: bool) -> Iterator[Delta]:
    """Yield the deltas of a reply. Tool calls come at the end, once all their pieces have arrived."""
    calls: list[_PartialCall] = []
    finish_reason, usage = None, None
    for event in _events(stream, timeout, has_images):
        if counts := event.get("usage"):
            usage = Usage(counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0)
        for choice in event.get("choices") or ():
            delta, finish_reason = choice.get("delta") or {}, choice.get("finish_reason") or finish_reason
            thinking = next(filter(None, map(delta.get, THINKING_FIELDS)), "")
            yield Delta(delta.get("content") or "", thinking, truncated=finish_reason == "length")
            for piece in delta.get("tool_calls") or ():
                _merge_call_piece(piece, calls)
    if finish_reason in (None, "error", "abort"):
        raise TransientModelError("The model's reply broke off.")
    for call in calls if finish_reason != "length" else ():
        yield Delta(call=ToolCall(call.name, dict(json.loads(call.arguments or "{}") or {}), call.id))
    if usage:
        yield Delta(usage=usage)


def _events(stream: Iterable[bytes], timeout: float, has_images: bool) -> Iterator[Mapping[str, Any]]:
    """Yield the server-sent events, and raise ReadTimeout if none has content for `timeout` seconds."""
    deadline = time.monotonic() + timeout
    for line in lines(stream):
        if line.startswith(b"data:") and (data := line[5:].strip()):
            if data == b"[DONE]":
                return
            event = json.loads(data)
            if event.get("error") or event.get("object") == "error":
                raise server_error(500, error_message_in(data), has_images)
            yield event
            if any(any((choice.get("delta") or {}).values()) for choice in event.get("choices") or ()):
                deadline = time.monotonic() + timeout
        if time.monotonic() > deadline:  # A gateway goes on pinging when the server behind it has hung.
            raise httpx.ReadTimeout("only pings")


def _merge_call_piece(piece: Mapping[str, Any], calls: list[_PartialCall]) -> None:
    """Add a streamed piece to the call that it belongs to, or start a new call.

    Some servers repeat the id and the name in each piece. Others give every call the same index, or none.
    """
    index, call_id, function = piece.get("index"), piece.get("id") or "", piece.get("function") or {}
    call = next((partial for partial in reversed(calls) if partial.index == index), None)
    if call is None or (function.get("name") and call.name and call_id not in ("", call.id)):
        calls.append(call := _PartialCall(index))
    name, arguments = function.get("name") or "", function.get("arguments") or ""
    call.id = call.id or call_id
    if name != call.name:
        call.name += name
    call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
