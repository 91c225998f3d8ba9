"""Parse a chat request as OpenAI's clients write it."""

from __future__ import annotations

import base64
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, Json, field_validator, model_validator

from ofa.model.backend import Message, ToolCall, ToolSpec
from ofa.serve.errors import ApiError

_IMAGE_SIGNATURE = re.compile(rb"\x89PNG|\xff\xd8\xff|RIFF....WEBP", re.DOTALL)
_MAX_INT32 = 2**31 - 1


def _decode_image(value: object) -> bytes:
    url = value.get("url") if isinstance(value, dict) else value
    if not isinstance(url, str) or not (header := re.match(r"data:[^,]*;base64,", url)):
        raise ValueError("this server fetches no URL. Send the image itself, as data:image/png;base64,DATA")
    image = base64.b64decode(url[header.end() :])
    if not _IMAGE_SIGNATURE.match(image):
        raise ValueError("the data is not PNG, JPEG or WebP. Convert the image")
    return image


def _as_parts(value: object) -> object:
    return [{"type": "text", "text": value}] if isinstance(value, str) else value or []


def as_list(value: object) -> object:
    """Wrap a single string in a list, since the API takes either."""
    return [value] if isinstance(value, str) else value


class RequestModel(BaseModel):
    """A part of a request, in which a null field counts as a missing one."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: object) -> object:
        return {name: value for name, value in data.items() if value is not None} if isinstance(data, dict) else data


class _Text(RequestModel):
    type: Literal["text"]
    text: str


class _Image(RequestModel):
    type: Literal["image_url"]
    image_url: Annotated[bytes, BeforeValidator(_decode_image)]


class _FunctionCall(RequestModel):
    name: str
    arguments: Annotated[Json[dict[str, Any]], BeforeValidator(lambda text: text or "{}")] = {}


class _ToolCall(RequestModel):
    id: str
    function: _FunctionCall


class _Message(RequestModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[Annotated[_Text | _Image, Field(discriminator="type")]], BeforeValidator(_as_parts)] = []
    reasoning_content: str = ""
    tool_calls: list[_ToolCall] = []
    tool_call_id: str = ""


class _Function(RequestModel):
    name: str = Field(min_length=1)
    description: str = ""
    parameters: dict[str, Any] = {}


class _Tool(RequestModel):
    type: Literal["function"] = "function"
    function: _Function


class _Schema(RequestModel):
    definition: dict[str, Any] = Field(default={}, alias="schema")


class _Format(RequestModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _Schema | None = None

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if self.type == "json_schema" and not self.json_schema:
            raise ValueError("json_schema is missing")
        return self


class _StreamOptions(RequestModel):
    include_usage: bool = False


class _Sampling(RequestModel):
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1, le=_MAX_INT32)
    min_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    max_tokens: int | None = Field(None, ge=1, le=_MAX_INT32)
    stop: Annotated[list[str] | None, BeforeValidator(as_list)] = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None


class ChatRequest(_Sampling):
    """The body of a request to /v1/chat/completions."""

    model: str
    messages: list[_Message] = Field(min_length=1)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    max_completion_tokens: int | None = Field(None, ge=1, le=_MAX_INT32)
    response_format: _Format = _Format()
    tools: list[_Tool] = []
    tool_choice: Literal["auto", "none", "required"] | _Tool = "auto"
    parallel_tool_calls: bool = True
    n: Literal[1] = 1
    logprobs: bool = False
    logit_bias: dict[str, float] = {}
    functions: list[Any] = []

    @field_validator("logprobs", "logit_bias", "functions")
    @classmethod
    def _refuse_if_set(cls, value: object) -> object:
        if value:  # Ignoring it would give the caller less than it asked for.
            raise ValueError("this server does not support it. Leave it out")
        return value

    def sampling(self) -> dict[str, Any]:
        """Return the sampling parameters that the client set, under OpenAI's names."""
        chosen = {name: getattr(self, name) for name in _Sampling.model_fields}
        chosen["max_tokens"] = self.max_completion_tokens or self.max_tokens
        chosen["stop"] = list(filter(None, self.stop or ())) or None
        return {name: value for name, value in chosen.items() if value is not None}

    def reply_schema(self) -> dict[str, Any] | None:
        """Return the JSON schema that the reply must fit, or None for free text."""
        response_format = self.response_format
        if response_format.type == "text":
            return None
        return (response_format.json_schema and response_format.json_schema.definition) or {"type": "object"}

    def must_call(self) -> bool:
        """Return whether tool_choice requires a tool call."""
        return self.tool_choice not in ("auto", "none")

    def callable_tools(self) -> list[ToolSpec]:
        """Return the tools that tool_choice lets the model call."""
        functions = [] if self.tool_choice == "none" else [tool.function for tool in self.tools]
        if isinstance(self.tool_choice, _Tool):
            functions = [function for function in functions if function.name == self.tool_choice.function.name]
        if self.must_call() and not functions:
            raise ApiError(400, "tool_choice asks for a tool that is not in tools.", param="tool_choice")
        empty = {"type": "object", "properties": {}}
        return [
            ToolSpec(function.name, function.description, {**empty, **function.parameters}) for function in functions
        ]

    def conversation(self) -> list[Message]:
        """Return the messages in the form that a Backend takes."""
        messages, calls_by_id = [], dict[str, ToolCall]()
        for number, message in enumerate(self.messages):
            calls = tuple(ToolCall(call.function.name, call.function.arguments, call.id) for call in message.tool_calls)
            calls_by_id.update((call.id, call) for call in calls)
            if message.role == "tool" and message.tool_call_id not in calls_by_id:
                field = f"messages.{number}.tool_call_id"
                raise ApiError(400, f"{field}: no earlier message has a tool call with that id.", param=field)
            messages.append(
                Message(
                    "system" if message.role == "developer" else message.role,
                    "\n".join(part.text for part in message.content if isinstance(part, _Text)),
                    calls,
                    calls_by_id[message.tool_call_id] if message.role == "tool" else None,
                    message.reasoning_content,
                    tuple(part.image_url for part in message.content if isinstance(part, _Image)),
                )
            )
        return messages
