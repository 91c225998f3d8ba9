"""Chat with a site's own OpenAI-compatible service."""

from __future__ import annotations

import base64
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import httpx

from ofa.errors import ModelError
from ofa.model.backend import (
    DEFAULT_CONTEXT,
    Abilities,
    Delta,
    Message,
    PassingModelError,
    ToolCall,
    ToolSpec,
    Usage,
)
from ofa.model.hangup import Hangup
from ofa.model.server_errors import server_error
from ofa.model.service import Service, describe_service
from ofa.model.thinking_level import thinking_level
from ofa.tunnel import lines

_STANDARD_PARAMETERS = {"temperature": "temperature", "top_p": "top_p", "num_predict": "max_tokens"}


class EndpointBackend:
    def __init__(self, url: str, key: str, model: str, parameters: Mapping[str, float]) -> None:
        self._client = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(600, connect=10),
            # Direct: a web proxy must not see the prompts.
            transport=httpx.HTTPTransport(limits=httpx.Limits(max_keepalive_connections=0)),
        )
        options = {
            _STANDARD_PARAMETERS[name]: value
            for name, value in parameters.items()
            if name in _STANDARD_PARAMETERS and value >= 0  # here, no limit is said by leaving it out
        }
        self._request = {"model": model, "stream": True, "stream_options": {"include_usage": True}, **options}
        self._model = model
        self._largest_window = int(parameters.get("num_ctx", 0))
        self._service: Service | None = None

    def window(self) -> int:
        """The context in tokens: what the service lists for the model, within OFA_NUM_CTX."""
        return min(filter(None, [self._described().window, self._largest_window]), default=DEFAULT_CONTEXT)

    def _described(self) -> Service:
        self._service = self._service or describe_service(self._client, self._model)
        return self._service

    def _thinking_fields(self, has_schema: bool) -> dict[str, Any]:
        level = thinking_level("", has_schema, self.abilities())
        return self._described().thinking_fields(level)

    def sees_images(self) -> bool:
        """As far as can be known. A service that does not will refuse the request."""
        return True

    def abilities(self) -> Abilities:
        return self._described().abilities

    def chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        schema: dict[str, Any] | None = None,
        sampling: Mapping[str, Any] = {},
        hangup: Hangup | None = None,
    ) -> Iterator[Delta]:
        body: dict[str, Any] = {**self._request, **self._thinking_fields(bool(schema)), **sampling, "messages": [_as_openai(each) for each in messages]}
        extensions = {"trace": hangup.trace} if hangup else {}
        if tools:
            body["tools"] = [tool.as_function() for tool in tools]
        if schema:
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "step", "schema": schema}}
        try:
            with self._client.stream("POST", "chat/completions", json=body, extensions=extensions) as response:
                if response.status_code in (401, 403):
                    raise ModelError(f"{self._client.base_url} refused the key. Check OFA_ENDPOINT_KEY.")
                if response.status_code == 404:
                    raise ModelError(
                        f"{response.url} answered 404: {_reason(response.read())}. "
                        "Check the model's name, and that OFA_ENDPOINT ends in /v1."
                    )
                if not response.is_success:
                    raise server_error(response.status_code, _reason(response.read()), any(each.images for each in messages))
                yield from _deltas(response.iter_bytes())
        except httpx.TransportError as error:
            raise ModelError(f"Cannot reach {self._client.base_url}: {error}. Check OFA_ENDPOINT.") from None
        except (ValueError, LookupError, TypeError) as error:
            raise PassingModelError(f"{self._client.base_url} sent a reply that does not parse: {error}") from None


def _reason(body: bytes) -> str:
    """The message of an error in OpenAI's form. A gateway in front may answer in any other."""
    try:
        return str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return " ".join(body.decode(errors="replace").split())[:500] or "no reason given"


def _deltas(stream: Iterable[bytes]) -> Iterator[Delta]:
    pieces: dict[int, dict[str, str]] = defaultdict(lambda: defaultdict(str))
    finished, usage = False, None
    for line in lines(stream):
        if not line.startswith(b"data:") or line[5:].strip() == b"[DONE]":
            continue
        event = json.loads(line[5:])
        if "error" in event:
            raise server_error(500, _reason(line[5:]))
        if counts := event.get("usage"):
            usage = Usage(counts["prompt_tokens"], counts["completion_tokens"])
        for choice in event["choices"]:
            delta, reason = choice["delta"], choice.get("finish_reason")
            thinking = delta.get("reasoning") or delta.get("reasoning_content") or ""
            yield Delta(delta.get("content") or "", thinking, cut_short=reason == "length")
            finished = finished or bool(reason)
            for call in delta.get("tool_calls") or ():
                for field, text in {"id": call.get("id"), **call.get("function", {})}.items():
                    pieces[call["index"]][field] += text or ""
    if not finished:
        raise PassingModelError("The model's reply broke off.")
    for call in pieces.values():
        yield Delta(call=ToolCall(call["name"], dict(json.loads(call["arguments"] or "{}")), call["id"]))
    if usage:
        yield Delta(usage=usage)


def _as_openai(message: Message) -> dict[str, Any]:
    entry: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.images:
        entry["content"] = [{"type": "text", "text": message.content}, *map(_as_image_part, message.images)]
    if message.answers:
        entry["tool_call_id"] = message.answers.id
    if message.calls:
        entry["tool_calls"] = [call.as_openai() for call in message.calls]
    return entry


def _as_image_part(image: bytes) -> dict[str, Any]:
    kind = "png" if image.startswith(b"\x89PNG") else "jpeg"
    return {"type": "image_url", "image_url": {"url": f"data:image/{kind};base64,{base64.b64encode(image).decode()}"}}
