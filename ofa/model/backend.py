"""What the agent needs of a chat model, whoever serves it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ofa.common.errors import ModelError

DEFAULT_CONTEXT = 32768  # in tokens, where nothing says more


class ToolCall(NamedTuple):
    name: str
    arguments: Mapping[str, Any]
    id: str = ""

    def as_openai(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": json.dumps(self.arguments)}
        return {"id": self.id, "type": "function", "function": function}


class Message(NamedTuple):
    role: str  # system, user, assistant or tool
    content: str
    calls: tuple[ToolCall, ...] = ()  # an assistant's
    answers: ToolCall | None = None  # a tool's
    thinking: str = ""
    images: tuple[bytes, ...] = ()  # PNG or JPEG


class ToolSpec(NamedTuple):
    name: str
    description: str
    parameters: dict[str, Any]  # a JSON schema

    def as_function(self) -> dict[str, Any]:
        return {"type": "function", "function": self._asdict()}


class Usage(NamedTuple):
    """In tokens, as the server counted them."""

    prompt: int
    reply: int


class Delta(NamedTuple):
    text: str = ""
    thinking: str = ""
    call: ToolCall | None = None
    truncated: bool = False  # by a token limit
    usage: Usage | None = None  # at the end


class Abilities(NamedTuple):
    """What decides how a model is asked to act."""

    parameters: int = 0  # how many weights it has; 0 if the server does not say
    tool_choice: bool = False  # whether `sampling` may hold OpenAI's tool_choice

    @property
    def is_small(self) -> bool:
        """The lower bound leaves out a server that does not say, and a stand-in that is no language model."""
        return 10**7 <= self.parameters < 4 * 10**9


class ContextFullError(ModelError):
    """The conversation no longer fits the model's window."""


class OutOfMemoryError(ModelError):
    """The server cannot hold the model with this context."""


class TransientModelError(ModelError):
    """Asking again may well work: a call did not parse, or the server went away."""


class BadRequestError(ModelError):
    """The fault is in the request itself, such as its schema."""


class NoToolSupportError(ModelError):
    """The model cannot make native tool calls."""


class Backend(Protocol):
    """A chat model, whoever serves it."""

    def chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        schema: dict[str, Any] | None = None,
        sampling: Mapping[str, Any] = {},
    ) -> Iterator[Delta]:
        """Stream the model's reply.

        With a schema, the text is JSON that fits it. `sampling` uses OpenAI's names, and overrides the model's
        parameters.
        """

    def abilities(self) -> Abilities: ...
