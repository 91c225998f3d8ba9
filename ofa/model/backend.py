"""The Backend protocol, and the messages, tools and errors that every back end shares."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ofa.common.errors import ModelError

DEFAULT_CONTEXT = 32768  # in tokens, for a model whose context length is unknown


class ToolCall(NamedTuple):
    """A model's request to run one tool."""

    name: str
    arguments: Mapping[str, Any]
    id: str = ""

    def as_openai(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": json.dumps(self.arguments)}
        return {"id": self.id, "type": "function", "function": function}


class Message(NamedTuple):
    """One message of a conversation. The fields' names are part of the format of saved conversations."""

    role: str  # system, user, assistant or tool
    content: str
    calls: tuple[ToolCall, ...] = ()  # the tool calls that an assistant message makes
    answers: ToolCall | None = None  # the call whose result a tool message holds
    thinking: str = ""
    images: tuple[bytes, ...] = ()  # PNG or JPEG


class ToolSpec(NamedTuple):
    """A tool as it is described to the model."""

    name: str
    description: str
    parameters: dict[str, Any]  # a JSON schema

    def as_function(self) -> dict[str, Any]:
        """Return the tool in the JSON form that both OpenAI and Ollama take."""
        return {"type": "function", "function": self._asdict()}


class Usage(NamedTuple):
    """The size of a request and its reply in tokens, as the server counted them."""

    prompt: int
    reply: int


class Delta(NamedTuple):
    """One piece of a streamed reply."""

    text: str = ""
    thinking: str = ""
    call: ToolCall | None = None
    truncated: bool = False  # whether a token limit ended the reply
    usage: Usage | None = None  # set only at the end of the reply


class Abilities(NamedTuple):
    """The facts about a model that decide how the agent asks it to act."""

    parameters: int = 0  # how many weights it has; 0 if the server does not say
    tool_choice: bool = False  # whether `sampling` may hold OpenAI's tool_choice

    @property
    def is_small(self) -> bool:
        """Return whether the model has under 4 billion weights.

        The lower bound leaves out a server that does not give the size, and a stand-in that is no language model.
        """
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

    def abilities(self) -> Abilities:
        """Return the model's size and what its server supports. This may wait for the server."""
