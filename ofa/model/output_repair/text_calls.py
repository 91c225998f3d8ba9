"""Parse tool calls that arrive as text, in the form that some family of models was trained on."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Callable, Iterator
from typing import Any

from ofa.model.backend import ToolCall

type ParsedCall = tuple[str, Any, int]  # a tool's name, its arguments, and where the call ends

_CALL_MARKER = r"<\|?tool_call\|?>|\[TOOL_CALLS\]|<\|python_tag\|>|<function[=_]|<invoke name="
_JSON_START = r'(?<!": )(?:\[\s*)?\{\s*"(?:name|tool|action|function|type)"\s*:'
# Code comes first, so that an example in it is passed over.
_START = re.compile(rf"(?P<code>```.*?```|`[^`\n]*`)|(?P<mark>{_CALL_MARKER})|{_JSON_START}", re.DOTALL)
_ONE_BLOCK = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)
_SEPARATORS = re.compile(
    r"(?:\s|[,;]|</?\|?tool_call\|?>|\[TOOL_CALLS\]|<\|python_tag\|>|</?function_calls>|</function>|<\|eom_id\|>)*"
)
_NAME = r"([\w.-]+)"
# The patterns of a whole call and of one argument, for Qwen3-Coder, Claude and GLM.
_TAGGED = (
    (rf"<function={_NAME}>\s*(<parameter=.*?)?</function>", rf"<parameter={_NAME}>\n?(.*?)\n?</parameter>"),
    (rf'<invoke name="{_NAME}">(.*?)</invoke>', rf'<parameter name="{_NAME}">(.*?)</parameter>'),
    (rf"{_NAME}\s*(<arg_key>.*?)</tool_call>", rf"<arg_key>{_NAME}</arg_key>\s*<arg_value>(.*?)</arg_value>"),
)
_BEFORE_JSON = re.compile(rf"<function={_NAME}>\s*|{_NAME}(?:\[ARGS\])?(?=\{{)")  # Llama's and Mistral's
_GEMMA_TEXT = r'<\|"\|>(.*?)<\|"\|>'
_GEMMA = re.compile(rf"call:{_NAME}(\{{.*?\}})\s*(?=<tool_call\|>|\Z)", re.DOTALL)
_DECODER = json.JSONDecoder(strict=False)  # Models leave line breaks in strings unescaped.
_MAX_STARTS = 20


def calls_in_text(text: str, is_a_tool: Callable[[str], object]) -> tuple[str, list[ToolCall]]:
    """Split a reply into its prose and the tool calls that end it.

    A call in the middle of prose, or in code, may be an example, and so stays text.
    """
    block = _ONE_BLOCK.fullmatch(text)
    unfenced = block[1] if block else text
    for start in _candidate_starts(unfenced):
        try:
            found = list(_parse_calls(unfenced, start.start()))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            continue
        if found and all(isinstance(name, str) and isinstance(arguments, dict) for name, arguments, _ in found):
            calls = [ToolCall(name, arguments, secrets.token_hex(5)[:9]) for name, arguments, _ in found]
            if start["mark"] or all(is_a_tool(call.name) for call in calls):
                return unfenced[: start.start()].rstrip(), calls
    return text, []


def looks_like_a_call(text: str, is_a_tool: Callable[[str], object]) -> bool:
    """Return whether the text seems to attempt a tool call, even one that does not parse."""
    named = re.compile(r'[\s\[{]*"name":\s*"([^"]*)",\s*"(?:arguments|parameters)"')
    return any(
        start["mark"] or ((match := named.match(text, start.start())) and is_a_tool(match[1]))
        for start in _candidate_starts(text)
    )


def _candidate_starts(text: str) -> list[re.Match[str]]:
    return [start for start in _START.finditer(text) if not start["code"]][:_MAX_STARTS]


def _parse_calls(text: str, position: int) -> Iterator[ParsedCall]:
    """Yield the calls from `position` on. Raise an error if anything else is there."""
    while (position := _skip_separators(text, position)) < len(text):
        found = _parse_call_at(text, position)
        yield from found
        position = found[-1][2]


def _skip_separators(text: str, position: int) -> int:
    match = _SEPARATORS.match(text, position)
    return match.end() if match else position


def _parse_call_at(text: str, position: int) -> list[ParsedCall]:
    """Parse the call, or the JSON list of calls, that starts at `position`."""
    for call_pattern, argument_pattern in _TAGGED:
        if match := re.compile(call_pattern, re.DOTALL).match(text, position):
            if re.sub(argument_pattern, "", match[2] or "", flags=re.DOTALL).strip():
                raise ValueError("an argument is not closed")
            return [(match[1], dict(re.findall(argument_pattern, match[2] or "", re.DOTALL)), match.end())]
    if match := _GEMMA.match(text, position):
        as_json = re.sub(
            rf"{_GEMMA_TEXT}|(\w+)(?=:)", lambda item: json.dumps(item[1] or item[2] or ""), match[2], flags=re.DOTALL
        )
        return [(match[1], json.loads(as_json), match.end())]
    if match := _BEFORE_JSON.match(text, position):
        return [(match[1] or match[2], *_DECODER.raw_decode(text, match.end()))]
    value, end = _DECODER.raw_decode(text, position)
    return [(*_from_json(item), end) for item in (value if isinstance(value, list) else [value])]


def _from_json(call: dict[str, Any]) -> tuple[str, Any]:
    call = call["function"] if isinstance(call.get("function"), dict) else call
    name = next(filter(None, map(call.get, ("name", "tool", "action", "function"))), "")
    arguments = next((call[key] for key in ("arguments", "parameters", "args", "input") if key in call), None)
    return name, json.loads(arguments) if isinstance(arguments, str) else arguments
