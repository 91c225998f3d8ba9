"""What a tool is."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pydantic

from ofa.agent.approvals import Approvals, Request
from ofa.common.errors import OfaError
from ofa.model.backend import ToolSpec

MAX_RESULT_CHARS = 12000


class ToolError(OfaError):
    """Its text goes to the model, which can then try something else."""


class Arguments(pydantic.BaseModel, extra="forbid", coerce_numbers_to_str=True):
    pass


class ToolResult(NamedTuple):
    for_model: str
    for_user: str
    ok: bool = True
    images: tuple[bytes, ...] = ()
    is_rejected: bool = False  # the call was not carried out, unlike a command that ran and failed


class Tool(NamedTuple):
    name: str
    description: str
    arguments: type[Arguments]
    action: Callable[[Any], ToolResult]

    def spec(self) -> ToolSpec:
        schema = self.arguments.model_json_schema()
        # Every request pays for each word here.
        for entry in (schema, *schema["properties"].values()):
            for key in ("title", "default", "additionalProperties", "minLength", "minimum", "maximum"):
                entry.pop(key, None)
        return ToolSpec(self.name, self.description, schema)

    def run(self, arguments: Mapping[str, Any]) -> ToolResult:
        given = {name: value for name, value in arguments.items() if value is not None}  # null means left out
        try:
            return self.action(self.arguments.model_validate(given))
        except pydantic.ValidationError as error:
            problems = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            return failed(f"Bad arguments. {problems}. {self.name} takes: {', '.join(self.arguments.model_fields)}.")
        except OfaError as error:
            return failed(str(error))


def failed(message: str) -> ToolResult:
    return ToolResult(message, message, ok=False, is_rejected=True)


def one_page(text: str, start: int, hint: str) -> str:
    """As much from `start` as a result holds. `hint` names the argument that gives the rest."""
    end = start + MAX_RESULT_CHARS
    return text[start:end] + (f"\n[cut: {len(text)} characters in all; go on with {hint}={end}]" * (end < len(text)))


def require(approvals: Approvals, request: Request) -> None:
    if refusal := approvals.refusal(request):
        raise ToolError(f"Not done: {refusal}")
