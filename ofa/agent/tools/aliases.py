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
_TOOLS = {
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
_ARGUMENTS = {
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
_REMARKS = ("description", "explanation", "instruction", "justification", "reason", "thought")
_LEAST_MILLISECONDS = 30_000  # as seconds, that would be over 8 hours


def tool_named(name: str, tools: Mapping[str, Tool]) -> str | None:
    key = _key(name.rpartition(".")[2])  # as in functions.bash
    meant = (each for each in tools if key == _key(each) or key in _TOOLS.get(each, "").split())
    return name if name in tools else next(meant, None)


def in_our_terms(call: ToolCall, tools: Mapping[str, Tool]) -> ToolCall:
    """What has no clear meaning is left as it is, for the tool to refuse."""
    name, given = call.name, dict(call.arguments)
    if _key(name) in _EDITORS and tool_named(str(given.get("command")), tools):
        name = given.pop("command")
    if not (ours := tool_named(name, tools)):
        return call
    fields = tools[ours].arguments.model_fields
    if not fields:  # another server's tool, whose arguments are its own
        return call._replace(name=ours)
    arguments: dict[str, Any] = {}
    for key, value in given.items():
        meant = (each for each in fields if _key(key) == _key(each) or _key(key) in _ARGUMENTS.get(each, "").split())
        field = next((each for each in meant if each == key or each not in given), key)
        if field in fields or key not in _REMARKS:
            arguments[field] = value
    if isinstance(words := arguments.get("command"), list) and all(isinstance(each, str) for each in words):
        arguments["command"] = shlex.join(words)
    if ours != name and isinstance(timeout := arguments.get("timeout"), int) and timeout >= _LEAST_MILLISECONDS:
        arguments["timeout"] = timeout // 1000
    if isinstance(arguments.get("steps"), str):  # XML has only text
        with suppress(ValueError):
            arguments["steps"] = json.loads(arguments["steps"])
    return call._replace(name=ours, arguments=arguments)


def _key(name: str) -> str:
    return re.sub(r"[_ -]", "", name.lower())
