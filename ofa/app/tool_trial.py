"""Trying one tool call with the model, for ofa doctor."""

from __future__ import annotations

from collections.abc import Iterable

from ofa.agent.reply_strategy import NativeToolCalling, ToolChoice
from ofa.common.errors import ModelError, tell
from ofa.config import settings
from ofa.model.backend import Backend, Delta, Message, ToolSpec
from ofa.model.connection import ModelConnection
from ofa.model.factory import open_backend
from ofa.model.output_repair.text_calls import calls_in_text
from ofa.model.thinking_level import ThinkingChoice

_PATH = "notes.txt"
_ARGUMENTS = {"type": "object", "properties": {"path": {"type": "string", "enum": [_PATH]}}, "required": ["path"]}
_READ = ToolSpec("read", "Read a file.", _ARGUMENTS)
_REQUEST = [Message("system", "Use your tools."), Message("user", f"Read the file {_PATH}.")]


def tool_trial(connection: ModelConnection, options: settings.ModelSettings) -> int:
    print(try_a_call(open_backend(connection, options, ThinkingChoice("off"), tell, on_status=lambda _: None)))
    return 0


def try_a_call(model: Backend) -> str:
    """Ask as the agent does, first freely and then with a call required. Return how the call came."""
    caller = NativeToolCalling(model)
    text = ""
    for choice, manner in ((ToolChoice.AUTO, "by itself"), (ToolChoice.REQUIRED, "once it had to")):
        deltas = list(caller.reply(_REQUEST, [_READ], choice))
        text = "".join(delta.text for delta in deltas)
        if _has_the_call(deltas):
            return f"The model called a tool {manner}."
        if _has_the_call(Delta(call=call) for call in calls_in_text(text, _READ.name.__eq__)[1]):
            return f"The model called a tool {manner}, but as text: its server has no parser for this model's calls."
    raise ModelError(
        f"The model made no valid tool call, and said {text.strip()[:100]!r}. "
        "Use a model that was trained on tools; start vLLM with its --tool-call-parser, and llama.cpp with --jinja."
    )


def _has_the_call(deltas: Iterable[Delta]) -> bool:
    return any(delta.call and delta.call[:2] == (_READ.name, {"path": _PATH}) for delta in deltas)
