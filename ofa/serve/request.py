"""A chat request as OpenAI's clients write it."""

from __future__ import annotations

import base64
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, Json, field_validator, model_validator

from ofa.model.backend import Message, ToolCall, ToolSpec
from ofa.serve.errors import ApiError

_IMAGE_START = re.compile(rb"\x89PNG|\xff\xd8\xff|RIFF....WEBP", re.DOTALL)
_LARGEST = 2**31 - 1


def _image(given: object) -> bytes:
    url = given.get("url") if isinstance(given, dict) else given
    if not isinstance(url, str) or not (header := re.match(r"data:[^,]*;base64,", url)):
        raise ValueError("this server fetches no URL. Send the image itself, as data:image/png;base64,DATA")
    image = base64.b64decode(url[header.end() :])
    if not _IMAGE_START.match(image):
        raise ValueError("the data is not PNG, JPEG or WebP. Convert the image")
    return image


def _parts(given: object) -> object:
    return [{"type": "text", "text": given}] if isinstance(given, str) else given or []


def as_list(given: object) -> object:
    return [given] if isinstance(given, str) else given


class Form(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: object) -> object:
        return {name: value for name, value in given.items() if value is not None} if isinstance(given, dict) else given


class _Text(Form):
    type: Literal["text"]
    text: str


class _Image(Form):
    type: Literal["image_url"]
    image_url: Annotated[bytes, BeforeValidator(_image)]


class _Called(Form):
    name: str
    arguments: Annotated[Json[dict[str, Any]], BeforeValidator(lambda text: text or "{}")] = {}


class _Call(Form):
    id: str
    function: _Called


class _Message(Form):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[Annotated[_Text | _Image, Field(discriminator="type")]], BeforeValidator(_parts)] = []
    reasoning_content: str = ""
    tool_calls: list[_Call] = []
    tool_call_id: str = ""


class _Function(Form):
    name: str = Field(min_length=1)
    description: str = ""
    parameters: dict[str, Any] = {}


class _Tool(Form):
    type: Literal["function"] = "function"
    function: _Function


class _Schema(Form):
    definition: dict[str, Any] = Field(default={}, alias="schema")


class _Format(Form):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _Schema | None = None

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if self.type == "json_schema" and not self.json_schema:
            raise ValueError("json_schema is missing")
        return self


class _StreamOptions(Form):
    include_usage: bool = False


class _Sampling(Form):
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1, le=_LARGEST)
    min_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    max_tokens: int | None = Field(None, ge=1, le=_LARGEST)
    stop: Annotated[list[str] | None, BeforeValidator(as_list)] = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None


class ChatRequest(_Sampling):
    model: str
    messages: list[_Message] = Field(min_length=1)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    max_completion_tokens: int | None = Field(None, ge=1, le=_LARGEST)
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
    def _is_unused(cls, value: object) -> object:
        if value:  # ignoring it would give the caller less than it asked for
            raise ValueError("this server does not support it. Leave it out")
        return value

    def sampling(self) -> dict[str, Any]:
        chosen = {name: getattr(self, name) for name in _Sampling.model_fields}
        chosen["max_tokens"] = self.max_completion_tokens or self.max_tokens
        chosen["stop"] = list(filter(None, self.stop or ())) or None
        return {name: value for name, value in chosen.items() if value is not None}

    def reply_schema(self) -> dict[str, Any] | None:
        wanted = self.response_format
        if wanted.type == "text":
            return None
        return (wanted.json_schema and wanted.json_schema.definition) or {"type": "object"}

    def must_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    def callable_tools(self) -> list[ToolSpec]:
        functions = [] if self.tool_choice == "none" else [tool.function for tool in self.tools]
        if isinstance(self.tool_choice, _Tool):
            functions = [each for each in functions if each.name == self.tool_choice.function.name]
        if self.must_call() and not functions:
            raise ApiError(400, "tool_choice asks for a tool that is not in tools.", param="tool_choice")
        empty = {"type": "object", "properties": {}}
        return [ToolSpec(each.name, each.description, {**empty, **each.parameters}) for each in functions]

    def conversation(self) -> list[Message]:
        messages, made = [], dict[str, ToolCall]()
        for number, given in enumerate(self.messages):
            calls = tuple(ToolCall(each.function.name, each.function.arguments, each.id) for each in given.tool_calls)
            made.update((call.id, call) for call in calls)
            if given.role == "tool" and given.tool_call_id not in made:
                place = f"messages.{number}.tool_call_id"
                raise ApiError(400, f"{place}: no earlier message has a tool call with that id.", param=place)
            messages.append(
                Message(
                    "system" if given.role == "developer" else given.role,
                    "\n".join(part.text for part in given.content if isinstance(part, _Text)),
                    calls,
                    made[given.tool_call_id] if given.role == "tool" else None,
                    given.reasoning_content,
                    tuple(part.image_url for part in given.content if isinstance(part, _Image)),
                )
            )
        return messages
