"""The types from which a tool is made, and helpers for its handler."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pydantic

from ofa.agent.approvals import Approvals, Request
from ofa.common.errors import OfaError
from ofa.model.backend import ToolSpec

MAX_RESULT_CHARS = 12000


class ToolError(OfaError):
    """A call cannot be carried out. The message goes to the model, which can then try something else."""


# The base class of every tool's arguments. A docstring here or on a subclass would reach the model, in the schema.
class Arguments(pydantic.BaseModel, extra="forbid", coerce_numbers_to_str=True):
    pass


class ToolResult(NamedTuple):
    """What a call returned: the text for the model, and a short summary for the user."""

    for_model: str
    for_user: str
    ok: bool = True
    images: tuple[bytes, ...] = ()
    is_rejected: bool = False  # the call was not carried out, unlike a command that ran and failed


class Tool(NamedTuple):
    """Something that the model can call: its description, its arguments and its handler."""

    name: str
    description: str
    arguments: type[Arguments]
    handler: Callable[[Any], ToolResult]  # takes an instance of `arguments`
    keywords: str = ""  # for a rare tool, a regex: the model is told of the tool only once a message matches it
    on_turn_start: Callable[[str], None] | None = None  # takes the user's message

    def spec(self) -> ToolSpec:
        """Return the description and the JSON schema that the model sees."""
        schema = self.arguments.model_json_schema()
        # The schema is sent with every request, so it is kept short.
        for entry in (schema, *schema["properties"].values()):
            for key in ("title", "default", "additionalProperties", "minLength", "minimum", "maximum"):
                entry.pop(key, None)
        return ToolSpec(self.name, self.description, schema)

    def run(self, arguments: Mapping[str, Any]) -> ToolResult:
        """Validate the arguments and call the handler. An expected error becomes a failed result."""
        given = {name: value for name, value in arguments.items() if value is not None}  # null means left out
        try:
            return self.handler(self.arguments.model_validate(given))
        except pydantic.ValidationError as error:
            problems = "; ".join(
                f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()
            )
            return rejected(f"Bad arguments. {problems}. {self.name} takes: {', '.join(self.arguments.model_fields)}.")
        except OfaError as error:
            return rejected(str(error))


def rejected(message: str) -> ToolResult:
    """Return the result of a call that was not carried out."""
    return ToolResult(message, message, ok=False, is_rejected=True)


def page_of(text: str, start: int, hint: str) -> str:
    """Return as much text from `start` as a result holds. `hint` names the argument that gives the rest."""
    end = start + MAX_RESULT_CHARS
    if end >= len(text):
        return text[start:end]
    return f"{text[start:end]}\n[cut: {len(text)} characters in all; go on with {hint}={end}]"


def truncated(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else f"{text[:max_chars]} [cut]"


def require_approval(approvals: Approvals, request: Request) -> None:
    """Raise ToolError unless the request is approved."""
    if refusal := approvals.refusal(request):
        raise ToolError(f"Not done: {refusal}")
