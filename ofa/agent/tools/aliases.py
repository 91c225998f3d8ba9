"""Other agents' names for tools and arguments, which models have been trained on."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from ofa.agent.tools.base import Tool
from ofa.common.errors import suppress
from ofa.model.backend import ToolCall

# Names are compared in lower case, without underscores.
_TOOL_ALIASES = {
    "bash": "shell sh terminal run exec execute runcommand runshellcommand executebash executecommand execcommand "
    "shellcommand runterminalcmd runinterminal",
    "read": "readfile view viewfile cat open openfile ls listdir listdirectory listfiles",
    "write": "writefile create createfile writetofile savefile",
    "edit": "editfile strreplace replace replaceinfile searchreplace replacestringinfile",
    "grep": "searchfilecontent searchfiles grepsearch rg",
    "find": "glob findfiles filesearch",
    "search": "websearch googlewebsearch",
    "fetch": "webfetch fetchurl",
}
_EDITORS = ("strreplaceeditor", "strreplacebasededittool", "texteditor")  # their `command` names the tool
_ARGUMENT_ALIASES = {
    "path": "filepath file filename absolutepath targetfile dirpath directory dir folder",
    "command": "cmd commands script",
    "content": "contents text filetext",
    "old": "oldstring oldstr oldtext search find",
    "new": "newstring newstr newtext replace replacement",
    "everywhere": "replaceall",
    "first_line": "offset startline linestart",
    "lines": "limit",
    "pattern": "query regex globpattern",
    "files": "glob include",
    "background": "runinbackground isbackground",
    "id": "jobid",
}
_IGNORED_ARGUMENTS = ("description", "explanation", "instruction", "justification", "reason", "thought")
_MIN_MILLISECONDS = 30_000  # a timeout this large is in milliseconds: as seconds it would be over 8 hours


def resolve_tool_name(name: str, tools: Mapping[str, Tool]) -> str | None:
    """Return the tool that a name or an alias means, if any."""
    key = _normalized(name.rpartition(".")[2])  # as in functions.bash
    matches = (
        candidate
        for candidate in tools
        if key == _normalized(candidate) or key in _TOOL_ALIASES.get(candidate, "").split()
    )
    return name if name in tools else next(matches, None)


def resolve_call(call: ToolCall, tools: Mapping[str, Tool]) -> ToolCall:
    """Translate a call's aliases. What has no clear meaning is left as it is, for the tool to refuse."""
    name, given = call.name, dict(call.arguments)
    if _normalized(name) in _EDITORS and resolve_tool_name(str(given.get("command")), tools):
        name = given.pop("command")
    if not (tool_name := resolve_tool_name(name, tools)):
        return call
    fields = tools[tool_name].arguments.model_fields
    if not fields:  # another server's tool, whose arguments are its own
        return call._replace(name=tool_name)
    arguments: dict[str, Any] = {}
    for key, value in given.items():
        matches = (
            candidate
            for candidate in fields
            if _normalized(key) == _normalized(candidate)
            or _normalized(key) in _ARGUMENT_ALIASES.get(candidate, "").split()
        )
        field = next((candidate for candidate in matches if candidate == key or candidate not in given), key)
        if field in fields or key not in _IGNORED_ARGUMENTS:
            arguments[field] = value
    if isinstance(argv := arguments.get("command"), list) and all(isinstance(word, str) for word in argv):
        arguments["command"] = shlex.join(argv)
    if tool_name != name and isinstance(timeout := arguments.get("timeout"), int) and timeout >= _MIN_MILLISECONDS:
        arguments["timeout"] = timeout // 1000
    if isinstance(arguments.get("steps"), str):  # XML has only text
        with suppress(ValueError):
            arguments["steps"] = json.loads(arguments["steps"])
    return call._replace(name=tool_name, arguments=arguments)


def _normalized(name: str) -> str:
    return re.sub(r"[_ -]", "", name.lower())
