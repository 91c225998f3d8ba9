"""A small model's replies, each one JSON object: their description, their schemas, and the history in that form."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ofa.agent.tools.lines import headings
from ofa.model.backend import Message, ToolSpec

type Schema = dict[str, Any]

ANSWER = "answer"
TEXT: Schema = {"type": "string"}
_FILLED: Schema = {"type": "string", "minLength": 1}
_THOUGHT: Schema = {"type": "string", "maxLength": 240}
_HEAD_CHARS, _TAIL_CHARS = 700, 700
_LISTING = """\
You act by replying with one JSON object, and then get its result. Start it with a "thought" of one short sentence. \
The actions:
{"action": "edit_line", "path": "a.py", "old": "size = 10", "new": "size = 20"} replaces one whole line of a file.
{"action": "append", "path": "a.py", "content": "..."} adds lines at the end of a file.
{"action": "write", "path": "b.py", "content": "..."} writes a whole file.
{"action": "read", "path": "c.txt"} shows a file.
{"action": "bash", "command": "grep -c PATTERN d.txt"} runs a shell command.
{"action": "python", "code": "import csv\\nrows = list(csv.DictReader(open('e.csv')))\\nprint(...)"} runs Python. \
There is no pandas.
{"action": "answer", "text": "..."} ends your work, and tells the user the result in a sentence or two."""
# The other tools that a small model is told of. It would lose its way among the rest.
_LEFT_OUT = ("read", "write", "edit", "bash", "grep", "find", "jobs", "read_doc", "plan", "skill", "more_tools")


def further_tools(tools: Sequence[ToolSpec]) -> list[ToolSpec]:
    return [tool for tool in tools if tool.name not in _LEFT_OUT]


def listing(tools: Sequence[ToolSpec]) -> str:
    further = (
        f"{json.dumps({'action': tool.name, **dict.fromkeys(required(tool), '...')})} {tool.description}"
        for tool in further_tools(tools)
    )
    return "\n".join([_LISTING, *further])


def required(tool: ToolSpec) -> dict[str, Schema]:
    return {name: tool.parameters["properties"][name] for name in tool.parameters.get("required", ())}


def action(name: str, **arguments: Schema) -> Schema:
    return {
        "action": {"const": name},
        **{key: _FILLED if each is TEXT and key != "new" else each for key, each in arguments.items()},
    }


def one_of(choices: Sequence[str]) -> Schema:
    return {"enum": list(dict.fromkeys(choices))}


def line_edits(name: str, text: str) -> Iterator[Schema]:
    """`old` can only be a line that the file has, so the edit cannot miss."""
    lines = text.split("\n")
    above = headings(lines)
    path = {"const": name}
    once = [line for number, line in enumerate(lines) if line.strip() and number not in above]
    if once:
        yield action("edit_line", path=path, old=_spellings(once), new=TEXT)
    for repeated in dict.fromkeys(lines[number].strip() for number in above):
        numbers = [number for number in above if lines[number].strip() == repeated]
        if any(map(str.isalnum, repeated)):
            old, under = _spellings([lines[each] for each in numbers]), one_of([above[each] for each in numbers])
            yield action("edit_line", path=path, old=old, under=under, new=TEXT)


def _spellings(lines: Sequence[str]) -> Schema:
    return one_of([spelling for line in lines for spelling in (line.strip(), line.rstrip())])


def schema_of(actions: Sequence[Schema], with_thought: bool) -> Schema:
    """A grammar keeps the order of the properties, so the thought comes before the choice."""
    variants = [{"thought": _THOUGHT, **each} if with_thought else each for each in actions]
    return {
        "anyOf": [
            {"type": "object", "properties": each, "required": list(each), "additionalProperties": False}
            for each in variants
        ]
    }


def as_history(messages: Sequence[Message], remarks: Mapping[str, str]) -> Iterator[Message]:
    """Each action is spelled as the model wrote it, so that the server need not read it again."""
    for message in messages:
        if message.answers:
            result = (
                message.content
                if message.answers.name in ("read", "search_docs", "new_case")
                else _clipped(message.content)
            )
            yield Message("user", f"Result:\n{result}")
        elif message.calls:
            thought = {"thought": message.thinking} if message.thinking else {}
            spelled = ({**thought, "action": call.name, **call.arguments} for call in message.calls)
            yield Message("assistant", "\n".join(json.dumps(each, ensure_ascii=False) for each in spelled))
        else:
            remark = remarks.get(message.content, "") if message.role == "user" else ""
            yield Message(message.role, message.content + remark, images=message.images)


def _clipped(text: str) -> str:
    if len(text) <= 1.2 * (_HEAD_CHARS + _TAIL_CHARS):
        return text
    left_out = text[_HEAD_CHARS:-_TAIL_CHARS].count("\n")
    return f"{text[:_HEAD_CHARS]}\n[{left_out} lines are left out]\n{text[-_TAIL_CHARS:]}"
