"""Chat with a site's own OpenAI-compatible service."""

from __future__ import annotations

import base64
import email.utils
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import httpx

from ofa.common.errors import ModelError, tell
from ofa.config.settings import ModelSettings
from ofa.model import message_rewriting, tool_schemas
from ofa.model.backend import DEFAULT_CONTEXT, Abilities, BadRequestError, Delta, Message, ToolSpec, TransientModelError
from ofa.model.cancellation import Cancellation
from ofa.model.openai.model_info import Service, describe_service
from ofa.model.openai.stream import THINKING_FIELDS, error_message_in, read_reply
from ofa.model.server_errors import server_error
from ofa.model.thinking_level import ThinkingChoice
from ofa.model.timings import log_timings

log = logging.getLogger(__name__)

_STANDARD_PARAMETERS = {"temperature": "temperature", "top_p": "top_p", "num_predict": "max_tokens"}
_BUSY_PAUSES = (1, 2, 4, 8, 16, 30)  # in seconds, where Retry-After does not say
_MAX_WAIT_SECONDS = 300


class EndpointBackend:
    """A Backend for a service that speaks OpenAI's chat API, such as vLLM or llama.cpp."""

    def __init__(
        self,
        url: str,
        key: str,
        model: str,
        parameters: Mapping[str, float],
        thinking: ThinkingChoice | None = None,
        notify: Callable[[str], None] = tell,
        timeout: float = ModelSettings().endpoint_timeout,
    ) -> None:
        """Prepare the client without connecting. `timeout` is how many seconds the service may stay silent."""
        self._client = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(timeout, connect=10),
            # Direct: a web proxy must not see the prompts.
            transport=httpx.HTTPTransport(limits=httpx.Limits(max_keepalive_connections=0)),
        )
        options = {
            _STANDARD_PARAMETERS[name]: value
            for name, value in parameters.items()
            if name in _STANDARD_PARAMETERS and value >= 0  # This API has no -1: a limit is lifted by omitting it.
        }
        self._request = {"model": model, "stream": True, "stream_options": {"include_usage": True}, **options}
        self._model = model
        self._largest_window = int(parameters.get("num_ctx", 0))
        self._thinking = thinking or ThinkingChoice()
        self._notify = notify
        self._timeout = timeout
        self._service: Service | None = None
        self._refused: set[str] = set()  # the optional parts of a request that the service does not take

    def load(self, warn: Callable[[str], None]) -> None:
        """Do nothing, since the service loads its own model."""

    def window(self) -> int:
        """Return the context size in tokens: what the service lists for the model, within OFA_NUM_CTX."""
        return min(filter(None, [self._describe_service().window, self._largest_window]), default=DEFAULT_CONTEXT)

    def sees_images(self) -> bool:
        """Assume that it does, since the API cannot tell. A service that does not will refuse the request."""
        return True

    def abilities(self) -> Abilities:
        return self._describe_service().abilities

    def chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        schema: dict[str, Any] | None = None,
        sampling: Mapping[str, Any] = {},
        cancellation: Cancellation | None = None,
    ) -> Iterator[Delta]:
        """Stream the model's reply.

        No field for thinking is in every API. If the service refuses a request, it is sent again without the earlier
        thinking, the level of thinking, or both. What had to go is left out from then on.
        """
        has_images = any(message.images for message in messages)
        refusal: BadRequestError | None = None
        tried = []
        for left_out in ((), ("thoughts",), ("level",), ("thoughts", "level")):
            body = self._request_body(messages, tools, schema, sampling, self._refused.union(left_out))
            if body in tried:
                continue
            tried.append(body)
            try:
                for delta in log_timings(self._stream_reply(body, has_images, cancellation or Cancellation())):
                    if "level" in set(left_out) - self._refused and self._thinking.level:
                        self._notify(f"{self._client.base_url} takes no level of thinking for {self._model}.")
                    self._refused.update(left_out)
                    yield delta
                return
            except BadRequestError as error:
                log.debug("The endpoint refused a request that left out %s", list(left_out))
                refusal = error
        assert refusal
        raise refusal

    def _describe_service(self) -> Service:
        self._service = self._service or describe_service(self._client, self._model)
        return self._service

    def _request_body(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec],
        schema: dict[str, Any] | None,
        sampling: Mapping[str, Any],
        left_out: set[str],
    ) -> dict[str, Any]:
        service = self._describe_service()
        body = {**self._request, **sampling}
        level = self._thinking.for_request(body.pop("reasoning_effort", ""), bool(schema), service.abilities)
        if "level" not in left_out:
            body.update(service.thinking_fields(level))
        messages = message_rewriting.alternate_roles(messages)
        if service.is_gemma4 or service.is_mistral:
            messages = list(message_rewriting.call_text_as_thinking(messages))
        with_ids = message_rewriting.assign_call_ids(
            messages, message_rewriting.MISTRAL_ID if service.is_mistral else ".+"
        )
        with_thinking = "thoughts" not in left_out and not service.is_mistral
        body["messages"] = [_as_openai(message, with_thinking) for message in with_ids]
        if tools:
            body["tools"] = [
                (tool_schemas.for_gemma(tool) if service.is_gemma4 else tool).as_function() for tool in tools
            ]
        if schema:
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "step", "schema": schema}}
        return body

    def _stream_reply(self, body: Mapping[str, Any], has_images: bool, cancellation: Cancellation) -> Iterator[Delta]:
        """Send one request, and send it again while the service says that it is busy."""
        url, extensions = self._client.base_url, {"trace": cancellation.trace}
        has_answered = False
        try:
            for default_pause in (*_BUSY_PAUSES, None):
                with self._client.stream("POST", "chat/completions", json=body, extensions=extensions) as response:
                    if has_answered := response.is_success:
                        yield from read_reply(response.iter_bytes(), self._timeout, has_images)
                        return
                    status, reason = response.status_code, error_message_in(response.read())
                log.info("The endpoint answered with status %d", status)
                if status not in (429, 503):
                    raise _error_for_status(response, reason, has_images)
                pause = _retry_after(response.headers.get("Retry-After", ""), default_pause or 0)
                if default_pause is None or pause > _MAX_WAIT_SECONDS:
                    when = f"in {pause / 60:.0f} minutes" if pause > _MAX_WAIT_SECONDS else "later"
                    raise ModelError(f"{url} is busy ({status}): {reason.rstrip('.')}. Try again {when}.")
                self._notify(f"{url} is busy ({status}). Asking again in {pause:.0f} s.")
                if cancellation.wait(pause):
                    raise ModelError("The request was cancelled.")
        except httpx.ReadTimeout:
            raise TransientModelError(
                f"{url} has sent nothing for {self._timeout:g} s. If it is only slow, raise model.endpoint_timeout."
            ) from None
        except httpx.TransportError as error:
            if has_answered:
                raise TransientModelError(f"The reply of {url} broke off: {error}") from None
            raise ModelError(f"Cannot reach {url}: {error}. Check OFA_ENDPOINT.") from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise TransientModelError(f"{url} sent a reply that does not parse: {error}") from None


