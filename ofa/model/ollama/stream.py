"""Read Ollama's streamed reply."""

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
    """Yield the deltas of a reply, including any tool call that Ollama's parser dropped.

    Gemma 4's parser, and that of Go templates, drop a call that they cannot read, and report it only in Ollama's log.
    The tokens that come with logprobs still hold it. It is passed on as text, which the agent repairs or asks for
    again.
    """
    raw_tokens, texts, has_calls = list[str](), list[str](), False
    for part in map(json.loads, lines(stream)):
        if "error" in part:
            raise ollama.ResponseError(json.dumps(part), 500)
        message, truncated = part["message"], part.get("done_reason") == "length"
        raw_tokens += (entry["token"] for entry in part.get("logprobs") or ())
        texts.append(message.get("content", ""))
        yield Delta(texts[-1], message.get("thinking", ""), truncated=truncated)
        for call in message.get("tool_calls", ()):
            has_calls = True
            yield Delta(call=ToolCall(call["function"]["name"], call["function"]["arguments"] or {}))
        if part["done"]:
            dropped = _CALL.findall(_THINKING.sub("", "".join(raw_tokens)))
            if dropped and not (has_calls or truncated or _CALL.search("".join(texts))):
                yield Delta("\n" + "\n".join(dropped))
            yield Delta(usage=Usage(part.get("prompt_eval_count", 0), part.get("eval_count", 0)))
            return
    raise TransientModelError("The model's reply broke off.")


def strip_response_tags(deltas: Iterable[Delta]) -> Iterator[Delta]:
    """Remove the <response> tags that Granite puts around an answer after thinking."""
    buffered, has_begun = "", False
    for delta in deltas:
        text = buffered + delta.text
        if not has_begun:
            has_begun = not _OPEN.startswith(text.lstrip())
            text = text.lstrip().removeprefix(_OPEN) if has_begun else text
        start = text.rfind("<") if has_begun else 0
        is_buffered = not has_begun or (start >= 0 and _CLOSE.startswith(text[start:].rstrip()))
        text, buffered = (text[:start], text[start:]) if is_buffered else (text, "")
        yield delta._replace(text=text)
    if buffered.strip() not in ("", _OPEN, _CLOSE):
        yield Delta(buffered)
