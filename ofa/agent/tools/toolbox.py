"""The tools, and which of them the model is told of. Each description costs tokens in every request."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ofa.agent.tools.aliases import in_our_terms, tool_named
from ofa.agent.tools.base import Arguments, Tool, ToolResult, failed
from ofa.common.errors import did_you_mean
from ofa.model.backend import ToolCall, ToolSpec

_MORE = "more_tools"
# The rare tools, and what calls for each in a message or in the passages that join it.
_CUES = {
    "read_doc": r"<doc ",
    "find": r"\b(find|locate|where (is|are))\b",
    "search": r"\b(web|online|internet|google|latest (version|release))\b",
    "fetch": r"\b(web|online|internet|google|latest (version|release))\b|https?://",
    "plan": r"\b(plan|step by step|stages?|campaign|sweep|study)\b|\n\s*3[.)] ",
    "skill": r"\b(skills?|sweep|scaling|speed (it )?up|venv|conda)\b",
    "remember": r"\b(remember|always|never|prefer|from now on|in future|next time)\b",
}


class Toolbox:
    """The list grows only at its end, so the server's cache holds. An unlisted tool can still be called."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._waiting = [tool for tool in tools if tool.name in _CUES]
        more = Tool(_MORE, f"Get {', '.join(tool.name for tool in self._waiting)}.", Arguments, self._offer_all)
        listed = [*(tool for tool in tools if tool.name not in _CUES), *[more] * bool(self._waiting)]
        self.specs: list[ToolSpec] = [tool.spec() for tool in listed]
        self.tools = {tool.name: tool for tool in (*listed, *self._waiting)}

    def offer_for(self, message: str, passages: str = "") -> None:
        text = f"{message}\n{passages[:10]}"
        self._offer([tool for tool in self._waiting if re.search(_CUES[tool.name], text, re.IGNORECASE)])

    def knows(self, name: str) -> bool:
        return tool_named(name, self.tools) is not None

    def normalize_call(self, call: ToolCall) -> ToolCall:
        return in_our_terms(call, self.tools)

    def run(self, call: ToolCall) -> ToolResult:
        if call.name not in self.tools:
            return failed(f"No such tool. {did_you_mean(call.name, [spec.name for spec in self.specs])}")
        return self.tools[call.name].run(call.arguments)

    def _offer(self, tools: Sequence[Tool]) -> None:
        self.specs = [*self.specs, *(tool.spec() for tool in tools)]
        self._waiting = [tool for tool in self._waiting if tool not in tools]

    def _offer_all(self, _: Arguments) -> ToolResult:
        self._offer(self._waiting)
        return ToolResult("You now have all the tools.", "added")