def _error_for_status(response: httpx.Response, reason: str, has_images: bool) -> ModelError:
    if response.status_code in (401, 403):
        return ModelError(f"{response.url} refused the key. Check OFA_ENDPOINT_KEY.")
    if response.status_code == 404:
        return ModelError(
            f"{response.url} answered 404: {reason}. Check the model's name, and that OFA_ENDPOINT ends in /v1."
        )
    return server_error(response.status_code, reason, has_images)


def _retry_after(header: str, default: float) -> float:
    """Return the seconds to wait. The header has a number of them, or a date."""
    if header.replace(".", "", 1).isdecimal():
        return float(header)
    date = email.utils.parsedate_tz(header)
    return max(email.utils.mktime_tz(date) - time.time(), 0) if date else default


def _as_openai(message: Message, with_thinking: bool) -> dict[str, Any]:
    entry: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.images:
        entry["content"] = [{"type": "text", "text": message.content}, *map(_as_image_part, message.images)]
    if message.answers:
        entry["tool_call_id"] = message.answers.id
    if message.calls:
        entry["tool_calls"] = [call.as_openai() for call in message.calls]
        if message.thinking and with_thinking:  # gpt-oss, Gemma 4, Qwen3 and DeepSeek continue from it.
            entry.update(dict.fromkeys(THINKING_FIELDS, message.thinking))
    return entry


def _as_image_part(image: bytes) -> dict[str, Any]:
    kind = "png" if image.startswith(b"\x89PNG") else "webp" if image.startswith(b"RIFF") else "jpeg"
    return {"type": "image_url", "image_url": {"url": f"data:image/{kind};base64,{base64.b64encode(image).decode()}"}}
