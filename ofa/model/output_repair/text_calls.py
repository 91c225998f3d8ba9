"""Tool calls that arrive as text, in the form that some family of models was trained on."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Callable, Iterator
from typing import Any

from ofa.model.backend import ToolCall

type Found = tuple[str, Any, int]  # a tool's name, its arguments, and where the call ends

_MARK = r"<\|?tool_call\|?>|\[TOOL_CALLS\]|<\|python_tag\|>|<function[=_]|<invoke name="
_JSON_START = r'(?<!": )(?:\[\s*)?\{\s*"(?:name|tool|action|function|type)"\s*:'
# Code comes first, so that an example in it is passed over.
_START = re.compile(rf"(?P<code>```.*?```|`[^`\n]*`)|(?P<mark>{_MARK})|{_JSON_START}", re.DOTALL)
_ONE_BLOCK = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)
_BETWEEN = re.compile(
    r"(?:\s|[,;]|</?\|?tool_call\|?>|\[TOOL_CALLS\]|<\|python_tag\|>|</?function_calls>|</function>|<\|eom_id\|>)*"
)
_NAME = r"([\w.-]+)"
# A call's frame and each of its arguments: Qwen3-Coder's, Claude's and GLM's.
_TAGGED = (
    (rf"<function={_NAME}>\s*(<parameter=.*?)?</function>", rf"<parameter={_NAME}>\n?(.*?)\n?</parameter>"),
    (rf'<invoke name="{_NAME}">(.*?)</invoke>', rf'<parameter name="{_NAME}">(.*?)</parameter>'),
    (rf"{_NAME}\s*(<arg_key>.*?)</tool_call>", rf"<arg_key>{_NAME}</arg_key>\s*<arg_value>(.*?)</arg_value>"),
)
_BEFORE_JSON = re.compile(rf"<function={_NAME}>\s*|{_NAME}(?:\[ARGS\])?(?=\{{)")  # Llama's and Mistral's
_GEMMA_TEXT = r'<\|"\|>(.*?)<\|"\|>'
_GEMMA = re.compile(rf"call:{_NAME}(\{{.*?\}})\s*(?=<tool_call\|>|\Z)", re.DOTALL)
_DECODER = json.JSONDecoder(strict=False)  # models leave line breaks in strings unescaped
_MAX_STARTS = 20


def calls_in_text(text: str, is_a_tool: Callable[[str], object]) -> tuple[str, list[ToolCall]]:
    """The prose, and the calls that end the reply. One in the middle of prose, or in code, may be an example."""
    block = _ONE_BLOCK.fullmatch(text)
    bare = block[1] if block else text
    for start in _starts(bare):
        try:
            found = list(_calls(bare, start.start()))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            continue
        if found and all(isinstance(name, str) and isinstance(given, dict) for name, given, _ in found):
            calls = [ToolCall(name, given, secrets.token_hex(5)[:9]) for name, given, _ in found]
            if start["mark"] or all(is_a_tool(call.name) for call in calls):
                return bare[: start.start()].rstrip(), calls
    return text, []


def looks_like_a_call(text: str, is_a_tool: Callable[[str], object]) -> bool:
    named = re.compile(r'[\s\[{]*"name":\s*"([^"]*)",\s*"(?:arguments|parameters)"')
    return any(
        start["mark"] or ((match := named.match(text, start.start())) and is_a_tool(match[1]))
        for start in _starts(text)
    )


def _starts(text: str) -> list[re.Match[str]]:
    return [start for start in _START.finditer(text) if not start["code"]][:_MAX_STARTS]


def _calls(text: str, position: int) -> Iterator[Found]:
    """Raises unless there is nothing but calls from there on."""
    while (position := _skipped(text, position)) < len(text):
        found = _at(text, position)
        yield from found
        position = found[-1][2]


def _skipped(text: str, position: int) -> int:
    match = _BETWEEN.match(text, position)
    return match.end() if match else position


def _at(text: str, position: int) -> list[Found]:
    for frame, argument in _TAGGED:
        if match := re.compile(frame, re.DOTALL).match(text, position):
            if re.sub(argument, "", match[2] or "", flags=re.DOTALL).strip():
                raise ValueError("an argument is not closed")
            return [(match[1], dict(re.findall(argument, match[2] or "", re.DOTALL)), match.end())]
    if match := _GEMMA.match(text, position):
        as_json = re.sub(
            rf"{_GEMMA_TEXT}|(\w+)(?=:)", lambda each: json.dumps(each[1] or each[2] or ""), match[2], flags=re.DOTALL
        )
        return [(match[1], json.loads(as_json), match.end())]
    if match := _BEFORE_JSON.match(text, position):
        return [(match[1] or match[2], *_DECODER.raw_decode(text, match.end()))]
    value, end = _DECODER.raw_decode(text, position)
    return [(*_from_json(each), end) for each in (value if isinstance(value, list) else [value])]


def _from_json(call: dict[str, Any]) -> tuple[str, Any]:
    call = call["function"] if isinstance(call.get("function"), dict) else call
    name = next(filter(None, map(call.get, ("name", "tool", "action", "function"))), "")
    given = next((call[key] for key in ("arguments", "parameters", "args", "input") if key in call), None)
    return name, json.loads(given) if isinstance(given, str) else given
