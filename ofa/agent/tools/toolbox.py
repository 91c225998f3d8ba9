"""Running tool calls, and choosing which tools the model is told of, since each costs tokens in every request."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Sequence

from ofa.agent.tools.aliases import resolve_call, resolve_tool_name
from ofa.agent.tools.base import Arguments, Tool, ToolResult, rejected
from ofa.common.errors import did_you_mean
from ofa.model.backend import ToolCall, ToolSpec

log = logging.getLogger(__name__)


class Toolbox:
    """One chat's tools. A tool with keywords is unlisted until it is needed, but can be called all along.

    `specs` lists what the model is told of. It grows only at its end, so that the prompt cache stays valid.
    """

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._unlisted = [tool for tool in tools if tool.keywords]
        listed = [tool for tool in tools if not tool.keywords]
        if self._unlisted:
            description = f"Get {', '.join(tool.name for tool in self._unlisted)}."
            listed.append(Tool("more_tools", description, Arguments, self._offer_all))
        self.specs: list[ToolSpec] = [tool.spec() for tool in listed]
        self.tools = {tool.name: tool for tool in (*listed, *self._unlisted)}

    def start_turn(self, message: str) -> None:
        for tool in self.tools.values():
            if tool.on_turn_start:
                tool.on_turn_start(message)

    def offer_for(self, message: str, passages: str = "") -> None:
        """Offer the model each tool whose keywords match the message, or the tag that says it has documentation."""
        text = f"{message}\n{passages[:10]}"  # the tag alone, since a passage's words must not bring in tools
        self._offer([tool for tool in self._unlisted if re.search(tool.keywords, text, re.IGNORECASE)])

    def has_tool(self, name: str) -> bool:
        """Return whether this is a tool's name or one of its aliases."""
        return resolve_tool_name(name, self.tools) is not None

    def normalize_call(self, call: ToolCall) -> ToolCall:
        """Replace other agents' names for tools and arguments with ours."""
        return resolve_call(call, self.tools)

    def run(self, call: ToolCall) -> ToolResult:
        if call.name not in self.tools:
            log.info("The model called a tool that does not exist")  # its name is the model's text
            return rejected(f"No such tool. {did_you_mean(call.name, [spec.name for spec in self.specs])}")
        started, ending = time.monotonic(), "was interrupted"
        try:
            result = self.tools[call.name].run(call.arguments)
            failure = "was rejected" if result.is_rejected else "failed"
            ending = "succeeded" if result.ok else failure
            return result
        finally:
            log.info("Tool %s %s after %.3f s", call.name, ending, time.monotonic() - started)

    def _offer(self, tools: Sequence[Tool]) -> None:
        self.specs = [*self.specs, *(tool.spec() for tool in tools)]
        self._unlisted = [tool for tool in self._unlisted if tool not in tools]

    def _offer_all(self, _: Arguments) -> ToolResult:
        self._offer(self._unlisted)
        return ToolResult("You now have all the tools.", "added")
