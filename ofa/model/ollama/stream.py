"""Reading Ollama's streamed reply."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator

import ollama

from ofa.common.tunnel import lines
from ofa.model.backend import Delta, ToolCall, TransientModelError, Usage

_CALL = re.compile(r"(?:<\|?tool_call\|?>|\[TOOL_CALLS\]).*?(?:</tool_call>|<tool_call\|>|\Z)", re.DOTALL)
_THINKING = re.compile(r"<\|channel>.*?<channel\|>|<think>.*?</think>", re.DOTALL)
_OPEN, _CLOSE = "<response>", "</response>"


def read_reply(stream: Iterable[bytes]) -> Iterator[Delta]:
    """Gemma 4's parser, and that of Go templates, drop a call that they cannot read and tell only the log.

    The tokens that come with logprobs still hold it. It is passed on as text, which the agent mends or asks for again.
    """
    written, shown, has_calls = list[str](), list[str](), False
    for part in map(json.loads, lines(stream)):
        if "error" in part:
            raise ollama.ResponseError(json.dumps(part), 500)
        said, truncated = part["message"], part.get("done_reason") == "length"
        written += (each["token"] for each in part.get("logprobs") or ())
        shown.append(said.get("content", ""))
        yield Delta(shown[-1], said.get("thinking", ""), truncated=truncated)
        for call in said.get("tool_calls", ()):
            has_calls = True
            yield Delta(call=ToolCall(call["function"]["name"], call["function"]["arguments"] or {}))
        if part["done"]:
            dropped = _CALL.findall(_THINKING.sub("", "".join(written)))
            if dropped and not (has_calls or truncated or _CALL.search("".join(shown))):
                yield Delta("\n" + "\n".join(dropped))
            yield Delta(usage=Usage(part.get("prompt_eval_count", 0), part.get("eval_count", 0)))
            return
    raise TransientModelError("The model's reply broke off.")


def strip_response_tags(deltas: Iterable[Delta]) -> Iterator[Delta]:
    """Take off the tags that Granite puts around an answer after thinking."""
    held, has_begun = "", False
    for delta in deltas:
        text = held + delta.text
        if not has_begun:
            has_begun = not _OPEN.startswith(text.lstrip())
            text = text.lstrip().removeprefix(_OPEN) if has_begun else text
        start = text.rfind("<") if has_begun else 0
        is_held = not has_begun or (start >= 0 and _CLOSE.startswith(text[start:].rstrip()))
        text, held = (text[:start], text[start:]) if is_held else (text, "")
        yield delta._replace(text=text)
    if held.strip() not in ("", _OPEN, _CLOSE):
        yield Delta(held)
